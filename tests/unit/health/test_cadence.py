from zoneinfo import ZoneInfo

import pytest

from roundsman.core.health.rows import Schedule
from roundsman.core.health.scoring import build_report
from tests.support.health import HOUR, NOW, codes, judged, run, run_at

HOURLY = Schedule(task="scout", interval=HOUR)
ON_THE_HOUR = Schedule(task="scout", cron="0 * * * *")
WEEKDAYS = Schedule(task="scout", cron="0 9 * * 1-5")

either_kind = pytest.mark.parametrize("schedule", [HOURLY, ON_THE_HOUR], ids=["interval", "cron"])


def runs(*hours_ago):
    return [run(hours) for hours in hours_ago]


def mornings(*days):
    return [run_at(f"2026-03-{day:02}T09:00:20Z") for day in days]


@either_kind
def test_jitter_and_a_run_that_is_only_just_due_cost_nothing(schedule):
    task = judged(runs(5, 4.01, 2.98, 2, 1), schedule)
    assert (task.adherence, task.stalls, task.expected_interval_seconds, task.flags) == (1, 0, HOUR, [])
    assert task.median_gap_seconds == pytest.approx(HOUR, rel=0.01)


@either_kind
def test_a_gap_is_a_stall_only_when_it_is_over_twice_the_interval(schedule):
    task = judged(runs(7, 5, 4, 1, 0), schedule)
    assert (task.stalls, task.longest_stall_seconds, codes(task)) == (1, 3 * HOUR, ["cadence_stall"])
    assert task.adherence == 5 / 8


@either_kind
def test_silence_up_to_now_lowers_adherence_and_turns_stale(schedule):
    before = runs(4, 3, 2, 1, 0)
    late, silent = (judged(before, schedule, now=NOW + hours * HOUR) for hours in (1.5, 5.5))
    assert (late.adherence, codes(late)) == (5 / 6, [])
    assert (silent.adherence, codes(silent)) == (0.5, ["stale"])


@either_kind
def test_a_burst_does_not_make_up_for_a_silence(schedule):
    assert judged(runs(9, *(8.99 - n / 100 for n in range(20)), 0), schedule).adherence == 0.2


@either_kind
def test_a_window_that_opens_in_a_silence_counts_it(schedule):
    task = judged(runs(30, 1, 0), schedule, window=9.5 * HOUR)
    assert (task.runs, task.adherence, task.longest_stall_seconds) == (2, 0.2, 29 * HOUR)


@either_kind
def test_a_task_that_is_new_in_the_window_is_judged_from_its_first_run(schedule):
    assert judged(runs(1, 0), schedule, window=24 * HOUR).adherence == 1


@either_kind
def test_a_task_that_last_ran_before_the_window_is_stale_not_new(schedule):
    task = judged(runs(30), schedule, window=24 * HOUR)
    assert (task.runs, task.adherence, codes(task)) == (0, 0, ["stale"])


@either_kind
def test_a_run_dated_in_the_future_does_not_hide_a_silence(schedule):
    report = build_report(runs(9, 8, -500), [schedule], now=NOW)
    assert codes(report.tasks[0]) == ["stale"]
    assert report.notes == ["Cadence leaves out 1 run dated after 2026-03-18T12:00:00Z."]


def test_a_task_that_is_always_a_little_slow_loses_adherence():
    assert judged(runs(6, 4.8, 3.6, 2.4, 1.2, 0), HOURLY).adherence == 6 / 7


def test_a_weekly_task_with_nothing_due_in_the_window_is_healthy():
    task = judged(runs(70), Schedule(task="scout", interval=168 * HOUR), window=24 * HOUR)
    assert (task.adherence, task.flags) == (None, [])


@pytest.mark.parametrize("when", [{"interval": HOUR}, {"cron": "0 * * * *"}])
@pytest.mark.parametrize(
    ("started", "dispatched", "flags"),
    [
        (1, 0, []),
        (5, 0, ["dispatching_not_running"]),
        (5, 5, ["stale"]),
        (9, 5, ["dispatching_not_running", "stale"]),
        (0, 9, []),
    ],
)
def test_a_dead_queue_is_told_from_a_dead_scheduler(when, started, dispatched, flags):
    schedule = Schedule(task="scout", last_dispatch_at=NOW - dispatched * HOUR, **when)
    assert codes(judged(runs(started), schedule)) == flags


@either_kind
def test_a_scheduled_task_with_no_run_at_all_never_ran(schedule):
    assert codes(judged([], schedule)) == ["never_ran"]


@pytest.mark.parametrize("history", [[], runs(90, 50)])
def test_nothing_is_expected_of_a_disabled_schedule(history):
    task = judged(history, Schedule(task="scout", interval=HOUR, enabled=False, last_dispatch_at=NOW))
    assert (task.scheduled, task.adherence, task.flags) == (False, None, [])


def test_a_weekend_is_no_silence_for_a_weekday_cron():
    task = judged(mornings(5, 6, 9, 10, 11, 12, 13), WEEKDAYS, now="2026-03-16T08:59:00Z")
    assert (task.adherence, task.expected_interval_seconds, task.flags) == (1, 24 * HOUR, [])


def test_missed_weekday_slots_are_counted():
    task = judged(mornings(9, 10, 13, 16, 17, 18), WEEKDAYS)
    assert (task.adherence, codes(task)) == (6 / 8, ["cadence_stall"])


def test_slots_follow_the_zone_through_a_change_of_clocks():
    nine = Schedule(task="scout", cron="0 9 * * *", zone=ZoneInfo("America/New_York"))
    starts = [run_at(moment) for moment in ("2026-03-06T14:00Z", "2026-03-07T14:00Z", "2026-03-08T13:00Z")]
    assert judged(starts, nine, now="2026-03-09T12:50Z").adherence == 1
    assert judged(starts, nine, now="2026-03-09T13:10Z").adherence == 3 / 4


@pytest.mark.parametrize(("of_beat", "flags"), [(True, []), (False, ["stale"])])
def test_celery_needs_both_day_fields_to_match_and_cron_either(of_beat, flags):
    first_monday = Schedule(task="scout", cron="0 9 1-7 * 1", of_beat=of_beat)
    assert codes(judged(mornings(2), first_monday)) == flags


def test_several_cron_entries_share_their_slots():
    weekend = Schedule(task="scout", cron="0 9 * * 0,6")
    assert judged(mornings(13, 14, 15, 16, 17, 18), WEEKDAYS, weekend).adherence == 1
    assert judged(mornings(13, 16, 17, 18), WEEKDAYS, weekend).adherence == 4 / 6


def test_two_entries_of_one_interval_expect_two_runs_each_time():
    both = judged(runs(2, 1.999, 1, 0.999, 0.001, 0), HOURLY, HOURLY)
    assert (both.adherence, both.flags) == (1, [])
    assert judged(runs(2, 1, 0), HOURLY, HOURLY).adherence == 0.5


def test_one_ancient_row_does_not_make_us_list_decades_of_slots():
    task = judged([run_at("1990-01-01"), run(0)], Schedule(task="scout", cron="* * * * * *"))
    assert codes(task) == ["cadence_stall"]
    assert task.adherence < 0.001
