"""Tasks that hold a lock when they are stopped, and the manual's examples."""

import asyncio
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import redis

import roundsman
from tests.support.pages import examples
from tests.support.tasks import app
from tests.support.tasks.kit import FOLDER, RERUN, attempt, note, task, wait_for
from tests.support.tasks.plain import next_step
from tests.support.tasks.stuck import HANGS

__all__ = ["app"]


@contextmanager
def slowly_released(lock):
    try:
        yield
    finally:
        with roundsman.current().tool("release"):
            time.sleep(0.5)
        lock.rmdir()
        note("released")
        next_step.delay("stale")


def swallow_exceptions():
    while True:
        with suppress(Exception):
            time.sleep(600)


def wait_for_a_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 600).result()


def wait_for_a_subprocess():
    with subprocess.Popen(["sleep", "600"]) as child:
        child.wait()
    note("went on")


def block_gevent():
    from gevent.monkey import get_original

    get_original("time", "sleep")(600)


WAYS = HANGS | {
    "blocks gevent": block_gevent,
    "swallows": swallow_exceptions,
    "reports": lambda: wait_for("never", roundsman.current().activity),
    "subprocess": wait_for_a_subprocess,
    "asyncio": lambda: asyncio.run(asyncio.sleep(600)),
}


@task("locks", roundsman=RERUN)
def locks(how):
    try:
        (lock := FOLDER / f"{how}.lock").mkdir()
    except FileExistsError:
        return "refused by its own lock"
    if attempt() > 1:
        note("started")
        return "worked"
    with slowly_released(lock):
        note("started")
        WAYS[how]()
    return "woke"


@task("inner_block_hangs", roundsman=RERUN)
def inner_block_hangs():
    note("started")
    if attempt() == 1:
        try:
            wait_for_a_thread()
        finally:
            note("released")
    return attempt()


@task("clean_up_hangs", roundsman=RERUN)
def clean_up_hangs():
    if attempt() == 1:
        with ExitStack() as clean_up:
            clean_up.callback(note, "released")
            clean_up.callback(time.sleep, 600)
            note("started")
            time.sleep(600)
    return attempt()


@task("never_unwinds", roundsman=RERUN)
def never_unwinds():
    note("started")
    while attempt() == 1:
        with suppress(BaseException):
            note("still here")
            time.sleep(0.1)
    return attempt()


def fetch(feed):
    note("started")
    wait_for()
    return f"imported {feed}"


def charge(order, idempotency_key):
    note("started", key=idempotency_key)
    wait_for()
    return order


MANUAL = {"app": app, "roundsman": roundsman, "fetch": fetch, "charge": charge, "__name__": "manual"}
MANUAL["redis_client"] = redis.Redis.from_url(os.environ.get("FLEET_LOCKS", "redis://unused"), protocol=2)
for example in examples("docs/how-to/locks.md", "python"):
    exec(example, MANUAL)
