"""The report for a person: a table, what is worth a look, and a key."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from roundsman.cli.options import plain
from roundsman.core.health.flags import counted
from roundsman.core.health.report import Report, TaskHealth
from roundsman.core.times import format_duration

_UNMEASURED = "-"
_WIDTH = 110


def percent(rate: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if rate is None:
        return _UNMEASURED
    if 0 < rate < 0.01:
        return "<1%"
    return f"{min(math.floor(rate * 100 + 0.5), 100 if rate == 1 else 99)}%"


def _duration(seconds: float | None) -> str:
    return _UNMEASURED if seconds is None else format_duration(seconds)


def _count(count: int | None) -> str:
    return _UNMEASURED if count is None else f"{count:,}"


def _dollars(amount: float | None) -> str:
    return _UNMEASURED if amount is None else "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


class _Column(NamedTuple):
    title: str
    cell: Callable[[TaskHealth], str]
    meaning: str


_COLUMNS = (
    _Column("runs", lambda task: _count(task.runs), "every run, counted once"),
    _Column("settled", lambda task: _count(task.settled), "runs that ended, less the cancelled ones"),
    _Column("success", lambda task: percent(task.success_rate), "settled runs that completed"),
    _Column("report", lambda task: percent(task.report_rate), "settled runs that produced output"),
    _Column("median", lambda task: _duration(task.median_duration_seconds), "median duration of the settled runs"),
    _Column(
        "timeouts",
        lambda task: _count(task.timeouts),
        "failures that ran to about the limit ({limit}), with no reason or one that says timeout",
    ),
    _Column("gap", lambda task: _duration(task.median_gap_seconds), "median time from one start to the next"),
    _Column("every", lambda task: _duration(task.expected_interval_seconds), "the interval that the schedule expects"),
    _Column("adherence", lambda task: percent(task.adherence), "due runs that started, up to now"),
    _Column("stalls", lambda task: _count(task.stalls), "gaps of over twice the interval"),
    _Column("memory", lambda task: _count(task.memories), "memory entries written"),
    _Column(
        "verdicts",
        lambda task: _count(None if task.verdicts is None else sum(task.verdicts.values())),
        "times that Roundsman found a run stuck or lost",
    ),
    _Column("requeues", lambda task: _count(task.requeues), "times that a run was sent again"),
    _Column("cost", lambda task: _dollars(task.cost_usd), "what the runs reported spending"),
)


def render(report: Report) -> str:
    # A column with nothing in it would only push the others off the screen.
    columns = [column for column in _COLUMNS if any(column.cell(task) != _UNMEASURED for task in report.tasks)]
    sections = [[_heading(report)]]
    if report.tasks:
        sections += [_table(report.tasks, columns), ["Worth a look", *_worth_a_look(report.tasks)]]
    if report.notes:
        sections.append(["Notes", *(_item(note) for note in report.notes)])
    if report.tasks:
        sections.append(["Key", *_key(report, columns)])
    return "\n\n".join("\n".join(section) for section in sections)


def _heading(report: Report) -> str:
    now, since = (f"{moment[:19]}Z" for moment in (report.now, report.since))
    span = f"in the {format_duration(report.window_seconds)}" if report.window_seconds else f"from {since}"
    if not report.tasks:
        return f"No runs {span} up to {now}." if report.window_seconds else "No runs."
    runs = sum(task.runs for task in report.tasks)
    return f"Health of {counted(len(report.tasks), 'task')}: {counted(runs, 'run')} {span} up to {now}"


def _table(tasks: Sequence[TaskHealth], columns: Sequence[_Column]) -> list[str]:
    rows = [["task", *(column.title for column in columns)]]
    rows += [[_one_line(task.name), *(column.cell(task) for column in columns)] for task in tasks]
    name_width, *widths = (max(map(cell_len, cells)) for cells in zip(*rows, strict=True))
    return [
        "  ".join([name + " " * (name_width - cell_len(name)), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]


def _worth_a_look(tasks: Sequence[TaskHealth]) -> list[str]:
    return [_item(f"{task.name}: {flag.message}") for task in tasks for flag in task.flags] or ["  Nothing."]


def _key(report: Report, columns: Sequence[_Column]) -> Iterator[str]:
    limit = "off" if report.timeout_seconds is None else format_duration(report.timeout_seconds)
    for column in columns:
        yield f"  {column.title:<10} {column.meaning.format(limit=limit)}"
    yield f"  {_UNMEASURED:<10} not measured; a column that was measured for no task is left out"


def _item(text: str) -> str:
    return textwrap.fill(
        _one_line(text),
        _WIDTH,
        initial_indent="  - ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _one_line(text: str) -> str:
    return plain(" ".join(text.split()))
