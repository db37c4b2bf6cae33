"""The work whose recovery is timed, as a Celery app. `temporal_peer` has the same work for Temporal."""

import os
import time

from celery import Celery

import roundsman
from tests.support.timed_notes import TIMEOUT, note

app = Celery("timed", broker=os.environ["FLEET_BROKER"], backend=os.environ["FLEET_BACKEND"])
app.conf.update(task_default_queue="timed", broker_connection_retry_on_startup=True)
roundsman.install(app, heartbeat_timeout=TIMEOUT, rerun=True)


def work(path):
    run = roundsman.current()
    note(path, run.attempt)
    if run.attempt == 1:
        run.activity()
        time.sleep(600)


app.task(name="hangs", roundsman={"inactivity_timeout": TIMEOUT})(work)
app.task(name="is_killed")(work)
