"""A worker in whose processes a library's thread logs and prints, beside threads that do the tasks' work."""

import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from celery import signals

from tests.support.tasks import app
from tests.support.tasks.kit import FOLDER, IMPATIENT, attempt, log, note, task, wait_for

__all__ = ["app"]

jobs = queue.Queue()
pools = []


def chatter():
    for count in range(100_000):
        log.info("still connected")
        print("still connected")
        if count == 2:
            note("chattering")
        time.sleep(0.2)


def work(gate):
    wait_for(gate, lambda: log.info("working"))


def serve():
    while True:
        job, done = jobs.get()
        job()
        done.touch()


def start_threads(**_):
    pools.append(ThreadPoolExecutor(1))
    pools[0].submit(work, "warm")
    for target in (chatter, serve):
        threading.Thread(target=target, daemon=True).start()


(signals.worker_ready if os.environ.get("FLEET_SHARED") else signals.worker_process_init).connect(start_threads)


@task("hangs_on_an_event", roundsman=IMPATIENT)
def hangs_on_an_event():
    if attempt() == 1:
        threading.Event().wait()
    return attempt()


@task("hands_work_to", roundsman=IMPATIENT)
def hands_work_to(whom):
    note("started")
    if whom == "an old pool":
        pools[0].submit(work, "gate").result()
    elif whom == "an old thread":
        jobs.put((lambda: work("gate"), FOLDER / "done"))
        wait_for("done")
    else:
        (thread := threading.Thread(target=work, args=["gate"])).start()
        thread.join()
    return attempt()
