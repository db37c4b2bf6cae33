"""Views of stored fleet state, as the client and the commands give them."""

from collections.abc import Iterable
from itertools import islice

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.fleet import digest
from roundsman.core.state.lifecycle import STATES, TERMINAL, State, read_state
from roundsman.core.views import DispatchView, FleetView, dispatch_view, fleet_view
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state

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
    view = fleet_view(
        dispatches, fleet_state.read_sessions(store, ids).values(), store.now(), store.settings.stale_after
    )
    if filtered or limit:
        children = fleet_state.children_of_each(store, [each.dispatch_id for each in view.dispatches])
        for dispatch in view.dispatches:
            dispatch.children = children[dispatch.dispatch_id]
    return view


def read_dispatch(store: Store, dispatch_id: str) -> DispatchView:
    if not (found := view_each(store, fleet_state.read_dispatches(store, [dispatch_id]).values())):
        raise UnknownDispatch.of(dispatch_id)
    return found[0]


def view_each(store: Store, dispatches: Iterable[Dispatch]) -> list[DispatchView]:
    known, now = list(dispatches), store.now()
    children = fleet_state.children_of_each(store, [each.dispatch_id for each in known])
    return [dispatch_view(each, now, children[each.dispatch_id]) for each in known]


def read_digest(store: Store) -> str:
    return digest(
        fleet_state.find_dispatches(store), fleet_state.read_sessions(store, fleet_state.session_ids(store)).values()
    )
