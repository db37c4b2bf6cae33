"""A copy of the fleet's rows in memory, kept up by reading only what was heard of since the last refresh."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state
from roundsman.store.fleet.heard import heard_since
from roundsman.store.log.listening import Listening
from roundsman.web.rows import DispatchRow, SessionRow, dispatch_row, session_row

R = TypeVar("R")

MOST_ENDED = 20_000
"""Of ended dispatches, of failed ones besides, and of sessions: the latest so many. Every live dispatch is held."""
TRIM_AFTER = 60.0
"""Retention drops things with nothing being heard, so the ids are listed again this often."""
_LONGEST_IN_THE_INBOX = 60.0
RELOAD_AFTER = 900.0
"""`roundsman rebuild` changes things with nothing being heard, so all is read again this often."""


@dataclass(frozen=True)
class Snapshot:
    """Never changed once it is handed out."""

    dispatches: dict[str, DispatchRow] = field(default_factory=dict)
    sessions: dict[str, SessionRow] = field(default_factory=dict)


class RowCache:
    """It costs nothing while no page is open, and viewers share the cost of a refresh."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._snapshot = Snapshot()
        self._read_from: list[float] = []
        """By shard: whatever has yet to be folded counts as heard of no sooner than this."""
        self._last: Listening | None = None
        self._trim_at = self._reload_at = 0.0

    def refresh(self, heard: Listening, stored: int) -> Snapshot:
        """Holds all that was folded by the time of `heard`. `stored` is how many dispatches Redis has."""
        with self._lock:
            began = time.monotonic()
            many_are_gone = stored < 0.9 * len(self._snapshot.dispatches)
            if many_are_gone or began >= self._reload_at:
                self._snapshot = self._listed(Snapshot(), heard.now)
                self._trim_at, self._reload_at = began + TRIM_AFTER, began + RELOAD_AFTER
            elif began >= self._trim_at:
                self._snapshot = self._listed(self._caught_up(heard.now), heard.now)
                self._trim_at = began + TRIM_AFTER
            else:
                self._snapshot = self._caught_up(heard.now)
            self._advance(heard)
            return self._snapshot

    def _advance(self, heard: Listening) -> None:
        """An event counts from when it reached the inbox, and may still wait in its shard long after that.

        So `heard_until` can be trusted only once the shard has been folded past the moment at which it was read.
        That it equals `now` proves nothing: an old event may have reached the shard in that very millisecond.
        """
        last = self._last or heard
        read_from = self._read_from or [until - _LONGEST_IN_THE_INBOX for until in heard.heard_until]
        self._read_from = [
            before if until > last.now else kept
            for until, before, kept in zip(heard.heard_until, last.heard_until, read_from, strict=True)
        ]
        if min(heard.heard_until) > last.now or self._last is None:
            self._last = heard

    def _listed(self, known: Snapshot, now: float) -> Snapshot:
        """Just what the indexes list, reading only what is not `known`."""
        store = self._store
        failed, _ = fleet_state.page_of_ids(store, ["failed"], limit=MOST_ENDED)
        ids = {*fleet_state.live_dispatch_ids(store), *fleet_state.ended_dispatch_ids(store, MOST_ENDED), *failed}
        dispatches = _among(known.dispatches, ids) | self._dispatches(ids - known.dispatches.keys(), now)
        ids = {row.session_id for row in dispatches.values() if row.session_id and row.ended_at is None}
        ids.update(fleet_state.session_ids(store, MOST_ENDED))
        return Snapshot(dispatches, _among(known.sessions, ids) | self._sessions(ids - known.sessions.keys(), now))

    def _caught_up(self, now: float) -> Snapshot:
        store, since, known = self._store, self._read_from, self._snapshot
        dispatches = self._dispatches({*heard_since(store, "live", since), *heard_since(store, "ended", since)}, now)
        sessions = self._sessions(heard_since(store, "sessions", since), now)
        return Snapshot(known.dispatches | dispatches, known.sessions | sessions)

    def _dispatches(self, ids: Iterable[str], now: float) -> dict[str, DispatchRow]:
        return {
            dispatch_id: dispatch_row(dispatch, now)
            for some in fleet_state.in_batches(list(ids))
            for dispatch_id, dispatch in fleet_state.read_dispatches(self._store, some).items()
        }

    def _sessions(self, ids: Iterable[str], now: float) -> dict[str, SessionRow]:
        return {
            session_id: session_row(session, now, self._store.settings.stale_after)
            for some in fleet_state.in_batches(list(ids))
            for session_id, session in fleet_state.read_sessions(self._store, some).items()
            if session.started_at is not None
        }


def _among(rows: dict[str, R], ids: set[str]) -> dict[str, R]:
    return {each: row for each, row in rows.items() if each in ids}
