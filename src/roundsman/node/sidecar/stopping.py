"""How a sidecar ends a fenced attempt: it takes the stack, kills what it started, lets it unwind, and kills it."""

import os
import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from roundsman.core.events.records import Event, Kind
from roundsman.core.events.redaction import redact
from roundsman.node import processes
from roundsman.node.channel import Channel, Interrupt
from roundsman.node.context import ATTEMPT_VARIABLE, STACK_SIGNAL, marker_of, marks_attempt
from roundsman.node.sidecar.local_attempts import Ward, Wards
from roundsman.node.stack_files import stack_path
from roundsman.settings import Settings

UNWINDING = 3.0
"""How long an attempt has to unwind. It is then interrupted again, in case an inner block holds up the outer ones."""
LAST_CHANCE = 0.5
"""From that second interruption to the kill. `nodes.STOP_WAIT` must outlast both."""
_STACK_WAIT = 0.3
_MOST_FRAMES = 20
_WORKERS_OWN = re.compile(
    r'^  File ".*(roundsman/node/(task/fence|task/claim|celery_internals)|celery/app/trace)\.py"', re.MULTILINE
)


class Stopper:
    def __init__(
        self,
        settings: Settings,
        folder: Path,
        pool: str,
        channel: Channel,
        wards: Wards,
        report: Callable[[Event], None],
    ) -> None:
        self._settings, self._folder, self._channel, self._wards, self._report = (
            settings,
            folder,
            channel,
            wards,
            report,
        )
        self._greenlets = pool in ("gevent", "eventlet")

    def interrupt(self, wards: Sequence[Ward]) -> None:
        """Have each begin to unwind, unless it has been told to already."""
        wards = [ward for ward in wards if not ward.interrupted_at and ward.condition != "dead"]
        if not wards:
            return
        for ward in wards:
            ward.interrupted_at = time.monotonic()
            # The threads and solo pools cannot be interrupted, so there is nothing to wait for.
            ward.killed = ward.shared and not self._greenlets
        doomed = family_of(wards, self._settings)
        for ward in wards:
            children = set() if ward.shared else processes.children_since(ward.process, ward.occupant.started)
            doomed |= children if ward.present else set()
        # Their work stops before a lock is released. They die only afterwards, or the task would go on without them.
        frozen = processes.freeze(doomed)
        try:
            for ward in wards:
                ward.fence()
                ward.interrupted_at = time.monotonic()
            stacks = _take_stacks(wards, self._folder, self._channel)
        finally:
            processes.send(frozen, signal.SIGKILL)
        for ward, stack in stacks.items():
            event = ward.event(Kind.STACK, time.monotonic())
            event.detail = stack
            self._report(event)

    def unwinding(self) -> list[Ward]:
        return [ward for ward in self._wards if ward.interrupted_at and not ward.killed and not ward.dead_at]

    def kill_overdue(self) -> None:
        now, overdue = time.monotonic(), []
        for ward in self.unwinding():
            waited = now - (ward.interrupted_at or now)
            if ward.interrupted_twice and waited > LAST_CHANCE:
                ward.killed = True
                overdue.append(ward)
            elif waited > UNWINDING:
                ward.interrupted_at, ward.interrupted_twice = now, True
                if ward.shared:
                    self._channel.send(Interrupt(ward.occupant.ticket.token))
                elif ward.process and ward.present:
                    processes.send([ward.process], STACK_SIGNAL)
        if overdue:
            kill(overdue, self._settings)


def _take_stacks(wards: Sequence[Ward], folder: Path, channel: Channel) -> dict[Ward, str]:
    """Only for fenced attempts: the signal can cut short a system call, which would be meddling with any other."""
    # A frozen worker would take the signal only on waking, with all its threads in motion.
    wards = [ward for ward in wards if not (ward.shared and ward.condition == "stopped")]
    for ward in wards:
        with suppress(OSError):  # The sweeper warns of a folder that is of no use.
            os.truncate(stack_path(folder, ward.occupant.pid), 0)
    # A worker's own thread reads its neighbours' frames safely. It cannot run while the GIL is held, and just then the
    # signal is safe too, for no other thread is moving.
    shared = [ward for ward in wards if ward.shared]
    for ward in shared:
        channel.send(Interrupt(ward.occupant.ticket.token))
    stacks = _collect(shared, folder)
    rest = [ward for ward in wards if ward not in stacks and ward.process and ward.present]
    for ward in rest:
        assert ward.process is not None
        processes.send([ward.process], STACK_SIGNAL)
        if not ward.shared:
            processes.send([ward.process], signal.SIGCONT)
    return stacks | _collect(rest, folder)


def kill(wards: Sequence[Ward], settings: Settings) -> None:
    doomed = family_of(wards, settings)
    for ward in wards:
        if ward.process and not ward.shared:
            # Stopped first, it cannot move on to another task between this look at its slot and the kill.
            processes.send([ward.process], signal.SIGSTOP)
            if ward.present:
                doomed |= processes.children_since(ward.process, ward.occupant.started)
                processes.send([ward.process], signal.SIGKILL)
                ward.condition = "dead"
            else:
                processes.send([ward.process], signal.SIGCONT)
    processes.end(doomed)


def family_of(wards: Sequence[Ward], settings: Settings) -> set[psutil.Process]:
    """What these attempts started. In a shared process, whose child is whose is known only by the marker."""
    markers = {marker_of(settings, ward.occupant.ticket) for ward in wards}
    found = processes.marked(lambda environment: environment.get(ATTEMPT_VARIABLE) in markers)
    for ward in wards:
        if not ward.shared or ward.condition == "dead":
            found |= ward.family
    return found


def end_earlier_attempts(settings: Settings, dispatch_id: str, up_to: int) -> None:
    """End what these attempts left on this host, in case their sidecar died with them."""
    processes.end(
        processes.marked(lambda found: marks_attempt(settings, found.get(ATTEMPT_VARIABLE, ""), dispatch_id, up_to))
    )


def end_subprocesses(environment: Mapping[str, str]) -> None:
    """End what an attempt has started, from inside its own process."""
    processes.end(processes.marked(lambda found: environment.items() <= found.items()))


def _collect(wards: Sequence[Ward], folder: Path) -> dict[Ward, str]:
    stacks: dict[Ward, str] = {}
    seen: dict[Ward, str | None] = {}
    deadline = time.monotonic() + _STACK_WAIT
    while len(stacks) < len(wards) and time.monotonic() < deadline:
        time.sleep(0.002)
        for ward in wards:
            # A dump is written piecemeal, and is whole once it has stopped growing.
            stack = _read_stack(stack_path(folder, ward.occupant.pid), ward.occupant.thread)
            if stack and stack == seen.get(ward):
                stacks[ward] = stack
            seen[ward] = stack
    return stacks


def _read_stack(path: Path, thread: int) -> str | None:
    with suppress(OSError):
        for block in path.read_text(errors="replace").split("\n\n"):
            head, _, frames = block.strip().partition("\n")
            if f"{thread:x} " in head and frames:
                own = (_WORKERS_OWN.split(frames)[0] or frames).splitlines()[:_MOST_FRAMES]
                return redact("\n".join(["Stack (most recent call first):", *own]))
    return None
