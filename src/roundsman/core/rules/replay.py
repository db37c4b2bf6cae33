"""Runs the stuck rules over a log, as a supervisor would have that checked everything the moment it fell due.

Nothing is stopped, so the log goes on as it was written, and there is no brake.
"""

import heapq
import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

import msgspec

from roundsman.core.events.records import Event, Gap, Kind
from roundsman.core.rules import stuck
from roundsman.core.rules.policy import Declared, Policy, Rulebook
from roundsman.core.state import dispatches, fleet
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.times import NEVER
from roundsman.core.views import FleetView, VerdictView, fleet_view, verdict_view

REFOLD_WINDOW = 64
"""For judging, a late event takes its place among this many before it at most, which keeps replay linear."""


class Replay(msgspec.Struct):
    fleet: FleetView
    verdicts: list[VerdictView]
    digest: str


def replay(events: Iterable[Event], rulebook: Rulebook, stale_after: float, now: float | None = None) -> Replay:
    """Verdicts are those due by `now`, which defaults to the last event's time. Fleet and digest are of all events."""
    ordered = fleet.in_fold_order(events)
    if now is None:
        now = _last_moment(ordered)
    state = fleet.fold(ordered)
    rounds = _Rounds(rulebook, [event.gap for event in ordered if event.kind == Kind.GAP and event.gap])
    arrivals = sorted(enumerate(fleet.for_dispatches(ordered)), key=lambda placed: _arrival(placed[1]))
    for moment, together in groupby(arrivals, key=lambda placed: _arrival(placed[1])):
        if moment > now:
            break
        rounds.check_before(moment)
        for place, event in together:
            rounds.hear(place, event, moment)
    rounds.check_before(math.nextafter(now, NEVER))
    return Replay(
        fleet=fleet_view(state.dispatches.values(), state.sessions.values(), now, stale_after),
        verdicts=rounds.verdicts,
        digest=fleet.digest(state.dispatches.values(), state.sessions.values()),
    )


def _arrival(event: Event) -> float:
    return event.ts if event.received_at is None else event.received_at


def _last_moment(ordered: list[Event]) -> float:
    """Repeats do not count, or they would move the time at which the log is judged."""
    first: dict[tuple[str | None, str | None, str], Event] = {}
    for event in ordered:
        first.setdefault((event.dispatch_id, event.session_id, event.event_id), event)
    return max(map(_arrival, first.values()), default=0.0)


class _Watched:
    """A dispatch as it was known at the present moment of the replay."""

    def __init__(self, dispatch_id: str, first_heard: float) -> None:
        self.dispatch = Dispatch(dispatch_id=dispatch_id)
        self.first_heard = first_heard
        self.due = NEVER
        self.incidents: set[str] = set()
        self._base = Dispatch(dispatch_id=dispatch_id)
        self._since_base: list[tuple[int, Event]] = []
        self._policy: tuple[str | None, Declared | None, Policy] | None = None

    def take(self, place: int, event: Event) -> None:
        """`place` is the event's position in fold order."""
        recent = self._since_base
        if not recent or place > recent[-1][0]:
            recent.append((place, event))
            dispatches.apply(self.dispatch, event)
            return
        for _, settled in recent[:-REFOLD_WINDOW]:
            dispatches.apply(self._base, settled)
        del recent[:-REFOLD_WINDOW]
        insort(recent, (place, event))
        self.dispatch = msgspec.msgpack.decode(msgspec.msgpack.encode(self._base), type=Dispatch)
        for _, each in recent:
            dispatches.apply(self.dispatch, each)

    def policy(self, rulebook: Rulebook) -> Policy:
        task, declared = self.dispatch.task, self.dispatch.policy
        if self._policy is None or self._policy[:2] != (task, declared):
            self._policy = task, declared, rulebook.policy(task, declared)
        return self._policy[2]


class _Rounds:
    """Stands in for the due index and the checks."""

    def __init__(self, rulebook: Rulebook, gaps: list[Gap]) -> None:
        self.verdicts: list[VerdictView] = []
        self._rulebook = rulebook
        self._gaps = _merged(gaps)
        self._watched: dict[str, _Watched] = {}
        self._due: list[tuple[float, str]] = []
        self._live_children: dict[str, set[str]] = defaultdict(set)
        self._children_until: dict[str, float] = {}

    def hear(self, place: int, event: Event, now: float) -> None:
        ident = event.dispatch_id or ""
        if ident not in self._watched:
            self._watched[ident] = _Watched(ident, event.heard_at)
        watched = self._watched[ident]
        watched.take(place, event)
        if watched.dispatch.ended:
            watched.incidents.clear()
        else:
            self._schedule(watched, max(now, stuck.next_check(watched.dispatch, watched.policy(self._rulebook))))
        self._tell_parent(watched.dispatch, now)

    def check_before(self, moment: float) -> None:
        while self._due and self._due[0][0] < moment:
            due, ident = heapq.heappop(self._due)
            watched = self._watched[ident]
            if due == watched.due:
                watched.due = NEVER
                self._schedule(watched, self._check(watched, due))

    def _schedule(self, watched: _Watched, due: float) -> None:
        if due < watched.due:
            watched.due = due
            heapq.heappush(self._due, (due, watched.dispatch.dispatch_id))

    def _tell_parent(self, child: Dispatch, now: float) -> None:
        parent = child.parent.dispatch_id if child.parent else None
        if parent is None or parent == child.dispatch_id:
            return
        if not child.ended:
            self._live_children[parent].add(child.dispatch_id)
        elif child.dispatch_id in self._live_children[parent]:
            self._live_children[parent].remove(child.dispatch_id)
            self._children_until[parent] = now
            if parent in self._watched:
                self._schedule(self._watched[parent], now)

    def _check(self, watched: _Watched, now: float) -> float:
        """Judge one dispatch, and say when to look at it again."""
        first = bisect_right(self._gaps, watched.first_heard, key=lambda gap: gap.end)
        gaps = self._gaps[first : bisect_left(self._gaps, now, key=lambda gap: gap.start)]
        if gaps and now < gaps[-1].end:
            return gaps[-1].end
        dispatch, ident = watched.dispatch, watched.dispatch.dispatch_id
        # The end of its last child brings a parent up for a check, so until then it needs none on their account.
        children_until = NEVER if self._live_children.get(ident) else self._children_until.get(ident, 0.0)
        judgement = stuck.judge(dispatch, watched.policy(self._rulebook), now, gaps, children_until)
        if judgement.verdict and judgement.incident not in watched.incidents:
            watched.incidents.add(judgement.incident)
            self.verdicts.append(verdict_view(ident, dispatch.attempt.number, judgement.verdict))
        return judgement.next_at


def _merged(gaps: list[Gap]) -> list[Gap]:
    merged: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.start):
        if merged and gap.start <= merged[-1].end:
            merged[-1].end = max(merged[-1].end, gap.end)
        elif gap.end > gap.start:
            merged.append(msgspec.structs.replace(gap))
    return merged
