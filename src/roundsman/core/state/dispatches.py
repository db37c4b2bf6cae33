"""Folds the events of one dispatch into what is known of it. Events come in fold order, each once."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from roundsman.core.events.records import Event, Join, Kind, Parent, Record, Recovery, Verdict
from roundsman.core.rules.policy import Declared
from roundsman.core.state import lifecycle
from roundsman.core.state.attempts import REPORTS, Attempt, Said, enter, take_report
from roundsman.core.state.history import Summary, summarise
from roundsman.core.state.lifecycle import AT_WORK, TERMINAL, State

MOST_KEPT = 20
"""Of attempts, verdicts, recoveries, drops and sessions: the latest so many."""
REUSED = "new"
"""The `name` of the ledger's first event about an id. After an ending, it means that the id is in use again."""

_T = TypeVar("_T")


class Judged(Record):
    attempt: int
    verdict: Verdict


class Recovered(Record):
    attempt: int
    at: float
    recovery: Recovery


class Dropped(Record):
    attempt: int
    at: float
    node: str | None = None
    detail: str | None = None
    observed: bool = False


class Joined(Record):
    at: float
    join: Join | None = None


class Dispatch(Record):
    dispatch_id: str
    task: str | None = None
    runtime: str | None = None
    """None for a dispatch that we know only from reports, and so cannot steer."""
    policy: Declared | None = None
    attempts: list[Attempt] = []
    verdicts: list[Judged] = []
    recoveries: list[Recovered] = []
    drops: list[Dropped] = []
    session_ids: list[str] = []
    parent: Parent | None = None
    joined: Joined | None = None
    first_at: float = 0.0
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    outputs: int | None = None
    memories: int | None = None
    requeues: int = 0
    requeues_left: int | None = None
    conflicts: int = 0
    name: str | None = None
    chord_body: str | None = None
    earlier: list[Summary] = []
    """The latest of the earlier uses of its id. All else is of the present use."""
    earlier_count: int = 0

    @property
    def attempt(self) -> Attempt:
        """The latest. There is one once any event has been applied."""
        return self.attempts[-1]

    @property
    def state(self) -> State:
        """A declared wait shows as awaiting input, and so does a pane that is idle or at a prompt."""
        attempt = self.attempts[-1]
        if attempt.state in AT_WORK:
            holds, probe = attempt.clocks.holds, attempt.probe
            if holds and any(hold.kind == "wait" for hold in holds.values()):
                return "awaiting_input"
            if probe and (probe.status == "stall" or probe.screen == "idle"):
                return "awaiting_input"
        return attempt.state

    @property
    def ended(self) -> bool:
        return self.attempts[-1].state in TERMINAL


def concerns(event: Event) -> bool:
    """Whether an event is one for `apply`. A kind that we do not know must not bring a dispatch into being."""
    return event.dispatch_id is not None and event.kind in KINDS


def apply(dispatch: Dispatch, event: Event) -> None:
    attempts = dispatch.attempts
    if event.ledger or not attempts or attempts[-1].number != event.attempt:
        attempt = _attempt_of(dispatch, event)
    else:
        attempt = attempts[-1]
    if event.session_id and event.session_id not in dispatch.session_ids:
        _keep(dispatch.session_ids, event.session_id)
    if event.metrics and event.metrics.cost_usd:
        dispatch.cost_usd = round((dispatch.cost_usd or 0.0) + max(0.0, event.metrics.cost_usd), 9)
    if event.input_tokens or event.output_tokens:
        dispatch.input_tokens = (dispatch.input_tokens or 0) + (event.input_tokens or 0)
        dispatch.output_tokens = (dispatch.output_tokens or 0) + (event.output_tokens or 0)

    if note := _NOTES.get(event.kind):
        note(dispatch, attempt, event)
    elif attempt is None:
        return
    elif state := lifecycle.STATE_OF_KIND.get(event.kind):
        _move(dispatch, attempt, state, event)
    elif attempt.state not in TERMINAL and (report := REPORTS.get(event.kind)):
        take_report(attempt, event, report)
    elif attempt.state not in TERMINAL and event.kind == "status.changed" and event.name == "turn":
        # A hook says that a turn began or ended, which no open call outlasts.
        take_report(attempt, event, REPORTS["session.stopped"])


def _attempt_of(dispatch: Dispatch, event: Event) -> Attempt | None:
    """None for an attempt that is forgotten, or that the ledger never began."""
    attempts = dispatch.attempts
    if event.ledger and attempts and event.kind in lifecycle.STATE_OF_KIND:
        if event.name == REUSED and event.kind != "dispatch.progressed" and dispatch.ended:
            _begin_next_use(dispatch)
            attempts = dispatch.attempts
        elif dispatch.runtime is None:
            attempts[:] = [each for each in attempts if each.number <= event.attempt]
    if attempts and event.attempt <= attempts[-1].number:
        return next((each for each in reversed(attempts) if each.number == event.attempt), None)
    if attempts and dispatch.runtime and not event.ledger:
        return None
    if not attempts:
        dispatch.first_at = event.ts
    attempt = Attempt(number=event.attempt, since=event.ts, entered_at=event.heard_at)
    _keep(attempts, attempt)
    return attempt


def _begin_next_use(dispatch: Dispatch) -> None:
    # What we had only lost sight of has not ended, and is no run of its own.
    if not (dispatch.recoveries and dispatch.recoveries[-1].recovery.action == "forget"):
        _keep(dispatch.earlier, summarise(dispatch))
        dispatch.earlier_count += 1
    fresh = Dispatch(dispatch_id=dispatch.dispatch_id, earlier=dispatch.earlier, earlier_count=dispatch.earlier_count)
    fresh.task, fresh.runtime = dispatch.task, dispatch.runtime
    for name in fresh.__struct_fields__:
        setattr(dispatch, name, getattr(fresh, name))


def _move(dispatch: Dispatch, attempt: Attempt, state: State, event: Event) -> None:
    if event.ledger or dispatch.runtime is None:
        dispatch.task = event.task or dispatch.task
        dispatch.parent = dispatch.parent or event.parent
        dispatch.chord_body = event.chord_body or dispatch.chord_body
        if event.runtime:
            dispatch.runtime, dispatch.policy = event.runtime, event.policy
    if event.step and state != "progressed" and not event.ledger:
        if attempt.state not in TERMINAL:
            take_report(attempt, event, REPORTS[Kind.STEP_ENDED if state in TERMINAL else Kind.ACTIVITY])
    elif attempt.state in TERMINAL and attempt.state == state and (attempt.by_ledger or not event.ledger):
        return
    elif not _may_move(dispatch, attempt, state, event):
        dispatch.conflicts += 1
    else:
        enter(attempt, state, event)


def _may_move(dispatch: Dispatch, attempt: Attempt, state: State, event: Event) -> bool:
    if event.ledger:
        return not (attempt.state in TERMINAL and attempt.by_ledger)
    if dispatch.runtime == "celery" and state not in ("progressed", "awaiting_input"):
        # What a node has claimed only the ledger starts, holds or settles.
        return state == "running" and attempt.state in AT_WORK
    if attempt.state == "suspended" and attempt.by_ledger and state not in TERMINAL:
        return False
    return lifecycle.may_move(attempt.state, state)


# What is noted of a dispatch, whatever state its attempt is in.


def _probed(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if attempt and attempt.state not in TERMINAL:
        if attempt.probe and attempt.probe.status == "stall":
            # A call that waited for its approval starts only now.
            for hold in attempt.clocks.holds.values():
                hold.since = max(hold.since, event.heard_at)
        attempt.probe = event.probe


def _judged(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if event.verdict:
        _keep(dispatch.verdicts, Judged(attempt=event.attempt, verdict=event.verdict))


def _recovered(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if recovery := event.recovery:
        _keep(dispatch.recoveries, Recovered(attempt=event.attempt, at=event.ts, recovery=recovery))
        dispatch.requeues += recovery.done and recovery.action == "requeue"
        if recovery.requeues_left is not None:
            dispatch.requeues_left = recovery.requeues_left
        if recovery.action == "dismiss" and attempt and attempt.state in TERMINAL:
            attempt.dismissed = True


def _refilled(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if dispatch.requeues_left is not None:
        dispatch.requeues_left += event.count


def _leg_ended(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    """The next leg may have been received, and even have ended, before this one's node said why."""
    if attempt and (leg := next((each for each in reversed(attempt.legs) if each.cause is None), None)):
        leg.cause = event.detail


def _held(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if attempt:
        attempt.held = True


def _named(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    dispatch.name = event.name


def _asked(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if attempt:
        attempt.asked = Said(at=event.ts, status=event.status, detail=event.detail) if event.status else None


def _dropped(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    observed = event.outcome == "observed"
    dropped = Dropped(attempt=event.attempt, at=event.ts, node=event.node, detail=event.detail, observed=observed)
    _keep(dispatch.drops, dropped)


def _stack_taken(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    judged = next((each for each in reversed(dispatch.verdicts) if each.attempt == event.attempt), None)
    if judged and event.detail:
        # A copy, since the verdict belongs to an event that may be folded again.
        evidence = "\n\n".join(filter(None, (judged.verdict.evidence, event.detail)))
        judged.verdict = replace(judged.verdict, evidence=evidence)


def _joined(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    dispatch.joined = dispatch.joined or Joined(at=event.ts, join=event.join)
    dispatch.parent = dispatch.parent or event.parent


def _recorded(dispatch: Dispatch, attempt: Attempt | None, event: Event) -> None:
    if event.outputs is not None:
        dispatch.outputs = (dispatch.outputs or 0) + event.outputs
    if event.memories is not None:
        dispatch.memories = (dispatch.memories or 0) + event.memories
    if attempt and attempt.state in AT_WORK:
        attempt.clocks.touch(event.heard_at)


_NOTES: dict[str, Callable[[Dispatch, Attempt | None, Event], None]] = {
    Kind.PROBE: _probed,
    Kind.VERDICT: _judged,
    Kind.RECOVERY: _recovered,
    Kind.DROPPED: _dropped,
    Kind.REFILLED: _refilled,
    Kind.LEG_ENDED: _leg_ended,
    Kind.HELD: _held,
    Kind.NAMED: _named,
    Kind.ASKED: _asked,
    Kind.STACK: _stack_taken,
    Kind.RECORDED: _recorded,
    lifecycle.JOINED: _joined,
}
KINDS = frozenset({*_NOTES, *lifecycle.STATE_OF_KIND, *REPORTS, "status.changed", "blocker.raised"})


def _keep(latest: list[_T], item: _T) -> None:
    latest.append(item)
    del latest[:-MOST_KEPT]
