"""Shared memory between a worker's processes and its sidecar: one file for each process, one slot for each attempt.

Counting an activity is two writes to memory, and the sidecar can read them whatever the task's interpreter is doing.
"""

import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from roundsman.core.events import Record
from roundsman.store.claims import Ticket

# The cells of a slot, each a double. The task's process writes the first six, and the sidecar the last two.
SERIAL, LENGTH, ACTIVITIES, ACTIVE_AT, PASSIVES, PASSIVE_AT, ORDERS, FENCED_SERIAL = range(8)
_CELL_BYTES = 64
_SLOT_BYTES = 4096
_SLOTS = 16384
"""The file is sparse, so a slot costs nothing until it is used. The first holds only the count of those that were."""

Cells = memoryview


class Occupant(Record):
    ticket: Ticket
    pid: int
    started: float
    """By the monotonic clock, which all processes of a host share."""
    thread: int = 0
    step: str | None = None
    """A step has a slot of its own, for its own activity."""


def spare_cells() -> "Cells[float]":
    """Cells that nobody reads."""
    return memoryview(bytearray(_CELL_BYTES)).cast("d")


class SlotFile:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        descriptor = os.open(path, os.O_RDWR | (os.O_CREAT | os.O_TRUNC if create else 0), 0o600)
        try:
            if create:
                os.ftruncate(descriptor, _SLOTS * _SLOT_BYTES)
            self._bytes = memoryview(mmap.mmap(descriptor, _SLOTS * _SLOT_BYTES))
        finally:
            os.close(descriptor)
        self._used = self._cells(0)
        self._free: list[int] = []
        self._serial = 0
        self._lock = threading.Lock()

    def take(self, occupant: Occupant) -> tuple[int, "Cells[float]"]:
        """The slot's index, which is 0 if all are taken, and its cells."""
        text = msgspec.msgpack.encode(occupant)
        with self._lock:
            index = self._free.pop() if self._free else int(self._used[0]) + 1
            if index >= _SLOTS:
                return 0, spare_cells()
            self._used[0] = max(self._used[0], index)
            self._serial += 1
            serial = self._serial
        start = index * _SLOT_BYTES + _CELL_BYTES
        self._bytes[start : start + len(text)] = text
        cells = self._cells(index)
        cells[LENGTH] = len(text)
        cells[ACTIVITIES] = cells[PASSIVES] = cells[ORDERS] = 0
        cells[SERIAL] = serial
        return index, cells

    def give_up(self, index: int) -> None:
        if index:
            self._cells(index)[SERIAL] = 0
            self._free.append(index)

    def taken(self) -> Iterator[tuple[int, float]]:
        """The index and serial of each slot in use."""
        for index in range(1, int(self._used[0]) + 1):
            if serial := self._cells(index)[SERIAL]:
                yield index, serial

    def read(self, index: int, serial: float) -> tuple[Occupant, "Cells[float]"] | None:
        """None if the slot changed hands during the reading."""
        cells, start = self._cells(index), index * _SLOT_BYTES + _CELL_BYTES
        text = bytes(self._bytes[start : start + int(cells[LENGTH])])
        with suppress(msgspec.DecodeError):
            if cells[SERIAL] == serial:
                return msgspec.msgpack.decode(text, type=Occupant), cells
        return None

    def _cells(self, index: int) -> "Cells[float]":
        return self._bytes[index * _SLOT_BYTES : index * _SLOT_BYTES + _CELL_BYTES].cast("d")


def slot_path(folder: Path, pid: int) -> Path:
    return folder / f"{pid}-{time.monotonic_ns()}.slots"


def stack_path(folder: Path, pid: int) -> Path:
    """Where a process writes its stacks when it is asked to."""
    return folder / f"{pid}.stack"
