"""Send records: what a sender writes of a message that has a `queue_timeout`.

A record costs no row and no event. It goes when a node starts the task, and becomes a row only if its time is up first.
"""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import uuid4

import msgspec

from roundsman.store.connection import Store
from roundsman.store.ledger.claims import DeliveryDetails
from roundsman.store.scripts import Script

TRIED_FOR = 300.0
"""A record that comes later than this could be about a task that has long since run."""

_WRITE = Script("ledger/write_records", "ledger/room", "ledger/send_records")
_CLOSE = Script("ledger/close_record", "ledger/send_records")
_OPEN_ROW = Script("ledger/receive", *(f"ledger/{part}" for part in ("base", "room", "send_records", "overdue", "row")))


class Unwritten(NamedTuple):
    name: str
    seconds_left: float
    record: bytes
    """The JSON of its `DeliveryDetails`, with no node."""
    message: bytes


class Awaited(NamedTuple):
    delivery: DeliveryDetails
    deadline: float


def name_of(record_id: str, task_id: str) -> str:
    return f"{record_id} {task_id}"


def write(store: Store, records: Iterable[Unwritten], sender: str | None = None, batch: int = 1) -> int:
    """How many there was no room for. A `sender` numbers its batches from 1, and each is written once."""
    return int(_WRITE(store, sender or uuid4().hex, batch, *(part for each in records for part in each)))


def close(store: Store, name: str) -> None:
    _CLOSE(store, name)


def read(store: Store, task_id: str) -> Awaited | None:
    """Of the latest message with that id that no node has started."""
    key, found = store.keys.private("sent", task_id), []
    for field in store.redis.hkeys(key):
        deadline = store.redis.zscore(store.keys.private("sent"), name_of(field.decode(), task_id))
        if deadline and (stored := store.redis.hget(key, field)):
            found.append(Awaited(msgspec.json.decode(stored, type=DeliveryDetails), deadline))
    return max(found, key=lambda each: each.deadline, default=None)


def open_overdue(store: Store, most: int) -> int:
    """Give a row to each message whose time is up, or tell the row that it has. The checks take it from there."""
    index = store.keys.private("sent")
    overdue = store.redis.zrangebyscore(index, "-inf", store.now(), 0, most, withscores=True)
    for name, deadline in overdue:
        record_id, _, task_id = name.decode().partition(" ")
        stored, message = store.redis.hmget(store.keys.private("sent", task_id), record_id, f"message:{record_id}")
        if stored is None:
            store.redis.zrem(index, name)
            continue
        delivery = msgspec.json.decode(stored, type=DeliveryDetails)
        delivery.waits_since = deadline - (delivery.queue_timeout or 0.0)
        _OPEN_ROW(store, msgspec.json.encode(delivery), message)
    return len(overdue)
