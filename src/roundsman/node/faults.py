"""The guard at each seam where Celery calls us. A fault of ours is logged and counted, and never reaches Celery."""

import logging
import signal
import time
import traceback
from collections import Counter
from types import TracebackType
from typing import Literal

import redis

from roundsman.core.events.redaction import redact
from roundsman.node.error_log import log_error
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.nodes import faults

Seam = Literal["receiving", "claiming", "committing", "publishing", "storing", "answering", "ledger"]

_REST = 10.0
_TIMEOUT = 0.5

log = logging.getLogger("roundsman")


class _Recorder:
    def __init__(self) -> None:
        self.store: Store | None = None
        self.node_name = ""
        self._uncounted: Counter[str] = Counter()
        self._rest_until = 0.0

    def record(self, seam: Seam, error: Exception) -> None:
        now = time.monotonic()
        log_error(f"supervise a task ({seam})", error)
        self._uncounted[seam] += 1
        if self.store is None or now < self._rest_until:
            return
        said = redact(f"{seam}: {type(error).__name__}: {error}".encode(errors="replace").decode())[:300]
        counted, self._uncounted = self._uncounted, Counter()
        try:
            faults.record(self.store, self.node_name, counted, said)
        except (redis.RedisError, OSError) as refusal:
            self._uncounted.update(counted)
            self._rest_until = now + _REST
            log.warning("Roundsman will count that fault with the next one, since Redis is away (%s)", refusal)


_recorder = _Recorder()
record = _recorder.record


def count_in(settings: Settings, node_name: str) -> None:
    """No connection is opened until there is a fault."""
    _recorder.store, _recorder.node_name = Store(settings, timeout=_TIMEOUT), node_name


class Guard:
    """Ends its block at a fault. What follows the block must then do what plain Celery would."""

    def __init__(self, seam: Seam) -> None:
        self._seam: Seam = seam

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or is_from_signal(error):
            return False
        record(self._seam, error)
        return True


def is_from_signal(error: Exception) -> bool:
    """A soft time limit, or a task's own alarm, is raised wherever the task happens to be. It is the task's to see."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
