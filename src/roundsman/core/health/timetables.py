"""When a task is due, and how many of those times it kept: for intervals, and for cron slots."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from roundsman.core.health.rows import Schedule
from roundsman.errors import BadInput

_NEARLY = 0.25
"""The part of an interval by which a time may be off."""
_MOST_SLACK = 300.0
_A_CHANGE = timedelta(hours=2)
"""No clock is put forward or back by more."""
_SLOTS_AHEAD = 8
"""Enough to tell the usual interval of a schedule that has had no slot yet."""


class Attendance(NamedTuple):
    kept: int
    due: int


class Every:
    """A fixed interval. It has no fixed slots, since a scheduler counts each interval from the last run."""

    def __init__(self, interval: float) -> None:
        self.interval = interval

    def deadline(self, start: float, intervals: int) -> float:
        """The moment after which more than that many intervals have passed since `start`."""
        return start + intervals * self.interval

    def attendance(self, starts: Sequence[float], since: float, now: float) -> Attendance:
        """`starts` is sorted and not empty. Only its first may precede `since`, and then all the window counts."""
        outside = starts[0] < since
        if outside:
            last_due_before_window = since - ((since - starts[0]) % self.interval or self.interval)
            starts = [last_due_before_window, *starts[1:]]
        due = round((starts[-1] - starts[0]) / self.interval) + 1
        # Counted gap by gap, so that a burst of runs cannot make up for a silence.
        missed = sum(max(0, int((after - before) / self.interval + _NEARLY) - 1) for before, after in pairwise(starts))
        kept = max(1, min(len(starts), due - missed))
        due += max(0, int((now - _slack(self.interval) - starts[-1]) // self.interval))
        return Attendance(kept - outside, due - outside)


class Slots:
    """The slots of one task's cron entries, from just before `begin` to a little past `now`."""

    def __init__(self, schedules: Sequence[Schedule], begin: float, now: float, most: int) -> None:
        """Only the latest `most` slots of each entry are listed, so that one ancient row cannot cost minutes."""
        slots: set[float] = set()
        for schedule in schedules:
            for slot in islice(_slots(schedule, math.floor(now) + 1, reverse=True), most):
                slots.add(slot)
                if slot <= begin:
                    break
            slots.update(islice(_slots(schedule, math.floor(now)), _SLOTS_AHEAD))
        self._slots = sorted(slots)
        gaps = [after - before for before, after in pairwise(self._slots)] or [math.inf]
        self.interval = median_low(gaps)
        self._slack = _slack(min(gaps))

    def deadline(self, start: float, intervals: int) -> float:
        index = self._slot_of(start) + intervals
        return self._slots[index] + self._slack if index < len(self._slots) else math.inf

    def attendance(self, starts: Sequence[float], since: float, now: float) -> Attendance:
        first = max(bisect_left(self._slots, since), self._slot_of(starts[0]))
        kept = {slot for slot in map(self._slot_of, starts) if slot >= first}
        end = max(bisect_right(self._slots, now - self._slack), self._slot_of(starts[-1]) + 1)
        return Attendance(len(kept), max(0, end - first))

    def _slot_of(self, start: float) -> int:
        return bisect_right(self._slots, start + self._slack) - 1


Timetable = Every | Slots


def check_cron(schedule: Schedule) -> None:
    """Refuse an expression that cannot be read or never fires."""
    try:
        if next(_slots(schedule, 0), None) is not None:
            return
        cause = "it never fires"
    except (CronSimError, ValueError) as error:
        cause = str(error).lower()
    raise BadInput(f'{schedule.cron!r:.60} is not a cron schedule ({cause}); write five fields, like "0 9 * * 1-5"')


def _slots(schedule: Schedule, moment: float, *, reverse: bool = False) -> Iterator[float]:
    start = datetime.fromtimestamp(moment, schedule.zone)
    if not schedule.of_beat:
        return (slot.timestamp() for slot in CronSim(schedule.cron or "", start, reverse=reverse))
    # An hour that comes twice has its slots the first time, so `moment` may lie an hour off on the wall clock.
    walls = _on_the_wall(schedule, start.replace(tzinfo=None) + (_A_CHANGE if reverse else -_A_CHANGE), reverse=reverse)
    slots = (_instant(schedule, wall) for wall in walls if _beat_keeps(schedule, wall))
    return (slot for slot in slots if (slot < moment if reverse else slot > moment))


def _on_the_wall(schedule: Schedule, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
    slots = CronSim(schedule.cron or "", start, reverse=reverse)
    slots.day_and = True
    return slots


def _instant(schedule: Schedule, wall: datetime) -> float:
    """A time that the clocks skip counts by the offset before, so 02:30 is 03:30."""
    return wall.replace(tzinfo=schedule.zone, fold=0).timestamp()


def _beat_keeps(schedule: Schedule, wall: datetime) -> bool:
    """Beat looks for each slot from the wall time of its last run, so a run that the clocks moved on passes some by."""
    slot, after = wall - 2 * _A_CHANGE, wall + _A_CHANGE
    if _instant(schedule, after) - _instant(schedule, slot) >= (after - slot).total_seconds():
        return True
    while (slot := next(_on_the_wall(schedule, slot))) < wall:
        slot = datetime.fromtimestamp(_instant(schedule, slot), schedule.zone).replace(tzinfo=None)
        if slot >= wall:
            return False
    return True


def _slack(interval: float) -> float:
    """How early or late a start may be and still be on time."""
    return min(interval * _NEARLY, _MOST_SLACK)
