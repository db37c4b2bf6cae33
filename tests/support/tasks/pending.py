"""Tasks that keep other work PENDING, and tasks with a `queue_timeout`."""

from celery import group
from celery.exceptions import Reject
from celery.worker.control import control_command

from tests.support.tasks.kit import FOLDER, note, task, wait_for
from tests.support.tasks.plain import gated, next_step

control_command(name="wedge")(lambda state: (note("wedged"), wait_for()))


@task("gets_child")
def gets_child(many=False, queue=None):
    note("started")
    wait_for("send")
    child = next_step.si("child").set(**{"queue": queue} if queue else {})
    return (group(child, child.clone()) if many else child).apply_async().get(disable_sync_subtasks=False)


@task("sends_and_works")
def sends_and_works():
    next_step.delay()
    note("started")
    wait_for()


@task("never_yields", time_limit=1)
def never_yields(how):
    from gevent.monkey import get_original

    note("started")
    while True:
        if how == "sleeps":
            get_original("time", "sleep")(3600)


@task("blocks")
def blocks():
    from gevent.monkey import get_original

    note("started")
    while not (FOLDER / "gate").exists():
        get_original("time", "sleep")(0.03)
    return "done"


PROMPT = {"queue_timeout": 2}
task("gated_in_time", roundsman=PROMPT)(gated)


@task("retries_elsewhere", bind=True, roundsman=PROMPT)
def retries_elsewhere(self, queue):
    note("started", headers=self.request.headers)
    if not self.request.retries:
        raise self.retry(countdown=0, queue=queue)


@task("retries_behind", bind=True)
def retries_behind(self):
    """Its retry waits in the queue, behind more than the worker prefetches."""
    note("started")
    if not self.request.retries:
        for _ in range(4):
            self.app.send_task("gated")
        raise self.retry(countdown=0)
    return "retried"


@task("dead_letters", acks_late=True)
def dead_letters():
    note("started")
    if not (FOLDER / "rejected").exists():
        (FOLDER / "rejected").touch()
        raise Reject("not now", requeue=False)
    return "second time"
