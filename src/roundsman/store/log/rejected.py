"""Entries that were set aside, and counts of whatever else the reducer could not use."""

from collections.abc import Mapping
from typing import Any

import msgspec

from roundsman.core.events.records import Record
from roundsman.core.events.redaction import redact
from roundsman.store.connection import Store

MOST_KEPT = 1000


class Rejected(Record):
    """It holds nothing of the entry itself: what cannot be read cannot be cleared of prompts and secrets."""

    stream: str
    entry_id: str
    received_at: float
    reason: str
    size: int


class Counts(Record, omit_defaults=False):
    rejected: int = 0
    too_late: int = 0
    """Events from before the lateness horizon."""
    trimmed_unread: int = 0


def set_aside(pipe: Any, store: Store, rejects: list[Rejected]) -> None:
    key = store.keys.private("rejected")
    for reject in rejects[-MOST_KEPT:]:
        reject.reason = redact(reject.reason)[:300]
        pipe.rpush(key, msgspec.json.encode(reject))
    if rejects:
        pipe.ltrim(key, -MOST_KEPT, -1)
        pipe.pexpire(key, int(store.settings.retention.events * 1000) + 1)
        count(pipe, store, {"rejected": len(rejects)})


def count(pipe: Any, store: Store, amounts: Mapping[str, int]) -> None:
    """The names are those of `Counts`."""
    for name, amount in amounts.items():
        if amount:
            pipe.hincrby(store.keys.private("counts"), name, amount)


def read_rejected(store: Store) -> list[Rejected]:
    """The oldest first."""
    stored = store.redis.lrange(store.keys.private("rejected"), 0, -1)
    return [msgspec.json.decode(each, type=Rejected) for each in stored]


def read_counts(store: Store) -> Counts:
    stored = store.redis.hgetall(store.keys.private("counts"))
    return msgspec.convert({name.decode(): int(amount) for name, amount in stored.items()}, Counts)
