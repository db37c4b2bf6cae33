"""Tasks that leave an operator something to read or to clear up."""

import os

from celery import states
from celery.exceptions import Ignore

import roundsman
from tests.support.tasks.kit import FOLDER, RERUN, attempt, note, task, wait_for


@task("needs_mending")
def needs_mending(number=0):
    if not (FOLDER / "mended").exists():
        raise ConnectionError(f"the database refused order {number}, with password=hunter2hunter2")
    note("done", number=number)
    return number


@task("stores_failure", bind=True)
def stores_failure(self):
    self.update_state(state=states.FAILURE, meta=LookupError("no such customer"))
    raise Ignore


@task("retries_slowly", bind=True)
def retries_slowly(self):
    if self.request.retries < 2:
        raise self.retry(exc=TimeoutError(f"try {self.request.retries} timed out"), countdown=2)


@task("advances", roundsman={"max_requeues": 1, **RERUN})
def advances():
    if attempt() == 1:
        os._exit(1)
    wait_for("advance")
    roundsman.current().progress("further", checkpoint=1)
    wait_for()


@task("spent", roundsman={"max_requeues": 1, **RERUN})
def spent():
    """Has no budget left by its second attempt."""
    if attempt() == 1:
        os._exit(1)
    if attempt() == 2:
        wait_for("never")
    return attempt()
