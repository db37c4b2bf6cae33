"""Estimates what ended work takes in Redis, and tells how far back its record reaches.

reach  sorted set: each part that has been shed, by the time up to which it has
"""

from typing import Any, NamedTuple

import redis

from roundsman.core.rules.memory import Kept, Part, RedisMemory
from roundsman.core.state.lifecycle import State
from roundsman.core.views.wording import duration
from roundsman.store import upgrade
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, fleet_state
from roundsman.store.fleet.history import history_keys
from roundsman.store.fleet.journals import DISPATCHES, journal_keys
from roundsman.store.keys import SHARDS, shard_of
from roundsman.store.log.streams import place_of, time_of

ENDINGS: tuple[Part, ...] = ("completed", "cancelled", "stopped", "failed")

# Bytes that Redis takes for each, with its keys and index entries. The tests hold the total to what Redis reports.
_STREAM_NODE = 4200
_BRIEF = 340
"""Besides its entry."""
_COMPLETED = 1500
_NOT_COMPLETED = 3300
"""These two are besides the stored state. The second includes a row, and a message that is not counted as large."""
_SESSION = 4000
_HISTORY_ROW = 350
_SAMPLE = 16
_SWEPT_WITHIN = 120.0


class Reach(NamedTuple):
    shed_until: dict[str, float]

    def has_shed(self, state: State, last_heard_at: float) -> bool:
        return last_heard_at <= self.shed_until.get(state, -1.0)

    def describe(self, now: float, kept_for: float) -> str | None:
        """None if nothing has gone before its time."""
        recent = {part: now - at for part, at in self.shed_until.items() if now - at < kept_for}
        said = [
            f"{duration(min(ages))} for {what}"
            for what, parts in _AS_SHOWN.items()
            if (ages := [recent[part] for part in parts if part in recent])
        ]
        said = [f"the record reaches back {', '.join(said)}"] if said else []
        if "messages" in recent:
            said.append("the largest messages of failed work are gone")
        return " and ".join(said) or None


_AS_SHOWN = {
    "completed work": ("briefs", "completed"),
    "work that did not complete": ("cancelled", "stopped", "failed"),
    "sessions": ("sessions",),
    "events": ("log",),
    "changes": ("changes",),
}


class Spans(NamedTuple):
    """The times that say what may be shed. What release 1 stored may not be."""

    after: float
    streams_after: float
    """Under pressure the streams are trimmed whatever they hold, since nothing newer can go before it."""
    idle_before: float
    """Of sessions."""
    dropped_before: float
    """Of history rows, whose dispatches must have left fleet state."""

    @property
    def first_entry(self) -> str:
        return "[" + fleet_state.index_entry(self.after, "")


def read_spans(store: Store, now: float, *, under_pressure: bool = False) -> Spans:
    settings, after = store.settings, upgrade.upgraded_at(store)
    dropped_before = now - settings.retention.ended - _SWEPT_WITHIN
    return Spans(after, 0.0 if under_pressure else after, now - settings.stale_after, dropped_before)


def read_redis(store: Store) -> RedisMemory:
    try:
        info = store.redis.info("memory")
    except redis.ResponseError:
        # Some services withhold it, and `doctor` says so.
        return RedisMemory()
    return RedisMemory(info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0), info.get("maxmemory", 0))


def read_reach(store: Store) -> Reach:
    stored = store.redis.zrange(store.keys.private("reach"), 0, -1, withscores=True)
    return Reach({part.decode(): at for part, at in stored})


def read_streams(store: Store, names: list[str], after: float) -> list[Kept]:
    """One that still has an entry from before `after` counts as empty, since that entry would be the first to go."""
    pipe = store.redis.pipeline(transaction=False)
    for name in names:
        pipe.xinfo_stream(name)
    return [_of_stream(reply, after) for reply in pipe.execute(raise_on_error=False)]


def measure(store: Store, spans: Spans) -> dict[Part, Kept]:
    keys = store.keys
    *log, changes = read_streams(store, [*map(keys.events, range(SHARDS)), keys.changes], spans.streams_after)
    of_briefs = _sum(read_streams(store, [briefs.stream_key(keys, shard) for shard in range(SHARDS)], 0.0))
    pipe = store.redis.pipeline(transaction=False)
    for shard in range(SHARDS):
        pipe.zcount(fleet_state.heard_key(keys, "sessions", shard), spans.after, spans.idle_before)
        pipe.zcount(history_keys(keys, shard)[1], spans.after, spans.dropped_before)
    *counts, large, large_size = pipe.zcard(keys.private("large")).get(keys.private("large", "bytes")).execute()
    sessions, rows = sum(counts[::2]), sum(counts[1::2])
    return {
        "log": _sum(log),
        "changes": changes,
        "briefs": Kept(of_briefs.items, of_briefs.size + of_briefs.items * _BRIEF),
        "sessions": Kept(sessions, sessions * _SESSION),
        "history": Kept(rows, rows * _HISTORY_ROW),
        "messages": Kept(large, int(large_size or 0)),
        **{state: _of_dispatches(store, state, spans) for state in ENDINGS},
    }


def _of_dispatches(store: Store, state: str, spans: Spans) -> Kept:
    key, pipe = fleet_state.index_key(store.keys, state), store.redis.pipeline(transaction=False)
    count, sample = pipe.zlexcount(key, spans.first_entry, "+").zrandmember(key, _SAMPLE).execute()
    if not count:
        return Kept(0, 0)
    for dispatch_id in (fleet_state.id_in(entry.decode()) for entry in sample):
        for name in journal_keys(store.keys, DISPATCHES, shard_of(dispatch_id)):
            pipe.hstrlen(name, dispatch_id)
    each = sum(pipe.execute()) // max(1, len(sample)) + (_COMPLETED if state == "completed" else _NOT_COMPLETED)
    return Kept(count, count * each)


def _of_stream(reply: Any, after: float) -> Kept:
    """A stream that does not exist yet gives an error."""
    if isinstance(reply, redis.ResponseError) or not reply["length"]:
        return Kept(0, 0)
    if time_of(place_of(reply["first-entry"][0])) < after:
        return Kept(0, 0)
    return Kept(reply["length"], reply.get("radix-tree-keys", 0) * _STREAM_NODE)


def _sum(parts: list[Kept]) -> Kept:
    return Kept(sum(each.items for each in parts), sum(each.size for each in parts))
