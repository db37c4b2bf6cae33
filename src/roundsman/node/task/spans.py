"""What a run's `with` blocks give: tool calls, declared waits, steps and joins. Each works in `async with` too."""

import os
import time
from collections.abc import Callable
from contextvars import Token
from itertools import count
from types import TracebackType
from typing import Any, Generic, TypeVar

from roundsman.core.events.calls import describe_call
from roundsman.core.events.records import Join, Kind, Parent
from roundsman.core.events.redaction import redact
from roundsman.core.state import lifecycle
from roundsman.node.task.reporter import Reporter, in_step

_T = TypeVar("_T")
_Emit = Callable[..., None]
_numbers = count(1)


def label(name: object) -> str:
    """A name that the user gave, fit to be stored."""
    return redact(str(name)[:1000].encode(errors="replace").decode())[:120]


def _new_id(kind: str) -> str:
    """A forked child counts on from the same number as its parent."""
    return f"{kind}-{os.getpid()}-{next(_numbers)}"


class _Span(Generic[_T]):
    _pid = 0
    """Of the process that entered it. A forked child that exits through the block must not end it."""

    def _begin(self) -> _T:
        raise NotImplementedError

    def _end(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __enter__(self) -> _T:
        self._pid = os.getpid()
        return self._begin()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._pid == os.getpid():
            self._end(error)

    async def __aenter__(self) -> _T:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)


class ToolCall(_Span["ToolCall"]):
    """Its input and `output` are fingerprinted, and neither is stored."""

    def __init__(self, emit: _Emit, obey: Callable[[], None], name: str, given: object, timeout: float | None) -> None:
        self.output: object = None
        self._emit, self._obey, self._given, self._timeout = emit, obey, given, timeout
        self._name, self._id = label(name), _new_id("call")

    def _begin(self) -> "ToolCall":
        self._obey()
        call = describe_call(self._name, self._given)
        self._emit(Kind.TOOL_STARTED, tool_name=self._name, tool_use_id=self._id, call=call, timeout=self._timeout)
        return self

    def _end(self, error: BaseException | None) -> None:
        kind, outcome, result = Kind.TOOL_COMPLETED, "ok", self.output
        if error:
            kind, outcome, result = Kind.TOOL_FAILED, "failed", error if result is None else result
        call = describe_call(self._name, self._given, result, finished=True)
        self._emit(kind, tool_name=self._name, tool_use_id=self._id, call=call, outcome=outcome)
        if not error:
            self._obey()


class Wait(_Span[None]):
    def __init__(self, emit: _Emit, obey: Callable[[], None], name: str, timeout: float | None) -> None:
        self._emit, self._obey, self._timeout = emit, obey, timeout
        self._name, self._id = label(name), _new_id("wait")

    def _begin(self) -> None:
        self._obey()
        self._emit(Kind.WAIT_STARTED, name=self._name, tool_use_id=self._id, timeout=self._timeout)

    def _end(self, error: BaseException | None) -> None:
        self._emit(Kind.WAIT_ENDED, name=self._name, tool_use_id=self._id)
        if not error:
            self._obey()


class Step(_Span[_T]):
    def __init__(self, reporter: Reporter, name: str, within: str | None, run: _T) -> None:
        self._reporter, self._name, self._within, self._run = reporter, name, within, run
        self._token: Token[str | None] | None = None

    def _begin(self) -> _T:
        self._reporter.open_step(self._name, self._within or in_step.get())
        self._token = in_step.set(self._name)
        return self._run

    def _end(self, error: BaseException | None) -> None:
        if self._token:
            in_step.reset(self._token)
        self._reporter.close_step(self._name)


class Joining(_Span["Joining"]):
    """The wait lasts until `get` returns, `received` is called, or the block ends. The rest of it is processing."""

    def __init__(self, emit: _Emit, obey: Callable[[], None], reporter: Reporter, child: Any) -> None:
        self._reporter, self._child = reporter, child
        self._child_id = str(getattr(child, "id", child))
        self._wait: Wait | None = Wait(emit, obey, f"for {self._child_id}", None)
        # The sidecar turns these monotonic times into Redis's.
        self._join = Join()

    def _begin(self) -> "Joining":
        self._join.wait_started_at = time.monotonic()
        if self._wait:
            self._wait.__enter__()
        return self

    def get(self, **options: Any) -> Any:
        """The child's result, as `AsyncResult.get` gives it."""
        result = self._child.get(**{"disable_sync_subtasks": False, **options})
        self.received()
        return result

    def received(self) -> None:
        """Say that the result is in hand."""
        if self._wait:
            self._join.result_processing_started_at = time.monotonic()
            wait, self._wait = self._wait, None
            wait._end(None)

    def _end(self, error: BaseException | None) -> None:
        if not error:
            self._join.result_processing_completed_at = time.monotonic()
        parent = Parent(dispatch_id=self._reporter.dispatch_id, attempt=self._reporter.attempt)
        self._reporter.emit(lifecycle.JOINED, dispatch_id=self._child_id, attempt=1, parent=parent, join=self._join)
        if self._wait:
            self._wait._end(error)
