"""Tasks that fork, and whose children report."""

import os
import signal
import sys
import time

import billiard
import psutil

import roundsman
from tests.support.tasks import app
from tests.support.tasks.kit import FOLDER, IMPATIENT, attempt, note, task, wait_for

__all__ = ["app"]


def in_child(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        os._exit(1)
    os._exit(0)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def report_everything(rounds=1):
    run = roundsman.current()
    for number in range(rounds):
        run.activity()
        with run.step("child") as step, step.tool("read", [os.getpid(), number]) as call:
            call.output = number
        run.progress("read", checkpoint=number)
    run.cost(1)


@task("reports_beside_children")
def reports_beside_children():
    children = [in_child(lambda: report_everything(50)) for _ in range(3)]
    report_everything(50)
    return [status_of(pid) for pid in children]


@task("child_reopens_descriptors")
def child_reopens_descriptors():
    highest = max(int(name) for name in os.listdir("/dev/fd"))  # noqa: PTH208

    def work():
        os.closerange(3, highest + 1)
        files = [os.open(FOLDER / "childs own", os.O_RDWR | os.O_CREAT | os.O_APPEND) for _ in range(3, highest + 1)]
        report_everything()
        os.kill(os.getpid(), signal.SIGURG)
        for file in files:
            os.fstat(file)
        assert not psutil.Process().net_connections("all")

    return [status_of(in_child(work)), (FOLDER / "childs own").stat().st_size]


@task("child_works", roundsman=IMPATIENT)
def child_works(how):
    run = roundsman.current()
    note("started")

    def in_a_call():
        with run.tool("build", timeout=60):
            wait_for()

    child = billiard.Process(target=in_a_call if how == "call" else lambda: wait_for(each=run.activity))
    child.start()
    child.join()
    return attempt()


@task("child_exits_through_a_call", roundsman=IMPATIENT)
def child_exits_through_a_call():
    note("started")
    try:
        with roundsman.current().tool("build", timeout=60):
            if not (pid := os.fork()):
                sys.exit()
            status_of(pid)
            wait_for()
    except SystemExit:
        os._exit(0)
    return attempt()


@task("child_saves", roundsman={"inactivity_timeout": 1})
def child_saves():
    run = roundsman.current()
    if run.attempt == 1:
        status_of(in_child(lambda: run.progress("half", checkpoint="from the child")))
        time.sleep(600)
    return run.checkpoint
