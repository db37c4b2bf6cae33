"""Calls a task's `on_compact` callback when a compaction is due, and lets async code wait for it to finish."""

import asyncio
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from roundsman.core.events.records import Verdict
from roundsman.node.task.reporter import Reporter

log = logging.getLogger("roundsman")


class Compaction:
    """One for each attempt. Awaiting it waits for an async callback that is under way."""

    def __init__(self, reporter: Reporter) -> None:
        self.callback: Callable[[Verdict], object] | None = None
        self._reporter = reporter
        self._under_way = threading.Lock()
        self._task: asyncio.Task[None] | None = None

    def __await__(self) -> Generator[Any, None, None]:
        task = self._task
        if task and task.get_loop() is asyncio.get_running_loop() and task is not asyncio.current_task():
            # Not the task itself: to cancel whoever waits must not cancel the compaction.
            yield from asyncio.wait([task]).__await__()

    def obey(self) -> None:
        """Follow the attempt's orders, this one among them."""
        self._reporter.obey()
        verdict, callback = self._reporter.compaction, self.callback
        if verdict and callback and self._under_way.acquire(blocking=False):
            self._call(callback, verdict)

    def insist(self) -> None:
        """The context is full, so the work cannot go on: with no word from the supervisor, it compacts all the same."""
        if self._reporter.steered and not self._reporter.await_compaction_order():
            self._reporter.compaction = Verdict(
                reason="context_full", action="compact_and_resume", at=time.time(), summary="its context is full"
            )

    def _call(self, callback: Callable[[Verdict], object], verdict: Verdict) -> None:
        try:
            result = callback(verdict)
        except Exception as error:
            return self._done(error)
        if not inspect.isawaitable(result):
            return self._done(None)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(self._finish(result))
        self._task = loop.create_task(self._finish(result))
        self._task.add_done_callback(lambda task: self._after(task, result))
        return None

    async def _finish(self, pending: Awaitable[object]) -> None:
        try:
            await pending
        except Exception as error:
            return self._done(error)
        return self._done(None)

    def _after(self, task: "asyncio.Task[None]", pending: Awaitable[object]) -> None:
        if task.cancelled():
            # Its event loop has ended first. The compaction is still due, so the next report begins it again.
            if inspect.iscoroutine(pending):
                pending.close()
            self._under_way.release()

    def _done(self, error: Exception | None) -> None:
        if error:
            log.error("The on_compact callback failed, so the task will be requeued", exc_info=error)
        if self._reporter.compaction:
            self._reporter.compacted(f"its callback raised {type(error).__name__}" if error else None)
        self._under_way.release()
