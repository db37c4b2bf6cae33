"""The health report from our own history."""

from collections.abc import Iterable, Iterator

from roundsman.core.health.report import Report
from roundsman.core.health.rows import Run, Schedule, outcome_of
from roundsman.core.health.scoring import build_report
from roundsman.core.health.timetables import check_cron
from roundsman.core.state.history import Summary
from roundsman.core.times import NEVER, format_duration, parse_duration
from roundsman.errors import BadInput
from roundsman.store.connection import Store
from roundsman.store.fleet.history import read_history

UNNAMED = "(unnamed)"
"""Stands for the task of a dispatch that has none, such as a watched pane."""


def report_from_history(
    store: Store,
    *,
    window: float,
    task: str | None = None,
    schedules: Iterable[Schedule] = (),
    timeout: float | None = None,
    now: float | None = None,
) -> Report:
    """Judge the `window` seconds up to `now`, which by default is the present by Redis's clock."""
    now = store.now() if now is None else now
    schedules = list(schedules)
    since = max(now - window, 0.0)
    # Only the older history tells a scheduled task that has gone quiet from one that never ran.
    runs = map(_run, read_history(store, 0.0 if schedules else since, now))
    report = build_report(_thinned(runs, since), schedules, now=now, window=window, task=task, timeout=timeout)
    if window > (kept := store.settings.retention.history):
        report.notes.append(
            f"History is kept for only {format_duration(kept)}; to see further, raise retention.history."
        )
    return report


def read_schedule(task: str, when: float | str) -> Schedule:
    """`when` is an interval, or the five fields of a cron line."""
    if isinstance(when, str) and len(when.split()) == 5:
        check_cron(schedule := Schedule(task=task, cron=" ".join(when.split())))
        return schedule
    if not 0.001 <= (interval := parse_duration(when)) < NEVER:
        raise BadInput(f'the schedule of {task!r:.60} is no interval; write it like "15m", or as a cron line')
    return Schedule(task=task, interval=interval)


def _run(summary: Summary) -> Run:
    reason = summary.failure_reason or ""
    limited = summary.outcome == "timeout" or "TimeLimitExceeded" in reason or "max_runtime" in reason
    timed_out = summary.state == "failed" and limited
    outcome = "failed" if timed_out else outcome_of(summary.state, reason)
    return Run(
        id=summary.dispatch_id,
        task=summary.task or UNNAMED,
        outcome=outcome,
        live=outcome == "open",
        queued_at=summary.queued_at,
        started_at=summary.started_at,
        ended_at=summary.ended_at,
        reason=reason,
        hit_limit=timed_out,
        outputs=summary.outputs,
        memories=summary.memories,
        verdicts=tuple(summary.verdicts),
        requeues=summary.requeues,
        cost_usd=summary.cost_usd,
    )


def _thinned(runs: Iterable[Run], since: float) -> Iterator[Run]:
    """Of a task's runs before `since`, the report needs only the last that started and the last that did not."""
    last: dict[tuple[str, bool], Run] = {}
    for run in runs:
        if run.ended_at is None or run.ended_at >= since:
            yield run
            continue
        kind = run.task, run.started_at is None
        last[kind] = max(last.get(kind, run), run, key=lambda each: each.at or 0)
    yield from last.values()
