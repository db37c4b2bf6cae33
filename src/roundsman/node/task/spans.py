"""What a run's `with` blocks give: tool calls, declared waits, steps and joins. Each works in `async with` too."""

import os
import time
from collections.abc import Callable
from contextvars import Token
from functools import lru_cache
from itertools import count
from types import TracebackType
from typing import Any, Generic, NamedTuple, TypeVar

from roundsman.core.events.calls import describe_call
from roundsman.core.events.messages import comparable
from roundsman.core.events.records import Join, Kind, Parent
from roundsman.core.events.redaction import redact
from roundsman.core.state import lifecycle
from roundsman.node.task.compaction import Compaction
from roundsman.node.task.reporter import Reporter, in_step

_T = TypeVar("_T")
_numbers = count(1)


def label(name: object) -> str:
    """A name that the user gave, fit to be stored."""
    return _label(str(name)[:1000])


@lru_cache(maxsize=1024)
def _label(name: str) -> str:
    return redact(name.encode(errors="replace").decode())[:120]


def new_id(kind: str) -> str:
    """A forked child counts on from the same number as its parent."""
    return f"{kind}-{os.getpid()}-{next(_numbers)}"


class Host(NamedTuple):
    """What a block reports through, and takes its orders from."""

    emit: Callable[..., None]
    orders: Compaction


class Span(Generic[_T]):
    """It follows orders before it begins, and after it has ended well."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._pid = 0
        """Of the process that entered it. A forked child that exits through the block must not end it."""

    def _begin(self) -> _T:
        raise NotImplementedError

    def _end(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __enter__(self) -> _T:
        self._host.orders.obey()
        self._pid = os.getpid()
        return self._begin()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._pid == os.getpid():
            self._end(error)
            if not error:
                self._host.orders.obey()

    async def __aenter__(self) -> _T:
        self._host.orders.obey()
        await self._host.orders
        self._pid = os.getpid()
        return self._begin()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)
        if not error:
            await self._host.orders


class ToolCall(Span["ToolCall"]):
    """Its input and `output` are fingerprinted, and neither is stored."""

    def __init__(self, host: Host, name: str, given: object, timeout: float | None) -> None:
        super().__init__(host)
        self.output: object = None
        self._given, self._timeout = given, timeout
        self._name, self._id = label(name), new_id("call")

    def _begin(self) -> "ToolCall":
        # A conversation is fingerprinted as it is now: the block may well add the reply to it.
        self._given, _, _ = comparable(self._given, None)
        call = describe_call(self._name, self._given)
        self._host.emit(Kind.TOOL_STARTED, tool_name=self._name, tool_use_id=self._id, call=call, timeout=self._timeout)
        return self

    def _end(self, error: BaseException | None) -> None:
        result = error if self.output is None else self.output
        self._host.emit(**tool_ending(self._name, self._given, result, failed=bool(error)), tool_use_id=self._id)


def tool_ending(name: str, given: object, result: object, *, failed: bool) -> dict[str, Any]:
    """The fields of the event."""
    given, result, is_reply = comparable(given, result)
    call = describe_call(name, given, result, finished=True)
    if is_reply:
        # Like any other thinking, a model call between the same tool calls does not make them new.
        call["tool_class"] = "plan"
    kind, outcome = (Kind.TOOL_FAILED, "failed") if failed else (Kind.TOOL_COMPLETED, "ok")
    return {"kind": kind, "tool_name": name, "call": call, "outcome": outcome}


class Wait(Span[None]):
    def __init__(self, host: Host, name: str, timeout: float | None) -> None:
        super().__init__(host)
        self._name, self._id, self._timeout = label(name), new_id("wait"), timeout

    def _begin(self) -> None:
        self._host.emit(Kind.WAIT_STARTED, name=self._name, tool_use_id=self._id, timeout=self._timeout)

    def _end(self, error: BaseException | None) -> None:
        self._host.emit(Kind.WAIT_ENDED, name=self._name, tool_use_id=self._id)


class Step(Span[_T]):
    def __init__(self, host: Host, reporter: Reporter, name: str, within: str | None, run: _T) -> None:
        super().__init__(host)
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


class Joining(Span["Joining"]):
    """The wait lasts until `get` returns, `received` is called, or the block ends. The rest of it is processing."""

    def __init__(self, host: Host, reporter: Reporter, child: Any) -> None:
        super().__init__(host)
        self._reporter, self._child = reporter, child
        self._child_id = str(getattr(child, "id", child))
        self._wait: Wait | None = Wait(host, f"for {self._child_id}", None)
        # The sidecar turns these monotonic times into Redis's.
        self._join = Join()

    def _begin(self) -> "Joining":
        self._join.wait_started_at = time.monotonic()
        if self._wait:
            self._wait._begin()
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
            self._host.orders.obey()

    def _end(self, error: BaseException | None) -> None:
        if not error:
            self._join.result_processing_completed_at = time.monotonic()
        parent = Parent(dispatch_id=self._reporter.dispatch_id, attempt=self._reporter.attempt)
        self._reporter.emit(lifecycle.JOINED, dispatch_id=self._child_id, attempt=1, parent=parent, join=self._join)
        if self._wait:
            self._wait._end(error)
