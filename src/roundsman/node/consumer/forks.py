"""Keeps the prefork pool from forking while a thread of ours is at work in the worker's main process.

A child inherits every lock as it stands, but not the thread that would release it. One that is forked in the middle of
an import, such as Celery's of the result backend, hangs as soon as a task imports the same module.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

PATIENCE = 5.0
"""The longest that one piece of work holds forks back. By then it is waiting on the network, or in a slow errback."""

_changed = threading.Condition()
_deadlines: dict[int, float] = {}
"""By thread."""


@contextmanager
def postponed() -> Iterator[None]:
    thread = threading.get_ident()
    with _changed:
        _deadlines[thread] = time.monotonic() + PATIENCE
    try:
        yield
    finally:
        with _changed:
            _deadlines.pop(thread, None)
            _changed.notify_all()


@cache
def watch() -> None:
    os.register_at_fork(before=_await_calm, after_in_parent=_changed.release, after_in_child=_begin_afresh)


def _await_calm() -> None:
    """Returns with the lock held, so that no work begins until the fork is over."""
    _changed.acquire()
    latest = time.monotonic() + PATIENCE
    while True:
        others = [deadline for thread, deadline in _deadlines.items() if thread != threading.get_ident()]
        left = min(latest, max(others, default=0.0)) - time.monotonic()
        if left <= 0:
            return
        _changed.wait(left)


def _begin_afresh() -> None:
    _deadlines.clear()
    _changed.release()
