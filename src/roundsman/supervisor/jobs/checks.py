"""The check job: applies the stuck rules, records a verdict, and sends the job that acts on it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

from roundsman.core.events.records import Event, Kind, Recovery, Verdict
from roundsman.core.rules.stuck import Judgement
from roundsman.core.state import lifecycle
from roundsman.core.state.dispatches import REUSED
from roundsman.core.times import NEVER
from roundsman.store.keys import shard_of
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import Row
from roundsman.store.log import streams
from roundsman.store.log.listening import Listening, listening
from roundsman.store.nodes import wakeups
from roundsman.store.supervisor import due, gates
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs import facts as casework
from roundsman.supervisor.jobs.brake import Brake
from roundsman.supervisor.jobs.decisions import choose_action, dismiss, is_same_finding
from roundsman.supervisor.jobs.facts import DispatchFacts
from roundsman.supervisor.jobs.probes import record_round

SOON = 0.25
AGAIN = 3.0
"""How long a job that is owed has to do its work before another is sent."""
_JOBS = {"compact_and_resume": "compact_and_resume", "requeue": "requeue", "fail": "fail", "park": "suspend"}

log = logging.getLogger(__name__)


@dataclass
class Checked:
    next_at: float
    verdict: Verdict | None = None
    detail: str = "nothing is wrong"


def run_checks(context: Context, ids: Sequence[str], worker: str | None = None) -> dict[str, Checked]:
    """`worker` is the name of the worker that runs this: Flower must be told of a stuck task by a real one."""
    heard = listening(context.store)
    cases = casework.gather(context, ids)
    # Only a node's heartbeat is cheap enough to read in passing. Other runtimes are probed before a verdict.
    casework.probe(context, [case for case in cases if case.row and case.row.runtime == "celery"], heard.now)
    results = {case.id: _first_look(context, case, heard) for case in cases}
    in_hand = {case.id: waiting for case in cases if (waiting := _just_judged(case, heard.now))}
    results |= in_hand
    suspects: list[tuple[DispatchFacts, str]] = [
        (case, found.reason) for case in cases if case.id not in in_hand and (found := results[case.id].verdict)
    ]
    for case, _ in suspects:
        results[case.id] = Checked(
            heard.now + (SOON if heard.gap_since is None else 4 * SOON),
            detail="it looks stuck, but not all reports are in",
        )
    suspects = _take_turns(context, suspects, results)
    if here := _pass_on(context, suspects, results, heard.now):
        brake = Brake(context)
        for case, judgement in casework.look_again(context, here):
            results[case.id] = _conclude(context, case, judgement, brake, worker)
    for row in (case.row for case in cases if case.row and case.row.target and case.row.compaction):
        # A terminal has no node to see a compaction through.
        context.send("follow_up", context.queue_for(row), dispatch_id=row.id)
        results[row.id].next_at = min(results[row.id].next_at, heard.now + 1)
    due.finish(context.store, "check", {case.id: min(results[case.id].next_at, case.check_at) for case in cases})
    record_round(context, "check", sum(checked.verdict is None for checked in results.values()), heard.now)
    return results


def _just_judged(case: DispatchFacts, now: float) -> Checked | None:
    """A verdict's own event makes a check fall due, which would only get in the way of the job that acts on it."""
    owed = case.row.owed_verdict if case.row else None
    return Checked(owed.at + 2 * SOON, owed, owed.summary) if owed and 0 <= now - owed.at < 2 * SOON else None


def _take_turns(
    context: Context, suspects: Sequence[tuple[DispatchFacts, str]], results: dict[str, Checked]
) -> list[tuple[DispatchFacts, str]]:
    """A dead node may have held thousands of tasks for their eta. Their jobs must not delay those of running work."""
    unstarted = [case.id for case, reason in suspects if reason == "not_started" and case.row and not case.row.action]
    later = gates.defer_resends(context.store, unstarted) if unstarted else {}
    results |= {each: Checked(at, detail="it has not started, and waits its turn") for each, at in later.items()}
    return [(case, reason) for case, reason in suspects if case.id not in later]


def _pass_on(
    context: Context, suspects: Sequence[tuple[DispatchFacts, str]], results: dict[str, Checked], now: float
) -> list[tuple[DispatchFacts, str]]:
    """No verdict without a fresh probe, which only its own host can take. Gives those that can be judged here."""
    away = {case.id: case.row.host or "" for case, _ in suspects if case.row and context.is_elsewhere(case.row)}
    for host in set(away.values()) & (context.served_hosts() if away else set()):
        ids = [each for each in away if away[each] == host]
        context.send("check_batch", context.queue_of_host(host), dispatch_ids=ids)
    results |= {each: Checked(now + 10 * AGAIN, detail="it looks stuck, and its host is to judge") for each in away}
    return [(case, reason) for case, reason in suspects if case.id not in away]


def _first_look(context: Context, case: DispatchFacts, heard: Listening) -> Checked:
    row, now = case.row, heard.now
    waiting = row and (row.phase in ("sending", "answering") or (row.suspended and row.account))
    if row and waiting and (owed := _follow_up(context, row, now)):
        return owed
    if not case.in_step or (row and row.ended and case.dispatch and not case.dispatch.ended):
        return _bring_in_step(context, case, heard)
    judgement = casework.judge_dispatch(context, case, heard)
    if judgement.alarm:
        raise_alarm(context.store, judgement.alarm.code, judgement.alarm.subject, judgement.alarm.message, case.id)
    next_at = min(judgement.next_at, max(row.not_before or 0.0, now + 1) if row and row.account else NEVER)
    if heard.gap_since is not None:
        next_at = max(next_at, now + 4 * SOON)
    return Checked(next_at, judgement.verdict or (row.owed_verdict if row else None))


def _follow_up(context: Context, row: Row, now: float) -> Checked | None:
    """The ledger owes this dispatch a step that a job left unfinished, or whose time has now come."""
    waits_until = NEVER if row.suspended and not row.account else row.not_before or 0.0
    if waits_until < row.entered + SOON:
        # The job that changed the row is most likely still at it.
        waits_until = row.entered + AGAIN / 2
    if waits_until <= now:
        context.send("follow_up", context.queue_for(row), dispatch_id=row.id)
    if row.phase in ("running", "finishing"):
        return None
    patience = AGAIN if now - max(row.entered, row.not_before or 0.0) < 60 else 10 * AGAIN
    return Checked(waits_until if waits_until > now else now + patience, detail=f"the ledger has it as {row.phase}")


def _bring_in_step(context: Context, case: DispatchFacts, heard: Listening) -> Checked:
    """Most often the reducer is a moment behind. If it is not, events were lost, and the ledger says again what is."""
    row, now = case.row, heard.now
    if row is None or (row.ended and case.dispatch is None):
        return Checked(NEVER, detail="it has ended" if row else "no such dispatch is on record")
    if case.dispatch and case.reported_its_end:
        recovery = Recovery(action="unwatch", done=True, detail="it reported its own end")
        recoveries.end(context.store, row, case.dispatch.state, recovery, quietly=True)
        context.runtime(row).let_go(row)
        return Checked(NEVER, detail=recovery.detail)
    if heard.heard_until[shard_of(row.id)] - row.entered > 5:
        streams.append(context.store, _restated(row, now))
        if row.node and row.phase == "running":
            wakeups.ask_to_repeat_reports(context.store, row.node, row.id)
        return Checked(now + 10 * AGAIN, detail="fleet state had lost track of it")
    return Checked(now + (SOON if heard.gap_since is None else 4 * SOON), detail="fleet state is catching up")


def _restated(row: Row, now: float) -> list[Event]:
    state = lifecycle.read_state(row.state or "") if row.ended else None
    kind = lifecycle.KIND_OF_STATE[state or ("running" if row.phase in ("running", "finishing") else "queued")]
    event = partial(Event, dispatch_id=row.id, attempt=row.attempt)
    # The end itself may be on its way to fleet state. Said again, it must not pass for another use of the id.
    name = None if row.ended else REUSED
    said = event(event_id=uuid4().hex, ts=now, kind=kind, ledger=True, name=name, policy=row.declared)
    said.task, said.runtime, said.node = row.task, row.runtime, row.node_name
    # A task that is not known to report has promised nothing, and our loss must not make the promise for it.
    silent = not (row.progress or (row.compactable and not row.agent_compacts))
    events = [said, event(event_id=uuid4().hex, ts=now + 0.001, kind=Kind.REPORTS_LOST, passive=silent)]
    if row.suspended:
        suspended = lifecycle.KIND_OF_STATE["suspended"]
        events.append(
            event(event_id=uuid4().hex, ts=now + 0.002, kind=suspended, ledger=True, not_before=row.not_before)
        )
    return events


def _conclude(context: Context, case: DispatchFacts, judgement: Judgement, brake: Brake, worker: str | None) -> Checked:
    assert case.dispatch is not None
    row, found, now = case.row, judgement.verdict, context.store.now()
    owed = row.owed_verdict if row else None
    if row and owed and not (found and is_same_finding(owed, found)):
        return Checked(now, detail=dismiss(context, row, owed).detail)
    if row and case.message_state == "elsewhere":
        detail = "a worker without roundsman.install serves its queue and may have it, so it is left alone"
        recoveries.end(context.store, row, "stopped", Recovery(action="forget", done=True, detail=detail), quietly=True)
        return Checked(now + AGAIN, detail=detail)
    if found is None or (row and row.ended):
        return Checked(judgement.next_at)

    braked = row is not None and not found.observed and brake.holds_back(found, case.dispatch)
    verdict = choose_action(context, case, found, free=braked)
    if row is None or verdict.observed or verdict.action == "notify":
        if recoveries.remark(context.store, case.id, case.dispatch.attempt.number, verdict, judgement.incident):
            _tell(context, case, verdict, worker)
        return Checked(judgement.next_at, verdict, verdict.summary)
    if owed is None:
        if not recoveries.owe(context.store, row, verdict):
            return Checked(now + SOON, detail="it changed while it was being judged")
        _tell(context, case, verdict, worker)
    if braked and not brake.admits(row, verdict):
        detail = "held by the brake: much of the fleet is stuck at once, and a few are being tried first"
        recoveries.note(context.store, row, Recovery(action=verdict.action, done=False, detail=detail))
        return Checked(now + AGAIN, verdict, detail)
    arguments = {"dispatch_id": row.id, "attempt": row.attempt, "verdict": verdict.reason}
    context.send(_JOBS[verdict.action], context.queue_for(row), **arguments)
    return Checked(now + AGAIN, verdict, verdict.summary)


def _tell(context: Context, case: DispatchFacts, verdict: Verdict, worker: str | None) -> None:
    facts = {"event": "verdict", "dispatch_id": case.id, "reason": verdict.reason, "action": verdict.action}
    log.warning("%s: %s: %s", case.id, verdict.reason, verdict.summary, extra=facts)
    if verdict.observed:
        return
    if verdict.action == "notify":
        # One alarm for each incident, and for a whole account at a time.
        subject = verdict.account or case.id
        if not verdict.account:
            clear_alarm(context.store, verdict.reason, subject)
        raise_alarm(context.store, verdict.reason, subject, f"{case.id}: {verdict.summary}", case.id)
    if worker and case.row and case.row.runtime == "celery" and verdict.action != "park":
        try:
            with context.celery.broker(case.row.transport).app.events.default_dispatcher(hostname=worker) as events:
                events.send("task-stuck", uuid=case.row.celery_id, reason=verdict.reason)
        except Exception:
            log.exception("Flower could not be told that %s is stuck", case.id)
