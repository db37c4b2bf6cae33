"""What stands behind a `Run`. This base does nothing, and is what code outside a supervised task gets."""

import sys
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from roundsman.core.events.records import Kind, Verdict
from roundsman.core.rules.policy import Policy
from roundsman.settings import Settings

_Part = TypeVar("_Part")


class Superseded(BaseException):
    """Unwinds an attempt that has been fenced. It is no `Exception`, so that a task's own handlers let it pass."""


def is_unwinding() -> bool:
    """Whether the caller is in a `finally` block or an `__exit__` that `Superseded` has led to."""
    error, seen = sys.exception(), set()
    while error is not None and id(error) not in seen:
        if isinstance(error, Superseded):
            return True
        seen.add(id(error))
        error = error.__context__
    return False


class Reporter:
    dispatch_id: str | None = None
    attempt: int = 1
    policy: Policy = Policy()
    settings: Settings | None = None
    checkpoint: bytes | None = None
    last_verdict: Verdict | None = None
    compaction: Verdict | None = None
    """What the supervisor has asked for a compaction on, until `compacted` is called."""
    compactions: int = 0
    """Since the last progress."""
    steered: bool = False
    """A supervisor acts on what is reported: this is neither observe mode nor unsupervised code."""
    environment: Mapping[str, str] = {}
    """Variables that mark a subprocess as this attempt's, so that it is ended with it wherever it goes."""

    before_checkpoint: Callable[[], None] | None = None
    before_retry: Callable[[], None] | None = None
    after_body: Callable[[Exception | None], None] | None = None
    """Called with what the task's body raised, before its outcome is committed. The frameworks set these three."""

    def __init__(self) -> None:
        self.declared_tools: set[str] = set()
        """The first names that the task has given to `run.tool`. No adapter reports those calls a second time."""
        self._parts: dict[object, Any] = {}
        self._making_part = threading.RLock()

    def part(self, kind: Callable[["Reporter"], _Part]) -> _Part:
        """The attempt's one object of that class, made when it is first asked for."""
        if kind not in self._parts:
            with self._making_part:
                if kind not in self._parts:
                    self._parts[kind] = kind(self)
        part: _Part = self._parts[kind]
        return part

    def touch(self, step: str | None) -> bool:
        """Count one activity. Whether there are orders to `obey`."""
        return False

    def touch_passively(self) -> None:
        """Reset the activity clock, promising nothing."""

    def waits_for_thread(self) -> bool:
        """Whether the task's own thread may be waiting for another: on a future, a queue, an event or an event loop."""
        return True

    def emit(self, kind: str, **fields: Any) -> None:
        """Report an event. The fields are those of `Event`, and must hold no raw text."""

    def obey(self, hold: Callable[[], None] | None = None) -> None:
        """Cheap when there are no orders. Raises `Superseded` once fenced; while suspended, calls `hold` and blocks."""

    def interrupt_by_signal(self) -> bool:
        """From the handler of the sidecar's signal. Whether that runs inside it, and is to raise `Superseded`."""
        return False

    def open_step(self, step: str, within: str | None) -> None:
        pass

    def close_step(self, step: str) -> None:
        pass

    def progress(self, name: str, checkpoint: bytes | None) -> None:
        if checkpoint is not None:
            self.checkpoint = checkpoint

    def save_checkpoint(self, checkpoint: bytes | None) -> None:
        """Give consent to a rerun, from this checkpoint or else from the last. It claims no progress."""
        self.checkpoint = checkpoint or self.checkpoint

    def read_calls(self) -> dict[str, bytes]:
        """The finished calls that earlier attempts saved."""
        return {}

    def change_calls(self, changes: Mapping[str, bytes]) -> None:
        """An empty value removes its name."""

    def offer_compaction(self, who: object = "task") -> None:
        """Say that this attempt can compact. Without this, a loop leads straight to a requeue."""

    def end_offer(self, who: object) -> None:
        """Once nobody's offer is left, it can no longer compact."""

    @property
    def offers_compaction(self) -> bool:
        return False

    def await_compaction_order(self) -> bool:
        """After a loop or a full context has been reported: block briefly, until the supervisor has acted on it."""
        self.obey()
        return self.compaction is not None

    def compacted(self, failure: str | None = None, session_id: str | None = None) -> None:
        self.compaction = None

    def withdraw_compaction(self, why: str) -> None:
        """There is nothing left to compact. Unanswered, the request would end in a requeue."""
        self.compaction = None

    def await_reset(self, resets_at: float) -> None:
        """After a usage limit has been reported: block until it is time to go on, or the attempt is parked."""

    def load(self, slot: str) -> bytes | None:
        """What this attempt or an earlier one saved. Unlike a checkpoint, a slot gives no consent to rerun."""
        return None

    def save(self, slot: str, value: bytes) -> None:
        pass

    def pin(self) -> None:
        """Later attempts must run on this host, unless the policy says `relocate`."""


class _SharedReporter(Reporter):
    """For a thread that could belong to any of several attempts. Its signs of life keep all of them from a verdict."""

    _HOLDS = {
        Kind.TOOL_STARTED: Kind.TOOL_STARTED,
        Kind.TOOL_COMPLETED: Kind.TOOL_COMPLETED,
        Kind.TOOL_FAILED: Kind.TOOL_COMPLETED,
        Kind.MODEL_STARTED: Kind.TOOL_STARTED,
        Kind.MODEL_ENDED: Kind.TOOL_COMPLETED,
        Kind.WAIT_STARTED: Kind.TOOL_STARTED,
        Kind.WAIT_ENDED: Kind.TOOL_COMPLETED,
    }

    def __init__(self, reporters: list[Reporter]) -> None:
        super().__init__()
        self._reporters = reporters

    def touch(self, step: str | None) -> bool:
        self.touch_passively()
        return False

    def touch_passively(self) -> None:
        for reporter in self._reporters:
            reporter.touch_passively()

    def waits_for_thread(self) -> bool:
        return any(reporter.waits_for_thread() for reporter in self._reporters)

    def emit(self, kind: str, **fields: Any) -> None:
        self.touch_passively()
        if kind in self._HOLDS:
            call_id, timeout = fields.get("tool_use_id"), fields.get("timeout")
            for reporter in self._reporters:
                # Passive, or a neighbour that never reports would be held to another task's promise.
                reporter.emit(self._HOLDS[kind], tool_use_id=call_id, timeout=timeout, passive=True)


in_context: ContextVar[Reporter | None] = ContextVar("roundsman_link", default=None)
in_step: ContextVar[str | None] = ContextVar("roundsman_step", default=None)
in_process: list[Reporter] = []
any_has_started = False
"""Whether this process has ever run an attempt."""


def find_reporter() -> Reporter | None:
    """A thread that a task started inherits no context, so it gets the process's attempt if there is only one."""
    if reporter := in_context.get():
        return reporter
    reporters = in_process[:]
    if not reporters or runs_another_task():
        return None
    return _SharedReporter(reporters) if len(reporters) > 1 else reporters[0]


def runs_another_task() -> bool:
    """Asked of a thread with no context. In a shared pool it may be running a task that is not supervised."""
    from celery import current_app

    return current_app.current_worker_task is not None
