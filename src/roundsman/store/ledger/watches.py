"""What is kept of a watched terminal beside its row.

watch:ID                hash: what its runtime remembers between looks
steering:ID             the lease of the one job that may type into it, stop it or start it
pane:HOST:PANE[:SERVER] the dispatch and attempt that a hook in that pane reports for
pane-heard:ID           when such a hook last fired
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import msgspec
import redis

from roundsman.core.events.records import Kind, Recovery
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import Row
from roundsman.store.scripts import Script

KEPT_FOR = 24 * 3600
"""Since the last probe."""
LEASE = 5.0

_COMPACTED = Script("ledger/compacted", "ledger/base", "ledger/row")
_RETARGET = Script("ledger/retarget", "ledger/base", "ledger/row")


class PaneName(NamedTuple):
    host: str
    pane: str
    server: int
    """The process id of the tmux server, since each numbers its panes from %0."""

    def keys(self, store: Store) -> tuple[str, str]:
        return store.keys.private("pane", self.host, self.pane), store.keys.private("pane", *self)


def recall(store: Store, rows: Sequence[Row], name: str) -> list[bytes | None]:
    pipe = store.redis.pipeline(transaction=False)
    for row in rows:
        pipe.hget(store.keys.private("watch", row.id), f"{row.attempt} {name}")
    return list(pipe.execute())


def remember(store: Store, name: str, values: Sequence[tuple[Row, object]]) -> None:
    pipe = store.redis.pipeline()
    for row, value in values:
        key = store.keys.private("watch", row.id)
        pipe.hset(key, f"{row.attempt} {name}", msgspec.json.encode(value)).expire(key, KEPT_FOR)
    pipe.execute()


def forget(store: Store, dispatch_id: str) -> None:
    store.redis.delete(store.keys.private("watch", dispatch_id), store.keys.private("pane-heard", dispatch_id))


def name_panes(store: Store, panes: Mapping[PaneName, Row]) -> None:
    pipe = store.redis.pipeline(transaction=False)
    for pane, row in panes.items():
        for key in pane.keys(store):
            pipe.set(key, msgspec.json.encode({"dispatch_id": row.id, "attempt": row.attempt}), ex=KEPT_FOR)
    pipe.execute()


def unname_pane(store: Store, pane: PaneName, dispatch_id: str) -> None:
    for key in pane.keys(store):
        if _named(store, key) == dispatch_id:
            store.redis.delete(key)


def watcher_of(store: Store, pane: PaneName) -> str | None:
    return _named(store, pane.keys(store)[1])


def heartbeats(store: Store, rows: Sequence[Row]) -> list[str | None]:
    """As the hooks left them, which need not be times."""
    stored = store.redis.mget([store.keys.private("pane-heard", row.id) for row in rows])
    return [None if each is None else each.decode(errors="replace") for each in stored]


def close_compaction(store: Store, row: Row, outcome: Literal["ok", "failed", "interrupted"], said: Recovery) -> bool:
    """One that is `interrupted` is withdrawn, and does not count against the attempt."""
    kind = Kind.COMPACTED if outcome == "ok" else Kind.COMPACTION_FAILED
    return bool(_COMPACTED(store, row.id, row.compaction or "", kind, outcome, msgspec.json.encode(said)))


def retarget(store: Store, row: Row, target: str) -> bool:
    return bool(_RETARGET(store, row.id, row.attempt, row.target or "", target))


@contextmanager
def steering(store: Store, dispatch_id: str) -> Iterator[bool]:
    """Whether the lease was had. It is renewed while the block runs, so a job that dies holds it only briefly."""
    lease = store.redis.lock(store.keys.private("steering", dispatch_id), timeout=LEASE, thread_local=False)
    if not lease.acquire(blocking=False):
        yield False
        return
    done = threading.Event()
    renewal = threading.Thread(target=_renew, args=(lease, done), daemon=True)
    renewal.start()
    try:
        yield True
    finally:
        done.set()
        renewal.join()
        with suppress(redis.RedisError, redis.exceptions.LockError):
            lease.release()


def _renew(lease: Any, done: threading.Event) -> None:
    while not done.wait(LEASE / 5):
        with suppress(redis.RedisError, redis.exceptions.LockError):
            lease.reacquire()


def _named(store: Store, key: str) -> str | None:
    stored = store.redis.get(key)
    return str(msgspec.json.decode(stored)["dispatch_id"]) if stored else None
