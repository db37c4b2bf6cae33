"""Follows the `changes` stream, once for all viewers, and wakes those who wait for news."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from roundsman.errors import RoundsmanError
from roundsman.store.connection import Store
from roundsman.store.log.changes import ChangeReader

LONGEST_WAIT = 2.0
"""Activity and lanes move with no change being published, so a page looks again after this long anyway."""
_POLL = 0.5


class ChangeListener:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stopping = threading.Event()
        self._changed = asyncio.Event()
        self._waking = False
        self.count = 0
        """Of the changes seen. A page gives it back, and so misses none between two requests."""

    async def wait(self, seen: int) -> None:
        if seen == self.count:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), LONGEST_WAIT)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        thread = threading.Thread(target=self._follow, args=(asyncio.get_running_loop(),), name="changes", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            await asyncio.to_thread(thread.join)

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopping.is_set():
            try:
                with self._store.explained():
                    self._count_changes(ChangeReader(self._store, None, "dashboard"), loop)
            except RoundsmanError:
                # Each page says so itself, when it next asks Redis.
                self._stopping.wait(_POLL)

    def _count_changes(self, reader: ChangeReader, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopping.is_set():
            for _ in reader.read(_POLL):
                if self._stopping.is_set():
                    return
                self.count += 1
                if not self._waking:
                    self._waking = True
                    loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._waking = False
        self._changed.set()
        self._changed = asyncio.Event()
