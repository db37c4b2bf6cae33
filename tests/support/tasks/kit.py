"""The app itself, and what its tasks share."""

import ctypes
import json
import logging
import os
import time
from pathlib import Path

from celery import Celery, current_task
from kombu import Exchange, Queue
from kombu.common import Broadcast

import roundsman

app = Celery("fleet", broker=os.environ["FLEET_BROKER"], backend=os.environ["FLEET_BACKEND"])
app.conf.update(accept_content=["json", "pickle", "msgpack"], broker_connection_retry_on_startup=True)
app.conf.update(json.loads(os.environ["FLEET_CONF"]))
if name := os.environ.get("FLEET_BROADCAST"):
    app.conf.task_queues = [Broadcast(name)]
if name := os.environ.get("FLEET_TOPIC"):
    topic = Exchange(name, "topic")
    app.conf.task_queues = [Queue(f"{name}.billing", topic, "order.*"), Queue(f"{name}.audit", topic, "#")]
if seconds := os.environ.get("FLEET_BATCH_WAIT"):
    # Workers of release 1 import this app too.
    from roundsman.node.consumer import batching

    batching.LONGEST_WAIT = float(seconds)
if not os.environ.get("FLEET_BARE"):
    roundsman.install(app)

FOLDER = Path(os.environ["FLEET_FOLDER"])
RERUN = {"rerun": True}
IMPATIENT = {"rerun": True, "inactivity_timeout": 1.5}
log = logging.getLogger("fleet")


def note(what, **facts):
    request = current_task.request if current_task else None
    facts = {"id": request and request.id, "node": request and request.hostname, **facts}
    line = json.dumps({"what": what, "attempt": attempt(), "pid": os.getpid(), "at": time.time(), **facts})
    descriptor = os.open(FOLDER / "notes.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def attempt():
    return roundsman.current().attempt


def wait_for(gate="gate", each=lambda: None):
    while not (FOLDER / gate).exists():
        each()
        time.sleep(0.03)


def task(name, **options):
    return app.task(name=name, **options)


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)
