"""The probe job: one look at each dispatch that is due one. It records what it sees, and changes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import uuid4

from roundsman.core.events.records import Event, Kind, Probe, Recovery
from roundsman.core.times import NEVER
from roundsman.runtimes.base import ProbeResult
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import Row
from roundsman.store.log import streams
from roundsman.store.supervisor import due
from roundsman.store.supervisor.alarms import clear_alarm
from roundsman.supervisor.app import host_queue
from roundsman.supervisor.context import Context, unserved
from roundsman.supervisor.jobs import facts as casework
from roundsman.supervisor.jobs.facts import DispatchFacts


def run_probes(context: Context, ids: Sequence[str]) -> list[DispatchFacts]:
    store, now = context.store, context.store.now()
    cases = casework.gather(context, ids)
    was_unknown = {case.id for case in cases if has_failed(casework.last_probe(case))}
    casework.probe(context, cases, now)
    forwarded = _forward(context, cases, now)
    for case in cases:
        if case.row and _is_abandoned(case, case.row, now):
            detail = "nothing has been heard of it for as long as ended work is kept"
            recoveries.end(
                store, case.row, "stopped", Recovery(action="forget", done=True, detail=detail), quietly=True
            )
        if case.row and case.result and case.id in was_unknown and not has_failed(case.result.probe):
            clear_alarm(store, "unknown", case.row.runtime)
    due.make_due(store, "check", {case.id: now if case.changed else case.check_at for case in cases})
    here = [case for case in cases if case.id not in forwarded]
    due.finish(store, "probe", {case.id: case.result.next_at if case.result else NEVER for case in here})
    record_round(context, "probe", sum(not case.changed for case in here), now)
    return cases


def record_round(context: Context, duty: str, unchanged: int, now: float) -> None:
    """Results that say nothing new share one entry."""
    if unchanged:
        streams.append(
            context.store, [Event(event_id=uuid4().hex, ts=now, kind=Kind.ROUND, name=duty, count=unchanged)]
        )


def _forward(context: Context, cases: list[DispatchFacts], now: float) -> set[str]:
    """Pass on what only another host can see. With nothing of ours running there, that is the probe's result."""
    by_host: dict[str, list[DispatchFacts]] = defaultdict(list)
    for case in cases:
        if case.row and not case.row.ended and context.is_elsewhere(case.row):
            by_host[case.row.host or ""].append(case)
    served = context.served_hosts() if by_host else set()
    for host, there in by_host.items():
        if host in served:
            context.send("probe_batch", host_queue(context.settings(), host), dispatch_ids=[case.id for case in there])
            continue
        for case in there:
            unknown = Probe(probed_at=now, status="unknown", stall_reason=unserved(host))
            result = ProbeResult(unknown, now + min(case.policy.heartbeat_timeout, 30.0))
            streams.append(context.store, casework.take_in(case, result))
    return {case.id for host in served for case in by_host.get(host, ())}


def has_failed(found: Probe | None) -> bool:
    return found is not None and found.status == "unknown" and found.screen is None and not found.silent


def _is_abandoned(case: DispatchFacts, row: Row, now: float) -> bool:
    """Work that we may not recover, or that has passed to a worker that we cannot see."""
    if row.ended or row.suspended:
        return False
    if row.target:
        last = casework.last_probe(case)
        return last is not None and last.status == "gone" and now - last.probed_at > row.keep
    out_of_sight = row.phase == "handed" or (row.phase == "queued" and not row.node and not row.sent_by_us)
    heard = (case.result and case.result.probe.heartbeat_at) or max(row.entered, row.not_before or 0.0)
    return (out_of_sight or case.policy.mode != "recover") and now - heard > row.keep
