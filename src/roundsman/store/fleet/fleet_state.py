"""Reads fleet state. `journals` and `briefs` write it, and keep the indexes that these functions page through."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, TypeVar

import msgspec

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import STATES, State
from roundsman.core.state.sessions import Session
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, relatives
from roundsman.store.keys import SHARDS, Keys, shard_of

T = TypeVar("T")
Ageing = Literal["live", "ended", "sessions"]

BATCH = 500
_TIME_DIGITS = 13

log = logging.getLogger(__name__)

decode_dispatch = msgspec.json.Decoder(Dispatch).decode
decode_session = msgspec.json.Decoder(Session).decode


def states_key(keys: Keys, subject: str, shard: int) -> str:
    """A hash from id to JSON. `subject` is dispatches or sessions."""
    return keys.private("fleet", subject, shard)


def heard_key(keys: Keys, group: Ageing, shard: int) -> str:
    """A sorted set of ids, by when each was last heard of."""
    return keys.private("heard", group, shard)


def index_key(keys: Keys, state: str, task: str | None = None) -> str:
    """A sorted set of `index_entry`s, of the dispatches in one state."""
    return keys.private("index", state) if task is None else keys.private("index", state, task)


def index_entry(first_heard_at: float, dispatch_id: str) -> str:
    """Sorts by time, never changes, and so serves as a cursor too."""
    return f"{round(first_heard_at * 1000):0{_TIME_DIGITS}d}{dispatch_id}"


def id_in(entry: str) -> str:
    return entry[_TIME_DIGITS:]


def read_dispatches(store: Store, ids: Iterable[str]) -> dict[str, Dispatch]:
    """Those of them that are on record, in the order asked."""
    ids = list(ids)
    found = _read(store, "dispatches", ids, decode_dispatch)
    if len(found) == len(ids):
        return found
    for shard, missing in _by_shard(each for each in ids if each not in found).items():
        there = briefs.find(store, shard, missing)
        found |= {each: stored.brief.dispatch(stored.at) for each, stored in there.items() if stored}
        # A further event has had it stored in full just now.
        found |= _read(store, "dispatches", [each for each, stored in there.items() if not stored], decode_dispatch)
    return {each: found[each] for each in ids if each in found}


def read_sessions(store: Store, ids: Iterable[str]) -> dict[str, Session]:
    return _read(store, "sessions", ids, decode_session)


def children_of(store: Store, dispatch_id: str) -> list[str]:
    return relatives.read(store, [dispatch_id])[dispatch_id]


def live_dispatch_ids(store: Store) -> list[str]:
    return _latest(store, "live", None)


def ended_dispatch_ids(store: Store, limit: int | None = None) -> list[str]:
    """The most recently heard of first."""
    of_briefs = (briefs.newest_first(store, shard, None, None, limit or BATCH) for shard in range(SHARDS))
    scored = [((each.brief.dispatch_id.encode(), each.at) for each in some) for some in of_briefs]
    return _latest(store, "ended", limit, *scored)


def session_ids(store: Store, limit: int | None = None) -> list[str]:
    """The most recently heard of first."""
    return _latest(store, "sessions", limit)


def count_by_state(store: Store, task: str | None = None) -> dict[State, int]:
    pipe = store.redis.pipeline()
    for state in STATES:
        pipe.zcard(index_key(store.keys, state, task))
    counts = dict(zip(STATES, pipe.execute(), strict=True))
    counts["completed"] += briefs.count(store, task)
    return counts


def count_sessions(store: Store) -> int:
    pipe = store.redis.pipeline(transaction=False)
    for shard in range(SHARDS):
        pipe.zcard(heard_key(store.keys, "sessions", shard))
    return sum(pipe.execute())


def page_of_ids(
    store: Store,
    states: Iterable[State] = STATES,
    task: str | None = None,
    limit: int = BATCH,
    after: str | None = None,
) -> tuple[list[str], str | None]:
    """Dispatch ids, the newest first, and what to give as `after` for the next page if there is one."""
    pipe, wanted = store.redis.pipeline(), set(states)
    for state in wanted:
        pipe.zrevrangebylex(index_key(store.keys, state, task), f"({after}" if after else "+", "-", 0, limit + 1)
    indexes: list[Iterable[str]] = [map(bytes.decode, reply) for reply in pipe.execute()]
    if "completed" in wanted:
        indexes += [_index_of_briefs(store, shard, task, after, limit) for shard in range(SHARDS)]
    entries = list(islice(heapq.merge(*indexes, reverse=True), limit + 1))
    return [id_in(entry) for entry in entries[:limit]], entries[limit - 1] if len(entries) > limit else None


def find_dispatches(store: Store, states: Iterable[State] = STATES, task: str | None = None) -> Iterator[Dispatch]:
    """The newest first, read a page at a time."""
    wanted, after = set(states), None
    while True:
        ids, after = page_of_ids(store, wanted, task, BATCH, after)
        yield from (each for each in read_dispatches(store, ids).values() if each.state in wanted)
        if after is None:
            return


def in_batches(items: Sequence[T], size: int = BATCH) -> Iterator[Sequence[T]]:
    """So that no one command holds Redis up."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _index_of_briefs(store: Store, shard: int, task: str | None, after: str | None, limit: int) -> Iterator[str]:
    digits = (after or "")[:_TIME_DIGITS]
    until = int(digits) / 1000 if digits.isdecimal() else None
    for each in briefs.newest_first(store, shard, task, until, 2 + 2 * limit // SHARDS):
        if (entry := index_entry(each.at, each.brief.dispatch_id)) < (after or "~"):
            yield entry


def _by_shard(ids: Iterable[str]) -> dict[int, list[str]]:
    by_shard = defaultdict(list)
    for subject_id in ids:
        by_shard[shard_of(subject_id)].append(subject_id)
    return by_shard


def _latest(store: Store, group: Ageing, limit: int | None, *others: Iterable[tuple[bytes, float]]) -> list[str]:
    pipe = store.redis.pipeline(transaction=False)
    for shard in range(SHARDS):
        pipe.zrevrange(heard_key(store.keys, group, shard), 0, limit or -1, withscores=True)
    merged = heapq.merge(*pipe.execute(), *others, key=lambda scored: -scored[1])
    return [subject_id.decode() for subject_id, _ in islice(merged, limit)]


def _read(store: Store, subject: str, ids: Iterable[str], decode: Callable[[bytes], T]) -> dict[str, T]:
    found: dict[str, T] = {}
    for batch in in_batches(list(ids), BATCH * SHARDS):
        by_shard, pipe = _by_shard(batch), store.redis.pipeline(transaction=False)
        for shard, some in by_shard.items():
            pipe.hmget(states_key(store.keys, subject, shard), [each.encode(errors="replace") for each in some])
        replies = zip(by_shard.values(), pipe.execute(), strict=True)
        stored = {subject_id: data for some, reply in replies for subject_id, data in zip(some, reply, strict=True)}
        for subject_id in filter(stored.get, batch):
            try:
                found[subject_id] = decode(stored[subject_id])
            except msgspec.DecodeError:
                log.error("what is stored of %r cannot be read; `roundsman rebuild` restores it", subject_id)
    return found
