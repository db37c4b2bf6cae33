"""Does what the ledger says is still owed: stop the fenced attempt, start the next, have the waiters told.

It reads nothing but the row, so whichever job runs it finishes what any earlier one left half done.
"""

from roundsman.core.events.records import Recovery
from roundsman.runtimes.base import Postponed
from roundsman.runtimes.celery import CeleryRuntime
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import Row, read_row, read_verdict
from roundsman.store.supervisor import due, gates
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm
from roundsman.supervisor.context import Context, unserved

ANSWER_WAIT = 5.0
RELEASE_WAIT = 0.5


def follow_up(context: Context, dispatch_id: str) -> str:
    """Says where that leaves the dispatch."""
    store = context.store
    row = read_row(store, dispatch_id)
    if row:
        try:
            _steer(context, row)
        except Postponed as postponed:
            return _postpone(context, row, postponed)
    if row and row.suspended and row.account and _release(context, row, row.account):
        row = read_row(store, dispatch_id)
    if row and row.phase == "answering":
        return _have_answered(context, row)
    if row is None or row.phase != "sending" or row.suspended:
        return "nothing is owed for now"
    if (row.not_before or 0.0) > store.now():
        due.make_due(store, "check", {row.id: row.not_before or 0.0})
        return "it waits out its backoff"
    return _start(context, row)


def _steer(context: Context, row: Row) -> None:
    """What is owed to the attempt where it runs."""
    if row.phase != "settled" and context.is_elsewhere(row):
        served = row.host in context.served_hosts()
        raise Postponed(unserved(row.host or ""), 2.0, None if served else "host_gone")
    if row.previous and row.phase in ("sending", "answering"):
        context.runtime(row).stop(row)
    elif row.target and (asked := read_verdict(row.compaction)):
        context.runtime(row).compact(row, asked)
    if row.target:
        clear_alarm(context.store, "host_gone", row.id)


def _postpone(context: Context, row: Row, postponed: Postponed) -> str:
    store = context.store
    if postponed.alarm:
        recoveries.note(
            store, row, Recovery(action="stop" if row.ended else "requeue", done=False, detail=postponed.why)
        )
        raise_alarm(store, postponed.alarm, row.id, f"{row.id}: {postponed.why}", row.id)
    due.make_due(store, "check", {row.id: store.now() + postponed.retry_in})
    return postponed.why


def _start(context: Context, row: Row) -> str:
    store, runtime = context.store, context.runtime(row)
    try:
        target = runtime.restart(row, context.policy(row))
    except Postponed as postponed:
        return _postpone(context, row, postponed)
    recoveries.sent(store, row, started=not runtime.has_waiters, target=target)
    context.celery.discard_stale_copy(row)
    if row.pin:
        clear_alarm(store, "host_gone", row.id)
    return f"attempt {row.attempt} is on its way"


def _have_answered(context: Context, row: Row) -> str:
    store, runtime = context.store, context.runtime(row)
    if not isinstance(runtime, CeleryRuntime):
        recoveries.answered(store, row)
        return "it has ended"
    runtime.discard_stale_copy(row)
    if runtime.wake_answerers(row) and store.now() - row.entered < ANSWER_WAIT:
        return "a node is telling its waiters"
    detail = f"the answer is pending: no node that knows {row.task} is running to tell its waiters"
    if recoveries.note(store, row, Recovery(action="answer", done=False, detail=detail)):
        raise_alarm(store, "answer_pending", row.id, f"{row.id}: {detail}; start one", row.id)
    return detail


def _release(context: Context, row: Row, account: str) -> bool:
    """After a reset one dispatch goes first, and the rest once it has not been refused."""
    store, now = context.store, context.store.now()
    resets_at = max(gates.account_resets_at(store, account), row.not_before or 0.0)
    if resets_at > now or not _way_is_clear(context, row, account, now):
        due.make_due(store, "check", {row.id: max(resets_at, now + RELEASE_WAIT)})
        return False
    recovery = Recovery(action="resume", done=True, detail=f"the limit of {account} has reset", reason="usage_limit")
    released = recoveries.let_go(store, row, recovery)
    context.runtime(row).notify(row)
    return released


def _way_is_clear(context: Context, row: Row, account: str, now: float) -> bool:
    first = gates.first_after_reset(context.store, account, gates.FirstAfterReset(row.id, now))
    ahead = None if first.dispatch_id == row.id else read_row(context.store, first.dispatch_id)
    if ahead is None or ahead.ended:
        return True
    if ahead.phase != "running" or ahead.suspended or ahead.action:
        return False
    proving = min(context.policy(ahead).heartbeat_timeout, 30.0)
    return now - max(ahead.entered, first.since) > proving
