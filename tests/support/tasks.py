"""The Celery app of the test fleet. Its tasks misbehave on their first attempt, and write down all that they do."""

import asyncio
import ctypes
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from celery import Celery, Task, current_task, group, shared_task, signals
from celery.exceptions import Reject
from kombu.common import Broadcast

import roundsman

app = Celery("fleet", broker=os.environ["FLEET_BROKER"], backend=os.environ["FLEET_BACKEND"])
app.conf.update(accept_content=["json", "pickle", "msgpack"], broker_connection_retry_on_startup=True)
app.conf.update(json.loads(os.environ["FLEET_CONF"]))
if name := os.environ.get("FLEET_BROADCAST"):
    app.conf.task_queues = [Broadcast(name)]
if not os.environ.get("FLEET_BARE"):
    roundsman.install(app)

FOLDER = Path(os.environ["FLEET_FOLDER"])
RERUN = {"rerun": True}
IMPATIENT = {"rerun": True, "inactivity_timeout": 1.5}
log = logging.getLogger("fleet")


def note(what, **facts):
    request = current_task.request if current_task else None
    facts = {"id": request and request.id, "node": request and request.hostname, **facts}
    line = json.dumps({"what": what, "attempt": attempt(), "pid": os.getpid(), "at": time.time(), **facts})
    descriptor = os.open(FOLDER / "notes.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def attempt():
    return roundsman.current().attempt


def wait_for(gate="gate", each=lambda: None):
    while not (FOLDER / gate).exists():
        each()
        time.sleep(0.03)


def task(name, **options):
    return app.task(name=name, **options)


@task("next_step")
def next_step(value=None):
    note("next_step", value=value)
    return ["next", value]


@task("errback")
def errback(request, error, traceback):
    note("errback", failed=request.id, error=repr(error), kind=type(error).__name__)


def gated(value="done", gate="gate"):
    """The first attempt waits for the gate; later ones do not."""
    note("started")
    if attempt() == 1:
        wait_for(gate)
    note("finished")
    return [value, attempt()]


task("gated", roundsman=RERUN)(gated)
task("gated_late", acks_late=True, track_started=True)(gated)
task("gated_once")(gated)
task("gated_never", acks_late=True, roundsman={"rerun": False})(gated)
task("gated_no_budget", acks_late=True, roundsman={"max_requeues": 0})(gated)
task("gated_observed", roundsman={"mode": "observe", **IMPATIENT})(gated)
task("gated_off", roundsman={"mode": "off", **IMPATIENT})(gated)
task("gated_impatient", roundsman=IMPATIENT)(gated)
task("gated_brief", roundsman={"max_runtime": 1, **RERUN})(gated)
task("gated_timeless", roundsman={"heartbeat_timeout": "off", "start_timeout": "off"})(gated)
task("gated_prompt", roundsman={"start_timeout": 1})(gated)
task("gated_limited", time_limit=1, roundsman=RERUN)(gated)


@task("working", roundsman=IMPATIENT)
def working(gate="gate"):
    """Healthy, and says so, until the gate opens."""
    run = roundsman.current()
    note("started", checkpoint=run.checkpoint)
    try:
        wait_for(gate, lambda: (run.activity(), (FOLDER / "worked").touch()))
    finally:
        note("unwound")
    return run.attempt


@task("gated_again", roundsman=RERUN)
def gated_again():
    note("started")
    wait_for("gate" if attempt() == 1 else "second")
    return attempt()


@task("stalls", roundsman=IMPATIENT)
def stalls():
    """Silent until it is let recover, and then at work."""
    wait_for("recover")
    wait_for(each=roundsman.current().activity)
    return attempt()


@task("kills_its_node", acks_late=True, reject_on_worker_lost=True, roundsman={"max_requeues": 2})
def kills_its_node(whole=True, gated=False):
    if gated:
        wait_for()
    note("started")
    os.killpg(0, signal.SIGKILL) if whole else os.kill(os.getpid(), signal.SIGKILL)


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def read_a_silent_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.recv(1)


HANGS = {
    "sleep": lambda: time.sleep(600),
    "socket": read_a_silent_socket,
    "gil": lambda: hold_the_gil(600),
    "sigstop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "gate": wait_for,
}


@task("hangs", roundsman={"inactivity_timeout": 1.5, "heartbeat_timeout": 6})
def hangs(how="sleep"):
    run = roundsman.current()
    note("started", checkpoint=run.checkpoint, verdict=run.last_verdict)
    if run.attempt == 1:
        run.progress("first half", checkpoint={"page": 7})
        HANGS[how]()
        note("woke")
    return [run.checkpoint, run.attempt]


@task("hopeless", roundsman={"inactivity_timeout": 1, "max_requeues": 2})
def hopeless(novel_until=0):
    run = roundsman.current()
    note("started")
    run.progress("step", checkpoint=min(run.attempt, novel_until))
    time.sleep(600)


@task("holds_the_gil", roundsman={"heartbeat_timeout": 1.5, **RERUN})
def holds_the_gil(seconds):
    note("started")
    hold_the_gil(seconds)
    return attempt()


@task("spawns", roundsman=RERUN)
def spawns():
    if attempt() > 1:
        return "again"
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)", str(FOLDER)]
    children = [subprocess.Popen(sleeper), subprocess.Popen(sleeper, start_new_session=True)]
    detach = f"import subprocess; print(subprocess.Popen({sleeper!r}, start_new_session=True, stdout=-3).pid)"
    orphan = int(subprocess.check_output([sys.executable, "-c", detach]))
    for pid in (*(child.pid for child in children), orphan):
        note("spawned", child=pid)
    note("started")
    time.sleep(600)
    return None


@task("wakes", bind=True, roundsman=RERUN)
def wakes(self, then):
    note("started")
    if attempt() > 1:
        return "second"
    wait_for()
    try:
        if then == "retry":
            raise self.retry(countdown=0)
        if then == "replace":
            return self.replace(next_step.s("replaced"))
        if then == "update_state":
            self.update_state(state="PROGRESS", meta={"stale": True})
        if then == "publish":
            next_step.delay("stale")
        if then == "raise":
            raise ValueError("stale")
        return "first"
    finally:
        note("woke")


class DiesOnce(Task):
    """Its node is killed at a chosen moment between the body's return and the end of the telling."""

    def on_success(self, result, task_id, args, kwargs):
        die_if("on_success", self)


def die_if(moment, task=current_task):
    if task and task.name == "dies_telling" and task.request.args[0] == moment and not (FOLDER / "died").exists():
        (FOLDER / "died").touch()
        os.killpg(0, signal.SIGKILL)


signals.before_task_publish.connect(lambda **_: die_if("before_publish"), weak=False)
signals.after_task_publish.connect(lambda **_: die_if("after_publish"), weak=False)


@task("dies_telling", base=DiesOnce)
def dies_telling(moment):
    note("started")
    return f"first {os.getpid()}"


@task("quiet", roundsman={"heartbeat_timeout": 1.5})
def quiet():
    log.warning("starting a long query")
    note("started")
    wait_for()
    return attempt()


@task("chatty", bind=True, roundsman=IMPATIENT)
def chatty(self, how):
    note("started")
    signs = {
        "log": lambda: log.info("."),
        "print": lambda: print("."),
        "state": lambda: self.update_state(state="BUSY"),
    }
    wait_for(each=signs[how])
    return attempt()


@task("reports_from_threads", roundsman=IMPATIENT)
def reports_from_threads():
    note("started")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(wait_for, "gate", lambda: roundsman.current().activity()).result()
    return attempt()


@task("reports_from_asyncio", roundsman=IMPATIENT)
def reports_from_asyncio():
    async def work():
        async with roundsman.current().tool("wait", "for the gate") as call:
            call.output = await asyncio.to_thread(wait_for)

    note("started")
    asyncio.run(work())
    return attempt()


@task("blocks_in", roundsman={**IMPATIENT, "tool_timeout": 60})
def blocks_in(span, timeout=None):
    run = roundsman.current()
    note("started")
    with run.tool("test suite", "pytest", timeout=timeout) if span == "tool" else run.waiting("review", timeout):
        wait_for() if run.attempt == 1 else None
    return run.attempt


@task("steps", roundsman=IMPATIENT)
def steps():
    run = roundsman.current()

    def work(name):
        with run.step(name) as step:
            wait_for(each=step.activity if name == "busy" else lambda: None)

    if run.attempt == 1:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, ["busy", "stuck"]))
    return run.last_verdict.step


@task("parent", roundsman=IMPATIENT)
def parent():
    run = roundsman.current()
    run.activity()
    with run.joining(working.delay()) as join:
        return [join.get(), run.attempt]


@task("loops", roundsman={**RERUN, "compact_timeout": 2, "progress_timeout": 1.5})
def loops(cure, bare=False):
    run, cured = roundsman.current(), []
    note("started")

    def compact(verdict):
        note("compacting", verdict=verdict)
        if cure == "raises":
            raise RuntimeError("no summary")
        cured.extend([True] * (cure != "useless"))

    if cure in ("callback", "useless", "raises"):
        run.on_compact(compact)
    while run.attempt == 1 and not cured:
        if bare:
            run.activity()
        else:
            with run.tool("search", {"q": "the same"}) as call:
                call.output = "no results"
        requested = cure in ("polling", "ignores") and run.compaction_requested
        if requested and cure == "polling":
            compact(run.last_verdict)
            run.compacted()
        time.sleep(0.01 if bare else 0.05)
    return run.attempt


@task("spends", roundsman={"max_cost_usd": 1.5, **IMPATIENT})
def spends():
    roundsman.current().cost(1)
    time.sleep(600)


def limited(account, resets_at):
    run = roundsman.current()
    note("started")
    if time.time() < resets_at:
        run.usage_limit(resets_at=resets_at, account=account)
    note("released")
    wait_for()
    return run.attempt


task("limited", roundsman={"max_requeues": 0, **RERUN})(limited)
task("limited_once")(limited)


@task("calls_provider", roundsman={"inactivity_timeout": 2, "max_requeues": 1, **RERUN})
def calls_provider():
    """An outage leaves the call hanging, also after the provider is back."""
    note("started")
    if not (FOLDER / "provider").exists():
        time.sleep(600)
    return attempt()


@task("retries", bind=True, max_retries=3, roundsman={"max_requeues": 0})
def retries(self):
    note("started", headers=self.request.headers)
    if self.request.retries < 2:
        raise self.retry(countdown=0)
    return [self.request.retries, attempt()]


@task("autoretries", bind=True, autoretry_for=(KeyError,), default_retry_delay=0, roundsman=IMPATIENT)
def autoretries(self):
    note("started")
    if not self.request.retries:
        raise KeyError("once")
    if attempt() == 1:
        time.sleep(600)
    return [self.request.retries, attempt()]


@task("replaces", bind=True)
def replaces(self, shape):
    step = next_step.si("a")
    return self.replace({"task": step, "group": group(step, next_step.si("b")), "chain": step | next_step.s()}[shape])


@task("rejects", acks_late=True, roundsman={"max_requeues": 0})
def rejects():
    note("started")
    if not (FOLDER / "rejected").exists():
        (FOLDER / "rejected").touch()
        raise Reject("not now", requeue=True)
    return attempt()


@task("raises")
def raises():
    note("started")
    if attempt() == 1:
        raise ValueError("its own fault")
    return "mended"


@task("calls_others")
def calls_others():
    return [next_step("direct"), next_step.apply(["eager"]).get(disable_sync_subtasks=False)]


@shared_task(name="echoes", roundsman=IMPATIENT)
def echoes(*args, **kwargs):
    if attempt() == 1:
        time.sleep(600)
    return repr((args, kwargs))


class ClassBased(Task):
    name = "class_based"
    roundsman = IMPATIENT

    def __call__(self, *args, **kwargs):
        return asyncio.run(self.run(*args, **kwargs))

    async def run(self):
        if attempt() == 1:
            await asyncio.sleep(600)
        return [self.request.id, attempt()]


app.register_task(ClassBased())
