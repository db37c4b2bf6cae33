"""A brief dispatch: one that was received, started and completed at its first try before it was announced.

One small entry stands for its three events. The ledger writes that to the log, and fleet state keeps it as it is.
"""

from msgspec import Struct

from roundsman.core.events.records import VERSION, Event, Parent
from roundsman.core.state.changes import Change
from roundsman.core.state.dispatches import REUSED, Dispatch, apply
from roundsman.core.state.history import Summary
from roundsman.core.views.base import moment


class Brief(Struct, array_like=True, gc=False):
    """Stored by position. Each method takes the time at which it completed, which is that of its entry."""

    dispatch_id: str
    task: str
    node: str
    waited_ms: int
    ran_ms: int
    parent_id: str | None = None
    chord_body: str | None = None

    def events(self, at: float) -> tuple[Event, Event, Event]:
        queued, spawned, completed = (
            Event(event_id=f"L{at * 1000:.0f}000.{part}", ts=ts, kind=kind, received_at=at, ledger=True)
            for part, (kind, ts) in enumerate(zip(_KINDS, self._times(at), strict=True))
        )
        queued.dispatch_id = spawned.dispatch_id = completed.dispatch_id = self.dispatch_id
        queued.name, queued.parent = REUSED, Parent(dispatch_id=self.parent_id) if self.parent_id else None
        queued.chord_body = self.chord_body
        for event in (queued, spawned):
            event.task, event.runtime, event.node = self.task, "celery", self.node
        return queued, spawned, completed

    def dispatch(self, at: float) -> Dispatch:
        dispatch = Dispatch(dispatch_id=self.dispatch_id)
        for event in self.events(at):
            apply(dispatch, event)
        return dispatch

    def changes(self, at: float) -> tuple[Change, Change, Change]:
        """What folding its events would publish."""
        ident, task, node = self.dispatch_id, self.task, self.node
        queued, running, completed = (
            Change(v=VERSION, kind="state", ts=moment(ts), dispatch_id=ident, attempt=1, task=task, node=node)
            for ts in self._times(at)
        )
        queued.state, running.state, completed.state, completed.node = "queued", "running", "completed", None
        return queued, running, completed

    def summary(self, at: float) -> Summary:
        return Summary(self.dispatch_id, self.task, "completed", *self._times(at))

    def _times(self, at: float) -> tuple[float, float, float]:
        ended = round(at * 1000)
        return (ended - self.ran_ms - self.waited_ms) / 1000, (ended - self.ran_ms) / 1000, at


_KINDS = ("dispatch.queued", "dispatch.spawned", "dispatch.completed")
