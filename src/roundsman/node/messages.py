"""What a task's message says of itself, read alike by the node that receives it and a sender that records it."""

import inspect
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from kombu import Producer

from roundsman.node.policies import TaskPolicy
from roundsman.node.routes import Route
from roundsman.settings import Settings
from roundsman.store.keys import shard_of
from roundsman.store.ledger.claims import DeliveryDetails
from roundsman.store.ledger.messages import HEADER, RECORD_HEADER, SHARED, KeptMessage, MessageIdentity, pack
from roundsman.store.nodes.heartbeats import KEY_OPTIONS

LONGEST_ID = 255
_LONGEST_WAIT = 100 * 365 * 86400.0
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_UNKEPT_HEADERS = ("compression", "redelivered", "x-death", "x-delivery-count", RECORD_HEADER)
_SHOWN_ARGUMENTS = ("argsrepr", "kwargsrepr")
_BROKERS_PROPERTIES = ("delivery_tag", "delivery_info", "body_encoding", "application_headers", "user_id")
_PUBLISH_OPTIONS = inspect.signature(Producer.publish).parameters.keys() - {"priority", "delivery_mode"}
_UNKEPT_PROPERTIES = {*_BROKERS_PROPERTIES, *_PUBLISH_OPTIONS, *_SHOWN_ARGUMENTS}

Headers = Mapping[str, Any]


class Describer:
    """For the messages of one app."""

    def __init__(self, app: Any, settings: Settings) -> None:
        visibility = (app.conf.broker_transport_options or {}).get("visibility_timeout", 3600)
        self._remember = 2.0 * max(float(visibility), 1800.0)
        self._keep = max(settings.retention.ended, self._remember)
        self._transport = transport_of(app)

    def __call__(
        self, headers: Headers, identity: MessageIdentity, policies: TaskPolicy, **own: Any
    ) -> DeliveryDetails:
        """`own` are the fields that differ between a node and a sender."""
        task_id, use = headers["id"], identity.use
        parent, nesting = headers.get("parent_id"), headers.get("replaced_task_nesting")
        dispatch_id = task_id + use if use and use.startswith(SHARED) else task_id
        aside = f"{task_id}{SHARED}{use}"
        return DeliveryDetails(
            id=dispatch_id,
            task_id=task_id if dispatch_id != task_id else None,
            use=use,
            attempt=identity.attempt or 1,
            leg=identity.leg,
            shard=shard_of(dispatch_id),
            shard_aside=shard_of(aside) if use and dispatch_id == task_id and len(aside) <= LONGEST_ID else None,
            keep=self._keep,
            remember=self._remember,
            mark=identity.mark,
            observed=policies.policy.mode == "observe",
            seen=time.time(),
            waited=0.0,
            names_attempt=bool(identity.attempt),
            nesting=nesting if type(nesting) is int and 0 < nesting < 10**9 else None,
            transport=self._transport,
            policy=policies.declared,
            parent=parent if is_id(parent) and parent != task_id else None,
            **own,
        )


def keep(
    body: bytes,
    content: tuple[str, str],
    headers: Headers,
    properties: Mapping[str, Any],
    route: Route,
    identity: MessageIdentity,
) -> bytes:
    """The message as the ledger keeps it. `content` is the body's type and encoding."""
    kept = {name: value for name, value in headers.items() if name not in _UNKEPT_HEADERS}
    kept[HEADER] = str(identity)
    for name in _SHOWN_ARGUMENTS:
        # They are only for show, and a file name that is not UTF-8 leaves lone surrogates in them.
        if isinstance(shown := kept.get(name), str) and not shown.isascii():
            kept[name] = shown.encode(errors="backslashreplace").decode()
    properties = {name: value for name, value in properties.items() if name not in _UNKEPT_PROPERTIES}
    return pack(KeptMessage(body, *content, kept, properties, *route, headers.get("compression")))


def as_bytes(body: Any, encoding: str | None) -> bytes:
    return body.encode(encoding or "utf-8") if isinstance(body, str) else bytes(body)


def is_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= LONGEST_ID and not _UNSTORABLE.search(value)


def time_until(eta: object) -> float | None:
    """A worker reads an `eta` with no zone as UTC, whatever its own zone and its app's."""
    if not eta:
        return None
    try:
        due = datetime.fromisoformat(str(eta))
        return max(0.0, min(due.replace(tzinfo=due.tzinfo or UTC).timestamp() - time.time(), _LONGEST_WAIT))
    except (ValueError, OverflowError):
        return None


def transport_of(app: Any) -> str:
    """As in a `Row`."""
    options = app.conf.broker_transport_options or {}
    named = {name: options[name] for name in KEY_OPTIONS if name in options}
    return msgspec.json.encode(named, enc_hook=list).decode()
