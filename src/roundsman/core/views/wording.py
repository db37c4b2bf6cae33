"""A dispatch in words, the same in the terminal and on the web page."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import get_args

from roundsman.core.events.records import Reason
from roundsman.core.rules.requeue_or_fail import BY_OPERATOR
from roundsman.core.times import format_duration
from roundsman.core.views.base import View
from roundsman.core.views.dispatch import AttemptView, DispatchView, DropView, RecoveryView, VerdictView

_ACTIONS = {
    "compact_and_resume": "compact and resume",
    "requeue": "requeue",
    "fail": "fail it for good",
    "park": "park it until the limit resets",
    "notify": "tell a person",
}


class Moment(View, kw_only=True):
    """One entry of a timeline. `heading`, `text` and `budget` read as one line."""

    at: datetime
    attempt: int
    kind: str
    """queued, started, retried, verdict, recovery, declined, dropped, or the state in which an attempt ended."""
    heading: str
    text: str = ""
    budget: str = ""
    figures: str = ""
    evidence: str | None = None
    decision: str = ""


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(max(0.0, seconds))


def clock(moment: datetime | float) -> str:
    at = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{at:%Y-%m-%d %H:%M:%S}"


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def short_id(dispatch_id: str) -> str:
    """A UUID is told from others by its first part, which commands take in its place."""
    return dispatch_id[:8] if re.fullmatch("[0-9a-f]{8}-[0-9a-f-]{27}", dispatch_id) else dispatch_id


def printable_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def state(dispatch: DispatchView) -> str:
    if dispatch.asked_to_suspend:
        return "asked to suspend"
    if dispatch.state == "queued" and dispatch.retries:
        return "waits to retry"
    return dispatch.state + (", dismissed" if dispatch.dismissed else "")


def ending(attempt: AttemptView) -> str:
    """The state of an attempt. One that a recovery ended was not cancelled by anybody."""
    by_recovery = attempt.outcome in (*get_args(Reason), BY_OPERATOR) and attempt.state in ("cancelled", "stopped")
    return "superseded" if by_recovery else attempt.state


def facts(dispatch: DispatchView) -> list[tuple[str, str]]:
    """What is known of it besides its state, each thing with its name."""
    return [(name, value) for name, value in (*_about(dispatch), *_at_present(dispatch)) if value]


def timeline(dispatch: DispatchView) -> list[Moment]:
    # The number orders what happened within one millisecond.
    ranked = [
        *(ranked for attempt in dispatch.attempts for ranked in _of_attempt(attempt)),
        *((2, _of_verdict(each)) for each in dispatch.verdicts),
        *((4, _of_recovery(each)) for each in dispatch.recoveries),
        *((5, _of_drop(each)) for each in dispatch.drops),
    ]
    return [moment for _, moment in sorted(ranked, key=lambda each: (each[1].at, each[1].attempt, each[0]))]


def decision(verdict: VerdictView) -> str:
    action = _ACTIONS[verdict.action] + (f" at {clock(verdict.resets_at)}" if verdict.resets_at else "")
    return f"would {action}, but the mode is observe" if verdict.observed else f"decided to {action}"


def _about(dispatch: DispatchView) -> Iterator[tuple[str, str | None]]:
    yield "Name", dispatch.name
    yield "Task", dispatch.task
    yield "Runtime", dispatch.runtime or "none: it is known from reports alone, and cannot be steered"
    yield "Node", dispatch.node
    yield "Parent", dispatch.parent.dispatch_id or dispatch.parent.session_id if dispatch.parent else None
    yield "Children", some_of(dispatch.children, 10) + (" (--json has all)" if dispatch.children[10:] else "")
    yield "Chord's body", dispatch.chord_body
    for run in reversed(dispatch.earlier_runs):
        why = f": {run.detail}" if run.detail else ""
        yield "Earlier run", f"this id was used before, and {run.state} at {clock(run.ended_at or run.queued_at)}{why}"
    if dispatch.retries:
        yield "Retries", f"{dispatch.retries:,} in this attempt"
    yield "Sessions", some_of(dispatch.session_ids, 10)
    if dispatch.requeues_left is not None:
        yield (
            "Budget",
            f"{counted(dispatch.requeues_left, 'requeue')} left; requeued {counted(dispatch.requeues, 'time')}",
        )
    if dispatch.cost_usd is not None:
        yield "Cost", f"${dispatch.cost_usd:.2f}"
    if dispatch.input_tokens is not None:
        yield "Tokens", f"{dispatch.input_tokens:,} in, {dispatch.output_tokens:,} out"
    if join := dispatch.join:
        waited, lag = duration(join.wait_seconds), duration(join.collection_lag_seconds)
        yield "Join", f"waited {waited}, collected after {lag}, processed in {duration(join.processing_seconds)}"


def _at_present(dispatch: DispatchView) -> Iterator[tuple[str, str | None]]:
    if dispatch.progress_count:
        yield "Progress", f"{dispatch.progress or 'unnamed'} ({counted(dispatch.progress_count, 'report')})"
    if dispatch.ended_at:
        return
    if dispatch.not_before:
        yield "Starts", f"not before {clock(dispatch.not_before)} UTC"
    for name, clocks in (("Activity", dispatch.activity), *(("Step", step) for step in dispatch.steps)):
        if clocks:
            open_now = "".join(
                f"; {hold.kind} {hold.name or ''} open since {clock(hold.since)}" for hold in clocks.open
            )
            step = f"{clocks.name}: " if hasattr(clocks, "name") else ""
            yield name, f"{step}last {duration(clocks.quiet_seconds)} ago{open_now}"
    if probe := dispatch.probe:
        why = f" ({probe.stall_reason})" if probe.stall_reason else ""
        yield "Probe", f"{probe.status}{why} since {clock(probe.probed_at)}"


def _of_attempt(attempt: AttemptView) -> Iterator[tuple[int, Moment]]:
    number = attempt.attempt
    if attempt.queued_at:
        yield 0, Moment(at=attempt.queued_at, attempt=number, kind="queued", heading="queued")
    if attempt.started_at:
        where = f"on {attempt.node}" if attempt.node else ""
        yield 1, Moment(at=attempt.started_at, attempt=number, kind="started", heading="started", text=where)
    starts = [*(each.started_at for each in attempt.legs[1:]), attempt.restarted_at]
    for leg, next_start in zip(attempt.legs, starts, strict=False):
        ran = duration((leg.ended_at - leg.started_at).total_seconds())
        text = f"after {ran}" + (f": {leg.cause}" if leg.cause else "")
        yield 1, Moment(at=leg.ended_at, attempt=number, kind="retried", heading="went back to its queue", text=text)
        if next_start:
            text = f"after a wait of {duration((next_start - leg.ended_at).total_seconds())}"
            yield 1, Moment(at=next_start, attempt=number, kind="started", heading="started again", text=text)
    if attempt.ended_at:
        outcome = f" ({attempt.outcome})" if attempt.outcome else ""
        ran = "" if attempt.duration_seconds is None else f" after {duration(attempt.duration_seconds)}"
        said = f"{ending(attempt)}{outcome}{ran}{': ' + attempt.detail if attempt.detail else ''}"
        heading, _, text = said.partition(" ")
        yield 3, Moment(at=attempt.ended_at, attempt=number, kind=attempt.state, heading=heading, text=text)


def _of_verdict(verdict: VerdictView) -> Moment:
    figures = ""
    if verdict.inactivity_ms is not None and verdict.no_progress_ms is not None:
        since_progress = f"{verdict.activity_since_progress or 0:,} activities since"
        quiet, stalled = duration(verdict.inactivity_ms / 1000), duration(verdict.no_progress_ms / 1000)
        figures = f"quiet for {quiet}; no progress for {stalled}, {since_progress}"
    return Moment(
        at=verdict.at,
        attempt=verdict.attempt,
        kind="verdict",
        heading=f"verdict {verdict.reason}:",
        text=verdict.summary,
        figures=figures,
        evidence=verdict.evidence,
        decision=decision(verdict),
    )


def _of_drop(drop: DropView) -> Moment:
    heading = "would drop a message:" if drop.observed else "dropped a message:"
    text = f"{drop.node} received it, and {drop.detail}" + ("; it ran, as the mode is observe" if drop.observed else "")
    return Moment(at=drop.at, attempt=drop.attempt, kind="dropped", heading=heading, text=text)


def _of_recovery(recovery: RecoveryView) -> Moment:
    action = recovery.action.replace("_", " ")
    budget = []
    if recovery.done and recovery.action == "requeue":
        budget.append("charged" if recovery.charged else "not charged")
    if recovery.requeues_left is not None:
        budget.append(f"{counted(recovery.requeues_left, 'requeue')} left")
    undone = "answer pending:" if recovery.action == "answer" else f"no {action}:"
    return Moment(
        at=recovery.at,
        attempt=recovery.attempt,
        kind="recovery" if recovery.done else "declined",
        heading=f"{action}:" if recovery.done else undone,
        text=recovery.detail,
        budget=f"({', '.join(budget)})" if budget else "",
    )
