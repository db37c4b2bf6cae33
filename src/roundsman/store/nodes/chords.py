"""What nodes say of chords that poll for their members.

chords  hash: a `PollingChord`, by the dispatch id of its `celery.chord_unlock`
"""

from collections.abc import Collection

import msgspec

from roundsman.core.events.records import Record
from roundsman.store.connection import Store
from roundsman.store.nodes.heartbeats import REMEMBERED_FOR

MOST_CHORDS = 1000


class PollingChord(Record):
    group_id: str
    body: str
    """The name of its task."""
    members: list[list[str]]
    """Some that have no result. Each is its own task id, and then those of its steps that have none either."""
    at: float = 0.0


def report(store: Store, dispatch_id: str, chord: PollingChord) -> None:
    key, chord.at = store.keys.private("chords"), store.now()
    if store.redis.hlen(key) < MOST_CHORDS or store.redis.hexists(key, dispatch_id):
        store.redis.pipeline().hset(key, dispatch_id, msgspec.json.encode(chord)).expire(key, REMEMBERED_FOR).execute()


def read(store: Store) -> dict[str, PollingChord]:
    stored = store.redis.hgetall(store.keys.private("chords"))
    return {each.decode(): msgspec.json.decode(chord, type=PollingChord) for each, chord in stored.items()}


def forget(store: Store, dispatch_ids: Collection[str]) -> None:
    if dispatch_ids:
        store.redis.hdel(store.keys.private("chords"), *dispatch_ids)
