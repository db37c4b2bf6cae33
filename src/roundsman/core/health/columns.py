"""The columns of the report's table, the same in the terminal and on the web page."""

import math
from collections.abc import Callable
from typing import NamedTuple

from roundsman.core.health.report import Report, TaskHealth
from roundsman.core.times import format_duration
from roundsman.core.views.wording import duration

UNMEASURED = "-"


def percent(rate: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if rate is None:
        return UNMEASURED
    if 0 < rate < 0.01:
        return "<1%"
    return f"{min(math.floor(rate * 100 + 0.5), 100 if rate == 1 else 99)}%"


def _count(count: int | None) -> str:
    return UNMEASURED if count is None else f"{count:,}"


def _dollars(amount: float | None) -> str:
    return UNMEASURED if amount is None else "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


class Column(NamedTuple):
    title: str
    cell: Callable[[TaskHealth], str]
    meaning: str


_COLUMNS = (
    Column("runs", lambda task: _count(task.runs), "every run, counted once"),
    Column("settled", lambda task: _count(task.settled), "runs that ended, less the cancelled ones"),
    Column("success", lambda task: percent(task.success_rate), "settled runs that completed"),
    Column("report", lambda task: percent(task.report_rate), "settled runs that produced output"),
    Column("median", lambda task: duration(task.median_duration_seconds), "median duration of the settled runs"),
    Column(
        "timeouts",
        lambda task: _count(task.timeouts),
        "failures that ran to about the limit ({limit}), with no reason or one that says timeout",
    ),
    Column("gap", lambda task: duration(task.median_gap_seconds), "median time from one start to the next"),
    Column("every", lambda task: duration(task.expected_interval_seconds), "the interval that the schedule expects"),
    Column("adherence", lambda task: percent(task.adherence), "due runs that started, up to now"),
    Column("stalls", lambda task: _count(task.stalls), "gaps of over twice the interval"),
    Column("memory", lambda task: _count(task.memories), "memory entries written"),
    Column(
        "verdicts",
        lambda task: _count(None if task.verdicts is None else sum(task.verdicts.values())),
        "times that Roundsman found a run stuck or lost",
    ),
    Column("requeues", lambda task: _count(task.requeues), "times that a run was sent again"),
    Column("cost", lambda task: _dollars(task.cost_usd), "what the runs reported spending"),
)


def columns_of(report: Report) -> list[Column]:
    """A column with nothing in it would only push the others off the screen, and is left out."""
    limit = "off" if report.timeout_seconds is None else format_duration(report.timeout_seconds)
    return [
        column._replace(meaning=column.meaning.format(limit=limit))
        for column in _COLUMNS
        if any(column.cell(task) != UNMEASURED for task in report.tasks)
    ]
