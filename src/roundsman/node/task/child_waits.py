"""Tells the sidecar while a task waits in `get()` for tasks that it has sent, so that a deadlock can be named."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from roundsman.node import routes
from roundsman.node.channel import Waiting
from roundsman.node.faults import Guard
from roundsman.node.task import fence

_MOST_QUEUES = 20


def note_queue(exchange: Any = None, routing_key: str | None = None, declare: Any = None, **_: object) -> None:
    """For `before_task_publish`. A queue that cannot be told is noted with no name, which no deadlock can have."""
    if (trace := fence.acting()) and not trace.decided and "" not in trace.sent_to:
        with Guard("publishing"):
            queue = routes.queue_sent_to(trace.task.app, routes.route_of(exchange, routing_key), declare)
            trace.sent_to.add(queue if queue and len(trace.sent_to) < _MOST_QUEUES else "")


@contextmanager
def waiting() -> Iterator[None]:
    trace = fence.acting()
    if trace is None or trace.decided or not trace.sent_to:
        yield
        return
    trace.context.channel.send(Waiting(trace.delivery.token, sorted(trace.sent_to)))
    try:
        yield
    finally:
        trace.context.channel.send(Waiting(trace.delivery.token, []))
