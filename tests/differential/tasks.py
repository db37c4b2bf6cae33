"""The app of the workers. Its tasks know nothing of Roundsman, do as their arguments say, and note each run."""

import fcntl
import json
import time
import traceback
from contextlib import ExitStack
from zlib import crc32

from celery import signals
from celery.exceptions import Ignore, Reject
from celery.worker import state
from celery.worker.consumer import Consumer
from celery.worker.control import inspect_command

from tests.differential.older_celery import in_fixed_order
from tests.differential.results import task_ids
from tests.support.tasks.kit import FOLDER, app

STEP = {"bind": True, "max_retries": 2, "default_retry_delay": 0.02, "autoretry_for": (TimeoutError,)}
held_by_this_try = ExitStack()


def note(what, **facts):
    with (FOLDER / "notes.jsonl").open("ab", buffering=0) as notes:
        notes.write(json.dumps({"what": what, **facts}).encode() + b"\n")


def follow_the_last_try(request, label):
    """Celery sends a retry before it stores RETRY, which can then overwrite the retry's own result. So each try holds a
    lock until its state is stored, and the next waits for that. Twins share the lock, and still run together."""
    with (FOLDER / f"{label}-{request.retries - 1}.lock").open("w") as last:
        fcntl.flock(last, fcntl.LOCK_EX)
    own = held_by_this_try.enter_context((FOLDER / f"{label}-{request.retries}.lock").open("w"))
    fcntl.flock(own, fcntl.LOCK_SH)


@signals.task_postrun.connect
def let_the_next_try_go_on(**_):
    held_by_this_try.close()


def step(self, *args, label, sleeps=0, retries=0, autoretries=0, replaced_by=None, ends="return"):
    args, tries = [in_fixed_order(each) for each in args], self.request.retries
    note("ran", label=label, name=self.name, args=args, retries=tries)
    time.sleep(sleeps)
    if retries or autoretries:
        follow_the_last_try(self.request, label)
    if tries < retries:
        raise self.retry(countdown=0.02 * tries, exc=LookupError(label))
    if tries < autoretries:
        raise TimeoutError(label)
    if replaced_by is not None:
        return self.replace(app.signature(replaced_by))
    if ends == "raise":
        raise ValueError(label)
    if ends == "ignore":
        raise Ignore
    if ends == "reject":
        raise Reject(label, requeue=False)
    if ends == "requeue once" and not self.request.delivery_info["redelivered"]:
        raise Reject(label, requeue=True)
    return f"{label} of {crc32(json.dumps(args).encode()):08x}"


app.task(name="early", **STEP)(step)
app.task(name="late", acks_late=True, **STEP)(step)


@app.task(name="errback")
def errback(_request, error, _traceback, label):
    note("ran", label=label, name="errback", args=[type(error).__name__], retries=0)


@app.task(name="sender")
def sender(label, canvas, orders):
    note("ran", label=label, name="sender", args=orders, retries=0)
    canvas = app.signature(canvas)
    note("sent", label=label, ids=[task_ids(canvas.delay(order)) for order in orders])


@signals.task_success.connect
def note_the_value(sender, result, **_):
    note("returned", id=sender.request.id, value=in_fixed_order(result))


class CountingConsumer(Consumer):
    """An exception from a message's handler ends a worker, and then each worker that is given the message next. Here it
    is noted against its case, which then fails, and the message is dropped so that the other cases can run."""

    received = 0

    def create_task_handler(self, *args, **kwargs):
        handle = super().create_task_handler(*args, **kwargs)

        def on_task_received(message):
            self.received += 1
            try:
                handle(message)
            except Exception:
                _args, keywords, _canvas = message.decode()
                note("crashed", label=keywords["label"], traceback=traceback.format_exc(limit=-3))
                message.reject()

        return on_task_received


app.conf.worker_consumer = f"{__name__}:CountingConsumer"


@inspect_command()
def workload(panel):
    """Celery runs this between two messages, so none passes from the broker to the pool while it looks."""
    with app.pool.acquire(block=True) as connection, connection.default_channel.client.pipeline() as broker:
        in_broker = sum(broker.llen(app.conf.task_default_queue).hlen("unacked").execute())
    held = len(state.reserved_requests) + len(state.active_requests)
    return {"unfinished": in_broker + held, "received": panel.consumer.received}
