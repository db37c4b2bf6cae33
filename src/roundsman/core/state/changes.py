"""What the public `changes` stream tells, and how the reducer's work becomes that."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from roundsman.core.events.records import VERSION, Event, ProbeStatus
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import TERMINAL, State
from roundsman.core.views.base import moment

ChangeKind = Literal["state", "probe", "verdict", "recovery", "alarm"]


class Change(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One entry of the `changes` stream. A field that does not apply to its kind is left out."""

    v: int
    kind: ChangeKind
    ts: datetime
    dispatch_id: str | None
    attempt: int | None = None
    task: str | None = None

    state: State | None = None
    outcome: str | None = None
    node: str | None = None

    status: ProbeStatus | None = None
    stall_reason: str | None = None
    heartbeat_at: datetime | None = None

    reason: str | None = None
    action: str | None = None
    summary: str | None = None
    evidence: str | None = None
    inactivity_ms: int | None = None
    no_progress_ms: int | None = None
    activity_since_progress: int | None = None
    step: str | None = None
    account: str | None = None
    resets_at: datetime | None = None
    observed: bool | None = None

    done: bool | None = None
    detail: str | None = None
    charged: bool | None = None
    requeues_left: int | None = None

    code: str | None = None
    subject: str | None = None
    message: str | None = None
    cleared: bool | None = None


def state_change(dispatch: Dispatch, event: Event, attempt: int, state: State) -> Change:
    """`event` brought that attempt to that state."""
    change = _change("state", dispatch, event)
    change.attempt, change.state, change.node = attempt, state, event.node
    if state in TERMINAL:
        ended = next((each for each in reversed(dispatch.attempts) if each.number == attempt), None)
        change.outcome, change.detail = (ended.outcome, ended.detail) if ended else (event.outcome, event.detail)
    return change


def finding(dispatch: Dispatch, event: Event) -> Change | None:
    """The probe result, verdict or recovery that an event carries, if any."""
    if probe := event.probe:
        change = _change("probe", dispatch, event)
        change.status, change.stall_reason, change.evidence = probe.status, probe.stall_reason, probe.evidence
        change.heartbeat_at, change.resets_at = moment(probe.heartbeat_at), moment(probe.resets_at)
    elif verdict := event.verdict:
        change = _change("verdict", dispatch, event)
        for name in _OF_A_VERDICT:
            setattr(change, name, getattr(verdict, name))
        change.resets_at = moment(verdict.resets_at)
    elif recovery := event.recovery:
        change = _change("recovery", dispatch, event)
        for name in recovery.__struct_fields__:
            setattr(change, name, getattr(recovery, name))
    else:
        return None
    return change


_OF_A_VERDICT = (
    *("reason", "action", "summary", "evidence", "step", "account", "observed"),
    *("inactivity_ms", "no_progress_ms", "activity_since_progress"),
)


def _change(kind: ChangeKind, dispatch: Dispatch, event: Event) -> Change:
    ts = moment(event.ts)
    return Change(
        v=VERSION, kind=kind, ts=ts, dispatch_id=dispatch.dispatch_id, attempt=event.attempt, task=dispatch.task
    )
