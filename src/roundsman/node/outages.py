"""Waits out a broker or result backend that is away just when a task has something to hand over.

Celery gives up within a second. It then fails a task whose body had succeeded, or drops one that asked to be retried.
"""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import redis
from kombu.exceptions import OperationalError

PATIENCE = 300.0
_PAUSE = 0.5
_OUTAGES = (OperationalError, redis.ConnectionError, redis.TimeoutError, ConnectionError, TimeoutError)
_DEEPEST_CAUSE = 5

log = logging.getLogger("roundsman")
_T = TypeVar("_T")


def is_outage(error: object) -> bool:
    for _ in range(_DEEPEST_CAUSE):
        if isinstance(error, _OUTAGES):
            return True
        error = getattr(error, "__cause__", None)
    return False


def outlast(step: Callable[[], _T], before_each_repeat: Callable[[], None]) -> _T:
    """The step must be harmless to repeat, for one that failed may yet have had its effect."""
    deadline = None
    while True:
        try:
            if deadline:
                before_each_repeat()
            return step()
        except Exception as error:
            if not is_outage(error) or (deadline and time.monotonic() > deadline):
                raise
            if not deadline:
                deadline = time.monotonic() + PATIENCE
                log.warning("A task that has ended waits for the broker or the result backend (%s)", error)
        time.sleep(_PAUSE)
