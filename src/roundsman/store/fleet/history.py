"""Summary rows, one for each dispatch, kept long after the dispatch itself is dropped."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from roundsman.core.state.history import Summary, summarise
from roundsman.core.times import NEVER
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs
from roundsman.store.fleet.fleet_state import in_batches, live_dispatch_ids, read_dispatches
from roundsman.store.keys import SHARDS, Keys
from roundsman.store.log.shards import Commit

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Summary).decode


def history_keys(keys: Keys, shard: int) -> tuple[str, str]:
    """The hash of rows, and the sorted set of their ids by when each dispatch was last heard of."""
    return keys.private("history", shard), keys.private("history", "by_time", shard)


def keep(pipe: Any, keys: Keys, shard: int, summaries: list[tuple[float, Summary]]) -> None:
    """Each comes with when its dispatch was last heard of."""
    if summaries:
        rows, by_time = history_keys(keys, shard)
        pipe.hset(rows, mapping={row.dispatch_id: _encode(row) for _, row in summaries})
        pipe.zadd(by_time, {row.dispatch_id: heard_at for heard_at, row in summaries})


def take(commit: Commit, shard: int, ids: Sequence[str | bytes]) -> list[Summary]:
    """Queue their removal, and give those that were there."""
    if not ids:
        return []
    rows, by_time = history_keys(commit.store.keys, shard)
    commit.add("HDEL", rows, *ids)
    commit.add("ZREM", by_time, *ids)
    return list(map(_decode, filter(None, commit.store.redis.hmget(rows, ids))))


def read_history(store: Store, since: float = 0.0, until: float = NEVER) -> Iterator[Summary]:
    """Each dispatch that was live at some moment between the two times, those still live too, in no set order."""
    live = set()
    for ids in in_batches(live_dispatch_ids(store)):
        for dispatch in read_dispatches(store, ids).values():
            live.add(dispatch.dispatch_id)
            if dispatch.first_at <= until:
                yield summarise(dispatch)
    for shard in range(SHARDS):
        for stored in briefs.oldest_first(store, shard, since):
            if (row := stored.brief.summary(stored.at)).queued_at <= until:
                yield row
        rows, by_time = history_keys(store.keys, shard)
        for stored_ids in in_batches(store.redis.zrangebyscore(by_time, since, "+inf")):
            for row in map(_decode, filter(None, store.redis.hmget(rows, stored_ids))):
                if row.dispatch_id not in live and row.queued_at <= until and (row.ended_at or since) >= since:
                    yield row
