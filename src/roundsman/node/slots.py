"""Shared memory between a worker's processes and its sidecar: one table for each node, one slot for each attempt.

Counting an activity is two writes to memory, and the sidecar can read them whatever the task's interpreter is doing.
A process acquires slots as it needs them and keeps them. The sidecar releases them once that process has ended.
"""

import fcntl
import mmap
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from roundsman.core.events.records import Record
from roundsman.store.ledger.claims import Delivery

# The cells of a slot, each a double. The sidecar writes ORDERS and FENCED_SERIAL, and the task's process the rest.
SERIAL, LENGTH, ACTIVITIES, ACTIVE_AT, PASSIVES, PASSIVE_AT, ORDERS, FENCED_SERIAL = range(8)
_LAST_SERIAL, _OWNER, OWNER_SINCE = range(8, 11)
# The first slot holds only how many have been used, whether the sidecar has released any, and the consumer's last tick.
_USED, _RELEASED, _TICKED_AT = range(3)
_CELL_BYTES = 128
_SLOT_BYTES = 4096
_SLOTS = 16384
"""The table is sparse, so a slot costs nothing until it is used."""

TICK_EVERY = 1.0

Owner = tuple[int, float]
"""A process's id, and a moment that tells it from a later process with the same id."""

Cells = memoryview


class SlotContents(Record):
    delivery: Delivery
    pid: int
    started: float
    """By the monotonic clock, which all processes of a host share."""
    thread: int = 0
    step: str | None = None
    """A step has a slot of its own, for its own activity."""


def spare_cells() -> "Cells[float]":
    """Cells that nobody reads."""
    return memoryview(bytearray(_CELL_BYTES)).cast("d")


class SlotTable:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._bytes = memoryview(mmap.mmap(descriptor, 0))
        self._head = self._cells(0)
        self.settle_in()

    @classmethod
    def create(cls) -> "SlotTable":
        descriptor = nameless_file("slots")
        try:
            os.ftruncate(descriptor, _SLOTS * _SLOT_BYTES)
            _allocate(descriptor, 0)
            return cls(descriptor)
        except OSError:
            os.close(descriptor)
            raise

    def settle_in(self) -> None:
        """A pool process owns none of the slots of the process that forked it."""
        self._owner: Owner = (os.getpid(), time.monotonic())
        self._free: list[int] = []
        self._lock = threading.Lock()

    def tick(self) -> None:
        """The consumer's event loop is turning."""
        self._head[_TICKED_AT] = time.monotonic()

    def blocked_for(self) -> float:
        since = time.monotonic() - self._head[_TICKED_AT]
        return round(since, 1) if self._head[_TICKED_AT] and since > 3 * TICK_EVERY else 0.0

    def take(self, contents: SlotContents) -> tuple[int, "Cells[float]"]:
        """The slot's index, which is 0 if none can be had, and its cells."""
        text = msgspec.msgpack.encode(contents)
        if len(text) > _SLOT_BYTES - _CELL_BYTES:
            return 0, spare_cells()
        with self._lock:
            index = self._free.pop() if self._free else self._acquire()
        if not index:
            return 0, spare_cells()
        start = index * _SLOT_BYTES + _CELL_BYTES
        self._bytes[start : start + len(text)] = text
        cells = self._cells(index)
        cells[LENGTH] = len(text)
        cells[ACTIVITIES] = cells[PASSIVES] = cells[ORDERS] = 0
        cells[_LAST_SERIAL] += 1
        cells[SERIAL] = cells[_LAST_SERIAL]
        return index, cells

    def give_up(self, index: int) -> None:
        if index:
            self._cells(index)[SERIAL] = 0
            self._free.append(index)

    def owners(self) -> dict[Owner, list[int]]:
        """The indices of each process's slots."""
        found: dict[Owner, list[int]] = {}
        for index in range(1, int(self._head[_USED]) + 1):
            cells = self._cells(index)
            if pid := int(cells[_OWNER]):
                found.setdefault((pid, cells[OWNER_SINCE]), []).append(index)
        return found

    def taken(self, indices: list[int]) -> Iterator[tuple[int, float]]:
        """The index and serial of each of these slots that is in use."""
        for index in indices:
            if serial := self._cells(index)[SERIAL]:
                yield index, serial

    def release(self, indices: list[int]) -> None:
        """Let other processes have the slots of one that has ended."""
        for index in indices:
            self._cells(index)[_OWNER] = 0
        self._head[_RELEASED] = 1

    def read(self, index: int, serial: float) -> tuple[SlotContents, "Cells[float]"] | None:
        """None if the slot changed hands during the reading."""
        cells, start = self._cells(index), index * _SLOT_BYTES + _CELL_BYTES
        text = bytes(self._bytes[start : start + int(cells[LENGTH])])
        with suppress(msgspec.DecodeError):
            if cells[SERIAL] == serial:
                return msgspec.msgpack.decode(text, type=SlotContents), cells
        return None

    def _acquire(self) -> int:
        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            if index := self._find_released() or self._extend():
                cells = self._cells(index)
                cells[OWNER_SINCE] = self._owner[1]
                cells[_OWNER] = self._owner[0]
        except OSError:
            return 0  # The sidecar is told of an attempt that has no slot, and gives the warning.
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
        return index

    def _find_released(self) -> int:
        if self._head[_RELEASED]:
            self._head[_RELEASED] = 0
            for index in range(1, int(self._head[_USED]) + 1):
                if not self._cells(index)[_OWNER]:
                    self._head[_RELEASED] = 1
                    return index
        return 0

    def _extend(self) -> int:
        index = int(self._head[_USED]) + 1
        if index * _SLOT_BYTES >= len(self._bytes):
            return 0
        _allocate(self.descriptor, index)
        self._head[_USED] = index
        return index

    def _cells(self, index: int) -> "Cells[float]":
        return self._bytes[index * _SLOT_BYTES : index * _SLOT_BYTES + _CELL_BYTES].cast("d")


def nameless_file(label: str) -> int:
    """In memory where the system can, so that it needs no room in any folder."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            return os.memfd_create(f"roundsman-{label}")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _allocate(descriptor: int, index: int) -> None:
    """Where there is no room this raises, and a first write through the mapping would be a SIGBUS."""
    if os.pwrite(descriptor, bytes(_SLOT_BYTES), index * _SLOT_BYTES) < _SLOT_BYTES:
        raise OSError("there is no room for a slot")
