"""Fleet state from a set of events, and its digest. Neither depends on the order in which the events came."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from roundsman.core.events.records import Event
from roundsman.core.state import dispatches as dispatch_fold
from roundsman.core.state import sessions as session_fold
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.sessions import Session
from roundsman.core.times import NEVER
from roundsman.core.views import fleet_view

OrderKey = tuple[float, str, bytes]

_canonical = msgspec.json.Encoder(order="sorted").encode


class Fleet(NamedTuple):
    dispatches: dict[str, Dispatch]
    sessions: dict[str, Session]


def order_key(event: Event) -> OrderKey:
    """`(ts, event_id, content)`. When a copy arrived is no part of it, and `ts` counts as it is exported."""
    return round(event.ts, 6), event.event_id, _canonical(replace(event, received_at=None))


def in_fold_order(events: Iterable[Event]) -> list[Event]:
    """Of equal copies, the one heard first leads, so that a repeat never passes for fresh activity."""
    return sorted(events, key=lambda event: (*order_key(event), event.heard_at))


def for_dispatches(ordered: Iterable[Event]) -> list[Event]:
    """Those of the events, given in fold order, that count for a dispatch: each id once for each dispatch."""
    first: dict[tuple[str | None, str], Event] = {}
    for event in filter(dispatch_fold.concerns, ordered):
        first.setdefault((event.dispatch_id, event.event_id), event)
    return list(first.values())


def for_sessions(ordered: Iterable[Event]) -> list[Event]:
    first: dict[tuple[str | None, str], Event] = {}
    for event in filter(session_fold.concerns, ordered):
        first.setdefault((event.session_id, event.event_id), event)
    return list(first.values())


def fold(events: Iterable[Event]) -> Fleet:
    ordered = in_fold_order(events)
    fleet = Fleet({}, {})
    for event in for_dispatches(ordered):
        ident = event.dispatch_id or ""
        if ident not in fleet.dispatches:
            fleet.dispatches[ident] = Dispatch(dispatch_id=ident)
        dispatch_fold.apply(fleet.dispatches[ident], event)
    for event in for_sessions(ordered):
        ident = event.session_id or ""
        if ident not in fleet.sessions:
            fleet.sessions[ident] = Session(session_id=ident)
        session_fold.apply(fleet.sessions[ident], event)
    return fleet


def digest(dispatches: Iterable[Dispatch], sessions: Iterable[Session]) -> str:
    """SHA-256 of the fleet view as canonical JSON, less all that depends on when we look or when we heard."""
    view = fleet_view(dispatches, sessions, now=0.0, stale_after=NEVER)
    for dispatch in view.dispatches:
        dispatch.needs_person, dispatch.seen = None, ""
        for clocks in filter(None, (dispatch.activity, *dispatch.steps)):
            clocks.last_activity_at, clocks.quiet_seconds = view.now, None
            for hold in clocks.open:
                hold.since = view.now
    return sha256(_canonical(view)).hexdigest()
