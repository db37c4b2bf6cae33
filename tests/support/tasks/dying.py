"""Tasks whose process or node is lost."""

import os
import signal
import subprocess
import sys
import time

from celery import Task, current_task, signals

from tests.support.tasks.kit import FOLDER, RERUN, attempt, note, task, wait_for
from tests.support.tasks.plain import next_step


@task("kills_its_node", acks_late=True, reject_on_worker_lost=True, roundsman={"max_requeues": 2})
def kills_its_node(whole=True, gated=False):
    if gated:
        wait_for()
    note("started")
    os.killpg(0, signal.SIGKILL) if whole else os.kill(os.getpid(), signal.SIGKILL)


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
