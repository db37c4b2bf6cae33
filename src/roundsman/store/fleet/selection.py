"""The dispatches that pass a filter, and those that need a person."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from msgspec import Struct

from roundsman.core.rules.attention import needs_person, reason_of
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import State
from roundsman.errors import BadInput
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, relatives

MOST = 20_000
_MAY_NEED_A_PERSON: tuple[State, ...] = ("awaiting_input", "suspended", "failed")


class Filter(Struct, frozen=True, kw_only=True):
    states: frozenset[State]
    task: str | None = None
    """A name, or a pattern as in `[tasks]`."""
    reason: str | None = None
    node: str | None = None
    since: float = 0.0

    def passes(self, dispatch: Dispatch) -> bool:
        """What has been dismissed passes none."""
        attempt, task = dispatch.attempt, dispatch.task or ""
        return (
            not attempt.dismissed
            and (self.task is None or task == self.task or fnmatchcase(task, self.task))
            and self.node in (None, attempt.node)
            and attempt.since >= self.since
            and (self.reason is None or self.reason == reason_of(dispatch))
        )


def select(store: Store, wanted: Filter) -> list[Dispatch]:
    """The oldest first, which is the order to run them in again."""
    exact = wanted.task if wanted.task and not set(wanted.task) & set("*?[") else None
    found = list(islice(filter(wanted.passes, fleet_state.find_dispatches(store, wanted.states, exact)), MOST + 1))
    if len(found) > MOST:
        raise BadInput(f"over {MOST:,} dispatches pass that filter; narrow it, by task or by time")
    return found[::-1]


def needing_a_person(store: Store, states: Iterable[State], task: str | None = None) -> Iterator[Dispatch]:
    """The most pressing first: what still waits comes before what has ended."""
    wanted = set(states)
    asking = relatives.read(store, [relatives.ASKING])[relatives.ASKING] if "completed" in wanted else []
    sources = [fleet_state.find_dispatches(store, [state], task) for state in _MAY_NEED_A_PERSON if state in wanted]
    sources.insert(
        -1, (each for each in fleet_state.read_dispatches(store, asking).values() if each.state == "completed")
    )
    for source in sources:
        yield from (each for each in islice(source, MOST) if task in (None, each.task) and needs_person(each))
