"""One dispatch: its attempts, verdicts, recoveries and lineage."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from msgspec.structs import asdict

from roundsman.core.events.records import Action, Join, Probe, ProbeStatus, Reason, Verdict
from roundsman.core.rules.attention import is_asked_to_suspend, needs_person
from roundsman.core.rules.seen import Seen
from roundsman.core.state.attempts import Attempt
from roundsman.core.state.clocks import Clocks
from roundsman.core.state.dispatches import Dispatch, Dropped, Recovered
from roundsman.core.state.history import Summary
from roundsman.core.state.lifecycle import State
from roundsman.core.views.base import View, moment, span


class LegView(View, kw_only=True):
    """A run of the body after which the task went back to its queue: by its own retry, most often."""

    started_at: datetime
    ended_at: datetime
    cause: str | None


class EarlierRunView(View, kw_only=True):
    """An earlier use of the same id."""

    state: State
    detail: str | None
    queued_at: datetime
    ended_at: datetime | None


class AttemptView(View, kw_only=True):
    attempt: int
    state: State
    outcome: str | None
    detail: str | None
    node: str | None
    queued_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    duration_seconds: float | None
    """Without its waits between legs."""
    legs: list[LegView] = []
    restarted_at: datetime | None = None
    """When the leg after those began."""


class VerdictView(View, kw_only=True):
    dispatch_id: str
    attempt: int
    reason: Reason
    action: Action
    at: datetime
    summary: str
    evidence: str | None
    inactivity_ms: int | None
    no_progress_ms: int | None
    activity_since_progress: int | None
    step: str | None
    resets_at: datetime | None
    account: str | None
    observed: bool


class RecoveryView(View, kw_only=True):
    attempt: int
    at: datetime
    action: str
    done: bool
    detail: str
    reason: str | None
    charged: bool
    requeues_left: int | None


class DropView(View, kw_only=True):
    """A message that was not run, since it was a copy; or that in observe mode was run all the same."""

    attempt: int
    at: datetime
    node: str | None
    detail: str | None
    observed: bool


class ProbeView(View, kw_only=True):
    probed_at: datetime
    dispatch_id: str
    attempt: int
    handle: str | None
    status: ProbeStatus
    stall_reason: str | None
    heartbeat_at: datetime | None
    heartbeat_age_seconds: float | None
    evidence: str | None


class HoldView(View, kw_only=True):
    """An open tool call, model call, declared wait or compaction."""

    kind: str
    name: str | None
    since: datetime


class ActivityView(View, kw_only=True):
    """The clocks of a started attempt, or of one step. They run by when we heard of things."""

    last_activity_at: datetime
    quiet_seconds: float | None
    activity_since_progress: int
    open: list[HoldView]


class StepView(ActivityView, kw_only=True):
    name: str


_Clocked = TypeVar("_Clocked", bound=ActivityView)


class ParentView(View, kw_only=True):
    dispatch_id: str | None
    attempt: int | None
    session_id: str | None


class JoinView(View, kw_only=True):
    """How the parent collected this dispatch's result."""

    joined_at: datetime
    wait_seconds: float | None
    """From when the parent began to wait until the join."""
    collection_lag_seconds: float | None
    """From this dispatch's end until the join."""
    processing_seconds: float | None


class DispatchView(View, kw_only=True):
    dispatch_id: str
    task: str | None
    state: State
    attempt: int
    outcome: str | None
    detail: str | None
    runtime: str | None
    node: str | None
    created_at: datetime
    since: datetime
    started_at: datetime | None
    ended_at: datetime | None
    elapsed_seconds: float | None
    """Of the latest attempt, from its start to its end or to now, without its waits between legs."""
    not_before: datetime | None
    progress: str | None
    progress_count: int
    needs_person: str | None
    """What a person has to do something about, if anything."""
    activity: ActivityView | None
    steps: list[StepView]
    probe: ProbeView | None
    attempts: list[AttemptView]
    verdicts: list[VerdictView]
    recoveries: list[RecoveryView]
    drops: list[DropView] = []
    """What release 1 lacked has a default, so that a view which it pickled still loads."""
    requeues: int
    requeues_left: int | None
    cost_usd: float | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    outputs: int | None
    memories: int | None
    session_ids: list[str]
    parent: ParentView | None
    children: list[str]
    join: JoinView | None
    conflicts: int
    name: str | None = None
    chord_body: str | None = None
    retries: int = 0
    """How often its latest attempt has gone back to its queue."""
    asked_to_suspend: bool = False
    """It is `suspended` in the ledger, and runs on until its next call to `run`."""
    dismissed: bool = False
    earlier_runs: list[EarlierRunView] = []
    seen: str = ""
    """Give this to a trigger, and it acts only if the dispatch is still as this view shows it."""


def dispatch_view(dispatch: Dispatch, now: float, children: Iterable[str] = ()) -> DispatchView:
    """A dispatch knows its parent but not its `children`, whose ids the caller may supply."""
    attempt, parent, ident = dispatch.attempt, dispatch.parent, dispatch.dispatch_id
    started = bool(attempt.running_since) and not dispatch.ended
    steps = attempt.steps | attempt.agent_runs
    return DispatchView(
        dispatch_id=ident,
        task=dispatch.task,
        state=dispatch.state,
        attempt=attempt.number,
        outcome=attempt.outcome,
        detail=attempt.detail,
        runtime=dispatch.runtime,
        node=attempt.node,
        created_at=moment(dispatch.first_at),
        since=moment(attempt.since),
        started_at=moment(attempt.started_at),
        ended_at=moment(attempt.ended_at),
        elapsed_seconds=attempt.ran_for(now),
        not_before=moment(attempt.not_before),
        progress=attempt.progress,
        progress_count=attempt.progress_count,
        needs_person=needs_person(dispatch),
        activity=_clocks(ActivityView, attempt.clocks, now) if started else None,
        steps=[_clocks(StepView, clocks, now, name=name) for name, clocks in sorted(steps.items())],
        probe=probe_view(ident, attempt.number, attempt.probe) if attempt.probe else None,
        attempts=[_attempt(each) for each in dispatch.attempts],
        verdicts=[verdict_view(ident, each.attempt, each.verdict) for each in dispatch.verdicts],
        recoveries=[_recovery(each) for each in dispatch.recoveries],
        drops=[_drop(each) for each in dispatch.drops],
        requeues=dispatch.requeues,
        requeues_left=dispatch.requeues_left,
        cost_usd=dispatch.cost_usd,
        input_tokens=dispatch.input_tokens,
        output_tokens=dispatch.output_tokens,
        outputs=dispatch.outputs,
        memories=dispatch.memories,
        session_ids=list(dispatch.session_ids),
        parent=None if parent is None else ParentView(**asdict(parent)),
        children=sorted(children),
        join=_join(dispatch),
        conflicts=dispatch.conflicts,
        name=dispatch.name,
        chord_body=dispatch.chord_body,
        retries=attempt.leg_count,
        asked_to_suspend=is_asked_to_suspend(dispatch),
        dismissed=attempt.dismissed,
        earlier_runs=[_earlier(each) for each in dispatch.earlier],
        seen=str(Seen.of(dispatch)),
    )


def verdict_view(dispatch_id: str, attempt: int, verdict: Verdict) -> VerdictView:
    return VerdictView(
        dispatch_id=dispatch_id,
        attempt=attempt,
        reason=verdict.reason,
        action=verdict.action,
        at=moment(verdict.at),
        summary=verdict.summary,
        evidence=verdict.evidence,
        inactivity_ms=verdict.inactivity_ms,
        no_progress_ms=verdict.no_progress_ms,
        activity_since_progress=verdict.activity_since_progress,
        step=verdict.step,
        resets_at=moment(verdict.resets_at),
        account=verdict.account,
        observed=verdict.observed,
    )


def probe_view(dispatch_id: str, attempt: int, probe: Probe) -> ProbeView:
    return ProbeView(
        probed_at=moment(probe.probed_at),
        dispatch_id=dispatch_id,
        attempt=attempt,
        handle=probe.handle,
        status=probe.status,
        stall_reason=probe.stall_reason,
        heartbeat_at=moment(probe.heartbeat_at),
        heartbeat_age_seconds=span(probe.heartbeat_at, probe.probed_at),
        evidence=probe.evidence,
    )


def _attempt(attempt: Attempt) -> AttemptView:
    return AttemptView(
        attempt=attempt.number,
        state=attempt.state,
        outcome=attempt.outcome,
        detail=attempt.detail,
        node=attempt.node,
        queued_at=moment(attempt.queued_at),
        started_at=moment(attempt.started_at),
        ended_at=moment(attempt.ended_at),
        duration_seconds=None if attempt.ended_at is None else attempt.ran_for(attempt.ended_at),
        legs=[
            LegView(started_at=moment(each.started_at), ended_at=moment(each.ended_at), cause=each.cause)
            for each in attempt.legs
        ],
        restarted_at=moment(attempt.restarted_at),
    )


def _earlier(run: Summary) -> EarlierRunView:
    times = {"queued_at": moment(run.queued_at), "ended_at": moment(run.ended_at or run.queued_at)}
    return EarlierRunView(state=run.state, detail=run.failure_reason, **times)


def _drop(drop: Dropped) -> DropView:
    return DropView(
        attempt=drop.attempt, at=moment(drop.at), node=drop.node, detail=drop.detail, observed=drop.observed
    )


def _recovery(recovered: Recovered) -> RecoveryView:
    recovery = recovered.recovery
    return RecoveryView(
        attempt=recovered.attempt,
        at=moment(recovered.at),
        action=recovery.action,
        done=recovery.done,
        detail=recovery.detail,
        reason=recovery.reason,
        charged=recovery.charged,
        requeues_left=recovery.requeues_left,
    )


def _clocks(view: type[_Clocked], clocks: Clocks, now: float, **more: str) -> _Clocked:
    return view(
        last_activity_at=moment(clocks.active_at),
        quiet_seconds=span(clocks.active_at, now),
        activity_since_progress=clocks.activity,
        open=[HoldView(kind=hold.kind, name=hold.name, since=moment(hold.since)) for hold in clocks.holds.values()],
        **more,
    )


def _join(dispatch: Dispatch) -> JoinView | None:
    if dispatch.joined is None:
        return None
    at, join = dispatch.joined.at, dispatch.joined.join or Join()
    return JoinView(
        joined_at=moment(at),
        wait_seconds=span(join.wait_started_at, at),
        collection_lag_seconds=span(dispatch.attempt.ended_at, at),
        processing_seconds=span(join.result_processing_started_at, join.result_processing_completed_at),
    )
