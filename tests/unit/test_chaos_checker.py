"""The chaos run's checker sees each kind of breach, and makes an exception only on evidence."""

from collections import Counter, defaultdict

import pytest

from tests.chaos import checker, plan
from tests.chaos.evidence import Answer, Record, Run
from tests.chaos.plan import ALWAYS, Dispatch
from tests.chaos.stage import Blow

FAILED = Answer("FAILURE", "DispatchFailed")
KILLED, CUT_OFF = Blow("node1", "kill", 10.5, 12), Blow("node1", "cut off", 9, 14)


def run(number, attempt=None, *, finished=True, given=None):
    return Run(number, attempt or number, 0, "node1", given, 10.0 * number, 10.0 * number + 1 if finished else None)


def result(number):
    return Answer("SUCCESS", f"a.{number}")


def check(runs, answers, blows=(), *, conflicts=(), task="rerunnable", times=0, taken=1, next_runs=None):
    dispatches = {"a": Dispatch("a", task, "hangs" if times else "quick", 1, times)}
    record = Record(runs, [("node1", 10.0)] * taken, answers, 0, Counter({0: 1}), sent_at=1)
    records = defaultdict(Record, a=record)
    if next_runs is not None:
        dispatches["b"] = Dispatch("b", "rerunnable", "quick", 1, after=["a"])
        records["b"] = Record(next_runs, answers=[Answer("SUCCESS", "b.1")] if next_runs else [])
    checked = checker.Checker(dispatches, records, blows, conflicts).check()
    return {name for name, found in (checked.breaches | checked.exceptions).items() if found}


def test_plain_work_and_a_rightful_recovery_pass():
    assert check([run(1)], [result(1), result(1)], next_runs=[run(1, given="a.1")]) == set()
    assert check([run(1, finished=False), run(2)], [result(2)], [KILLED]) == set()


@pytest.mark.parametrize("answers", [[], [result(7)], [result(1), FAILED]])
def test_no_answer_an_invented_one_or_two_are_breaches(answers):
    assert checker.ONE_ANSWER in check([run(1)], answers)


def test_a_step_that_starts_anew_or_from_a_stale_result_or_without_consent_ran_twice():
    assert check([run(1), run(2, attempt=1)], [result(1)]) == {checker.NOT_TWICE}
    assert check([run(1), run(2)], [result(2)], [KILLED], next_runs=[run(1, given="a.1")]) == {checker.NOT_TWICE}
    assert check([run(1, finished=False), run(2)], [result(2)], [KILLED], task="once") == {checker.NOT_TWICE}


def test_running_twice_is_excepted_only_with_both_an_outage_and_an_alarm():
    twice = [run(1), run(2, attempt=1)], [result(1)]
    assert check(*twice, [CUT_OFF], conflicts={"a"}) == {checker.CONFLICT}
    assert check(*twice, [CUT_OFF]) == check(*twice, conflicts={"a"}) == {checker.NOT_TWICE}


def test_a_run_past_the_budget_and_a_failure_short_of_it_are_breaches():
    runs = [run(number, finished=False) for number in range(1, plan.BUDGET + 3)]
    assert check(runs, [FAILED], times=ALWAYS) == {checker.IN_BUDGET}
    assert check(runs[:-1], [FAILED], times=ALWAYS) == set()
    assert check(runs[:-2], [FAILED], times=ALWAYS) == {checker.RIGHTLY}


@pytest.mark.parametrize("target", ["ledger", "broker", "jobs", "node2"])
def test_only_a_blow_to_its_own_node_excuses_stopping_a_healthy_task(target):
    assert check([run(1, finished=False), run(2)], [result(2)], [Blow(target, "kill", 10, 12)]) == {checker.UNHARMED}


def test_a_run_that_was_superseded_as_it_waited_on_a_frozen_node_is_excepted_only_with_an_outage_and_an_alarm():
    twice = [run(2, attempt=1), run(3, attempt=2)], [result(3)]
    frozen, outage = Blow("node1", "freeze", 11, 19), Blow("ledger", "freeze", 18, 22)
    assert check(*twice, [frozen, outage], conflicts={"a"}) == {checker.CONFLICT}
    assert check(*twice, [frozen, outage]) == check(*twice, [frozen], conflicts={"a"}) == {checker.UNHARMED}
    assert check(*twice, [outage], conflicts={"a"}) == {checker.UNHARMED}


def test_nothing_excuses_a_missing_answer():
    assert check([], [], taken=0) == {checker.ONE_ANSWER}
    assert check([run(1, finished=False)], [], [CUT_OFF, KILLED]) == {checker.ONE_ANSWER}


def test_a_queue_timeout_may_fail_only_what_had_waited_that_long():
    def timed_out(after):
        return [Answer("FAILURE", "DispatchFailed", "within its queue_timeout", 1 + after)]

    assert check([], timed_out(plan.QUEUE_TIMEOUT), taken=0) == set()
    assert check([run(1, finished=False)], timed_out(plan.QUEUE_TIMEOUT), [CUT_OFF, KILLED]) == set()
    assert check([], timed_out(plan.QUEUE_TIMEOUT / 2), taken=0) == {checker.RIGHTLY}
    assert check([run(1)], timed_out(2 * plan.QUEUE_TIMEOUT)) == {checker.RIGHTLY}


def test_a_seed_stands_for_one_plan():
    assert plan.at_random(7, 2000, 240) == plan.at_random(7, 2000, 240) != plan.at_random(8, 2000, 240)
    assert len(plan.at_random(7, 2000, 240).dispatches) == 2000
