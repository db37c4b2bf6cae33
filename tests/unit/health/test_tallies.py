from roundsman.core.health.rows import Run, Schedule
from roundsman.core.health.scoring import build_report
from roundsman.core.health.tallies import Tally

NOW = 1_772_359_200.0


def run_at(ago, outcome="completed"):
    return Run(id=str(ago), task="t", outcome=outcome, started_at=NOW - ago, ended_at=NOW - ago + 1)


def test_shed_runs_count_as_they_would_have():
    measures = {"runs": 4, "timeouts": 3, "requeues": 2, "cost_usd": 1.5, "verdict loop": 2, "reported": 1}
    tallies = [
        Tally("t", "failed", NOW - 900, NOW - 600, measures),
        Tally("t", "completed", NOW - 9, NOW - 9, {"runs": 5}),
    ]
    report = build_report([run_at(5)], now=NOW, window=3600, tallies=tallies)

    [task] = report.tasks
    assert (task.runs, task.settled, task.succeeded, task.failed, task.success_rate) == (10, 10, 6, 4, 0.6)
    assert (task.timeouts, task.requeues, task.cost_usd, task.verdicts, task.report_rate) == (
        3,
        2,
        1.5,
        {"loop": 2},
        0.1,
    )
    assert (sum(task.series.runs), sum(task.series.failed)) == (10, 4)
    assert "Only counts are left of 9 runs" in report.notes[0]


def test_a_window_that_opens_among_them_takes_its_share():
    tally = Tally("t", "completed", NOW - 3000, NOW - 1000, {"runs": 100})

    assert [task.runs for task in build_report([], now=NOW, window=1500, tallies=[tally]).tasks] == [25]
    assert build_report([], now=NOW, window=500, tallies=[tally]).tasks == []


def test_a_schedule_is_not_blamed_for_runs_that_were_shed():
    kept = [run_at(3000, "failed"), *(run_at(ago) for ago in range(30, 600, 60))]
    tally = Tally("t", "completed", NOW - 3570, NOW - 630, {"runs": 49}, last_start=NOW - 630)

    [task] = build_report(kept, [Schedule(task="t", interval=60)], now=NOW, window=3600, tallies=[tally]).tasks
    assert (task.stalls, task.adherence, task.flags) == (0, 1, [])
