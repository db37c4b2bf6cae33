"""Signs of work from a task that knows nothing of us: its log records and its prints."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from roundsman.node.task import background_threads, reporter
from roundsman.node.task.fence import is_workers_own_thread


def listen() -> None:
    """Call it again whenever the standard streams may have been replaced."""
    if not hasattr(logging.getLogRecordFactory(), "roundsman"):
        logging.setLogRecordFactory(_noticing(logging.getLogRecordFactory()))
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            if not hasattr(stream.write, "roundsman"):
                stream.write = _noticing(stream.write)  # type: ignore[method-assign]


def _notice_in_thread() -> None:
    if not reporter.in_process:
        background_threads.note_idle()
    elif (found := reporter.find_reporter()) and not background_threads.is_background_line(found):
        found.touch_passively()


def _noticing(function: Callable[..., Any]) -> Callable[..., Any]:
    def notice(*args: Any, **kwargs: Any) -> Any:
        if reporter.in_process and (found := reporter.in_context.get()):
            found.touch_passively()
        elif not is_workers_own_thread():
            _notice_in_thread()
        return function(*args, **kwargs)

    notice.roundsman = True  # type: ignore[attr-defined]
    return notice
