"""Runs for the health report's tests, placed in hours before `NOW`."""

from roundsman.core.health.rows import Run
from roundsman.core.health.scoring import build_report
from roundsman.core.times import parse_time

NOW = parse_time("2026-03-18T12:00:00Z")
"""A Wednesday."""
HOUR = 3600.0


def run(hours_ago, outcome="completed", *, minutes=5, task="scout", **fields):
    return run_at(NOW - hours_ago * HOUR, outcome, minutes=minutes, task=task, **fields)


def run_at(moment, outcome="completed", *, minutes=5, task="scout", **fields):
    start = parse_time(moment)
    end = None if outcome == "open" else start + minutes * 60
    return Run(**{"id": f"{start}", "task": task, "outcome": outcome, "started_at": start, "ended_at": end} | fields)


def judged(runs, *schedules, now=NOW, **options):
    (task,) = build_report(runs, schedules, now=parse_time(now), **options).tasks
    return task


def codes(task):
    return [flag.code for flag in task.flags]
