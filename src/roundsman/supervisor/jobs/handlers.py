"""What each trigger does. A function here gets the job that runs it, and then the trigger's own arguments."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
from pydantic import BeforeValidator, Field, StrictFloat

from roundsman.core.events.records import Probe, Recovery
from roundsman.core.events.redaction import redact
from roundsman.core.times import parse_duration
from roundsman.core.views import Answer, probe_view, verdict_view
from roundsman.errors import UnknownDispatch
from roundsman.settings.validation import read_number
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger.rows import Row, read_row
from roundsman.store.supervisor import due
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs import facts as casework
from roundsman.supervisor.jobs import recovery
from roundsman.supervisor.jobs.checks import run_checks
from roundsman.supervisor.jobs.facts import DispatchFacts
from roundsman.supervisor.jobs.follow_up import follow_up as do_follow_up
from roundsman.supervisor.jobs.probes import run_probes
from roundsman.supervisor.jobs.recovery import Act, Order, declined
from roundsman.supervisor.monitoring.health import read_schedule, report_from_history

Id = Annotated[str, Field(min_length=1, max_length=255)]
Attempt = Annotated[int, Field(ge=1), BeforeValidator(read_number)]
When = StrictFloat | str

CHECK_AT_ONCE = 500
"""`check` with no id checks so many itself, and leaves any more to beat."""
_TRIES = 5


class Job(NamedTuple):
    context: Context
    id: str | None = None
    worker: str | None = None


class Elsewhere(Exception):
    """The job must run on another host, whose queue this names."""


def probe(job: Job, dispatch_id: Id) -> Answer:
    """Look at a dispatch, and change nothing."""
    _go_to_its_host(job.context, dispatch_id)
    [case] = run_probes(job.context, [dispatch_id])
    return describe_probe(job.context, case)


def describe_probe(context: Context, case: DispatchFacts) -> Answer:
    _require_known(case)
    found = case.result.probe if case.result else casework.last_probe(case)
    ended = case.row.ended if case.row else case.dispatch and case.dispatch.ended
    if ended or found is None:
        why = "it is known only from its reports" if case.row is None else "it has not been probed yet"
        found = Probe(probed_at=context.store.now(), status="unknown", stall_reason=why)
        if ended:
            found.status, found.stall_reason, found.evidence = "gone", None, "it has ended"
    answer: Answer = msgspec.to_builtins(probe_view(case.id, _attempt_of(case), found))
    return answer


def check(job: Job, dispatch_id: Id | None = None) -> Answer:
    """Apply the stuck rules now, to one dispatch or to all."""
    context = job.context
    if dispatch_id:
        _go_to_its_host(context, dispatch_id)
    ids = [dispatch_id] if dispatch_id else fleet_state.live_dispatch_ids(context.store)
    due.make_due(context.store, "check", dict.fromkeys(ids[CHECK_AT_ONCE:], context.store.now()))
    results = run_checks(context, ids[:CHECK_AT_ONCE], job.worker)
    asked = [each for each, checked in results.items() if checked.verdict or dispatch_id]
    attempts = {case.id: _attempt_of(_require_known(case)) for case in casework.gather(context, asked)}
    verdicts = [verdict_view(each, attempts[each], found) for each in asked if (found := results[each].verdict)]
    detail = results[dispatch_id].detail if dispatch_id else f"{len(verdicts)} of {len(ids)} live dispatches are stuck"
    said = answer_of(dispatch_id, attempts.get(dispatch_id or ""), Recovery(action="check", done=True, detail=detail))
    return said | {"checked": len(ids), "verdicts": msgspec.to_builtins(verdicts)}


def probe_batch(job: Job, dispatch_ids: list[str]) -> Answer:
    return {"probed": len(run_probes(job.context, dispatch_ids))}


def check_batch(job: Job, dispatch_ids: list[str]) -> Answer:
    return {"checked": len(run_checks(job.context, dispatch_ids, job.worker))}


def follow_up(job: Job, dispatch_id: Id) -> Answer:
    return {"dispatch_id": dispatch_id, "detail": do_follow_up(job.context, dispatch_id)}


def health_report(
    job: Job, window: When = "24h", task: str | None = None, schedules: dict[str, When] | None = None
) -> Answer:
    """How each task has fared over a window of time. `schedules` gives tasks an interval, or a cron line in UTC."""
    due_when = [read_schedule(name, when) for name, when in (schedules or {}).items()]
    report = report_from_history(job.context.store, window=parse_duration(window), task=task, schedules=due_when)
    answer: Answer = msgspec.to_builtins(report)
    return answer


def _acting(name: str, act: Act, summary: str) -> Callable[..., Answer]:
    def trigger(
        job: Job, dispatch_id: Id, attempt: Attempt | None = None, reason: str | None = None, verdict: str | None = None
    ) -> Answer:
        """`reason` is an operator's note. `verdict` is given by the check, and makes the job look again first."""
        note = reason and redact(reason[:1000])[:300]
        for _ in range(_TRIES):
            [case] = casework.gather(job.context, [dispatch_id])
            attempt = attempt or _attempt_of(_require_known(case))
            if done := _try(job, name, act, case, attempt, note, judged=verdict is not None):
                return answer_of(dispatch_id, attempt, done)
        return answer_of(dispatch_id, attempt, declined(name, "it kept changing; try again"))

    trigger.__name__, trigger.__doc__ = name, summary
    return trigger


def _try(
    job: Job, name: str, act: Act, case: DispatchFacts, attempt: int, note: str | None, *, judged: bool
) -> Recovery | None:
    context, row = job.context, _require_known(case).row
    if row is None:
        ended = case.dispatch is not None and case.dispatch.ended
        return declined(name, "it has ended" if ended else "it is known only from its reports, so it cannot be steered")
    if context.is_elsewhere(row):
        raise Elsewhere(context.queue_of_host(row.host or ""))
    if case.reported_its_end:
        run_checks(context, [row.id])
        return None
    if why_not := _why_not(name, row, attempt, job, judged=judged):
        # An earlier delivery of this job may have been cut off half-way.
        if row.phase in ("sending", "answering") and context.store.now() - row.entered > 1:
            do_follow_up(context, row.id)
        return declined(name, why_not)
    if judged:
        return recovery.on_verdict(context, case, row, name)
    return act(Order(context, case, row, job.id, note=note))


def _why_not(name: str, row: Row, attempt: int, job: Job, *, judged: bool) -> str | None:
    if attempt != row.attempt:
        return f"attempt {attempt} {'has been superseded' if attempt < row.attempt else 'has not begun'}"
    if job.id is not None and job.id == row.job:
        return "this trigger has been carried out already"
    if row.observed:
        return "its mode is observe, so its node has no fence up and takes no orders"
    if row.ended and not (name == "requeue" and not judged and row.state != "completed"):
        return f"it has {'been ' if row.state in ('stopped', 'cancelled') else ''}{row.state} already"
    if row.shed:
        return "its message has gone, by retention.ended or retention.max_memory; send the task again yourself"
    if row.phase == "finishing" and not judged:
        return "it has finished, and its result is being stored"
    if row.phase == "handed" and name == "requeue":
        return "it has handed on to its own retry or replacement, which has yet to start"
    return None


def _go_to_its_host(context: Context, dispatch_id: str) -> None:
    row = read_row(context.store, dispatch_id)
    if row and not row.ended and context.is_elsewhere(row) and row.host in context.served_hosts():
        raise Elsewhere(context.queue_for(row))


def _require_known(case: DispatchFacts) -> DispatchFacts:
    if case.row is None and case.dispatch is None:
        raise UnknownDispatch.of(case.id)
    return case


def _attempt_of(case: DispatchFacts) -> int:
    return case.row.attempt if case.row else case.dispatch.attempt.number if case.dispatch else 1


def answer_of(dispatch_id: str | None, attempt: int | None, outcome: Recovery) -> Answer:
    return {"dispatch_id": dispatch_id, "attempt": attempt, **msgspec.structs.asdict(outcome)}


compact_and_resume = _acting("compact_and_resume", recovery.compact_and_resume, "Have an attempt compact and go on.")
requeue = _acting("requeue", recovery.requeue, "Stop an attempt and start the next; or run a failed dispatch again.")
fail = _acting("fail", recovery.fail, "End a dispatch for good, and tell its waiters.")
suspend = _acting("suspend", recovery.suspend, "Hold an attempt at its next call to run.")
resume = _acting("resume", recovery.resume, "Let a suspended or parked attempt go on.")
stop = _acting("stop", recovery.stop, "End a dispatch, with a few seconds for it to unwind.")
cancel = _acting("cancel", recovery.cancel, "End a dispatch at once.")
