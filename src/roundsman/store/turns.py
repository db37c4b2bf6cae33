"""Bounds the connections of a process, by having its threads and greenlets take turns at Redis."""

import itertools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import redis

AT_ONCE = 4
_BLOCKING = frozenset({"BLPOP", "XREAD", b"XREAD", b"XREADGROUP", "XREADGROUP"})

_T = TypeVar("_T")


class Turns:
    """A caller waits for as long as Redis answers those before it. When one of them times out, all who wait do.

    redis-py's blocking pool would not do. It takes a long wait for a fault, has each waiter sit out a timeout of its
    own, and does not work with Sentinel.
    """

    def __init__(self) -> None:
        self._timeouts = 0
        self._arrivals = itertools.count()
        self._reset()

    def _reset(self) -> None:
        # Not a semaphore, whose release is Python code that a soft time limit could interrupt.
        self._locks = [threading.Lock() for _ in range(AT_ONCE)]
        self._pid = os.getpid()

    def take(self, call: Callable[..., _T], /, *args: Any, **options: Any) -> _T:
        if self._pid != os.getpid():
            self._reset()
        timeouts = self._timeouts
        for lock in self._locks:
            if not lock.locked():
                break
        else:
            lock = self._locks[next(self._arrivals) % AT_ONCE]
        with lock:
            if self._timeouts != timeouts:
                raise redis.TimeoutError("Timeout of an earlier command")
            try:
                return call(*args, **options)
            except redis.TimeoutError:
                self._timeouts += 1
                raise


class Client(redis.Redis):
    """Commands and pipelines take turns. A blocking read does not, since it would keep the others waiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.turns = Turns()

    def execute_command(self, *command: Any, **options: Any) -> Any:
        if command[0] in _BLOCKING:
            return super().execute_command(*command, **options)  # type: ignore[no-untyped-call]
        return self.turns.take(super().execute_command, *command, **options)

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Any:
        pipe = Pipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)
        pipe.turns = self.turns
        return pipe


class Pipeline(redis.client.Pipeline):
    turns: Turns

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        return self.turns.take(super().execute, raise_on_error)
