"""The brief dispatches in fleet state. Streams hold them, since a stream packs its entries where a sorted set does not.

briefs:SHARD            stream: a copy of each brief entry of the log, under the same id
briefs:ids:SHARD        hash: dispatch id to that entry's id
briefs:task:SHARD:TASK  stream: the ids of the entries of one task
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from roundsman.core.state.brief import Brief
from roundsman.store.connection import Store
from roundsman.store.fleet import relatives
from roundsman.store.keys import SHARDS, Keys
from roundsman.store.log.shards import Commit
from roundsman.store.log.streams import BRIEF, Entry, decode_brief, place_of, read_pages, time_of
from roundsman.store.scripts import Script

_PAGE = 500
_FIND = Script("fleet/find_briefs")


class StoredBrief(NamedTuple):
    entry_id: bytes
    data: bytes
    brief: Brief

    @classmethod
    def read(cls, entry_id: bytes, data: bytes) -> "StoredBrief":
        return cls(entry_id, data, decode_brief(data))

    @property
    def at(self) -> float:
        return time_of(place_of(self.entry_id))


def stream_key(keys: Keys, shard: int, task: str | None = None) -> str:
    return f"{keys.prefix}briefs:{shard}" if task is None else f"{keys.prefix}briefs:task:{shard}:{task}"


def ids_key(keys: Keys, shard: int) -> str:
    return f"{keys.prefix}briefs:ids:{shard}"


def find(store: Store, shard: int, ids: Sequence[str]) -> dict[str, StoredBrief | None]:
    """Those that are in fleet state. None stands for one that is stored in full."""
    found = {}
    for start in range(0, len(ids), _PAGE):
        page = [each.encode(errors="replace") for each in ids[start : start + _PAGE]]
        for dispatch_id, entry_id, data in _FIND(store, shard, *page):
            found[dispatch_id.decode()] = StoredBrief.read(entry_id, data) if entry_id else None
    return found


def count(store: Store, task: str | None = None) -> int:
    pipe = store.redis.pipeline(transaction=False)
    for shard in range(SHARDS):
        pipe.xlen(stream_key(store.keys, shard, task))
    return sum(pipe.execute())


def oldest_first(store: Store, shard: int, since: float = 0.0, until: float | None = None) -> Iterator[StoredBrief]:
    start, end = _entry_id_at(since), b"+" if until is None else _entry_id_at(until)
    for entry_id, fields in read_pages(store, "XRANGE", stream_key(store.keys, shard), start, end, _PAGE):
        yield StoredBrief.read(entry_id, fields[1])


def newest_first(store: Store, shard: int, task: str | None, until: float | None, page: int) -> Iterator[StoredBrief]:
    """Those of one millisecond come by dispatch id, the greatest first, as in the other indexes."""
    start, page = b"+" if until is None else _entry_id_at(until), min(page + 1, _PAGE)
    entries = read_pages(store, "XREVRANGE", stream_key(store.keys, shard, task), start, b"-", page)
    whole = entries if task is None else _fetch(store, shard, entries, page)
    for _, together in groupby((StoredBrief.read(each, fields[1]) for each, fields in whole), lambda each: each.at):
        yield from sorted(together, key=lambda each: each.brief.dispatch_id, reverse=True)


def save(commit: Commit, shard: int, briefs: Sequence[StoredBrief]) -> None:
    """They come in the order of the log."""
    keys, ids = commit.store.keys, list[object]()
    whole = stream_key(keys, shard)
    for entry_id, data, brief in briefs:
        commit.add("XADD", whole, entry_id, BRIEF, data)
        commit.add("XADD", stream_key(keys, shard, brief.task), entry_id, b"", b"")
        for name in relatives.names(brief.parent_id, brief.chord_body):
            commit.add("SADD", relatives.key(keys, name), brief.dispatch_id)
        ids += brief.dispatch_id, entry_id
    if ids:
        commit.add("HSET", ids_key(keys, shard), *ids)
    # A stream stays when its last entry goes, and a task's name may never come again.
    retention = commit.store.settings.retention
    for task in {each.brief.task for each in briefs}:
        commit.add("EXPIRE", stream_key(keys, shard, task), int(retention.ended + retention.history) + 86400)


def drop(commit: Commit, shard: int, briefs: Sequence[StoredBrief]) -> None:
    keys = commit.store.keys
    removals: dict[tuple[str, str], list[object]] = defaultdict(list)
    for entry_id, _, brief in briefs:
        removals["XDEL", stream_key(keys, shard)].append(entry_id)
        removals["XDEL", stream_key(keys, shard, brief.task)].append(entry_id)
        removals["HDEL", ids_key(keys, shard)].append(brief.dispatch_id)
        for name in relatives.names(brief.parent_id, brief.chord_body):
            removals["SREM", relatives.key(keys, name)].append(brief.dispatch_id)
    for command, members in removals.items():
        commit.add(*command, *members)


def _entry_id_at(moment: float) -> bytes:
    return b"%d" % max(0, round(moment * 1000))


def _fetch(store: Store, shard: int, listed: Iterator[Entry], page: int) -> Iterator[Entry]:
    while some := list(islice(listed, page)):
        pipe = store.redis.pipeline(transaction=False)
        for entry_id, _ in some:
            pipe.execute_command(b"XRANGE", stream_key(store.keys, shard), entry_id, entry_id)
        yield from (entry for reply in pipe.execute() for entry in reply)
