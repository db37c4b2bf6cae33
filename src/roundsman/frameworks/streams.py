"""A stream is timed only while the task waits for its next piece. What the task does with a piece is its own affair."""

import os
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import closing
from contextvars import ContextVar, Token
from typing import Any, Generic, TypeVar

from roundsman.node.error_log import logged

END: Any = object()

_T = TypeVar("_T")
_V = TypeVar("_V")
_TICK = 0.05
_LINGER = 5.0


class Reading(Generic[_V]):
    """Entered for each piece. Meanwhile `variable` has `value`, so that the task's own code never sees that.

    To report each piece would flood the log. So a thread calls `pause` once the task has stayed away for `after`.
    """

    def __init__(
        self, variable: ContextVar[_V], value: _V, after: float, pause: Callable[[], None], resume: Callable[[], None]
    ) -> None:
        self._variable, self._value, self._after, self._pause, self._resume = variable, value, after, pause, resume
        self._token: Token[_V] | None = None
        self._paused = self._closed = False
        self._pause_at: float | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self.take_back()
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        if self._token:
            self._variable.reset(self._token)
        self.leave_to_task()

    def leave_to_task(self) -> None:
        if not self._closed:
            self._pause_at = time.monotonic() + self._after
            _watcher.watch(self)

    def take_back(self) -> None:
        with self._lock:
            paused, self._paused, self._pause_at = self._paused, False, None
        if paused and not self._closed:
            self._resume()

    def close(self) -> None:
        with self._lock:
            self._closed, self._pause_at = True, None

    def pause_if_due(self) -> bool:
        """Whether it must still be watched."""
        with self._lock:
            if self._pause_at is not None and time.monotonic() >= self._pause_at:
                self._paused, self._pause_at = True, None
                self._pause()
            return self._pause_at is not None


class _Watcher:
    def __init__(self) -> None:
        self._readings: set[Reading[Any]] = set()
        self._running = False
        self._lock = threading.Lock()

    def watch(self, reading: Reading[Any]) -> None:
        with self._lock:
            self._readings.add(reading)
            was_running, self._running = self._running, True
        if not was_running:
            threading.Thread(target=self._run, name="roundsman-node-streams", daemon=True).start()

    def _run(self) -> None:
        until = time.monotonic() + _LINGER
        while True:
            time.sleep(_TICK)
            with self._lock:
                readings, self._readings = self._readings, set()
                until = time.monotonic() + _LINGER if readings else until
                if time.monotonic() > until:
                    self._running = False
                    return
            for reading in readings:
                with logged("stop timing a stream"):
                    if reading.pause_if_due():
                        self.watch(reading)


_watcher = _Watcher()
os.register_at_fork(after_in_child=_watcher.__init__)  # type: ignore[misc]


def prefixed(first: list[_T], rest: Generator[_T, None, None]) -> Generator[_T, None, None]:
    """A stream whose first pieces have been read already."""
    with closing(rest):
        yield from first
        yield from rest


async def aprefixed(first: list[_T], rest: AsyncIterator[_T] | None = None) -> AsyncGenerator[_T, None]:
    try:
        for piece in first:
            yield piece
        while rest and (piece := await anext(rest, END)) is not END:
            yield piece
    finally:
        await _aclose(rest)


def relay(pieces: Generator[_T, None, None], reading: Reading[Any]) -> Generator[_T, None, None]:
    try:
        while True:
            with reading:
                piece = next(pieces, END)
            if piece is END:
                return
            yield piece
    finally:
        with reading:
            pieces.close()


async def arelay(pieces: AsyncIterator[_T], reading: Reading[Any]) -> AsyncGenerator[_T, None]:
    try:
        while True:
            with reading:
                piece = await anext(pieces, END)
            if piece is END:
                return
            yield piece
    finally:
        with reading:
            await _aclose(pieces)


async def _aclose(pieces: object) -> None:
    if close := getattr(pieces, "aclose", None):
        await close()
