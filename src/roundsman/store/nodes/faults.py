"""Faults of ours on nodes, and the counts of dropped copies. No script is used here, since the fault may be a script's.

counts       hash: `dropped`, `would_drop`, `no_room`, and `fault:SEAM`
faults       sorted set: node name by when it last met a fault
faults:NAME  hash: when its faults began, and the latest
"""

from collections.abc import Mapping
from typing import NamedTuple

from roundsman.store.connection import Store

FORGOTTEN_AFTER = 300
"""A node that has met no fault for so many seconds begins afresh."""
_COUNTS_KEPT = 30 * 86400


class NodeFaults(NamedTuple):
    node_name: str
    first_at: float
    last_at: float
    latest: str


class Counts(NamedTuple):
    dropped: int
    would_drop: int
    no_room: int
    """Messages that ran unsupervised, since Redis was nearly full."""
    faults: dict[str, int]
    """By seam."""


def record(store: Store, node_name: str, by_seam: Mapping[str, int], latest: str) -> None:
    now, keys = store.now(), store.keys
    counts, index, own = keys.private("counts"), keys.private("faults"), keys.private("faults", node_name)
    pipe = store.redis.pipeline()
    for seam, count in by_seam.items():
        pipe.hincrby(counts, f"fault:{seam}", count)
    pipe.expire(counts, _COUNTS_KEPT)
    pipe.hsetnx(own, "first_at", now).hset(own, "latest", latest).expire(own, FORGOTTEN_AFTER)
    pipe.zadd(index, {node_name: now}).zremrangebyscore(index, "-inf", now - FORGOTTEN_AFTER)
    pipe.expire(index, FORGOTTEN_AFTER).execute()


def recent(store: Store) -> list[NodeFaults]:
    found = []
    for name, last_at in store.redis.zrange(store.keys.private("faults"), 0, -1, withscores=True):
        first_at, latest = store.redis.hmget(store.keys.private("faults", name.decode()), "first_at", "latest")
        if first_at:
            found.append(NodeFaults(name.decode(), float(first_at), last_at, latest.decode()))
    return found


def read_counts(store: Store) -> Counts:
    stored = {name.decode(): int(count) for name, count in store.redis.hgetall(store.keys.private("counts")).items()}
    faults = {name.removeprefix("fault:"): count for name, count in stored.items() if name.startswith("fault:")}
    return Counts(stored.get("dropped", 0), stored.get("would_drop", 0), stored.get("no_room", 0), faults)
