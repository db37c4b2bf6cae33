"""Tasks with ordinary habits that supervision must not upset."""

import os
import signal
import time

from celery import Task

import roundsman
from tests.support.tasks.kit import FOLDER, RERUN, attempt, note, task, wait_for


def notes(value=None, *_):
    note("ran", value=value)
    return value


task("notes")(notes)
task("notes_off", roundsman={"mode": "off"})(notes)


def waits(value=None, gate="gate"):
    note("started", value=value)
    wait_for(gate)
    return value


task("waits")(waits)
task("waits_late", acks_late=True)(waits)
task("waits_observed", acks_late=True, roundsman={"mode": "observe"})(waits)


@task("prompt", roundsman={"start_timeout": 1})
def prompt(value=None):
    note("ran", value=value)
    return value


@task("waits_prompt", roundsman={"start_timeout": 1, **RERUN})
def waits_prompt():
    note("started")
    wait_for("gate" if attempt() == 1 and not os.environ.get("FLEET_BARE") else "second")
    return "done"


@task("saves_then_replaces", bind=True)
def saves_then_replaces(self):
    roundsman.current().progress("prepared", checkpoint={"order": 1})
    return self.replace(pays.s())


@task("pays", roundsman={"inactivity_timeout": 1})
def pays():
    note("started", checkpoint=roundsman.current().checkpoint)
    time.sleep(600)


@task("exhausts_memory", roundsman={"max_requeues": 2, **RERUN})
def exhausts_memory():
    """It takes its node down, once as many neighbours run there as are going to."""
    note("started")
    if attempt() < 3:
        wait_for(f"neighbours-{attempt()}")
    os.killpg(0, signal.SIGKILL)


@task("neighbour", roundsman={"max_requeues": 2, **RERUN})
def neighbour():
    note("started")
    if attempt() < 3:
        time.sleep(600)
    return "done"


@task("tells_its_message", bind=True, roundsman=RERUN)
def tells_its_message(self):
    note("started")
    if attempt() == 1:
        wait_for()
    request = self.request
    return [request.get("compression"), request.get("tenant"), request.properties.get("app_id"), request.reply_to]


class Batched(Task):
    """It gathers its messages and runs them itself, as celery-batches does."""

    def Strategy(self, task, app, consumer, **_):  # noqa: N802
        def handle(message, body, ack, *_):
            with (FOLDER / "batched").open("a") as file:
                file.write(f"{message.headers['id']}\n")
            message.ack()

        return handle


if os.environ.get("FLEET_BATCHES"):
    task("batched", base=Batched, roundsman={"start_timeout": 1})(wait_for)
