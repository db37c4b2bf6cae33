"""The recovery jobs. Each decides from a fresh look, changes the ledger once, and leaves the rest to `follow_up`."""

import random
from collections.abc import Callable
from typing import NamedTuple
from uuid import uuid4

import msgspec

from roundsman.core.events.records import Event, Kind, Recovery, Verdict
from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.attention import CHORD_WAS_TOLD, breaks_chord, may_be_dismissed
from roundsman.core.rules.requeue_or_fail import BY_OPERATOR
from roundsman.core.rules.seen import Seen
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.times import format_duration
from roundsman.store.connection import Store
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import Row
from roundsman.store.log import streams
from roundsman.store.supervisor import due, gates
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs import facts as casework
from roundsman.supervisor.jobs.decisions import choose_action, decide, dismiss, is_same_finding
from roundsman.supervisor.jobs.facts import DispatchFacts
from roundsman.supervisor.jobs.follow_up import follow_up
from roundsman.supervisor.jobs.veto import is_vetoed

LEAST_PARKING = 1.0


class Order(NamedTuple):
    """One job's view of the dispatch that it is to act on."""

    context: Context
    case: DispatchFacts
    row: Row
    job: str | None
    verdict: Verdict | None = None
    """None when an operator asks."""
    note: str | None = None
    refill: bool = False
    """A spent budget is refilled, where otherwise it would fail the dispatch."""
    one_of_many: bool = False

    @property
    def reason(self) -> str:
        return self.verdict.reason if self.verdict else BY_OPERATOR

    @property
    def why(self) -> str:
        return self.verdict.summary if self.verdict else self.note or "an operator asked for it"


Act = Callable[[Order], Recovery | None]
"""Gives None if the row changed under it."""


def on_verdict(context: Context, case: DispatchFacts, row: Row, action: str) -> Recovery:
    """Carry out what is owed, if on a second look it still is."""
    owed = row.owed_verdict
    if owed is None:
        return declined(action, "no verdict is waiting to be acted on")
    for fresh, judgement in casework.look_again(context, [(case, owed.reason)]):
        found, row = judgement.verdict, fresh.row or row
        if row.owed_verdict != owed:
            break
        if found is None or not is_same_finding(owed, found):
            return dismiss(context, row, owed)
        verdict = choose_action(context, fresh, found, free=_on_trial(context, row))
        if verdict.action not in _ACTS:
            return dismiss(context, row, owed)
        if recovery := _ACTS[verdict.action](Order(context, fresh, row, None, verdict)):
            return recovery
    return declined(action, "not all reports are in, or it has just changed; the next check decides")


def compact_and_resume(order: Order) -> Recovery | None:
    context, row = order.context, order.row
    runtime = context.runtime(row)
    why_not = "it is not running" if row.phase != "running" or row.suspended else runtime.cannot_compact(row)
    why_not = why_not or ("it has been asked to compact already" if row.compaction else runtime.in_the_way(row))
    if why_not:
        return declined("compact_and_resume", why_not)
    verdict = order.verdict or Verdict(
        reason="context_full", action="compact_and_resume", at=context.store.now(), summary=order.why
    )
    if not recoveries.ask_to_compact(context.store, row, verdict, order.job):
        return None
    if row.target:
        due.make_due(context.store, "check", {row.id: context.store.now() + 1})
    runtime.compact(row, verdict)
    return Recovery(action="compact_and_resume", done=True, detail="asked to compact and resume", reason=order.reason)


def requeue(order: Order) -> Recovery | None:
    context, row, policy = order.context, order.row, order.case.policy
    if why_not := context.runtime(row).cannot_restart(row):
        return declined("requeue", why_not)
    plan = requeue_or_fail.plan_revival(policy) if row.ended else _decide(order)
    if isinstance(plan, requeue_or_fail.Requeue) and row.phase != "finishing" and order.verdict:
        vetoed = is_vetoed(context, order.case, order.verdict)
        plan = (
            requeue_or_fail.plan_failure(row.task, order.reason, order.why, "before_requeue vetoed its requeue")
            if vetoed
            else plan
        )
    if isinstance(plan, requeue_or_fail.Fail):
        if not order.refill:
            return _fail(order, plan)
        plan = requeue_or_fail.plan_revival(policy)
    if row.ended and order.case.dispatch and breaks_chord(order.case.dispatch):
        plan.recovery.detail += f", but {CHORD_WAS_TOLD}"
    if not recoveries.requeue(context.store, row, plan, job=order.job):
        return None
    _follow_up(order)
    return plan.recovery


def fail(order: Order) -> Recovery | None:
    plan = _decide(order) if order.verdict and order.reason != "overrun" else None
    return _fail(
        order,
        plan
        if isinstance(plan, requeue_or_fail.Fail)
        else requeue_or_fail.plan_failure(order.row.task, order.reason, order.why),
    )


def stop(order: Order) -> Recovery | None:
    return _halt(order, "stop", "stopped")


def cancel(order: Order) -> Recovery | None:
    return _halt(order, "cancel", "cancelled")


def suspend(order: Order) -> Recovery | None:
    context, row = order.context, order.row
    if row.suspended and not row.account:
        return declined("suspend", "it is suspended already")
    running = row.phase in ("running", "finishing")
    detail = f"suspended; {context.runtime(row).when_suspended}" if running else "suspended before its start"
    recovery = Recovery(action="suspend", done=True, detail=detail, reason=BY_OPERATOR)
    if not recoveries.hold(context.store, row, recovery):
        return None
    context.runtime(row).notify(row)
    return recovery


def resume(order: Order) -> Recovery | None:
    context, row = order.context, order.row
    if not row.suspended:
        return declined("resume", "it is not suspended")
    recovery = Recovery(action="resume", done=True, detail="resumed", reason=BY_OPERATOR)
    if not recoveries.let_go(context.store, row, recovery):
        return None
    context.runtime(row).notify(row)
    follow_up(context, row.id)
    return recovery


def park(order: Order) -> Recovery | None:
    """A task that may run again gives up its slot until the reset. Any other is held where it is."""
    context, row, verdict, policy = order.context, order.row, order.verdict, order.case.policy
    assert verdict is not None
    now, account, recovery_facts = context.store.now(), verdict.account or row.task, row.recovery_facts()
    # Expect to be refused once more just after the stated time, and then do not hurry back.
    delay = (verdict.resets_at or now) - now
    delay = delay if delay > 0 else max(LEAST_PARKING, policy.backoff)
    gates.limit_account(context.store, account, now + delay)
    if context.runtime(row).has_waiters and requeue_or_fail.may_park(policy, recovery_facts):
        plan = requeue_or_fail.plan_park(policy, recovery_facts, verdict.summary, account, delay)
        done, recovery = recoveries.requeue(context.store, row, plan), plan.recovery
    else:
        detail = f"held where it is for {format_duration(delay)}, until the limit of {account} resets"
        recovery = Recovery(action="park", done=True, detail=detail, reason=verdict.reason)
        done = recoveries.hold(context.store, row, recovery, account=account, delay=delay)
        context.runtime(row).notify(row)
    follow_up(context, row.id)
    return recovery if done else None


def dismiss_ending(
    context: Context, case: DispatchFacts, seen: Seen | None, attempt: int | None, note: str | None
) -> Recovery:
    """It changes only fleet state, so it needs no row."""
    dispatch = case.dispatch
    if dispatch is None or not dispatch.ended or (case.row and not case.row.ended):
        return declined("dismiss", "it has not ended")
    present = Seen.of(dispatch)
    if change := (seen or present._replace(attempt=attempt or present.attempt)).change_in(present):
        return declined("dismiss", change)
    return dismissal(context.store, dispatch, note or "an operator has seen to it")


def dismissal(store: Store, dispatch: Dispatch, why: str) -> Recovery:
    if not may_be_dismissed(dispatch):
        return declined("dismiss", "it has been dismissed already" if dispatch.attempt.dismissed else "it needs nobody")
    recovery = Recovery(action="dismiss", done=True, detail=why, reason=BY_OPERATOR)
    event = Event(event_id=uuid4().hex, ts=store.now(), kind=Kind.RECOVERY, recovery=recovery)
    event.dispatch_id, event.attempt = dispatch.dispatch_id, dispatch.attempt.number
    streams.append(store, [event])
    return recovery


def declined(action: str, why: str) -> Recovery:
    return Recovery(action=action, done=False, detail=why)


def _decide(order: Order) -> requeue_or_fail.Requeue | requeue_or_fail.Fail:
    context, judged = order.context, order.verdict is not None
    free, jitter = judged and _on_trial(context, order.row), random.random() if judged else None
    return decide(context, order.case, order.row, order.reason, order.why, free=free, jitter=jitter)


def _fail(order: Order, plan: requeue_or_fail.Fail) -> Recovery | None:
    recovery = plan.recovery
    if order.verdict is None:
        detail = recovery.detail.replace(f"({BY_OPERATOR})", "(failed)", 1)
        recovery = msgspec.structs.replace(recovery, reason="failed", detail=detail)
    return _end(order, "failed", recovery)


def _halt(order: Order, action: str, state: str) -> Recovery | None:
    detail = f"{order.row.task} was {state}: {order.why}"
    return _end(order, state, Recovery(action=action, done=True, detail=detail, reason=state))


def _end(order: Order, state: str, recovery: Recovery) -> Recovery | None:
    # It is failed only for want of its message. Should that turn up, it runs, as in plain Celery; but a rerun's
    # message is ours alone, and would only give its waiters a second answer.
    unheard = order.reason == "not_started" and order.case.message_state in ("unknown", "removed")
    missing = unheard and not order.row.streak
    if not recoveries.end(order.context.store, order.row, state, recovery, if_missing=missing):
        return None
    _follow_up(order)
    return recovery


def _follow_up(order: Order) -> None:
    """A running attempt may take seconds to stop, which the rest of many must not wait for."""
    if order.one_of_many and order.row.phase == "running":
        order.context.send("follow_up", order.context.queue_for(order.row), dispatch_id=order.row.id)
    else:
        follow_up(order.context, order.row.id)


def _on_trial(context: Context, row: Row) -> bool:
    return row.id in gates.trials(context.store)


_ACTS: dict[str, Act] = {"compact_and_resume": compact_and_resume, "requeue": requeue, "fail": fail, "park": park}
