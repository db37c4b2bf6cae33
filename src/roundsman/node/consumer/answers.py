"""Tells the waiters of a dispatch that ended without its node: the failure, or the outcome that it had committed.

This runs in the worker's main process, so it needs no free slot, and goes through Celery's own tracer, so that chains,
chords, errbacks and `on_failure` hear of it just as they would from the task itself.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import msgspec
from kombu.serialization import loads, prepare_accept_content

from roundsman.errors import DispatchFailed
from roundsman.node import outcomes, telemetry
from roundsman.node.consumer import forks
from roundsman.node.context import NodeContext
from roundsman.node.faults import Guard
from roundsman.node.sidecar.stopping import end_earlier_attempts
from roundsman.node.task import reporter
from roundsman.node.task.claim import CLAIM_KEY
from roundsman.node.task.trace import Trace
from roundsman.store.ledger import claims, recoveries
from roundsman.store.ledger.claims import Delivery, OwedAnswer
from roundsman.store.ledger.messages import HEADER, MessageIdentity, unpack
from roundsman.store.ledger.rows import Row
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import clear_alarm

LEASE = 10.0
"""Should this node die half-way, another tries after so long."""

log = logging.getLogger("roundsman")


def answer_all(task: Any, context: NodeContext, node: Node, send_event: Callable[..., None]) -> None:
    # Hooks that call `roundsman.current()` must not find whatever else this process is running.
    reporter.in_context.set(reporter.Reporter())
    token = uuid4().hex
    while owed := context.ledger.call_now(claims.take_answer, task.name, token, LEASE):
        with forks.postponed():
            _answer(task, context, node, token, owed, send_event)


def _answer(
    task: Any, context: NodeContext, node: Node, token: str, owed: OwedAnswer, send_event: Callable[..., None]
) -> None:
    row = owed.row
    if row.previous and row.state != "stopped":
        end_earlier_attempts(context.settings, row.id, row.attempt)
    stored = outcomes.stored_ending(task, row) if row.failure else None
    if stored:
        said = "its waiters had an answer already, which stands"
    elif _tell(task, context, node, token, owed, send_event):
        said = f"its waiters were told by {node.name}"
    else:
        return
    unheard = row.failure is not None and row.failure.reason in ("lost", "not_started")
    context.ledger.call_now(recoveries.answered, row, said, had_completed=unheard and stored == "completed")
    context.ledger.call_now(clear_alarm, "answer_pending", row.id)


def _tell(
    task: Any, context: NodeContext, node: Node, token: str, owed: OwedAnswer, send_event: Callable[..., None]
) -> bool:
    row = owed.row
    request = _request_of(task, node, owed)
    identity = MessageIdentity.read(request.pop(HEADER, None), request.get("retries")) or MessageIdentity(token)
    if not row.failure and not owed.outcome and outcomes.stored_ending(task, row):
        return True
    here = {"node": node.token, "node_name": node.name, "host": node.host, "remember": row.keep}
    delivery = msgspec.convert(msgspec.structs.asdict(row) | here | {"token": token, "mark": identity.mark}, Delivery)
    confirm = partial(context.ledger.call_now, claims.confirm, delivery)
    trace = Trace(task, request, context, delivery, confirm, replay=partial(_replay, task, row, owed.outcome))
    trace.decide(failed=row.state != "completed")
    request[CLAIM_KEY] = trace
    try:
        with telemetry.without_our_frames():
            traced = task.__trace__(row.celery_id, request["args"], request["kwargs"], request)
    except Exception:
        log.exception("Roundsman could not store the answer of %s[%s], and will try again", task.name, row.id)
        return trace.stored
    if traced.info:
        send_event("task-failed", uuid=row.celery_id, exception=repr(traced.info.retval), traceback=None)
    else:
        send_event("task-succeeded", uuid=row.celery_id, result=traced.retstr, runtime=traced.runtime)
    return not trace.backend_failed


def _replay(task: Any, row: Row, outcome: bytes) -> object:
    if row.failure:
        raise DispatchFailed(row.failure.message, row.failure.reason, row.id)
    restored = []
    with Guard("answering"):
        restored = [outcomes.restore(task, outcome)] if outcome else []
    if not restored:
        message = f"{task.name} {row.state}, but its node was lost before it stored the outcome, which was not kept"
        raise DispatchFailed(message, "lost", row.id)
    if row.state == "completed":
        return restored[0]
    raise task.backend.exception_to_python(restored[0])


def _request_of(task: Any, node: Node, owed: OwedAnswer) -> dict[str, Any]:
    """As the worker would make it. With no message that this node can read, the task's own waiter is still told."""
    request = {"id": owed.row.celery_id, "task": task.name, "args": (), "kwargs": {}, "delivery_info": {}}
    with Guard("answering"):
        message = unpack(owed.message)
        request |= message.headers | message.properties | {"properties": message.properties}
        request["delivery_info"] = {"exchange": message.exchange, "routing_key": message.routing_key}
        accept = prepare_accept_content(task.app.conf.accept_content)
        args, kwargs, canvas = loads(message.body, message.content_type, message.content_encoding, accept=accept)
        request |= {"args": args, "kwargs": kwargs, **(canvas or {})}
    return request | {"hostname": node.name, "is_eager": False}
