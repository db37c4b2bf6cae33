"""Moves a namespace from format 1 to format 2, which only adds to it, and which release 1 cannot read.

upgraded_at  string: when a reducer first found format 1. What was stored before then is never shed
release_1    string: there while a worker or a reducer of release 1 runs, so that the ledger writes what they can read
"""

from roundsman.store.connection import Store
from roundsman.store.keys import FORMAT
from roundsman.store.nodes import heartbeats

REDUCER_SUFFIX = f"/{FORMAT}"
"""Ends the name of each reducer since release 1."""
GONE_AFTER = 600
"""A node of release 1 that was killed counts as running for so long."""


def review(store: Store, now: float) -> None:
    keys, pipe = store.keys, store.redis.pipeline(transaction=False)
    pipe.mget(keys.format, keys.private("release_1")).zrangebyscore(keys.private("reducers"), now, "+inf")
    (stored, marked), reducers = pipe.execute()
    nodes = heartbeats.read_nodes(store, heartbeats.tokens_heard_since(store, now - GONE_AFTER)).values()
    if stored == b"1":
        pipe.set(keys.private("upgraded_at"), now, nx=True)
    if any(node.format < FORMAT and not node.gone for node in nodes) or not all(
        name.decode().endswith(REDUCER_SUFFIX) for name in reducers
    ):
        pipe.set(keys.private("release_1"), "", ex=GONE_AFTER)
    elif stored == b"1" or marked is not None:
        pipe.set(keys.format, FORMAT).delete(keys.private("release_1"))
    pipe.execute()


def upgraded_at(store: Store) -> float:
    """Zero for a namespace that release 1 never had."""
    return float(store.redis.get(store.keys.private("upgraded_at")) or 0)
