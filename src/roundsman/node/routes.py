"""Which queue a message came from. Celery tells a worker only its exchange and routing key."""

import re
from typing import Any, NamedTuple

from roundsman.node import celery_internals

SEVERAL = ""
"""In place of a queue: the route leads to more than one, and each is meant to run the task, under one id."""

# With quorum queues, RabbitMQ holds a task that has an eta, and delivers it from one of these exchanges.
_DELAYED = re.compile(r"celery_delayed_(?:delivery|\d+)$")
_DELAY_BITS = re.compile(r"^(?:[01]\.){28}")
_WILDCARDS = {"*": r"\.[^.]*", "#": r"(?:\..*)?"}


class Route(NamedTuple):
    exchange: str
    routing_key: str


def route_of(message: Any) -> Route:
    info = message.delivery_info or {}
    exchange, routing_key = info.get("exchange") or "", info.get("routing_key") or ""
    return Route(exchange, _DELAY_BITS.sub("", routing_key) if _DELAYED.search(exchange) else routing_key)


def queue_of(app: Any, consumer: Any, route: Route) -> str | None:
    """None if this node cannot tell."""
    if not route.exchange:
        return route.routing_key
    consumed = list(celery_internals.consumed_queues(consumer))
    known = {queue.name: queue for queue in (*app.amqp.queues.values(), *consumed)}
    bound = [(queue, *each) for queue in known.values() for each in _bindings(queue) if _is_on(each[0], route)]
    reached = {queue.name for queue, exchange, key in bound if _matches(exchange, key, route.routing_key)}
    if len(reached) > 1 or any(exchange.type == "fanout" for _, exchange, _ in bound):
        return SEVERAL
    names = (reached or {queue.name for queue, *_ in bound}) & {queue.name for queue in consumed}
    return str(known[name := names.pop()].alias or name) if len(names) == 1 else None


def _bindings(queue: Any) -> list[tuple[Any, str]]:
    return [(each.exchange, each.routing_key or "") for each in (queue, *queue.bindings) if each.exchange]


def _is_on(exchange: Any, route: Route) -> bool:
    return bool(exchange.type == "topic" if _DELAYED.search(route.exchange) else exchange.name == route.exchange)


def _matches(exchange: Any, binding_key: str, routing_key: str) -> bool:
    if exchange.type != "topic":
        return binding_key == routing_key
    pattern = "".join(_WILDCARDS.get(word) or re.escape(f".{word}") for word in binding_key.split("."))
    return re.fullmatch(pattern, f".{routing_key}") is not None
