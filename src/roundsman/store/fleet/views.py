"""Views of stored fleet state, as the client and the commands give them."""

from collections.abc import Iterable
from itertools import islice

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.fleet import digest
from roundsman.core.state.lifecycle import STATES, TERMINAL, State, read_state
from roundsman.core.state.sessions import Session
from roundsman.core.views import DispatchView, FleetView, SessionView, dispatch_view, fleet_view, session_view
from roundsman.core.views.base import AlarmView, moment
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, lookup, relatives
from roundsman.store.supervisor.alarms import open_alarms

LIVE: tuple[State, ...] = tuple(state for state in STATES if state not in TERMINAL)

_GROUPS = {"live": LIVE, "ended": tuple(TERMINAL)}


def read_states(names: str | Iterable[str] | None) -> set[State]:
    """Any spelling of a state, or `live` or `ended` for several. No name means all."""
    states: set[State] = set()
    for name in names.split(",") if isinstance(names, str) else names or ():
        if state := read_state(name):
            states.add(state)
        elif name in _GROUPS:
            states.update(_GROUPS[name])
        else:
            raise BadInput(f"{name!r:.40} is not a state; use live, ended, or one of {', '.join(STATES)}")
    return states or set(STATES)


def read_fleet(
    store: Store, states: Iterable[State] = STATES, task: str | None = None, limit: int | None = None
) -> FleetView:
    """The newest `limit` dispatches and sessions. With a filter, only the sessions of the dispatches that pass it."""
    wanted = set(states)
    dispatches = list(islice(fleet_state.find_dispatches(store, wanted, task), limit))
    filtered = task is not None or wanted != set(STATES)
    ids = (
        {each for dispatch in dispatches for each in dispatch.session_ids}
        if filtered
        else fleet_state.session_ids(store, limit)
    )
    sessions = list(fleet_state.read_sessions(store, ids).values())
    if not filtered and not limit:
        return fleet_view(dispatches, sessions, store.now(), store.settings.stale_after)
    # Children and hosts may be among what was left out.
    view = fleet_view((), sessions, store.now(), store.settings.stale_after, _hosts_of(store, sessions))
    view.dispatches = view_each(store, sorted(dispatches, key=lambda each: each.dispatch_id))
    view.sessions = view_sessions(store, sorted(sessions, key=lambda each: each.session_id))
    return view


def view_sessions(store: Store, sessions: Iterable[Session]) -> list[SessionView]:
    known, now = [each for each in sessions if each.started_at is not None], store.now()
    hosts = _hosts_of(store, known)
    children = relatives.read(store, [relatives.of_session(each.session_id) for each in known]).values()
    return [
        session_view(each, now, store.settings.stale_after, own, hosts)
        for each, own in zip(known, children, strict=True)
    ]


def _hosts_of(store: Store, sessions: list[Session]) -> dict[str, Dispatch]:
    open_ones = (each for each in sessions if each.ended_at is None and each.dispatch_ids)
    return fleet_state.read_dispatches(store, {each.dispatch_ids[-1] for each in open_ones})


def read_dispatch(store: Store, dispatch_id: str) -> DispatchView:
    """It takes a name or a prefix too."""
    found = fleet_state.read_dispatches(store, [dispatch_id])
    if not (found := found or fleet_state.read_dispatches(store, [lookup.resolve(store, dispatch_id)])):
        raise UnknownDispatch.of(dispatch_id)
    return view_each(store, found.values())[0]


def view_each(store: Store, dispatches: Iterable[Dispatch]) -> list[DispatchView]:
    known, now = list(dispatches), store.now()
    children = relatives.read(store, [each.dispatch_id for each in known])
    return [dispatch_view(each, now, children[each.dispatch_id]) for each in known]


def read_alarms(store: Store) -> list[AlarmView]:
    return [
        AlarmView(
            code=each.code,
            subject=each.subject,
            message=each.message,
            at=moment(each.at),
            dispatch_id=each.dispatch_id,
            acknowledged_at=moment(each.acknowledged_at),
        )
        for each in open_alarms(store)
    ]


def read_digest(store: Store) -> str:
    return digest(
        fleet_state.find_dispatches(store), fleet_state.read_sessions(store, fleet_state.session_ids(store)).values()
    )
