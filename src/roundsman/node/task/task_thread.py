"""The thread or greenlet that runs a task, for another to look at."""

import sys
import threading
from types import FrameType
from typing import Any

_WAITING = frozenset(
    {"threading", "queue", "selectors", "asyncio.runners", "concurrent.futures._base", "multiprocessing.pool"}
)
"""Modules in which a thread waits for another."""


class TaskThread:
    """Made in that thread or greenlet."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        module = sys.modules.get("greenlet")
        current = module and module.getcurrent()
        self.greenlet: Any = current if hasattr(current, "kill") else None
        """Under the gevent and eventlet pools."""

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self.ident

    def frame(self) -> FrameType | None:
        frame: FrameType | None = self.greenlet.gr_frame if self.greenlet else sys._current_frames().get(self.ident)
        return frame

    def waits_for_another(self) -> bool:
        frame = self.frame()
        # A greenlet's innermost frames are its hub's, and those of a thread that is being stopped are our handler's.
        while frame and str(frame.f_globals.get("__name__")).startswith(("gevent.", "eventlet.", "roundsman.node.")):
            frame = frame.f_back
        return frame is None or frame.f_globals.get("__name__") in _WAITING
