"""Logs the errors that a node goes on after: with the traceback, and each kind once a minute at most."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from roundsman.node.outages import is_redis_outage

QUIET_FOR = 60.0

log = logging.getLogger("roundsman")
_logged: dict[tuple[str, type], tuple[float, int]] = {}
"""By step and type of error: when it was last logged, and how often it has happened since."""


def log_error(step: str, error: BaseException) -> None:
    """`step` completes "Roundsman could not", and must be one of a fixed few."""
    kind, now = (step, type(error)), time.monotonic()
    at, times = _logged.get(kind, (now - 2 * QUIET_FOR, 0))
    if now - at < QUIET_FOR:
        _logged[kind] = at, times + 1
        return
    _logged[kind] = now, 0
    repeats = f" ({times} more times since this was last logged)" if times else ""
    log.error("Roundsman could not %s, and goes on%s", step, repeats, exc_info=error)


@contextmanager
def logged(step: str) -> Iterator[None]:
    """Go on after the block, whatever error ends it."""
    try:
        yield
    except Exception as error:
        if not is_redis_outage(error):
            log_error(step, error)
