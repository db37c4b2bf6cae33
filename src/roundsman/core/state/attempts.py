"""One attempt: what a change of state, and each thing it reports, does to its clocks."""

from collections.abc import Callable

from msgspec import field

from roundsman.core.events.records import Event, Kind, Probe, Reason, Record
from roundsman.core.rules import loops
from roundsman.core.state import lifecycle
from roundsman.core.state.clocks import Clocks, Hold
from roundsman.core.state.lifecycle import TERMINAL, State

MOST_STEPS = 64
"""Steps past this many share the attempt's own clocks."""
MOST_LEGS = 20
MOST_AGENT_RUNS = 64
"""Past this many, the oldest is forgotten, and so not judged."""
COMPACTION = "compaction"
_NO_ID = "no id: "


class Said(Record):
    """Something that an attempt said of itself, and has not worked past."""

    at: float
    detail: str | None = None
    status: str | None = None
    resets_at: float | None = None
    account: str | None = None


class Leg(Record):
    """A run of the body after which the task went back to its queue."""

    started_at: float
    ended_at: float
    cause: str | None = None


class Attempt(Record):
    number: int
    state: State = "queued"
    since: float = 0.0
    """When it came to this state. This and the next three are event times, for display."""
    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    outcome: str | None = None
    detail: str | None = None
    node: str | None = None
    by_ledger: bool = False
    """The ledger set the present state."""
    legs: list[Leg] = []
    """The latest of those that have ended so. The next two count them all."""
    leg_count: int = 0
    legs_ran: float = 0.0
    restarted_at: float | None = None
    """When the leg after those began, if it has."""
    held: bool = False
    """It has obeyed its suspension."""
    asked: Said | None = None
    dismissed: bool = False

    entered_at: float = 0.0
    """As `since`, by the clock that measures silence; so are the times below."""
    running_since: float = 0.0
    not_before: float | None = None
    reported: bool = False
    unheard: bool = False
    """Some of its reports were lost, so any silence may be a call whose start we missed."""
    progress: str | None = None
    progress_count: int = 0
    clocks: Clocks = field(default_factory=Clocks)
    steps: dict[str, Clocks] = {}
    agent_runs: dict[str, Clocks] = {}
    stepless_at: float = 0.0
    """The last report that named no step while some were open. It may have come from a thread of any of them."""
    probe: Probe | None = None
    prompt: Said | None = None
    limit: Said | None = None
    context_full: Said | None = None

    compacting_for: Reason | None = None
    """We asked for a compaction on this verdict, and have no proof of one yet."""
    asked_to_compact_at: float = 0.0
    compaction_failure: str | None = None
    compactions: int = 0
    """Those that we asked for, since the last progress."""

    @property
    def leg_started_at(self) -> float | None:
        return self.restarted_at if self.legs else self.started_at

    def ran_for(self, now: float) -> float | None:
        """Without its waits between legs. None if it has not started, or its times contradict each other."""
        if self.leg_started_at is None:
            return self.legs_ran if self.legs else None
        # An exported time keeps only its microseconds, and must give the same span.
        last = round(now if self.ended_at is None else self.ended_at, 6) - round(self.leg_started_at, 6)
        return round(self.legs_ran + last, 3) if round(last, 3) >= 0 else None

    @property
    def all_clocks(self) -> tuple[Clocks, ...]:
        return self.clocks, *self.steps.values(), *self.agent_runs.values()


def enter(attempt: Attempt, state: State, event: Event) -> None:
    at, was = event.heard_at, attempt.state
    if state in TERMINAL or state == "queued":
        attempt.agent_runs = {}
    if state in TERMINAL:
        verb = event.kind.removeprefix("dispatch.")
        attempt.outcome = event.outcome or ("timeout" if verb in lifecycle.TIMEOUT_NAMES else None)
        attempt.ended_at, attempt.detail = event.ts, event.detail
        attempt.clocks, attempt.steps, attempt.prompt, attempt.limit = Clocks(), {}, None, None
    elif state == "queued" or (state == "suspended" and was == "queued"):
        # The task's own retry comes back here, and has promised nothing yet.
        _end_leg(attempt, event.ts)
        attempt.queued_at, attempt.ended_at, attempt.outcome = attempt.queued_at or event.ts, None, None
        attempt.clocks, attempt.steps, attempt.reported, attempt.probe = Clocks(), {}, False, None
        attempt.context_full = attempt.compacting_for = attempt.compaction_failure = None
        attempt.node, attempt.entered_at, attempt.running_since = event.node, at, 0.0
    elif state != "suspended":
        _work(attempt, state, event)
    attempt.not_before, attempt.by_ledger = event.not_before, event.ledger
    if state != was:
        attempt.held &= was != "suspended"
        attempt.state, attempt.since, attempt.entered_at = state, event.ts, at


def _end_leg(attempt: Attempt, at: float) -> None:
    if attempt.running_since and (started_at := attempt.leg_started_at) is not None:
        attempt.legs = [*attempt.legs, Leg(started_at=started_at, ended_at=at)][-MOST_LEGS:]
        attempt.legs_ran = round(attempt.legs_ran + max(0.0, at - started_at), 3)
        attempt.leg_count, attempt.restarted_at = attempt.leg_count + 1, None


def _work(attempt: Attempt, state: State, event: Event) -> None:
    at = event.heard_at
    attempt.node = event.node or attempt.node
    if not attempt.running_since or attempt.state in TERMINAL:
        _start(attempt, event)
    elif attempt.state in ("suspended", "awaiting_input"):
        _resume(attempt, at)
    if state == "awaiting_input":
        attempt.prompt = Said(at=at, status=event.status, detail=event.detail)
    elif state == "progressed":
        attempt.progress, attempt.progress_count = event.name or event.step, attempt.progress_count + 1
        attempt.reported, attempt.compactions, attempt.limit = True, 0, None
        inside = (clocks for clocks in attempt.agent_runs.values() if clocks.within == event.step)
        for clocks in (attempt.clocks, attempt.steps.get(event.step or ""), *inside):
            if clocks:
                clocks.progress(at)


def _start(attempt: Attempt, event: Event) -> None:
    attempt.started_at = attempt.started_at or event.ts
    attempt.restarted_at = event.ts if attempt.legs else None
    attempt.running_since = event.heard_at
    attempt.ended_at = attempt.outcome = attempt.probe = None
    attempt.clocks.restart(event.heard_at)


def _resume(attempt: Attempt, at: float) -> None:
    rested = max(0.0, at - attempt.entered_at)
    if attempt.state == "suspended":
        attempt.running_since += rested
    for clocks in attempt.all_clocks:
        clocks.skip(max(0.0, min(rested, at - clocks.active_at)))
        clocks.touch(at)
    attempt.prompt = attempt.limit = None


# What an attempt reports. Each takes the clocks that the event belongs to.

_Report = Callable[[Attempt, Clocks, Event, float], None]


def take_report(attempt: Attempt, event: Event, report: _Report) -> None:
    at = event.heard_at
    if attempt.state == "queued" and not attempt.by_ledger:
        enter(attempt, "running", event)
    elif attempt.state == "awaiting_input" and report in _WORK and not event.passive:
        _resume(attempt, at)
        attempt.state, attempt.since, attempt.entered_at = "running", event.ts, at
    if not event.passive:
        attempt.reported = True
    clocks = attempt.clocks
    if event.step:
        clocks.touch(at)
        if event.step not in attempt.steps and len(attempt.steps) < MOST_STEPS:
            attempt.steps[event.step] = Clocks(active_at=at, progress_since=at)
        clocks = attempt.steps.get(event.step, clocks)
    elif attempt.steps:
        attempt.stepless_at = max(attempt.stepless_at, at)
    if event.agent_run:
        clocks.touch(at)
        clocks = attempt.agent_runs.get(event.agent_run) or _new_agent_run(attempt, event.agent_run, event)
    report(attempt, clocks, event, at)


def _new_agent_run(attempt: Attempt, name: str, event: Event) -> Clocks:
    if len(attempt.agent_runs) >= MOST_AGENT_RUNS:
        del attempt.agent_runs[next(iter(attempt.agent_runs))]
    clocks = attempt.agent_runs[name] = Clocks(active_at=event.heard_at, within=event.step)
    return clocks


def _active(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.count(event, at, event.count)
    if attempt.limit and not event.passive and at > attempt.limit.at:
        attempt.limit = None


def _alive(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)


def _tool_started(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.count(event, at, 1)
    clocks.hold(
        event.tool_use_id or _NO_ID + event.event_id,
        Hold(kind="tool", since=at, name=event.tool_name, timeout=event.timeout),
    )
    attempt.limit = None


def _tool_ended(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    was_open = clocks.release(event.tool_use_id or "", at) or clocks.release(_oldest_call(clocks, event), at)
    clocks.count(event, at, 0 if was_open else 1)
    attempt.unheard = False


def _model_started(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    key = event.tool_use_id or ""
    if hold := clocks.holds.get(key):
        hold.since = max(hold.since, at)
    else:
        clocks.hold(key, Hold(kind="model", since=at, name=event.name, timeout=event.timeout))
        attempt.limit = None


def _model_ended(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    clocks.release(event.tool_use_id or "", at)


def _agent_moved(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    clocks.in_library = event.kind == Kind.AGENT_STARTED
    if event.kind == Kind.AGENT_STOPPED:
        attempt.agent_runs.pop(event.agent_run or "", None)


def is_made_up_id(key: str) -> bool:
    """Whether an open call's key stands in for an id that its start did not have."""
    return key.startswith(_NO_ID)


def _oldest_call(clocks: Clocks, end: Event) -> str:
    """Where a call's start or end has no id, they pair by the tool's name, first come first."""
    for key, hold in clocks.holds.items():
        same_tool = hold.kind == "tool" and (hold.name == end.tool_name or None in (hold.name, end.tool_name))
        if same_tool and (not end.tool_use_id or is_made_up_id(key)):
            return key
    return ""


def _wait_started(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    wait = Hold(kind="wait", since=at, name=event.name, timeout=event.timeout)
    clocks.hold(event.tool_use_id or event.name or "", wait)


def _wait_ended(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    clocks.release(event.tool_use_id or event.name or "", at)


def _turn_ended(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    """An interrupted call never reports its end, but cannot outlast its session."""
    clocks.touch(at)
    for key in [key for key, hold in clocks.holds.items() if hold.kind == "tool"]:
        clocks.release(key, at)
    if event.outcome == "ok":
        # However it went about it, the agent has answered.
        loops.progressed(clocks.trail)
        attempt.context_full = None


def _reports_lost(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    attempt.steps, attempt.agent_runs, attempt.clocks, attempt.unheard = {}, {}, Clocks(), True
    attempt.clocks.restart(at)


def _step_started(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    if clocks is not attempt.clocks and event.name != event.step:
        clocks.within = event.name


def _step_ended(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    attempt.steps.pop(event.step or "", None)
    if enclosing := attempt.steps.get(clocks.within or ""):
        enclosing.restart(at)
    if not attempt.steps:
        attempt.clocks.restart(at)


def _compacting(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    if COMPACTION not in attempt.clocks.holds:
        attempt.clocks.hold(COMPACTION, Hold(kind="compaction", since=at))
    if event.ledger:
        attempt.asked_to_compact_at = event.ts
        attempt.compacting_for = "context_full" if event.name == "context_full" else "loop"


def _compacted(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    attempt.clocks.release(COMPACTION, at)
    for each in attempt.all_clocks:
        each.touch(at)
        loops.compacted(each.trail)
        if attempt.compacting_for:
            each.restart(at)
    attempt.compactions += attempt.compacting_for is not None
    attempt.compacting_for = attempt.compaction_failure = attempt.context_full = None


def _compaction_failed(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    for each in attempt.all_clocks:
        each.touch(at)
    attempt.clocks.release(COMPACTION, at)
    if event.ledger and event.outcome == "interrupted":
        # We withdrew it: a person had to answer something first, or the agent had finished.
        attempt.compacting_for = None
    elif attempt.compacting_for:
        attempt.compaction_failure = event.detail or "no reason was given"


def _context_full(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    attempt.context_full = attempt.context_full or Said(at=at, detail=event.detail)


def _limited(attempt: Attempt, clocks: Clocks, event: Event, at: float) -> None:
    clocks.touch(at)
    attempt.limit = Said(at=at, detail=event.detail, resets_at=event.resets_at, account=event.account)


_WORK = frozenset({_active, _tool_started, _tool_ended})
_SIGNS_OF_WORK = ("file.changed", "context.loaded", "plan.created", "test.completed", "verification.observed")
_SIGNS_OF_LIFE = ("session.started", "subagent.started", "subagent.stopped", "handoff.created", "gate.changed")
REPORTS: dict[str, _Report] = {
    **dict.fromkeys((Kind.ACTIVITY, *_SIGNS_OF_WORK), _active),
    **dict.fromkeys((Kind.COST, *_SIGNS_OF_LIFE), _alive),
    "session.stopped": _turn_ended,
    Kind.TOOL_STARTED: _tool_started,
    Kind.TOOL_COMPLETED: _tool_ended,
    Kind.TOOL_FAILED: _tool_ended,
    Kind.MODEL_STARTED: _model_started,
    Kind.MODEL_ENDED: _model_ended,
    **dict.fromkeys((Kind.AGENT_STARTED, Kind.AGENT_PAUSED, Kind.AGENT_STOPPED), _agent_moved),
    Kind.WAIT_STARTED: _wait_started,
    Kind.WAIT_ENDED: _wait_ended,
    Kind.STEP_STARTED: _step_started,
    Kind.STEP_ENDED: _step_ended,
    Kind.REPORTS_LOST: _reports_lost,
    Kind.COMPACTION_STARTED: _compacting,
    Kind.COMPACTED: _compacted,
    Kind.COMPACTION_FAILED: _compaction_failed,
    Kind.CONTEXT_FULL: _context_full,
    Kind.USAGE_LIMIT: _limited,
}
