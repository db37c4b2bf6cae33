"""Waits out a broker or result backend that is away just when a task has something to hand over.

Celery gives up within a second. It then fails a task whose body had succeeded, or drops one that asked to be retried.
"""

import logging
import re
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import redis

PATIENCE = 300.0
_PAUSE = 0.5
_OUTAGES = (redis.ConnectionError, redis.TimeoutError, ConnectionError, TimeoutError)
_OUTAGE_NAMES = {"OperationalError", "InterfaceError", "DisconnectionError", "ConnectionFailure"}
"""Kombu, every database driver, SQLAlchemy, Django and PyMongo each have classes of their own by these names."""
_REDIS_OUTAGES = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.OutOfMemoryError,
    redis.exceptions.ClusterDownError,
)
_NOT_SERVING = re.compile(r"\b(OOM|READONLY|BUSY|LOADING|MISCONF|MASTERDOWN|NOREPLICAS|CLUSTERDOWN|TRYAGAIN)\b")
_DEEPEST_CAUSE = 5

log = logging.getLogger("roundsman")
_T = TypeVar("_T")


def is_outage(error: object) -> bool:
    for _ in range(_DEEPEST_CAUSE):
        if isinstance(error, _OUTAGES) or any(kind.__name__ in _OUTAGE_NAMES for kind in type(error).__mro__):
            return True
        error = getattr(error, "__cause__", None)
    return False


def is_redis_outage(error: object) -> bool:
    """Redis is away, or takes no writes for now. An error in a script or a command is no outage."""
    refuses = isinstance(error, redis.RedisError) and bool(_NOT_SERVING.search(str(error)))
    return refuses or isinstance(error, _REDIS_OUTAGES)


def outlast(step: Callable[[], _T], before_each_repeat: Callable[[], None]) -> _T:
    """The step must be harmless to repeat, for one that failed may yet have had its effect."""
    deadline = None
    while True:
        try:
            if deadline:
                if django := sys.modules.get("django.db"):
                    # Django keeps a broken connection until it is told to look.
                    django.close_old_connections()
                before_each_repeat()
            return step()
        except Exception as error:
            if not is_outage(error) or (deadline and time.monotonic() > deadline):
                raise
            if not deadline:
                deadline = time.monotonic() + PATIENCE
                log.warning("A task that has ended waits for the broker or the result backend (%s)", error)
        time.sleep(_PAUSE)
