"""The attempts in a sidecar's care, as it sees them from outside: through their slots and the process table."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from roundsman.core.events import Event, Kind
from roundsman.node import processes
from roundsman.node.slots import (
    ACTIVE_AT,
    ACTIVITIES,
    FENCED_SERIAL,
    ORDERS,
    PASSIVE_AT,
    PASSIVES,
    SERIAL,
    Cells,
    Occupant,
    SlotFile,
    stack_path,
)

_LINEAGE_SHARE = 0.005
"""The share of a core that may go to noting who descends from whom."""


@dataclass(eq=False)
class Ward:
    occupant: Occupant
    cells: "Cells[float]"
    serial: float
    process: psutil.Process | None
    shared: bool
    """It runs in the worker's main process, beside others, and so cannot be killed."""
    condition: str = "alive"
    family: set[psutil.Process] = field(default_factory=set)
    order: str = ""
    fenced_at: float | None = None
    dead_at: float | None = None
    _told: dict[int, float] = field(default_factory=dict)

    @property
    def present(self) -> bool:
        return self.cells[SERIAL] == self.serial

    def alert(self) -> None:
        """Have the task look at its orders in its next call to `run`."""
        if self.present:
            self.cells[ORDERS] += 1

    def fence(self) -> None:
        self.fenced_at = self.fenced_at or time.monotonic()
        if self.present:
            self.cells[FENCED_SERIAL] = self.serial
        self.alert()

    def event(self, kind: str, at: float) -> Event:
        ticket = self.occupant.ticket
        return Event(event_id="", ts=at, kind=kind, dispatch_id=ticket.id, attempt=ticket.attempt)

    def activity(self) -> Iterator[Event]:
        """What it has counted since it was last asked."""
        for counter, clock in ((ACTIVITIES, ACTIVE_AT), (PASSIVES, PASSIVE_AT)):
            total, at = self.cells[counter], self.cells[clock]
            if total > self._told.get(counter, 0) and self.present:
                event = self.event(Kind.ACTIVITY, at)
                event.count = int(total - self._told.get(counter, 0))
                event.step, event.passive = self.occupant.step, counter == PASSIVES
                self._told[counter] = total
                yield event


class Wards:
    def __init__(self, folder: Path, main_pid: int) -> None:
        self._folder, self._main_pid = folder, main_pid
        self._files: dict[str, tuple[SlotFile, psutil.Process | None]] = {}
        self._wards: dict[tuple[str, int, float], Ward] = {}
        self._lineage_due = 0.0

    def __iter__(self) -> Iterator[Ward]:
        """Attempts and their steps."""
        return iter(list(self._wards.values()))

    def attempts(self) -> list[Ward]:
        return [ward for ward in self._wards.values() if ward.occupant.step is None]

    def scan(self) -> list[Ward]:
        """Bring the list up to date. Returns those that have left their slots."""
        self._open_new_files()
        before, self._wards = self._wards, {}
        for name, (file, process) in list(self._files.items()):
            taken = list(file.taken())
            condition = processes.condition(process) if taken else "alive"
            for index, serial in taken:
                ward = before.pop((name, index, serial), None) or self._meet(file, index, serial, process)
                if ward:
                    ward.condition = condition
                    self._wards[name, index, serial] = ward
            if not taken and not (process and psutil.pid_exists(process.pid)):
                self._close(name)
        return list(before.values())

    def forget(self, dead: Ward) -> None:
        """Clear the slots of an attempt whose process has died."""
        for ward in self._wards.values():
            if ward.occupant.ticket.token == dead.occupant.ticket.token:
                ward.cells[SERIAL] = 0

    def note_lineage(self) -> None:
        """Once its parent dies a process cannot be traced, so who started what is noted while they live."""
        began = time.monotonic()
        if began < self._lineage_due or not self._wards:
            return
        spent = time.process_time()
        children: dict[int, list[psutil.Process]] = {}
        for process in processes.descendants(filter(None, [processes.find(self._main_pid)])):
            with suppress(psutil.Error):
                children.setdefault(process.ppid(), []).append(process)
        for ward in self.attempts():
            direct = children.get(ward.occupant.pid, [])
            found = [each for each in direct if processes.started_since(each, ward.occupant.started)]
            for process in found:
                found += children.get(process.pid, [])
            ward.family = {each for each in ward.family if each.is_running()}
            ward.family.update(each for each in found if each.pid != os.getpid())
        self._lineage_due = began + max(0.2, (time.process_time() - spent) / _LINEAGE_SHARE)

    def _open_new_files(self) -> None:
        with suppress(OSError):
            for entry in os.scandir(self._folder):
                if entry.name.endswith(".slots") and entry.name not in self._files:
                    # A file that is still being made is too short to map, and is met again at the next scan.
                    with suppress(OSError, ValueError):
                        self._files[entry.name] = SlotFile(Path(entry.path)), processes.find(_pid_of(entry.name))

    def _meet(self, file: SlotFile, index: int, serial: float, process: psutil.Process | None) -> Ward | None:
        read = file.read(index, serial)
        return read and Ward(read[0], read[1], serial, process, shared=read[0].pid == self._main_pid)

    def _close(self, name: str) -> None:
        del self._files[name]
        (self._folder / name).unlink(missing_ok=True)
        stack_path(self._folder, _pid_of(name)).unlink(missing_ok=True)


def _pid_of(file_name: str) -> int:
    return int(file_name.partition("-")[0])
