"""A copy of the fleet's rows in memory, kept up by reading only what was heard of since the last look."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from roundsman.store import fleet
from roundsman.store.connection import Store
from roundsman.store.heard import heard_since
from roundsman.store.listening import Listening
from roundsman.web.rows import DispatchRow, SessionRow, dispatch_row, session_row

MOST_ENDED = 20_000
"""Of ended dispatches, of failed ones besides, and of sessions: the latest so many. Every live dispatch is held."""
RELOAD_AFTER = 60.0
"""Retention and `roundsman rebuild` change what is stored with nothing being heard, so all is read again this often."""


@dataclass(frozen=True)
class Snapshot:
    """Never changed once it is handed out."""

    dispatches: dict[str, DispatchRow] = field(default_factory=dict)
    sessions: dict[str, SessionRow] = field(default_factory=dict)


class Mirror:
    """It costs nothing while nobody looks, and viewers share the cost of a look."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._snapshot = Snapshot()
        self._heard_until: list[float] = []
        self._reload_at = 0.0

    def look(self, heard: Listening, stored: int) -> Snapshot:
        """Holds all that was folded by the time of `heard`. `stored` is how many dispatches Redis has."""
        with self._lock:
            many_are_gone = stored < 0.9 * len(self._snapshot.dispatches)
            if many_are_gone or time.monotonic() >= self._reload_at:
                self._snapshot = self._load(heard.now)
                self._reload_at = time.monotonic() + RELOAD_AFTER
            else:
                self._snapshot = self._catch_up(heard.now)
            self._heard_until = heard.heard_until
            return self._snapshot

    def _load(self, now: float) -> Snapshot:
        store = self._store
        failed, _ = fleet.page_of_ids(store, ["failed"], limit=MOST_ENDED)
        ids = {*fleet.live_dispatch_ids(store), *fleet.ended_dispatch_ids(store, MOST_ENDED), *failed}
        dispatches = self._dispatches(ids, now)
        hosts = {row.session_id for row in dispatches.values() if row.session_id and row.ended_at is None}
        return Snapshot(dispatches, self._sessions({*hosts, *fleet.session_ids(store, MOST_ENDED)}, now))

    def _catch_up(self, now: float) -> Snapshot:
        store, since, known = self._store, self._heard_until, self._snapshot
        dispatches = self._dispatches({*heard_since(store, "live", since), *heard_since(store, "ended", since)}, now)
        sessions = self._sessions(heard_since(store, "sessions", since), now)
        return Snapshot(known.dispatches | dispatches, known.sessions | sessions)

    def _dispatches(self, ids: Iterable[str], now: float) -> dict[str, DispatchRow]:
        return {
            dispatch_id: dispatch_row(dispatch, now)
            for some in fleet.in_batches(list(ids))
            for dispatch_id, dispatch in fleet.read_dispatches(self._store, some).items()
        }

    def _sessions(self, ids: Iterable[str], now: float) -> dict[str, SessionRow]:
        return {
            session_id: session_row(session, now, self._store.settings.stale_after)
            for some in fleet.in_batches(list(ids))
            for session_id, session in fleet.read_sessions(self._store, some).items()
            if session.started_at is not None
        }
