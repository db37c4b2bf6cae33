"""What a worker's main process can tell of a message by itself: whether to supervise it, and what identifies it."""

import inspect
import logging
import re
import time
from datetime import datetime
from itertools import count
from typing import Any
from uuid import uuid4
from zlib import crc32

from kombu import Producer

from roundsman.node import routes
from roundsman.node.policies import TaskPolicies
from roundsman.settings import Settings
from roundsman.store.keys import shard_of
from roundsman.store.ledger.claims import DeliveryDetails
from roundsman.store.ledger.messages import HEADER, LARGEST_MESSAGE, SHARED, KeptMessage, MessageIdentity, pack
from roundsman.store.nodes.heartbeats import Node

LONGEST_ID = 255
_LONGEST_WAIT = 100 * 365 * 86400.0
_MOST_ROUTES = 1000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_BROKERS_HEADERS = ("compression", "redelivered", "x-death", "x-delivery-count")
_SHOWN_ARGUMENTS = ("argsrepr", "kwargsrepr")
_BROKERS_PROPERTIES = ("delivery_tag", "delivery_info", "body_encoding", "application_headers", "user_id")
_PUBLISH_OPTIONS = inspect.signature(Producer.publish).parameters.keys() - {"priority", "delivery_mode"}
_UNKEPT_PROPERTIES = {*_BROKERS_PROPERTIES, *_PUBLISH_OPTIONS, *_SHOWN_ARGUMENTS}

log = logging.getLogger("roundsman")


class Deliveries:
    def __init__(self, app: Any, settings: Settings, node: Node, policies: TaskPolicies) -> None:
        self._app, self._settings, self._node, self._policies = app, settings, node, policies
        self._tokens = map(f"{node.token}.{{}}".format, count(1))
        self._queues: dict[routes.Route, str | None] = {}
        visibility = (app.conf.broker_transport_options or {}).get("visibility_timeout", 3600)
        self._remember = 2.0 * max(float(visibility), 1800.0)

    def describe(self, task: Any, consumer: Any, message: Any) -> tuple[DeliveryDetails, bytes] | None:
        """The delivery, and the message as the ledger keeps it. None for a message that is not to be supervised."""
        policies, headers = self._policies.by_task[task.name], message.headers or {}
        task_id, policy, node = headers.get("id"), policies.policy, self._node
        if policy.mode == "off" or not isinstance(task_id, str):
            return None
        route = routes.route_of(message)
        queue = self._queue_of(consumer, route)
        if queue == routes.SEVERAL or not _is_protocol_2(message):
            return None
        if not _is_id(task_id) or len(message.body) > LARGEST_MESSAGE:
            log.warning("Task %s[%.60a] runs unsupervised: its id or its message cannot be kept", task.name, task_id)
            return None
        body = message.body
        body = body.encode(message.content_encoding or "utf-8") if isinstance(body, str) else bytes(body)

        # Redis and other virtual brokers keep one tag for all deliveries of a message. AMQP numbers them anew.
        tag = message.delivery_tag if _is_id(message.delivery_tag) else None
        identity = MessageIdentity.read(headers.get(HEADER), headers.get("retries"))
        fresh = not identity and not tag and not is_redelivered(message)
        identity = identity or MessageIdentity(tag or f"{crc32(body):x} {headers.get('retries')}")
        use, parent, nesting = identity.use, headers.get("parent_id"), headers.get("replaced_task_nesting")
        dispatch_id = task_id + use if use and use.startswith(SHARED) else task_id
        aside = f"{task_id}{SHARED}{use}"
        delivery = DeliveryDetails(
            id=dispatch_id,
            task_id=task_id if dispatch_id != task_id else None,
            use=use,
            token=next(self._tokens),
            attempt=identity.attempt or 1,
            leg=identity.leg,
            shard=shard_of(dispatch_id),
            shard_aside=shard_of(aside) if use and dispatch_id == task_id and len(aside) <= LONGEST_ID else None,
            task=task.name,
            node=node.token,
            node_name=node.name,
            host=node.host,
            keep=max(self._settings.retention.ended, self._remember),
            remember=self._remember,
            mark=identity.mark,
            observed=policy.mode == "observe",
            seen=time.time(),
            probe_in=min(policy.heartbeat_timeout, policy.start_timeout, 600.0),
            patience=min(max(policy.heartbeat_timeout, 3 * node.pace), 3600.0),
            waited=0.0,
            names_attempt=bool(identity.attempt),
            fresh=fresh,
            fresh_use=uuid4().hex[:12] if fresh else None,
            nesting=nesting if type(nesting) is int and 0 < nesting < 10**9 else None,
            tag=tag,
            transport=node.transport,
            policy=policies.declared,
            queue=queue,
            parent=parent if _is_id(parent) and parent != task_id else None,
            starts_in=_time_until(headers.get("eta")),
            late=bool(task.acks_late or getattr(task, "retry_on_worker_lost", False)),
            throttled=bool(task.rate_limit),
        )
        return delivery, b"" if delivery.observed else _keep(message, body, route, identity)

    def _queue_of(self, consumer: Any, route: routes.Route) -> str | None:
        if route not in self._queues:
            if len(self._queues) >= _MOST_ROUTES:
                self._queues.clear()
            self._queues[route] = routes.queue_of(self._app, consumer, route)
        return self._queues[route]


def is_redelivered(message: Any) -> bool:
    """The header of that name is no guide: a task's retry inherits it."""
    return bool((message.delivery_info or {}).get("redelivered"))


def _is_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= LONGEST_ID and not _UNSTORABLE.search(value)


def _is_protocol_2(message: Any) -> bool:
    try:
        return isinstance(message.payload, list | tuple)
    except Exception:
        # Celery decodes it again, meets the same error, and reports it.
        return False


def _keep(message: Any, body: bytes, route: routes.Route, identity: MessageIdentity) -> bytes:
    headers = {name: value for name, value in message.headers.items() if name not in _BROKERS_HEADERS}
    headers[HEADER] = str(identity)
    for name in _SHOWN_ARGUMENTS:
        # They are only for show, and a file name that is not UTF-8 leaves lone surrogates in them.
        if isinstance(shown := headers.get(name), str) and not shown.isascii():
            headers[name] = shown.encode(errors="backslashreplace").decode()
    properties = {name: value for name, value in message.properties.items() if name not in _UNKEPT_PROPERTIES}
    content = message.content_type or "", message.content_encoding or ""
    return pack(KeptMessage(body, *content, headers, properties, *route, message.headers.get("compression")))


def _time_until(eta: object) -> float | None:
    try:
        return max(0.0, min(datetime.fromisoformat(str(eta)).timestamp() - time.time(), _LONGEST_WAIT)) if eta else None
    except (ValueError, OverflowError):
        return None
