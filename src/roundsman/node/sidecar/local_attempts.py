"""The attempts in a sidecar's care, as it sees them from outside: through their slots and the process table."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from roundsman.core.events.records import Event, Kind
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
    Owner,
    SlotTable,
    spare_cells,
)

_LINEAGE_SHARE = 0.005
"""The share of a core that may go to noting who descends from whom."""

log = logging.getLogger("roundsman")


@dataclass(eq=False)
class Ward:
    occupant: Occupant
    cells: "Cells[float]"
    serial: float
    process: psutil.Process | None
    shared: bool
    """It runs in the worker's main process, beside others, and so cannot be killed."""
    slotless: bool = False
    """Its activity cannot be read, and neither can whether its process has moved on. It is treated as shared."""
    condition: str = "alive"
    family: set[psutil.Process] = field(default_factory=set)
    order: str = ""
    forgotten: bool = False
    """Fleet state has lost what it reported."""
    fenced_at: float | None = None
    interrupted_at: float | None = None
    interrupted_twice: bool = False
    killed: bool = False
    """All that can be done to end it has been."""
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
        if self.slotless:
            # What cannot be seen must not pass for silence.
            event = self.event(Kind.ACTIVITY, time.monotonic())
            event.count, event.passive = 0, True
            yield event
        for counter, clock in ((ACTIVITIES, ACTIVE_AT), (PASSIVES, PASSIVE_AT)):
            total, at = self.cells[counter], self.cells[clock]
            if total > self._told.get(counter, 0) and self.present:
                event = self.event(Kind.ACTIVITY, at)
                event.count = int(total - self._told.get(counter, 0))
                event.step, event.passive = self.occupant.step, counter == PASSIVES
                self._told[counter] = total
                yield event


class Wards:
    def __init__(self, table: SlotTable, main_pid: int) -> None:
        self._table, self._main_pid = table, main_pid
        self._processes: dict[Owner, psutil.Process | None] = {}
        self._wards: dict[tuple[int, float] | str, Ward] = {}
        self._slotless: dict[str, Ward] = {}
        """By token. Another thread adds to it."""
        self._warned = False
        self._lineage_due = 0.0

    def __iter__(self) -> Iterator[Ward]:
        """Attempts and their steps."""
        return iter(list(self._wards.values()))

    def attempts(self) -> list[Ward]:
        return [ward for ward in self._wards.values() if ward.occupant.step is None]

    def scan(self) -> list[Ward]:
        """Bring the list up to date. Returns those that have left their slots."""
        before = self._wards.copy()
        found: dict[tuple[int, float] | str, Ward] = {}
        owners = self._table.owners()
        self._processes = {owner: self._processes.get(owner) or processes.find(owner[0]) for owner in owners}
        for owner, indices in owners.items():
            process = self._processes[owner]
            # In this order, or a process could take a slot and die between the two looks.
            ended = not psutil.pid_exists(owner[0])
            taken = list(self._table.taken(indices))
            condition = processes.condition(process) if taken else "alive"
            for index, serial in taken:
                if ward := before.pop((index, serial), None) or self._meet(index, serial, process):
                    ward.condition = condition
                    found[index, serial] = ward
            if ended and not taken:
                self._table.release(indices)
        for token, ward in self._slotless.copy().items():
            before.pop(token, None)
            ward.condition = processes.condition(ward.process)
            found[token] = ward
        self._wards = found
        return list(before.values())

    def note_slotless(self, occupant: Occupant, *, running: bool) -> None:
        if ended := self._slotless.pop(occupant.ticket.token, None):
            ended.cells[SERIAL] = 0
        if not running:
            return
        ward = Ward(occupant, spare_cells(), 1, processes.find(occupant.pid), shared=True, slotless=True)
        ward.cells[SERIAL] = ward.serial
        self._slotless[occupant.ticket.token] = ward
        if not self._warned:
            self._warned = True
            log.warning("Roundsman has no shared memory left for some tasks; they run, but a hang in one is not found")

    def forget(self, dead: Ward) -> None:
        """Clear the slots of an attempt whose process has died."""
        for ward in self._wards.values():
            if ward.occupant.ticket.token == dead.occupant.ticket.token and ward.present:
                ward.cells[SERIAL] = 0
        self._slotless.pop(dead.occupant.ticket.token, None)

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

    def _meet(self, index: int, serial: float, process: psutil.Process | None) -> Ward | None:
        read = self._table.read(index, serial)
        return read and Ward(read[0], read[1], serial, process, shared=read[0].pid == self._main_pid)
