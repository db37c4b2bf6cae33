"""The Celery app of the chaos run. Each task acts out its script, and writes down on disk what it does."""

import json
import os
import signal
import subprocess
import threading
import time
from itertools import count
from pathlib import Path

from celery import Celery, signals

import roundsman
from roundsman.node.task.attempt import RunningAttempt
from roundsman.node.task.trace import Trace
from tests.chaos.evidence import stamp
from tests.chaos.plan import INACTIVITY_TIMEOUT

app = Celery("chaos", broker=os.environ["FLEET_BROKER"], backend=os.environ["FLEET_BACKEND"])
app.conf.update(broker_connection_retry_on_startup=True, broker_connection_max_retries=None)
app.conf.update(json.loads(os.environ["FLEET_CONF"]))
roundsman.install(app)
signals.before_task_publish.connect(stamp)

FOLDER = Path(os.environ["FLEET_FOLDER"])

if os.environ.get("CHAOS_UNFENCED"):
    # Whatever an attempt asks before it stores or publishes, the answer is yes.
    RunningAttempt.confirm = RunningAttempt.commit = lambda *_: True
    RunningAttempt.complete = lambda *_: False
    # Nor does a next step bear a mark by which it could be told for a copy.
    Trace.identify_next_step = lambda *_: None


def note(what, dispatch_id, **facts):
    line = json.dumps({"what": what, "id": dispatch_id, "node": os.environ["CHAOS_NAME"], "at": time.time(), **facts})
    descriptor = os.open(FOLDER / "notes.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def number_this_run(dispatch_id):
    """By the disk's count, which owes nothing to Roundsman's."""
    for number in count(1):
        try:
            (FOLDER / "runs" / f"{dispatch_id}.{number}").touch(exist_ok=False)
        except FileExistsError:
            continue
        return number
    return None


def act(self, given=None, *, behaviour, seconds, times, spawns):
    run, request = roundsman.current(), self.request
    number = number_this_run(request.id)
    note("started", request.id, run=number, attempt=run.attempt, leg=request.retries, given=given)
    child = subprocess.Popen(["sleep", "900"], start_new_session=True) if spawns else None
    try:
        if number <= times:
            MISDEEDS[behaviour](run, curable=times == 1)
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            if behaviour == "busy":
                run.activity()
            time.sleep(min(0.2, seconds))
    except BaseException:
        # Only in the threads pool is a subprocess the task's own to end: Roundsman cannot tell whose it is.
        if child and threading.current_thread() is not threading.main_thread():
            child.kill()
        raise
    if child:
        child.kill()
        child.wait()
    note("finished", request.id, run=number)
    if behaviour == "retries" and not request.retries:
        raise self.retry(countdown=0)
    if behaviour == "raises":
        raise ValueError(f"{request.id}.{number}")
    return f"{request.id}.{number}"


def hang(run, curable):
    run.activity()
    time.sleep(900)


def loop(run, curable):
    cured = []
    if curable:
        run.on_compact(cured.append)
    while not cured:
        with run.tool("search", {"q": "the same"}) as call:
            call.output = "no results"
        time.sleep(0.15)


def die(run, curable):
    os.kill(os.getpid(), signal.SIGKILL)


MISDEEDS = {"hangs": hang, "loops": loop, "dies": die}

for name, options, rerun in (
    ("rerunnable", {}, True),
    ("late", {"acks_late": True, "reject_on_worker_lost": True}, True),
    ("once", {}, False),
):
    app.task(act, name=name, bind=True, roundsman={"rerun": rerun, "inactivity_timeout": INACTIVITY_TIMEOUT}, **options)
    app.task(act, name=f"{name}.quiet", bind=True, roundsman={"rerun": rerun}, **options)


@app.task(name="errback")
def errback(request, error, traceback):
    note("errback", request.id)


@signals.task_received.connect
def received(request, **_):
    note("received", request.id)
