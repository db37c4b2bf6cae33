"""Makes the send record of a message, as Celery publishes it."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from kombu.serialization import dumps

from roundsman.core.rules.policy import Options
from roundsman.core.times import NEVER
from roundsman.node import messages, routes
from roundsman.node.faults import Guard
from roundsman.node.policies import TaskPolicies, TaskPolicy
from roundsman.node.sender.writer import Writer
from roundsman.settings import Settings
from roundsman.store.ledger import send_records
from roundsman.store.ledger.messages import HEADER, LARGEST_MESSAGE, RECORD_HEADER, MessageIdentity
from roundsman.store.ledger.send_records import Unwritten

_MOST_TASKS = 1000


class Recorder:
    def __init__(self, app: Any, settings: Settings, keywords: Options) -> None:
        self._app, self._policies, self._writer = app, TaskPolicies({}, settings, keywords), Writer(app, settings)
        self._describe = messages.Describer(app, settings)
        self._known: dict[str, tuple[object, TaskPolicy]] = {}

    def around(self, producer: Any, name: str, message: Any, own_options: object) -> Any:
        """The producer to publish this message with."""
        policies = self._policies_of(name, own_options)
        wanted = policies.policy.queue_timeout < NEVER and policies.policy.mode != "off"
        if wanted and messages.is_id(message.headers.get("id")):
            return _Producer(producer, message.headers, partial(self._publish, producer, name, policies))
        return producer

    def _policies_of(self, name: str, own_options: object) -> TaskPolicy:
        known = self._known.get(name)
        if known is None or known[0] is not own_options:
            if len(self._known) >= _MOST_TASKS:
                self._known.clear()
            known = self._known[name] = own_options, self._policies.of(name, own_options)
        return known[1]

    def _publish(self, producer: Any, name: str, policies: TaskPolicy, body: Any, options: dict[str, Any]) -> Any:
        route = routes.route_of(options["exchange"], options["routing_key"])
        record, began = None, time.monotonic()
        if not options.get("content_type"):
            # Here and not in kombu, so that the body is serialized once, and the record has the very same bytes.
            options["content_type"], options["content_encoding"], body = dumps(body, options["serializer"])
            if isinstance(body, str):
                body = _as_sent(body, options, producer)
        with Guard("publishing"):
            record = self._record(producer, name, policies, route, body, options)
        published = producer.publish(body, **options)
        if record:
            with Guard("publishing"):
                self._writer.add(record, began)
        return published

    def _record(
        self, producer: Any, name: str, policies: TaskPolicy, route: routes.Route, body: Any, options: dict[str, Any]
    ) -> Unwritten | None:
        queue, headers = routes.queue_sent_to(self._app, route, options.get("declare")), options["headers"]
        if queue == routes.SEVERAL or len(body) > LARGEST_MESSAGE:
            return None
        record_id, retries = os.urandom(16).hex(), headers.get("retries")
        identity = MessageIdentity.read(headers.get(HEADER), retries) or MessageIdentity.following(record_id, retries)
        record = send_records.name_of(record_id, headers["id"])
        tag = record_id if producer.connection.transport.driver_type == "redis" else None
        no_node: dict[str, Any] = {"token": "", "node": "", "node_name": "", "host": "", "probe_in": 0, "patience": 0}
        delivery = self._describe(
            headers, identity, policies, task=name, queue=queue, record=record, tag=tag, **no_node
        )
        kept, encoding = b"", options.get("content_encoding") or ("utf-8" if isinstance(body, str) else "binary")
        if not delivery.observed:
            sent = headers | {"compression": options.get("compression")}
            content = options["content_type"], encoding
            kept = messages.keep(messages.as_bytes(body, encoding), content, sent, options, route, identity)
        timeout = delivery.queue_timeout = policies.policy.queue_timeout
        seconds_left = timeout + (messages.time_until(headers.get("eta")) or 0.0)
        unwritten = Unwritten(record, seconds_left, msgspec.json.encode(delivery), kept)
        headers[HEADER], headers[RECORD_HEADER] = str(identity), record_id
        return unwritten


def _as_sent(text: str, options: dict[str, Any], producer: Any) -> bytes:
    """AMQP sends a serializer's text in the encoding that it names, and every other transport in UTF-8."""
    named = options["content_encoding"] = options["content_encoding"] or "utf-8"
    return text.encode(named if producer.connection.transport.driver_type == "amqp" else "utf-8")


class _Producer:
    """Celery publishes the task's `task-sent` event with it too."""

    def __init__(self, producer: Any, headers: object, publish_task: Callable[[Any, dict[str, Any]], Any]) -> None:
        self._producer, self._headers, self._publish_task = producer, headers, publish_task

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> Any:
        if options.get("headers") is self._headers:
            return self._publish_task(body, options)
        return self._producer.publish(body, **options)
