"""The report for a person: a table, what is worth a look, and a key."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from roundsman.cli.options import one_line
from roundsman.core.health.columns import UNMEASURED, Column, columns_of
from roundsman.core.health.report import Report, TaskHealth
from roundsman.core.times import format_duration
from roundsman.core.views.wording import counted

_WIDTH = 110


def render(report: Report) -> str:
    columns = columns_of(report)
    sections = [[_heading(report)]]
    if report.tasks:
        sections += [_table(report.tasks, columns), ["Worth a look", *_worth_a_look(report.tasks)]]
    if report.notes:
        sections.append(["Notes", *(_item(note) for note in report.notes)])
    if report.tasks:
        sections.append(["Key", *_key(columns)])
    return "\n\n".join("\n".join(section) for section in sections)


def _heading(report: Report) -> str:
    now, since = (f"{moment[:19]}Z" for moment in (report.now, report.since))
    span = f"in the {format_duration(report.window_seconds)}" if report.window_seconds else f"from {since}"
    if not report.tasks:
        return f"No runs {span} up to {now}." if report.window_seconds else "No runs."
    runs = sum(task.runs for task in report.tasks)
    return f"Health of {counted(len(report.tasks), 'task')}: {counted(runs, 'run')} {span} up to {now}"


def _table(tasks: Sequence[TaskHealth], columns: Sequence[Column]) -> list[str]:
    rows = [["task", *(column.title for column in columns)]]
    rows += [[one_line(task.name), *(column.cell(task) for column in columns)] for task in tasks]
    name_width, *widths = (max(map(cell_len, cells)) for cells in zip(*rows, strict=True))
    return [
        "  ".join([name + " " * (name_width - cell_len(name)), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]


def _worth_a_look(tasks: Sequence[TaskHealth]) -> list[str]:
    return [_item(f"{task.name}: {flag.message}") for task in tasks for flag in task.flags] or ["  Nothing."]


def _key(columns: Sequence[Column]) -> Iterator[str]:
    for column in columns:
        yield f"  {column.title:<10} {column.meaning}"
    yield f"  {UNMEASURED:<10} not measured; a column that was measured for no task is left out"


def _item(text: str) -> str:
    return textwrap.fill(
        one_line(text),
        _WIDTH,
        initial_indent="  - ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
