"""Tasks that wait for a gate, or end in one of Celery's own ways."""

import importlib

from celery import group
from celery.exceptions import Reject

from tests.support.tasks.kit import FOLDER, IMPATIENT, RERUN, attempt, note, task, wait_for


@task("next_step")
def next_step(value=None):
    note("next_step", value=value)
    return ["next", value]


@task("errback")
def errback(request, error, traceback):
    note("errback", failed=request.id, error=repr(error), kind=type(error).__name__)


@task("importing_errback")
def importing_errback(request, error, traceback):
    imports()


@task("imports")
def imports():
    """The test writes the module."""
    return importlib.import_module("slow_to_import").READY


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


@task("gated_again", roundsman=RERUN)
def gated_again():
    note("started")
    wait_for("gate" if attempt() == 1 else "second")
    return attempt()


@task("retries", bind=True, max_retries=3, roundsman={"max_requeues": 0})
def retries(self):
    note("started", headers=self.request.headers)
    if self.request.retries < 2:
        raise self.retry(countdown=0)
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
