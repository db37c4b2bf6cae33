"""What an action on many would touch, for a person to see first."""

from collections.abc import Iterable

from roundsman.core.rules.attention import CHORD_WAS_TOLD, breaks_chord, may_be_dismissed, reason_of
from roundsman.core.rules.seen import Seen
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import State
from roundsman.core.times import parse_since
from roundsman.core.views.base import View
from roundsman.store.connection import Store
from roundsman.store.fleet import selection, views


class Chosen(View, kw_only=True):
    dispatch_id: str
    task: str | None
    state: State
    reason: str | None
    node: str | None
    seen: str
    warning: str | None
    """What a requeue of it will not do."""
    actions: list[str]
    """Of requeue, cancel and dismiss, those that its state allows."""


def choose(
    store: Store,
    state: str | Iterable[str],
    task: str | None = None,
    reason: str | None = None,
    node: str | None = None,
    since: float | str | None = None,
) -> list[Chosen]:
    start = 0.0 if since is None else parse_since(since, store.now())
    wanted = selection.Filter(
        states=frozenset(views.read_states(state)), task=task, reason=reason, node=node, since=start
    )
    return list(map(chosen, selection.select(store, wanted)))


def chosen(dispatch: Dispatch) -> Chosen:
    steered = dispatch.runtime is not None
    allows = {
        "requeue": steered and dispatch.state != "completed",
        "cancel": steered and not dispatch.ended,
        "dismiss": may_be_dismissed(dispatch),
    }
    return Chosen(
        dispatch_id=dispatch.dispatch_id,
        task=dispatch.task,
        state=dispatch.state,
        reason=reason_of(dispatch),
        node=dispatch.attempt.node,
        seen=str(Seen.of(dispatch)),
        warning=CHORD_WAS_TOLD if breaks_chord(dispatch) else None,
        actions=[name for name, allowed in allows.items() if allowed],
    )
