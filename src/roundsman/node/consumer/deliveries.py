"""What a worker's main process can tell of a message by itself: whether to supervise it, and what identifies it."""

import logging
from itertools import count
from typing import Any
from uuid import uuid4
from zlib import crc32

from roundsman.node import celery_internals, messages, routes
from roundsman.node.messages import is_id
from roundsman.node.policies import TaskPolicies
from roundsman.settings import Settings
from roundsman.store.ledger import send_records
from roundsman.store.ledger.claims import Delivery, DeliveryDetails
from roundsman.store.ledger.messages import HEADER, LARGEST_MESSAGE, RECORD_HEADER, MessageIdentity
from roundsman.store.nodes.heartbeats import Node

_MOST_ROUTES = 1000

log = logging.getLogger("roundsman")


class Deliveries:
    def __init__(self, app: Any, settings: Settings, node: Node, policies: TaskPolicies) -> None:
        self._app, self._node, self._policies = app, node, policies
        self._describe = messages.Describer(app, settings)
        self._tokens = map(f"{node.token}.{{}}".format, count(1))
        self._queues: dict[routes.Route, str | None] = {}

    def describe(self, name: str, consumer: Any, message: Any) -> tuple[DeliveryDetails, bytes] | None:
        """The delivery, and the message as the ledger keeps it. None for a message that is not to be supervised."""
        policies, headers = self._policies.of(name), message.headers or {}
        task_id, policy, node = headers.get("id"), policies.policy, self._node
        if policy.mode == "off" or not isinstance(task_id, str):
            return None
        info = message.delivery_info or {}
        route = routes.route_of(info.get("exchange"), info.get("routing_key"))
        queue = self._queue_of(consumer, route)
        if queue == routes.SEVERAL or not _is_protocol_2(message):
            return None
        if not is_id(task_id) or len(message.body) > LARGEST_MESSAGE:
            log.warning("Task %s[%.60a] runs unsupervised: its id or its message cannot be kept", name, task_id)
            return None
        body = messages.as_bytes(message.body, message.content_encoding)

        # Redis and other virtual brokers keep one tag for all deliveries of a message. AMQP numbers them anew.
        tag = message.delivery_tag if is_id(message.delivery_tag) else None
        identity = MessageIdentity.read(headers.get(HEADER), headers.get("retries"))
        if identity and not identity.attempt and _was_rejected(headers):
            identity = None
        fresh = not identity and not tag and not is_redelivered(message)
        identity = identity or MessageIdentity(tag or f"{crc32(body):x} {headers.get('retries')}")
        delivery = self._describe(
            headers,
            identity,
            policies,
            token=next(self._tokens),
            task=name,
            node=node.token,
            node_name=node.name,
            host=node.host,
            probe_in=min(policy.heartbeat_timeout, policy.start_timeout, 600.0),
            patience=min(max(policy.heartbeat_timeout, 3 * node.pace), 3600.0),
            fresh=fresh,
            fresh_use=uuid4().hex[:12] if fresh else None,
            tag=tag,
            queue=queue,
            record=record_of(message),
            chord_body=_chord_body(message.payload),
            starts_in=messages.time_until(headers.get("eta")),
        )
        if task := self._app.tasks.get(name):
            delivery.late = bool(task.acks_late or getattr(task, "retry_on_worker_lost", False))
            delivery.throttled = bool(task.rate_limit)
            delivery.time_limit = _time_limit(task, consumer, headers) if node.pool == "gevent" else None
        if delivery.observed:
            return delivery, b""
        content = message.content_type or "", message.content_encoding or ""
        return delivery, messages.keep(body, content, headers, message.properties, route, identity)

    def of_record(self, record: str) -> Delivery:
        """A delivery of no dispatch, whose leaving only closes that send record."""
        node, token = self._node, next(self._tokens)
        unused: dict[str, Any] = {"attempt": 1, "leg": 0, "shard": 0, "task": "", "keep": 0, "remember": 0, "mark": ""}
        return Delivery(id=token, token=token, node=node.token, node_name=node.name, host="", record=record, **unused)

    def _queue_of(self, consumer: Any, route: routes.Route) -> str | None:
        if route not in self._queues:
            if len(self._queues) >= _MOST_ROUTES:
                self._queues.clear()
            self._queues[route] = routes.queue_of(self._app, celery_internals.consumed_queues(consumer), route)
        return self._queues[route]


def is_redelivered(message: Any) -> bool:
    """The header of that name is no guide: a task's retry inherits it."""
    return bool((message.delivery_info or {}).get("redelivered"))


def record_of(message: Any) -> str | None:
    """The name of its send record."""
    headers = message.headers or {}
    record_id: Any = headers.get(RECORD_HEADER)
    usable = is_id(record_id) and record_id.isalnum() and is_id(headers.get("id"))
    return send_records.name_of(record_id, headers["id"]) if usable else None


def _was_rejected(headers: messages.Headers) -> bool:
    """It has come back through a dead-letter exchange, to run again. Its sender's mark would make it a copy."""
    deaths = headers.get("x-death")
    return isinstance(deaths, list) and any(
        isinstance(each, dict) and each.get("reason") == "rejected" for each in deaths
    )


def _is_protocol_2(message: Any) -> bool:
    try:
        return isinstance(message.payload, list | tuple)
    except Exception:
        # Celery decodes it again, meets the same error, and reports it.
        return False


def _chord_body(payload: Any) -> str | None:
    """A step of a chain in a chord's header has the chord in the options of that chain's last step."""
    match payload:
        case [_, _, {"chord": {"options": {"task_id": body_id}}}]:
            return body_id if is_id(body_id) else None
        case [_, _, {"chain": [{"options": {"chord": {"options": {"task_id": body_id}}}}, *_]}]:
            return body_id if is_id(body_id) else None
    return None


def _time_limit(task: Any, consumer: Any, headers: messages.Headers) -> float | None:
    match headers.get("timelimit"):
        case [int() | float() as own, _] if own > 0:
            return float(own)
    limit = task.time_limit or consumer.controller.time_limit
    return float(limit) if limit else None
