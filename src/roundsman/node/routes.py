"""Which queue a message goes to. Celery tells only its exchange and routing key."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

SEVERAL = ""
"""In place of a queue: the route leads to more than one, and each is meant to run the task, under one id."""

# With quorum queues, RabbitMQ holds a task that has an eta, and delivers it from one of these exchanges.
_DELAYED = re.compile(r"celery_delayed_(?:delivery|\d+)$")
_DELAY_BITS = re.compile(r"^(?:[01]\.){28}")
_WILDCARDS = {"*": r"\.[^.]*", "#": r"(?:\..*)?"}


class Route(NamedTuple):
    exchange: str
    routing_key: str


def route_of(exchange: Any, routing_key: str | None) -> Route:
    """`exchange` is an `Exchange`, or its name."""
    exchange, routing_key = getattr(exchange, "name", exchange) or "", routing_key or ""
    return Route(exchange, _DELAY_BITS.sub("", routing_key) if _DELAYED.search(exchange) else routing_key)


def queue_of(app: Any, among: Iterable[Any], route: Route) -> str | None:
    """`among` holds the queues that it can be: those consumed, or those declared for it. None if that does not tell."""
    if not route.exchange:
        return route.routing_key
    candidates = list(among)
    known = {queue.name: queue for queue in (*app.amqp.queues.values(), *candidates)}
    bound = [(queue, *each) for queue in known.values() for each in _bindings(queue) if _is_on(each[0], route)]
    reached = {queue.name for queue, exchange, key in bound if _matches(exchange, key, route.routing_key)}
    if len(reached) > 1 or any(exchange.type == "fanout" for _, exchange, _ in bound):
        return SEVERAL
    names = (reached or {queue.name for queue, *_ in bound}) & {queue.name for queue in candidates}
    return str(known[name := names.pop()].alias or name) if len(names) == 1 else None


def queue_sent_to(app: Any, route: Route, declared: Iterable[Any] | None) -> str | None:
    return queue_of(app, declared or app.amqp.queues.values(), route) if route.exchange else route.routing_key


def named_by(app: Any) -> list[str]:
    """The queues that an app declares, or names in its routes or its tasks."""
    tables = app.conf.task_routes if isinstance(app.conf.task_routes, list | tuple) else [app.conf.task_routes]
    routes = [route for table in tables for route in _routes_in(table)]
    routed = [route.get("queue") if isinstance(route, dict) else route for route in routes]
    own = [getattr(task, "queue", None) for task in app.tasks.values()]
    # A broadcast queue has another name in each process.
    listed = [name for name, queue in app.amqp.queues.items() if not queue.auto_delete]
    names = (getattr(queue, "name", queue) for queue in (*listed, *routed, *own))
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def _routes_in(table: object) -> list[Any]:
    """A router that is a function has none to list."""
    pairs = table.items() if isinstance(table, dict) else table if isinstance(table, list | tuple) else ()
    return [pair[1] for pair in pairs if isinstance(pair, list | tuple) and pair[1:]]


def _bindings(queue: Any) -> list[tuple[Any, str]]:
    return [(each.exchange, each.routing_key or "") for each in (queue, *queue.bindings) if each.exchange]


def _is_on(exchange: Any, route: Route) -> bool:
    return bool(exchange.type == "topic" if _DELAYED.search(route.exchange) else exchange.name == route.exchange)


def _matches(exchange: Any, binding_key: str, routing_key: str) -> bool:
    if exchange.type != "topic":
        return binding_key == routing_key
    pattern = "".join(_WILDCARDS.get(word) or re.escape(f".{word}") for word in binding_key.split("."))
    return re.fullmatch(pattern, f".{routing_key}") is not None
