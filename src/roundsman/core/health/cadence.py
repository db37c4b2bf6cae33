"""Whether a task ran as often as its schedule says."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from msgspec import Struct

from roundsman.core.health.rows import Schedule
from roundsman.core.health.timetables import Every, Slots, Timetable

_SPARE_SLOTS = 50_000
"""How many more cron slots than starts are looked at: over a month of a schedule that fires every minute."""


class Cadence(Struct, kw_only=True):
    last_start: float | None
    last_dispatch: float | None
    median_gap: float | None
    interval: float | None = None
    adherence: float | None = None
    stalls: list[float] | None = None
    """The length of each gap that was over twice the interval."""
    dispatching_not_running: bool = False
    silence: float | None = None
    """How long there has been neither a start nor a dispatch, once that is over twice the interval."""


def judge_cadence(
    starts: Sequence[float], last_dispatch: float | None, schedules: Sequence[Schedule], since: float, now: float
) -> Cadence:
    """`starts` is sorted and may reach back before `since`. `schedules` are the task's enabled entries."""
    first_inside = bisect_left(starts, since)
    gaps = [after - before for before, after in pairwise(starts[first_inside:])]
    cadence = Cadence(
        last_start=starts[-1] if starts else None,
        last_dispatch=last_dispatch,
        median_gap=median(gaps) if gaps else None,
    )
    # The last start before the window shows whether the window opened in a silence.
    starts = starts[max(0, first_inside - 1) :]
    timetables = _timetables(schedules, starts, now)
    if not timetables:
        return cadence
    cadence.interval = min(timetable.interval for timetable in timetables)
    if not starts:
        return cadence

    def deadline(start: float, intervals: int) -> float:
        return min(timetable.deadline(start, intervals) for timetable in timetables)

    kept, due = map(sum, zip(*(timetable.attendance(starts, since, now) for timetable in timetables), strict=True))
    # One start cannot stand in for two entries.
    cadence.adherence = min(kept, len(starts) - (starts[0] < since)) / due if due else None
    cadence.stalls = [after - before for before, after in pairwise(starts) if after > deadline(before, 2)]
    cadence.dispatching_not_running = (last_dispatch or -math.inf) > deadline(starts[-1], 1)
    last_sign = max(starts[-1], last_dispatch or -math.inf)
    cadence.silence = now - last_sign if now > deadline(last_sign, 2) else None
    return cadence


def _timetables(schedules: Sequence[Schedule], starts: Sequence[float], now: float) -> list[Timetable]:
    timetables: list[Timetable] = [Every(each.interval) for each in schedules if each.interval and not each.cron]
    if crons := [each for each in schedules if each.cron]:
        timetables.append(Slots(crons, starts[0] if starts else now, now, len(starts) + _SPARE_SLOTS))
    return timetables
