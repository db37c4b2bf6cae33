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
    Owner,
    SlotContents,
    SlotTable,
    spare_cells,
)
from roundsman.store.nodes.heartbeats import Parents

_LINEAGE_SHARE = 0.005
"""The share of a core that may go to noting who descends from whom."""

log = logging.getLogger("roundsman")


@dataclass(eq=False)
class LocalAttempt:
    contents: SlotContents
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
    stack: str | None = None
    explained: bool = False
    """The worker has been told why it was stopped."""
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
        delivery = self.contents.delivery
        return Event(event_id="", ts=at, kind=kind, dispatch_id=delivery.id, attempt=delivery.attempt)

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
                event.step, event.passive = self.contents.step, counter == PASSIVES
                self._told[counter] = total
                yield event


class LocalAttempts:
    def __init__(self, table: SlotTable, main_pid: int) -> None:
        self._table, self._main_pid = table, main_pid
        self._processes: dict[Owner, psutil.Process | None] = {}
        self._attempts: dict[tuple[int, float] | str, LocalAttempt] = {}
        self._slotless: dict[str, LocalAttempt] = {}
        """By token. Another thread adds to it."""
        self._waiting: dict[str, list[str]] = {}
        """By token, as in `Waiting`. Another thread changes it."""
        self._warned = False
        self._lineage_due = 0.0

    def __iter__(self) -> Iterator[LocalAttempt]:
        """Attempts and their steps."""
        return iter(list(self._attempts.values()))

    def without_steps(self) -> list[LocalAttempt]:
        return [attempt for attempt in self._attempts.values() if attempt.contents.step is None]

    def scan(self) -> list[LocalAttempt]:
        """Bring the list up to date. Returns those that have left their slots."""
        before = self._attempts.copy()
        found: dict[tuple[int, float] | str, LocalAttempt] = {}
        owners = self._table.owners()
        self._processes = {owner: self._processes.get(owner) or processes.find(owner[0]) for owner in owners}
        for owner, indices in owners.items():
            process = self._processes[owner]
            # In this order, or a process could take a slot and die between the two looks.
            ended = not psutil.pid_exists(owner[0])
            taken = list(self._table.taken(indices))
            condition = processes.condition(process) if taken else "alive"
            for index, serial in taken:
                if attempt := before.pop((index, serial), None) or self._meet(index, serial, process):
                    attempt.condition = condition
                    found[index, serial] = attempt
            if ended and not taken:
                self._table.release(indices)
        for token, attempt in self._slotless.copy().items():
            before.pop(token, None)
            attempt.condition = processes.condition(attempt.process)
            found[token] = attempt
        self._attempts = found
        for attempt in before.values():
            if attempt.contents.step is None:
                self._waiting.pop(attempt.contents.delivery.token, None)
        return list(before.values())

    def note_slotless(self, contents: SlotContents, *, running: bool) -> None:
        if ended := self._slotless.pop(contents.delivery.token, None):
            ended.cells[SERIAL] = 0
        if not running:
            return
        attempt = LocalAttempt(contents, spare_cells(), 1, processes.find(contents.pid), shared=True, slotless=True)
        attempt.cells[SERIAL] = attempt.serial
        self._slotless[contents.delivery.token] = attempt
        if not self._warned:
            self._warned = True
            log.warning("Roundsman has no shared memory left for some tasks; they run, but a hang in one is not found")

    def note_waiting(self, token: str, queues: list[str]) -> None:
        if queues:
            self._waiting[token] = queues
        else:
            self._waiting.pop(token, None)

    def parents(self) -> Parents | None:
        waiting = self._waiting.copy()
        alive = (each.contents.delivery for each in self.without_steps() if each.condition != "dead")
        parents = [delivery for delivery in alive if delivery.token in waiting]
        sent_to = {queue for each in parents for queue in waiting[each.token]}
        tasks = {each.task for each in parents}
        return Parents(count=len(parents), tasks=sorted(tasks), sent_to=sorted(sent_to)) if parents else None

    def forget(self, dead: LocalAttempt) -> None:
        """Clear the slots of an attempt whose process has died."""
        for attempt in self._attempts.values():
            if attempt.contents.delivery.token == dead.contents.delivery.token and attempt.present:
                attempt.cells[SERIAL] = 0
        self._slotless.pop(dead.contents.delivery.token, None)

    def note_lineage(self) -> None:
        """Once its parent dies a process cannot be traced, so who started what is noted while they live."""
        began = time.monotonic()
        if began < self._lineage_due or not self._attempts:
            return
        spent = time.process_time()
        children: dict[int, list[psutil.Process]] = {}
        for process in processes.descendants(filter(None, [processes.find(self._main_pid)])):
            with suppress(psutil.Error):
                children.setdefault(process.ppid(), []).append(process)
        for attempt in self.without_steps():
            direct = children.get(attempt.contents.pid, [])
            found = [each for each in direct if processes.started_since(each, attempt.contents.started)]
            for process in found:
                found += children.get(process.pid, [])
            attempt.family = {each for each in attempt.family if each.is_running()}
            attempt.family.update(each for each in found if each.pid != os.getpid())
        self._lineage_due = began + max(0.2, (time.process_time() - spent) / _LINEAGE_SHARE)

    def _meet(self, index: int, serial: float, process: psutil.Process | None) -> LocalAttempt | None:
        read = self._table.read(index, serial)
        return read and LocalAttempt(read[0], read[1], serial, process, shared=read[0].pid == self._main_pid)
