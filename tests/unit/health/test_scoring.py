import pytest
from hypothesis import given
from hypothesis import strategies as st

from roundsman.core.health.rows import Run, Schedule, outcome_of
from roundsman.core.health.scoring import BUCKETS, build_report
from roundsman.core.times import NEVER
from tests.support.health import HOUR, NOW, codes, judged, run


def test_rates_are_taken_over_settled_runs():
    task = judged(
        [
            run(1, outputs=2, minutes=2),
            run(2, outputs=0, minutes=4),
            run(3, "failed", minutes=6),
            run(4, "stopped", minutes=8),
            run(5, "cancelled", outputs=1, minutes=90),
            run(6, "open", outputs=1),
        ]
    )
    assert (task.runs, task.settled, task.cancelled, task.running) == (6, 4, 1, 1)
    assert (task.success_rate, task.report_rate, task.median_duration_seconds) == (0.5, 0.25, 300)
    assert task.flags == []


def test_what_was_not_measured_is_null():
    task = judged([run(1, minutes=-3)])
    assert task.median_duration_seconds is None
    assert {task.report_rate, task.memories, task.verdicts, task.requeues, task.cost_usd} == {None}
    assert {task.median_gap_seconds, task.adherence, task.stalls, task.expected_interval_seconds} == {None}


@pytest.mark.parametrize(
    "reason",
    [
        "cancelled",
        "Canceled by user",
        "asyncio.exceptions.CancelledError()",
        "CancelledError: Activity cancelled",
        "RuntimeError: the run was cancelled.",
        "Workflow execution canceled",
        "context canceled",
        "user_cancelled",
        "Task 7f3a-19 was revoked",
        "celery.exceptions.TaskRevokedError: terminated",
        'Traceback (most recent call last):\n  File "timeouts.py"\nconcurrent.futures.CancelledError',
    ],
)
def test_a_failure_that_is_itself_a_cancellation_does_not_settle(reason):
    assert outcome_of("failed", reason) == "cancelled"


@pytest.mark.parametrize(
    "reason",
    [
        "",
        "could not cancel the subscription",
        "failed to load cancelled orders",
        "Cancelled orders table is missing",
        "KeyError: 'cancelled'",
        "ConnectionError: Connection aborted.",
        "the token was revoked",
        "cancellation policy not found",
        "Cancelled due to timeout",
        pytest.param("1_" * 500, id="text that could make the pattern backtrack"),
    ],
)
def test_a_failure_that_only_mentions_cancelling_is_a_failure(reason):
    assert outcome_of("failed", reason) == "failed"


@pytest.mark.parametrize(
    ("outcome", "minutes", "reason", "shaped"),
    [
        ("failed", 14, "", True),
        ("failed", 13, "", True),
        ("failed", 15, "Activity timed out", True),
        ("failed", 15, "SoftTimeLimitExceeded()", True),
        ("failed", 15, "KeyError: 'rows'", False),
        ("failed", 2, "ReadTimeout", False),
        ("failed", 10, "", False),
        ("completed", 15, "", False),
        ("cancelled", 15, "", False),
    ],
)
def test_a_timeout_ran_to_about_the_limit_and_gives_no_other_reason(outcome, minutes, reason, shaped):
    task = judged([run(1, outcome, minutes=minutes, reason=reason), run(2)])
    assert (task.timeouts, codes(task)) == ((1, ["timeouts"]) if shaped else (0, []))


def test_the_limit_can_be_moved_or_turned_off():
    runs = [run(1, "failed", minutes=5), run(2, "failed", minutes=20), run(3, "failed", minutes=1, hit_limit=True)]
    assert [judged(runs, timeout=limit).timeouts for limit in (300, None, NEVER)] == [3, 2, 1]


def test_a_task_with_nothing_settled_has_no_rates_and_is_not_called_failing():
    task = judged([run(1, "open"), run(2, "cancelled")])
    assert (task.success_rate, codes(task)) == (None, ["none_settled"])


def test_all_failed_quotes_the_commonest_error_without_its_secrets():
    reasons = ["no redis://:hunter2@db", "no redis://:hunter2@db", "KeyError"]
    (flag,) = judged([run(hours, "failed", reason=reason) for hours, reason in enumerate(reasons)]).flags
    assert flag.code == "all_failed"
    assert "no redis://" in flag.message
    assert "hunter2" not in flag.message


@pytest.mark.parametrize(
    ("memories", "flags"), [([0] * 5, ["not_learning"]), ([0] * 4, []), ([0, 0, 0, 0, 1], []), ([None] * 5, [])]
)
def test_not_learning_needs_five_settled_runs_and_tracked_memory(memories, flags):
    runs = [run(hours, memories=count) for hours, count in enumerate(memories)]
    assert codes(judged([*runs, run(9, "cancelled")])) == flags


def test_verdicts_requeues_and_cost_add_up():
    task = judged(
        [run(1, verdicts=("lost", "loop"), requeues=2, cost_usd=0.1), run(2, verdicts=("lost",), cost_usd=0.2)]
    )
    assert (task.verdicts, task.requeues, task.cost_usd) == ({"loop": 1, "lost": 2}, 2, 0.3)


def test_the_window_holds_runs_that_started_or_ended_in_it():
    runs = [run(30), run(25, minutes=120), run(1), run(-2), run(40, task="retired")]
    assert judged(runs, window=24 * HOUR).runs == 2
    assert [task.runs for task in build_report(runs, now=NOW).tasks] == [1, 4]


def test_a_task_that_is_asked_for_and_not_found_gets_a_suggestion():
    report = build_report([run(1)], now=NOW, task="scuot")
    assert (report.tasks, report.notes) == ([], ["No run or schedule is named 'scuot'; did you mean 'scout'?"])


def test_the_series_places_each_run_in_its_bucket():
    report = build_report([run(47.5, minutes=1), run(0.5, "failed"), run(0.4, minutes=15)], now=NOW, window=48 * HOUR)
    series = report.tasks[0].series
    assert (report.bucket_seconds, report.buckets[-1]) == (HOUR, "2026-03-18T11:00:00Z")
    assert series.runs == [1, *[0] * (BUCKETS - 2), 2]
    assert (series.succeeded[-1], series.failed[-1]) == (1, 1)
    assert series.median_duration_seconds == [60, *[None] * (BUCKETS - 2), 600]
    assert series.max_duration_seconds[-1] == 900


def test_of_two_rows_about_one_run_the_ended_one_counts():
    assert judged([run(1), run(1, "open")]).succeeded == judged([run(1, "open"), run(1)]).succeeded == 1


_times = st.none() | st.integers(-2, 100).map(lambda hours: NOW - hours * HOUR * 0.7)
_runs = st.builds(
    Run,
    id=st.sampled_from("abcdefgh"),
    task=st.just("scout"),
    outcome=st.sampled_from(["open", "completed", "failed", "cancelled"]),
    started_at=_times,
    ended_at=_times,
    outputs=st.none() | st.integers(0, 2),
)
_schedules = st.sampled_from(
    [
        Schedule(task="scout", interval=HOUR),
        Schedule(task="scout", interval=9e4),
        Schedule(task="scout", cron="0 9 * * *"),
    ]
)


@given(st.lists(_runs), st.lists(_schedules, max_size=2), st.sampled_from([None, HOUR, 30 * HOUR]), st.data())
def test_order_and_repeats_change_nothing_and_rates_stay_in_range(runs, schedules, window, data):
    report = build_report(runs, schedules, now=NOW, window=window)
    assert build_report(data.draw(st.permutations(runs * 2)), schedules, now=NOW, window=window) == report
    for task in report.tasks:
        assert all(0 <= (rate or 0) <= 1 for rate in (task.success_rate, task.report_rate, task.adherence))
