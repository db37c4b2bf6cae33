"""Tasks that hang, loop or run into a limit."""

import asyncio
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from celery import Task, shared_task

import roundsman
from tests.support.tasks.kit import FOLDER, IMPATIENT, RERUN, app, attempt, hold_the_gil, note, task, wait_for


@task("stalls", roundsman=IMPATIENT)
def stalls():
    """Silent until it is let recover, and then at work."""
    wait_for("recover")
    wait_for(each=roundsman.current().activity)
    return attempt()


def read_a_silent_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.recv(1)


HANGS = {
    "sleep": lambda: time.sleep(600),
    "socket": read_a_silent_socket,
    # The signal that takes its stack cuts one C sleep short.
    "gil": lambda: [hold_the_gil(600) for _ in range(10)],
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
    wait_for("outage", roundsman.current().activity)
    if not (FOLDER / "provider").exists():
        time.sleep(600)
    return attempt()


@task("autoretries", bind=True, autoretry_for=(KeyError,), default_retry_delay=0, roundsman=IMPATIENT)
def autoretries(self):
    note("started")
    if not self.request.retries:
        raise KeyError("once")
    if attempt() == 1:
        time.sleep(600)
    return [self.request.retries, attempt()]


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
