"""Gathers all that is known of some dispatches: the ledger's row, fleet state, and a fresh probe."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from uuid import uuid4

from roundsman.core.events.records import Event, Kind, Probe, Verdict
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.stuck import Judgement, judge
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.times import NEVER
from roundsman.runtimes.base import MessageState, ProbeResult, Subject
from roundsman.store.fleet import fleet_state
from roundsman.store.keys import shard_of
from roundsman.store.ledger.rows import Row, read_rows
from roundsman.store.log import streams
from roundsman.store.log.listening import Listening, listening
from roundsman.supervisor.context import Context

REDUCER_WAIT = 1.0
_MISSING = ("lost", "not_started")
_NO_VERDICT = ("waiting", "elsewhere")


@dataclass
class DispatchFacts:
    id: str
    row: Row | None
    """None for a dispatch that we know only from reports."""
    dispatch: Dispatch | None
    policy: Policy
    result: ProbeResult | None = None
    changed: bool = False
    """The probe's result differs from the last."""
    message_state: MessageState | None = None
    """Known only after a second look, and only if it seems lost or not started."""

    @property
    def check_at(self) -> float:
        """When the probe's result asks for a check."""
        return self.result.check_at if self.result else NEVER

    @property
    def reported_its_end(self) -> bool:
        """A watched worker says so through fleet state, and the ledger has yet to follow."""
        row, dispatch = self.row, self.dispatch
        live = row is not None and row.target is not None and not row.ended
        return bool(live and row and dispatch and dispatch.ended and dispatch.attempt.number == row.attempt)

    @property
    def in_step(self) -> bool:
        """Fleet state has caught up with the ledger."""
        row, dispatch = self.row, self.dispatch
        if dispatch is None or row is None:
            return dispatch is not None
        started = bool(dispatch.attempt.running_since)
        same_phase = row.ended or started == (row.phase in ("running", "finishing"))
        return dispatch.attempt.number == row.attempt and same_phase and (row.ended or not dispatch.ended)


def gather(context: Context, ids: Sequence[str]) -> list[DispatchFacts]:
    context.settings()
    rows, dispatches = read_rows(context.store, ids), fleet_state.read_dispatches(context.store, ids)
    cases = []
    for each in ids:
        row, dispatch = rows.get(each), dispatches.get(each)
        policy = context.policy(row) if row else context.policies.of(dispatch) if dispatch else Policy()
        cases.append(DispatchFacts(each, row, dispatch, policy))
    return cases


def probe(context: Context, cases: Iterable[DispatchFacts], now: float) -> None:
    """Look at each that is live and within reach. What has changed goes into the log, and into the case."""
    by_runtime: dict[str, list[tuple[DispatchFacts, Subject]]] = defaultdict(list)
    for case in cases:
        if case.row and not case.row.ended and not context.is_elsewhere(case.row):
            by_runtime[case.row.runtime].append((case, Subject(case.row, case.policy)))
    events: list[Event] = []
    for pairs in by_runtime.values():
        results = context.runtime(pairs[0][1].row).probe([subject for _, subject in pairs], now)
        for (case, _), result in zip(pairs, results, strict=True):
            events += take_in(case, result)
    if events:
        streams.append(context.store, events)


def take_in(case: DispatchFacts, result: ProbeResult) -> list[Event]:
    """The events to append for a probe's result."""
    assert case.row is not None
    found, last = result.probe, last_probe(case)
    case.result, case.changed = result, last is None or _gist(last) != _gist(found)
    if not case.changed:
        return list(result.events)
    if case.dispatch and case.in_step:
        case.dispatch.attempt.probe = found
    event = Event(event_id=uuid4().hex, ts=found.probed_at, kind=Kind.PROBE, dispatch_id=case.id, probe=found)
    event.attempt = case.row.attempt
    return [*result.events, event]


def last_probe(case: DispatchFacts) -> Probe | None:
    return case.dispatch.attempt.probe if case.dispatch and case.in_step else None


def judge_dispatch(context: Context, case: DispatchFacts, heard: Listening) -> Judgement:
    assert case.dispatch is not None
    judgement = judge(case.dispatch, case.policy, heard.now, heard.gaps)
    if judgement.verdict and judgement.verdict.reason == "inactivity":
        children = fleet_state.read_dispatches(context.store, _children(context, case)).values()
        until = max((child.attempt.entered_at if child.ended else heard.now for child in children), default=0.0)
        if until:
            return judge(case.dispatch, case.policy, heard.now, heard.gaps, until)
    return judgement


def _children(context: Context, case: DispatchFacts) -> list[str]:
    """A child names its parent by task id."""
    return fleet_state.children_of(context.store, case.row.celery_id if case.row else case.id)


def look_again(
    context: Context, suspects: Sequence[tuple[DispatchFacts, str]]
) -> list[tuple[DispatchFacts, Judgement]]:
    """Judge afresh, from everything that has happened up to this moment. `suspects` pairs each with its reason.

    A case is left out if that cannot be had: its node or the reducer is behind, or supervision is paused.
    """
    asked: dict[str, list[Row]] = defaultdict(list)
    for case, reason in suspects:
        # A lost attempt has nobody to ask, and its heartbeat is read below.
        if case.row and reason not in _MISSING:
            asked[case.row.runtime].append(case.row)
    behind = {row.id for rows in asked.values() for row in rows}
    for rows in asked.values():
        behind -= context.runtime(rows[0]).catch_up(rows)

    ids = [case.id for case, _ in suspects]
    heard = _await_reducer(context, ids)
    cases = gather(context, ids) if heard else []
    probe(context, cases, heard.now if heard else 0.0)
    if any(case.result and case.result.events for case in cases):
        heard = _await_reducer(context, ids)
        cases = gather(context, ids)
    if heard is None:
        return []
    # What the ledger did after we began to wait is not in fleet state yet.
    revisions = {case.id: case.row and case.row.revision for case, _ in suspects}
    steady = [case for case in cases if case.in_step and revisions[case.id] == (case.row and case.row.revision)]
    judged = [(case, judge_dispatch(context, case, heard)) for case in steady]
    judged = [(case, found) for case, found in judged if case.id not in behind or _is_lost(found)]
    _find(
        context, [(case, found.verdict) for case, found in judged if found.verdict and found.verdict.reason in _MISSING]
    )
    return [
        (case, _wait_for(case, heard.now) if case.message_state in _NO_VERDICT else found) for case, found in judged
    ]


def _find(context: Context, judged: Sequence[tuple[DispatchFacts, Verdict]]) -> None:
    rows = [case.row for case, _ in judged if case.row and not case.row.observed]
    overdue = {case.id for case, verdict in judged if verdict.action == "fail"}
    states: dict[str, MessageState] = {}
    for name in {row.runtime for row in rows}:
        there = [row for row in rows if row.runtime == name]
        states |= context.runtime(there[0]).find(there, overdue)
    for case, _ in judged:
        case.message_state = states.get(case.id)


def _wait_for(case: DispatchFacts, now: float) -> Judgement:
    """Ever less often, since it may lie in a long queue for hours."""
    waited = now - case.row.entered if case.row else 0.0
    return Judgement(next_at=now + min(max(waited / 10, 1.0), 60.0))


def _await_reducer(context: Context, ids: Sequence[str]) -> Listening | None:
    """How things stood when it was called, once fleet state holds all of that; None if we are not listening."""
    shards = {shard_of(each) for each in ids}
    first = heard = listening(context.store)
    deadline = time.monotonic() + REDUCER_WAIT
    while heard.gap_since is None and not heard.paused and time.monotonic() < deadline:
        if all(heard.heard_until[shard] >= first.now for shard in shards):
            return first
        time.sleep(0.003)
        heard = listening(context.store)
    return None


def _is_lost(judgement: Judgement) -> bool:
    return judgement.verdict is not None and judgement.verdict.reason == "lost"


def _gist(found: Probe) -> tuple[object, ...]:
    since = found.heartbeat_at if found.silent else None
    limits = found.waits_since, found.queue_timeout, found.time_limit
    return found.status, found.stall_reason, found.screen, found.resets_at, found.passed_over, since, limits
