"""Reads exported runs, schedules and memory entries."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC
from hashlib import blake2b
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from roundsman.cli.health import fields as read
from roundsman.cli.health.export import Export, Row
from roundsman.cli.health.fields import field
from roundsman.cli.textfiles import read_text
from roundsman.core.health.rows import Run, Schedule, outcome_of
from roundsman.core.health.timetables import check_cron
from roundsman.core.state.lifecycle import TIMEOUT_NAMES, read_state
from roundsman.core.views.wording import counted
from roundsman.errors import BadInput

LARGEST_EXPORT = 2**30

Note = Callable[[str], None]
"""Is told what could not be judged, and why."""

_T = TypeVar("_T")

_TASK_KEYS = ("task", "skill_name", "task_name", "name")
_RUN_KEYS = frozenset({"run_id", "task", "skill_name", "started_at"})
_SCHEDULE_KEYS = frozenset({"task", "skill_name", "run_interval_minutes", "run_cron_schedule"})
_AUTHOR_KEY = "created_by_run_id"
_OUTPUT_KEYS = frozenset({"emitted_report_ids", "edited_report_ids", "emitted_count"})
_OTHER_STATUSES = {
    **dict.fromkeys(("pending", "not_started", "received", "retry"), "queued"),
    **dict.fromkeys(("started", "in_progress"), "running"),
    "revoked": "cancelled",
}
_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def read_runs(path: Path, memory_path: Path | None, note: Note) -> list[Run]:
    export = _open(path, _RUN_KEYS, note)
    runs = []
    keys: set[str] = set()
    unknown: list[tuple[int, object]] = []
    for offset, row, run in _read_each(export, _run):
        runs.append(run)
        keys.update(row)
        if run.outcome == "open" and not _state(_status(row)):
            unknown.append((offset, row.get("status")))
    if runs and "status" not in keys:
        raise BadInput(f"{path}: no row has a status, so these are not runs; check what was given to --runs")

    memories = None if memory_path is None else _count_memories(memory_path, note)
    outputs_tracked = not keys.isdisjoint(_OUTPUT_KEYS)
    for run in runs:
        run.memories = None if memories is None else memories[run.id]
        run.outputs = run.outputs if outputs_tracked else None

    if unknown:
        offset, status = unknown[0]
        note(
            f"{export.place(offset)}: the status {status!r:.40} is not known. "
            f"{counted(len(unknown), 'row')} without a known status counted as not ended."
        )
    if runs and all(run.started_at is None for run in runs):
        note(f"{path}: no row has a started_at, so durations and cadence were not measured.")
    return runs


def read_schedules(path: Path, note: Note) -> list[Schedule]:
    """Rows that say the same count once, with the latest dispatch that any of them knows."""
    schedules = [schedule for _, _, schedule in _read_each(_open(path, _SCHEDULE_KEYS, note), _schedule)]
    for task in sorted({each.task for each in schedules if each.enabled and not (each.interval or each.cron)}):
        note(f"{path}: {task} has a row with neither an interval nor a cron schedule, which sets no cadence.")
    schedules.sort(key=lambda schedule: schedule.last_dispatch_at or 0)
    return list({replace(schedule, last_dispatch_at=None): schedule for schedule in schedules}.values())


def _count_memories(path: Path, note: Note) -> Counter[str | None]:
    authors: dict[str, str | None] = {}
    attributed = False
    for _, row, (entry, author) in _read_each(_open(path, frozenset({_AUTHOR_KEY}), note), _memory):
        authors[entry] = author
        attributed = attributed or _AUTHOR_KEY in row
    if authors and not attributed:
        raise BadInput(f"{path}: no row has a {_AUTHOR_KEY}, so this is not memory; check what was given to --memory")
    return Counter(authors.values())


def _open(path: Path, row_keys: frozenset[str], note: Note) -> Export:
    text = read_text(path, LARGEST_EXPORT)
    if not text or text.isspace():
        note(f"{path} is empty; check that the export finished.")
    return Export(str(path), text, row_keys)


def _read_each(export: Export, read_row: Callable[[Row], _T]) -> Iterator[tuple[int, Row, _T]]:
    for offset, row in export:
        try:
            yield offset, row, read_row(row)
        except BadInput as error:
            raise export.refusal(offset, str(error)) from None


def _status(row: Row) -> str:
    return (field(row, read.text, "status") or "").lower().replace("-", "_").replace(" ", "_")


def _state(status: str) -> str:
    """Empty if the status is not known."""
    return read_state(status) or _OTHER_STATUSES.get(status, "")


def _run(row: Row) -> Run:
    status = _status(row)
    says_timeout = status in TIMEOUT_NAMES
    reasons = field(row, read.message, "failure_reason"), field(row, read.message, "error")
    reason = "\n".join(filter(None, reasons))
    emitted = max(field(row, read.length, "emitted_report_ids") or 0, field(row, read.number, "emitted_count") or 0)
    run = Run(
        id=field(row, read.text, "run_id", "id") or _digest(row),
        task=_task(row),
        outcome="failed" if says_timeout else outcome_of(_state(status), reason),
        queued_at=field(row, read.time, "created_at"),
        started_at=field(row, read.time, "started_at"),
        ended_at=field(row, read.time, "completed_at"),
        reason=reason,
        says_timeout=says_timeout,
        outputs=int(emitted) + (field(row, read.length, "edited_report_ids") or 0),
    )
    # With no duration to judge by, the status has the last word.
    run.hit_limit = says_timeout and run.duration is None
    return run


def _schedule(row: Row) -> Schedule:
    cron = field(row, read.text, "run_cron_schedule")
    minutes = field(row, read.number, "run_interval_minutes")
    if minutes and minutes < 1 / 60_000:
        raise BadInput(f"run_interval_minutes: {minutes:g} is under a millisecond; give the interval in minutes")
    schedule = Schedule(
        task=_task(row),
        interval=minutes * 60 if minutes and not cron else None,
        cron=cron and _CRON_NAMES.get(cron.lower(), " ".join(cron.split())),
        zone=field(row, read.zone, "timezone") or UTC,
        last_dispatch_at=field(row, read.time, "last_run_at"),
        enabled=field(row, read.truth, "enabled") is not False,
    )
    if row.keys().isdisjoint(("run_interval_minutes", "run_cron_schedule", "last_run_at", "enabled")):
        raise BadInput("the row has neither run_interval_minutes nor run_cron_schedule, so it is not a schedule")
    if schedule.cron and schedule.enabled:
        check_cron(schedule)
    return schedule


def _memory(row: Row) -> tuple[str, str | None]:
    return field(row, read.text, "id") or _digest(row), field(row, read.text, _AUTHOR_KEY)


def _task(row: Row) -> str:
    task = field(row, read.name, *_TASK_KEYS)
    if task is None:
        raise BadInput('the row names no task; give each row a "task" or a "skill_name", and put a page in "results"')
    return sys.intern(task)


def _digest(row: Row) -> str:
    return blake2b(read.content(row).encode(), digest_size=12).hexdigest()
