import json

import msgspec
import pytest

from roundsman.core.state.dispatches import MOST_KEPT
from roundsman.core.state.lifecycle import STATES, TERMINAL, read_state
from tests.support.logs import Log, at, offset

SPELLINGS = {
    "queued": ["queued"],
    "running": ["spawned", "resumed", "running"],
    "progressed": ["progressed"],
    "awaiting_input": ["waiting_for_input", "awaiting", "awaiting_input"],
    "suspended": ["suspended"],
    "completed": ["completed", "done", "succeeded", "success", "ok"],
    "failed": ["failed", "error", "errored", "failure", "timeout", "timed_out"],
    "stopped": ["stopped"],
    "cancelled": ["cancelled", "canceled", "cancellation", "aborted"],
}


def after(*verbs):
    log = Log()
    for verb in verbs:
        log(f"dispatch.{verb}")
    return log.dispatch()


def claimed():
    return Log()("dispatch.spawned", ledger=True, runtime="celery", task="shop.charge", node="w1")


@pytest.mark.parametrize("state", STATES)
def test_every_spelling_leads_to_its_state(state):
    for name in SPELLINGS[state]:
        assert after("queued", name).state == after(name.upper()).state == read_state(f" {name.title()} ") == state


def test_a_timeout_is_a_failure_that_stays_distinct():
    outcomes = [after("spawned", verb).outcome for verb in ("timeout", "timed-out", "failed")]
    assert outcomes == ["timeout", "timeout", None]


@pytest.mark.parametrize("first", sorted(TERMINAL))
@pytest.mark.parametrize("second", STATES)
def test_the_first_ending_stands_a_repeat_is_nothing_and_a_conflict_is_counted(first, second):
    dispatch = after("spawned", first, second)
    assert (dispatch.state, offset(dispatch.ended_at), dispatch.conflicts) == (first, 1, int(first != second))


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_queued_work_may_end_before_it_starts(ending):
    dispatch = after("queued", ending)
    assert (dispatch.state, dispatch.started_at, dispatch.elapsed_seconds) == (ending, None, None)


@pytest.mark.parametrize("verb", ["progressed", "completed"])
def test_suspended_work_must_resume_first(verb):
    refused = after("spawned", "suspended", verb)
    assert (refused.state, refused.conflicts) == ("suspended", 1)
    assert after("spawned", "suspended", "resumed", verb).state == verb


def test_work_ends_a_wait_for_input():
    log = Log()("dispatch.spawned")("dispatch.waiting_for_input", status="approval")
    assert (log.dispatch().state, log.dispatch().needs_person) == ("awaiting_input", "waits for a person (approval)")
    log("tool.started")
    assert (log.dispatch().state, log.dispatch().needs_person) == ("running", None)


def test_a_declared_wait_shows_as_awaiting_input_and_calls_for_nobody():
    log = Log()("dispatch.spawned")("wait.started", name="review")
    dispatch = log.dispatch()
    assert (dispatch.state, dispatch.needs_person, dispatch.activity.open[0].name) == ("awaiting_input", None, "review")
    assert log("wait.ended", name="review").dispatch().state == "running"


def test_a_dispatch_is_in_the_state_of_its_latest_attempt():
    log = Log()("dispatch.spawned", 0)("dispatch.cancelled", 40)("dispatch.spawned", 50, attempt=2)
    dispatch = log("dispatch.done", 55, attempt=1).dispatch(now=60)
    assert (dispatch.state, dispatch.attempt, dispatch.elapsed_seconds) == ("running", 2, 10)
    assert [(each.state, each.duration_seconds) for each in dispatch.attempts] == [("cancelled", 40), ("running", None)]


def test_only_the_ledger_settles_what_a_node_has_claimed_or_begins_its_next_attempt():
    log = claimed()("dispatch.completed")("dispatch.spawned", attempt=2)
    assert (log.dispatch().state, log.dispatch().attempt) == ("running", 1)
    assert log("dispatch.failed", ledger=True).dispatch().state == "failed"


def test_a_repeat_of_the_ledgers_ending_is_no_conflict():
    assert claimed()("dispatch.failed", ledger=True)("dispatch.failed", ledger=True).dispatch().conflicts == 0


@pytest.mark.parametrize(("verb", "state"), [("spawned", "running"), ("queued", "queued")])
def test_the_ledgers_word_stands_against_a_reported_ending(verb, state):
    log = Log()("dispatch.spawned")("dispatch.failed", outcome="failed")
    log(f"dispatch.{verb}", 10, ledger=True, runtime="celery")
    dispatch = log.dispatch()
    assert (dispatch.state, dispatch.ended_at, dispatch.outcome) == (state, None, None)
    assert log.verdicts(now=69, inactivity_timeout=60) == []


def test_a_tasks_own_retry_goes_on_as_the_same_attempt():
    log = claimed()("dispatch.queued", ledger=True)
    assert log.dispatch().state == "queued"
    dispatch = log("dispatch.spawned", ledger=True).dispatch()
    assert (dispatch.state, dispatch.attempt, dispatch.task) == ("running", 1, "shop.charge")


def test_cost_adds_up_over_attempts_and_only_the_latest_attempts_are_kept():
    log = Log()
    for attempt in range(1, 31):
        log("dispatch.spawned", attempt=attempt)("cost.incurred", attempt=attempt, metrics={"cost_usd": 0.1})
    dispatch = log.dispatch()
    assert (dispatch.cost_usd, dispatch.attempt, len(dispatch.attempts)) == (3.0, 30, MOST_KEPT)


def test_the_view_tells_of_probes_verdicts_and_recoveries():
    probe = {"probed_at": at(40), "status": "unknown", "heartbeat_at": at(5), "silent": True}
    verdict = {"reason": "lost", "action": "requeue", "at": at(41), "summary": "no heartbeat", "evidence": "w1"}
    recovery = {"action": "fail", "done": True, "detail": "no consent to rerun", "requeues_left": 6}
    log = claimed()("probe.changed", 40, probe=probe)("check.verdict", verdict=verdict)
    dispatch = log("dispatch.failed", ledger=True)("recovery", recovery=recovery).dispatch()
    shown = json.loads(msgspec.json.encode(dispatch))
    assert shown["probe"]["heartbeat_age_seconds"] == 35
    assert shown["verdicts"][0].items() >= (verdict | {"attempt": 1, "inactivity_ms": None}).items()
    assert (shown["requeues_left"], shown["needs_person"]) == (6, "failed for good: no consent to rerun")
    assert (shown["cost_usd"], shown["join"], shown["parent"]) == (None, None, None)


def test_children_show_under_their_parent_dispatch_and_session():
    parent = {"dispatch_id": "d1", "session_id": "s1", "attempt": 1}
    log = Log()("dispatch.spawned")
    for child in ("c2", "c1"):
        log("dispatch.spawned", dispatch_id=child, session_id=None, parent=parent)
    assert log.dispatch().children == log.session().children == ["c1", "c2"]
    assert msgspec.to_builtins(log.dispatch("c1").parent) == parent


@pytest.mark.parametrize(
    ("ended", "boundaries", "spans"),
    [
        (50, (20, 61, 64), (40, 10, 3)),
        (60, (60, 61, 61), (0, 0, 0)),
        (50, (None, 61, None), (None, 10, None)),
        (None, (20, None, None), (40, None, None)),
        (70, (65, 64, 61), (None, None, None)),
    ],
)
def test_a_join_gives_its_spans_and_null_for_one_that_is_missing_or_negative(ended, boundaries, spans):
    names = ("wait_started_at", "result_processing_started_at", "result_processing_completed_at")
    log = Log()("dispatch.spawned", 0)
    if ended:
        log("dispatch.completed", ended)
    log("dispatch.joined", 60, join={name: when and at(when) for name, when in zip(names, boundaries, strict=True)})
    join = log.dispatch().join
    assert (join.wait_seconds, join.collection_lag_seconds, join.processing_seconds) == spans


def test_a_step_has_its_own_clock_and_its_end_is_not_the_dispatchs():
    log = Log()("dispatch.spawned", 0)("activity", 5, step="a")("activity", 20, step="b")("activity", 21, step="c")
    dispatch = log("dispatch.completed", step="c").dispatch(now=30)
    assert dispatch.state == "running"
    assert [(step.name, step.quiet_seconds) for step in dispatch.steps] == [("a", 25), ("b", 10)]
