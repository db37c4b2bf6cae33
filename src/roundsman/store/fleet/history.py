"""Summary rows, one for each dispatch, kept long after the dispatch itself is dropped."""

from collections.abc import Iterator, Sequence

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


def keep(commit: Commit, shard: int, summaries: list[tuple[float, Summary]]) -> None:
    """Each comes with when its dispatch was last heard of. An earlier use of its id moves to another field."""
    if not summaries:
        return
    rows, _ = history_keys(commit.store.keys, shard)
    stored = commit.store.redis.hmget(rows, [row.dispatch_id for _, row in summaries])
    pairs = [(_decode(old), row) for old, (_, row) in zip(stored, summaries, strict=True) if old]
    keep_earlier(commit, shard, [old for old, row in pairs if old.queued_at < row.queued_at >= (old.ended_at or NEVER)])
    _write(commit, shard, {row.dispatch_id: (heard_at, row) for heard_at, row in summaries})


def keep_earlier(commit: Commit, shard: int, summaries: Sequence[Summary]) -> None:
    """Of uses of an id that another has followed."""
    _write(commit, shard, {row.run_id: (row.ended_at or row.queued_at, row) for row in summaries})


def _write(commit: Commit, shard: int, by_field: dict[str, tuple[float, Summary]]) -> None:
    if by_field:
        rows, by_time = history_keys(commit.store.keys, shard)
        commit.pipe.hset(rows, mapping={field: _encode(row) for field, (_, row) in by_field.items()})
        commit.pipe.zadd(by_time, {field: heard_at for field, (heard_at, _) in by_field.items()})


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
            fields = [each for each in stored_ids if each.decode() not in live]
            for row in map(_decode, filter(None, store.redis.hmget(rows, fields) if fields else ())):
                if row.queued_at <= until and (row.ended_at or since) >= since:
                    yield row
