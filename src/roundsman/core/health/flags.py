"""What is worth a look, in plain words."""

from collections.abc import Iterator

from roundsman.core.health.cadence import Cadence
from roundsman.core.health.report import Flag, TaskHealth
from roundsman.core.times import format_duration, format_time
from roundsman.core.views.wording import counted

ENOUGH_TO_LEARN_FROM = 5


def raise_flags(task: TaskHealth, cadence: Cadence, *, ever_ran: bool) -> list[Flag]:
    """The gravest first: work that is not happening, then work that fails."""
    return [*_absences(task, cadence, ever_ran), *_outcomes(task)]


def _absences(task: TaskHealth, cadence: Cadence, ever_ran: bool) -> Iterator[Flag]:
    due = f"due every {format_duration(cadence.interval)}" if cadence.interval else "scheduled"
    dispatched = format_time(int(cadence.last_dispatch or 0))
    if task.scheduled and not ever_ran:
        advice = (
            f"It was last dispatched at {dispatched}, so check that a worker serves its queue."
            if cadence.last_dispatch
            else "Check that the scheduler is running, and that it spells the task's name as the workers do."
        )
        yield Flag("never_ran", f"It is {due}, but no run of it is on record. {advice}")
    if cadence.dispatching_not_running and cadence.last_dispatch and cadence.last_start:
        yield Flag(
            "dispatching_not_running",
            f"It was dispatched at {dispatched}, but its last start was "
            f"{format_duration(cadence.last_dispatch - cadence.last_start)} before that. "
            "Check that a worker serves its queue and has a free slot.",
        )
    if cadence.silence:
        yield Flag(
            "stale",
            f"It is {due}, but has been neither dispatched nor started for {format_duration(cadence.silence)}. "
            "Check that the scheduler is running.",
        )
    if cadence.stalls:
        yield Flag(
            "cadence_stall",
            f"It is {due}, but had {counted(len(cadence.stalls), 'stall')}; "
            f"the longest gap between two starts was {format_duration(max(cadence.stalls))}.",
        )


def _outcomes(task: TaskHealth) -> Iterator[Flag]:
    if task.runs and not task.settled:
        yield Flag(
            "none_settled",
            f"No run has settled ({task.running:,} not ended, {task.cancelled:,} cancelled), "
            "so there is no telling whether it works.",
        )
    if task.settled and task.failed == task.settled:
        error = f" The commonest error: {task.commonest_error}" if task.commonest_error else ""
        yield Flag("all_failed", f"Every settled run failed ({task.failed:,} of {task.settled:,}).{error}")
    if task.timeouts:
        yield Flag(
            "timeouts",
            f"{task.timeouts:,} of {counted(task.settled, 'settled run')} failed at about the time limit. "
            "Look for a call that hangs, or give it less to do or more time.",
        )
    if task.memories == 0 and task.settled >= ENOUGH_TO_LEARN_FROM:
        yield Flag(
            "not_learning",
            f"It wrote no memory in {counted(task.settled, 'settled run')}, so each run starts from nothing new.",
        )
