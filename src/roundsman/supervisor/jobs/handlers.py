"""What each trigger does. A function here gets the job that runs it, and then the trigger's own arguments."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
from pydantic import BeforeValidator, Field, StrictFloat

from roundsman.core.events.records import Probe, Recovery
from roundsman.core.events.redaction import redact
from roundsman.core.rules.seen import Seen
from roundsman.core.times import parse_duration
from roundsman.core.views import Answer, probe_view, verdict_view
from roundsman.errors import UnknownDispatch
from roundsman.settings.validation import read_number
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger.rows import Row, read_row
from roundsman.store.log.listening import listening, not_listening
from roundsman.store.supervisor import due
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs import facts as casework
from roundsman.supervisor.jobs import offers, recovery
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
_REQUEUED_LATELY = 3600.0
_ACTS: dict[str, Act] = {
    each.__name__: each
    for each in (
        *(recovery.compact_and_resume, recovery.requeue, recovery.fail),
        *(recovery.suspend, recovery.resume, recovery.stop, recovery.cancel),
    )
}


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
    heard = listening(context.store)
    if heard.paused or not heard.reducers:
        detail = f"no verdict can be reached now. {not_listening(heard) or 'No supervisor is listening.'}"
    outcome = Recovery(action="check", done=not heard.paused and bool(heard.reducers), detail=detail)
    said = answer_of(dispatch_id, attempts.get(dispatch_id or ""), outcome)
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


class Request(NamedTuple):
    """What a trigger asks for, besides its action and its dispatch."""

    attempt: int | None = None
    note: str | None = None
    judged: bool = False
    seen: Seen | None = None
    refill: bool = False
    one_of_many: bool = False


def _acting(name: str, summary: str) -> Callable[..., Answer]:
    def trigger(
        job: Job,
        dispatch_id: Id,
        attempt: Attempt | None = None,
        reason: str | None = None,
        verdict: str | None = None,
        seen: str | None = None,
    ) -> Answer:
        """`reason` is an operator's note. `verdict` is given by the check, and makes the job look again first.

        With `seen`, a person has looked at the dispatch and chosen this, so a spent budget does not stand in the way.
        """
        shown = Seen.read(seen) if seen else None
        return carry_out(
            job, name, dispatch_id, Request(attempt, note_of(reason), verdict is not None, shown, bool(shown))
        )

    trigger.__name__, trigger.__doc__ = name, summary
    return trigger


def note_of(reason: str | None) -> str | None:
    return reason and redact(reason[:1000])[:300]


def carry_out(job: Job, name: str, dispatch_id: str, request: Request) -> Answer:
    for _ in range(_TRIES):
        [case] = casework.gather(job.context, [dispatch_id])
        request = request._replace(attempt=request.attempt or _attempt_of(_require_known(case)))
        if done := _try(job, name, case, request):
            return answer_of(dispatch_id, request.attempt, done)
    return answer_of(dispatch_id, request.attempt, declined(name, "it kept changing; try again"))


def _try(job: Job, name: str, case: DispatchFacts, request: Request) -> Recovery | None:
    context, row = job.context, _require_known(case).row
    if name == "dismiss":
        return recovery.dismiss_ending(context, case, request.seen, request.attempt, request.note)
    if row is None:
        ended = case.dispatch is not None and case.dispatch.ended
        return declined(name, "it has ended" if ended else "it is known only from its reports, so it cannot be steered")
    if context.is_elsewhere(row):
        raise Elsewhere(context.queue_of_host(row.host or ""))
    if case.reported_its_end:
        run_checks(context, [row.id])
        return None
    if why_not := _why_not(name, row, job, request):
        # An earlier delivery of this job may have been cut off half-way.
        if row.phase in ("sending", "answering") and context.store.now() - row.entered > 1:
            do_follow_up(context, row.id)
        return declined(name, why_not)
    if request.judged:
        return recovery.on_verdict(context, case, row, name)
    return _ACTS[name](Order(context, case, row, job.id, None, request.note, request.refill, request.one_of_many))


def _why_not(name: str, row: Row, job: Job, request: Request) -> str | None:
    if (attempt := request.attempt or 1) != row.attempt:
        return f"attempt {attempt} {'has been superseded' if attempt < row.attempt else 'has not begun'}"
    if job.id is not None and job.id == row.job:
        return "this trigger has been carried out already"
    if request.seen and (change := request.seen.change_in(row.seen)):
        return change
    # A command that was interrupted is run again with the same ids.
    again = request.one_of_many and name == "requeue" and row.job and not row.ended
    if again and job.context.store.now() - row.entered < _REQUEUED_LATELY:
        return "an operator has requeued it within the hour; to start it over, requeue it by itself"
    return offers.why_not(name, row, judged=request.judged)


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


compact_and_resume = _acting("compact_and_resume", "Have an attempt compact and go on.")
requeue = _acting("requeue", "Stop an attempt and start the next; or run a failed dispatch again.")
fail = _acting("fail", "End a dispatch for good, and tell its waiters.")
suspend = _acting("suspend", "Hold an attempt at its next call to run.")
resume = _acting("resume", "Let a suspended or parked attempt go on.")
stop = _acting("stop", "End a dispatch, with a few seconds for it to unwind.")
cancel = _acting("cancel", "End a dispatch at once.")
dismiss = _acting("dismiss", "Take what has ended off the list of what needs a person. Its record stays.")
