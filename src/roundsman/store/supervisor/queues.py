"""The names of the fleet's queues.

queues        hash, which each heartbeat writes: for a queue, "when name" of the last node that consumed it
queues:found  sorted set: those that hold tasks in a Redis broker, by when that was last seen
"""

from collections.abc import Collection
from typing import NamedTuple

from roundsman.store.connection import Store
from roundsman.store.nodes.heartbeats import REMEMBERED_FOR

_MOST_FOUND = 1000


class Served(NamedTuple):
    at: float
    by: str
    """The node's name."""


def served(store: Store, now: float) -> dict[str, Served]:
    """Those that a node has consumed within a day, the latest first. Older ones are forgotten."""
    key, found = store.keys.private("queues"), {}
    for queue, stored in store.redis.hgetall(key).items():
        at, _, name = stored.decode().partition(" ")
        if float(at) >= now - REMEMBERED_FOR:
            found[queue.decode()] = Served(float(at), name)
        else:
            store.redis.hdel(key, queue)
    return dict(sorted(found.items(), key=lambda item: -item[1].at))


def note_found(store: Store, queues: Collection[str]) -> None:
    if queues:
        key, now = store.keys.private("queues", "found"), store.now()
        pipe = store.redis.pipeline().zadd(key, dict.fromkeys(queues, now))
        pipe.zremrangebyscore(key, "-inf", now - REMEMBERED_FOR).zremrangebyrank(key, 0, -_MOST_FOUND - 1)
        pipe.expire(key, REMEMBERED_FOR).execute()


def found(store: Store) -> list[str]:
    """The latest first."""
    return [queue.decode() for queue in store.redis.zrevrange(store.keys.private("queues", "found"), 0, -1)]
