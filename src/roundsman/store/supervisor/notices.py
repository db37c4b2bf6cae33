"""Notices on their way to people, and how far the `changes` stream has been read for them.

A target is known here by a digest of its URL, which is a secret.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

import msgspec

from roundsman.core.state.changes import Change
from roundsman.store.connection import Store
from roundsman.store.log.streams import raw_command
from roundsman.store.scripts import Script

PAGE = 1000
MOST_WAITING = 1000
"""For each target."""
LONGEST_WAIT = 4.0
STAND_IN_AFTER = 6.0
_LIFETIME = 30 * 24 * 3600

Outcome = Literal["sent", "failed", "dropped"]

_READ, _ADVANCE, _TAKE = (
    Script("supervisor/relay_read"),
    Script("supervisor/relay_advance"),
    Script("supervisor/take_notice"),
)
_decode = msgspec.json.Decoder(Change).decode


class Page(NamedTuple):
    now: float
    start: bytes
    end: bytes
    changes: dict[str, Change]
    """The alarms and recoveries in it, by entry id."""
    full: bool


def next_page(store: Store, wait: float, *, standing_by: bool) -> Page | None:
    """Waits so long at most for a change. None for one who stands by while another is reading."""
    reply = _READ(store, int(standing_by), STAND_IN_AFTER, _LIFETIME)
    if reply is None:
        return None
    (now, start), asked = reply, time.monotonic()
    block = round(1000 * min(wait, LONGEST_WAIT))
    streams = raw_command(store, "XREAD", "COUNT", PAGE, "BLOCK", block, "STREAMS", store.keys.changes, start)
    entries = streams[0][1] if streams else []
    changes = {}
    for entry_id, fields in entries:
        with suppress(msgspec.DecodeError):
            # Nearly all are of this kind and need no decoding.
            if b'"kind":"state"' not in fields[1] and (change := _decode(fields[1])).kind in ("alarm", "recovery"):
                changes[entry_id.decode()] = change
    end = entries[-1][0] if entries else start
    return Page(float(now) + time.monotonic() - asked, start, end, changes, len(entries) == PAGE)


def advance(store: Store, page: Page, notices: Iterable[tuple[str, bytes]]) -> bool:
    """Queue the page's notices, each for its target. False if another has dealt with the page."""
    pairs = [part for pair in notices for part in pair]
    return page.end != page.start and bool(_ADVANCE(store, "at", page.start, page.end, MOST_WAITING, _LIFETIME, *pairs))


def last_report_at(store: Store) -> float:
    """The first time, that is now."""
    key = store.keys.private("relay")
    pipe = store.redis.pipeline().hsetnx(key, "reported", f"{store.now():.3f}").expire(key, _LIFETIME)
    return float(pipe.hget(key, "reported").execute()[-1])


def queue_report(store: Store, last: float, until: float, notices: Iterable[tuple[str, bytes]]) -> None:
    """Unless another supervisor has, since the report of `last`."""
    pairs = [part for pair in notices for part in pair]
    _ADVANCE(store, "reported", f"{last:.3f}", f"{until:.3f}", MOST_WAITING, _LIFETIME, *pairs)


def waiting(
    store: Store,
    targets: Sequence[str],
) -> list[int]:
    pipe = store.redis.pipeline(transaction=False)
    for target in targets:
        pipe.zcard(store.keys.private("notices", target))
    return list(pipe.execute())


def take(store: Store, target: str, lease: float) -> bytes | None:
    notice: bytes | None = _TAKE(store, target, lease)
    return notice


def settle(store: Store, target: str, notice: bytes, outcome: Outcome, again_at: float | None = None) -> None:
    queue, counts = store.keys.private("notices", target), store.keys.private("notices")
    pipe = store.redis.pipeline()
    if again_at is None:
        pipe.zrem(queue, notice)
    else:
        pipe.zadd(queue, {notice: again_at}, xx=True)
    pipe.hincrby(counts, outcome).expire(counts, _LIFETIME).execute()


def outcomes(store: Store) -> dict[str, int]:
    counts = store.redis.hmget(store.keys.private("notices"), get_args(Outcome))
    return {outcome: int(count or 0) for outcome, count in zip(get_args(Outcome), counts, strict=True)}
