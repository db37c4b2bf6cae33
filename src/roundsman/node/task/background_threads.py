"""Tells a background thread's log records and prints from those of a thread that works for the task.

A line is ignored only on evidence: its thread wrote it from the same stack while no task ran, and has kept the same
pace since. Whatever is in doubt counts as the task's, since a false verdict is worse than a missed one.
"""

import sys
import threading
import time
from dataclasses import dataclass
from types import FrameType

from roundsman.node.task import reporter

_SAME_LINE = 0.05
"""Writes that follow each other so closely are one line: a print is at least two."""
_PACE_FACTOR, _PACE_SLACK = 4.0, 1.0
_MOST_STACKS = 64
_POOLS = (
    "concurrent.futures.",
    "multiprocessing.pool",
    "billiard.pool",
    "anyio.",
    "twisted._threads",
    "gevent.threadpool",
)
"""Modules whose threads run what they are handed."""


@dataclass
class _Series:
    """The lines that one thread has written from one stack, at one pace."""

    last_at: float
    pause: float | None = None
    seen_idle: bool = False
    before_any_task: bool = False


_of_thread = threading.local()


def note_idle() -> None:
    """The calling thread writes a line while its process runs no task."""
    if series := _follow():
        series.seen_idle = True
        series.before_any_task |= not reporter.any_has_started


def is_background_line(task: reporter.Reporter) -> bool:
    """The calling thread, which has no task's context, writes a line while a task runs."""
    series = _follow() if getattr(_of_thread, "series", None) else None
    if series is None or not series.seen_idle:
        return False
    # It could be work that an earlier task left to the thread, behind which this task's own is waiting.
    return series.before_any_task or not task.waits_for_thread()


def _follow() -> _Series | None:
    """None in a pool's thread."""
    places = []
    frame: FrameType | None = sys._getframe(2)
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_POOLS):
            return None
        if frame.f_globals.get("__package__") != __package__:
            places.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    known: dict[int, _Series] = vars(_of_thread).setdefault("series", {})
    stack, now = hash(tuple(places)), time.monotonic()
    series = known.pop(stack, None) or _Series(now)
    if (pause := now - series.last_at) > _SAME_LINE:
        shorter, longer = sorted((pause, series.pause or pause))
        if longer > _PACE_FACTOR * shorter + _PACE_SLACK:
            series = _Series(now)
        else:
            series.last_at, series.pause = now, pause
    known[stack] = series
    if len(known) > _MOST_STACKS:
        del known[next(iter(known))]
    return series
