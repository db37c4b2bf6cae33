"""The health report from our own history."""

from collections.abc import Iterable, Iterator

from roundsman.core.health.own_runs import UNNAMED, run_of
from roundsman.core.health.report import Flag, Report
from roundsman.core.health.rows import Run, Schedule
from roundsman.core.health.scoring import build_report
from roundsman.core.health.timetables import check_cron
from roundsman.core.state.lifecycle import STATES
from roundsman.core.times import NEVER, format_duration, parse_duration
from roundsman.core.views.report import grouped, needing
from roundsman.errors import BadInput
from roundsman.store.connection import Store
from roundsman.store.fleet import selection
from roundsman.store.fleet.history import read_history
from roundsman.store.fleet.tallies import read_tallies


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
    span = 0.0 if schedules else since, now
    # In this order, a run that is shed meanwhile is left out of this one report, and never counted twice.
    tallies = read_tallies(store, *span)
    runs = _thinned(map(run_of, read_history(store, *span)), since)
    report = build_report(runs, schedules, now=now, window=window, task=task, timeout=timeout, tallies=tallies)
    _flag_what_needs_a_person(store, report)
    if window > (kept := store.settings.retention.history):
        report.notes.append(
            f"History is kept for only {format_duration(kept)}; to see further, raise retention.history."
        )
    return report


def _flag_what_needs_a_person(store: Store, report: Report) -> None:
    tasks = {each.name: each for each in report.tasks}
    for group in grouped(map(needing, selection.needing_a_person(store, STATES))):
        if task := tasks.get(group.task or UNNAMED):
            lead = "One dispatch needs" if group.count == 1 else f"{group.count:,} dispatches need"
            task.flags.insert(0, Flag("needs_person", f"{lead} a person. {group.dispatch_ids[0]}: {group.detail}"))


def read_schedule(task: str, when: float | str) -> Schedule:
    """`when` is an interval, or the five fields of a cron line."""
    if isinstance(when, str) and len(when.split()) == 5:
        check_cron(schedule := Schedule(task=task, cron=" ".join(when.split())))
        return schedule
    if not 0.001 <= (interval := parse_duration(when)) < NEVER:
        raise BadInput(f'the schedule of {task!r:.60} is no interval; write it like "15m", or as a cron line')
    return Schedule(task=task, interval=interval)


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
