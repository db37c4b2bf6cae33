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
from roundsman.node.channel import Channel, Interrupt, Stopped
from roundsman.node.context import ATTEMPT_VARIABLE, STACK_SIGNAL, marker_of, marks_attempt
from roundsman.node.incidents import Incident
from roundsman.node.sidecar.local_attempts import LocalAttempt, LocalAttempts
from roundsman.node.stack_files import stack_path
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import read_row

UNWINDING = 3.0
"""How long an attempt has to unwind. It is then interrupted again, in case an inner block holds up the outer ones."""
LAST_CHANCE = 0.5
"""From that second interruption to the kill. `wakeups.STOP_WAIT` must outlast both."""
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
        attempts: LocalAttempts,
        report: Callable[[Event], None],
    ) -> None:
        self._settings, self._folder, self._channel, self._attempts, self._report = (
            settings,
            folder,
            channel,
            attempts,
            report,
        )
        self._greenlets = pool in ("gevent", "eventlet")

    def interrupt(self, attempts: Sequence[LocalAttempt]) -> None:
        """Have each begin to unwind, unless it has been told to already."""
        attempts = [attempt for attempt in attempts if not attempt.interrupted_at and attempt.condition != "dead"]
        if not attempts:
            return
        for attempt in attempts:
            attempt.interrupted_at = time.monotonic()
            # The threads and solo pools cannot be interrupted, so there is nothing to wait for.
            attempt.killed = attempt.shared and not self._greenlets
        doomed = family_of(attempts, self._settings)
        for attempt in attempts:
            children = set() if attempt.shared else processes.children_since(attempt.process, attempt.contents.started)
            doomed |= children if attempt.present else set()
        # Their work stops before a lock is released. They die only afterwards, or the task would go on without them.
        frozen = processes.freeze(doomed)
        try:
            for attempt in attempts:
                attempt.fence()
                attempt.interrupted_at = time.monotonic()
            stacks = _take_stacks(attempts, self._folder, self._channel)
        finally:
            processes.send(frozen, signal.SIGKILL)
        for attempt, stack in stacks.items():
            event = attempt.event(Kind.STACK, time.monotonic())
            event.detail = attempt.stack = stack
            self._report(event)

    def tell_worker(self, store: Store, attempts: Sequence[LocalAttempt]) -> None:
        """Why each was fenced. The row says so until the next attempt ends, and that waits for this node's reply."""
        for attempt in attempts:
            if attempt.order in ("kill", "stop") and not attempt.explained:
                attempt.explained, delivery = True, attempt.contents.delivery
                row = read_row(store, delivery.id)
                if incident := Incident.of_stop(row, delivery, attempt.contents.started, attempt.stack):
                    self._channel.send(Stopped(delivery.token, incident))

    def unwinding(self) -> list[LocalAttempt]:
        return [
            attempt
            for attempt in self._attempts
            if attempt.interrupted_at and not attempt.killed and not attempt.dead_at
        ]

    def kill_overdue(self) -> None:
        now, overdue = time.monotonic(), []
        for attempt in self.unwinding():
            waited = now - (attempt.interrupted_at or now)
            if attempt.interrupted_twice and waited > LAST_CHANCE:
                attempt.killed = True
                overdue.append(attempt)
            elif waited > UNWINDING:
                attempt.interrupted_at, attempt.interrupted_twice = now, True
                if attempt.shared:
                    self._channel.send(Interrupt(attempt.contents.delivery.token, again=True))
                elif attempt.process and attempt.present:
                    processes.send([attempt.process], STACK_SIGNAL)
        if overdue:
            kill(overdue, self._settings)


def _take_stacks(attempts: Sequence[LocalAttempt], folder: Path, channel: Channel) -> dict[LocalAttempt, str]:
    """Only for fenced attempts: the signal can cut short a system call, which would be meddling with any other."""
    # A frozen worker would take the signal only on waking, with all its threads in motion.
    attempts = [attempt for attempt in attempts if not (attempt.shared and attempt.condition == "stopped")]
    for attempt in attempts:
        with suppress(OSError):  # The sweeper warns of a folder that is of no use.
            os.truncate(stack_path(folder, attempt.contents.pid), 0)
    # A worker's own thread reads its neighbours' frames safely. It cannot run while the GIL is held, and just then the
    # signal is safe too, for no other thread is moving.
    shared = [attempt for attempt in attempts if attempt.shared]
    for attempt in shared:
        channel.send(Interrupt(attempt.contents.delivery.token))
    stacks = _collect(shared, folder)
    rest = [attempt for attempt in attempts if attempt not in stacks and attempt.process and attempt.present]
    for attempt in rest:
        assert attempt.process is not None
        processes.send([attempt.process], STACK_SIGNAL)
        if not attempt.shared:
            processes.send([attempt.process], signal.SIGCONT)
    return stacks | _collect(rest, folder)


def kill(attempts: Sequence[LocalAttempt], settings: Settings) -> None:
    doomed = family_of(attempts, settings)
    for attempt in attempts:
        if attempt.process and not attempt.shared:
            # Stopped first, it cannot move on to another task between this look at its slot and the kill.
            processes.send([attempt.process], signal.SIGSTOP)
            if attempt.present:
                doomed |= processes.children_since(attempt.process, attempt.contents.started)
                processes.send([attempt.process], signal.SIGKILL)
                attempt.condition = "dead"
            else:
                processes.send([attempt.process], signal.SIGCONT)
    processes.end(doomed)


def family_of(attempts: Sequence[LocalAttempt], settings: Settings) -> set[psutil.Process]:
    """What these attempts started. In a shared process, whose child is whose is known only by the marker."""
    markers = {marker_of(settings, attempt.contents.delivery) for attempt in attempts}
    found = processes.marked(lambda environment: environment.get(ATTEMPT_VARIABLE) in markers)
    for attempt in attempts:
        if not attempt.shared or attempt.condition == "dead":
            found |= attempt.family
    return found


def end_earlier_attempts(settings: Settings, dispatch_id: str, up_to: int) -> None:
    """End what these attempts left on this host, in case their sidecar died with them."""
    processes.end(
        processes.marked(lambda found: marks_attempt(settings, found.get(ATTEMPT_VARIABLE, ""), dispatch_id, up_to))
    )


def end_subprocesses(environment: Mapping[str, str]) -> None:
    """End what an attempt has started, from inside its own process."""
    processes.end(processes.marked(lambda found: environment.items() <= found.items()))


def _collect(attempts: Sequence[LocalAttempt], folder: Path) -> dict[LocalAttempt, str]:
    stacks: dict[LocalAttempt, str] = {}
    seen: dict[LocalAttempt, str | None] = {}
    deadline = time.monotonic() + _STACK_WAIT
    while len(stacks) < len(attempts) and time.monotonic() < deadline:
        time.sleep(0.002)
        for attempt in attempts:
            # A dump is written piecemeal, and is whole once it has stopped growing.
            stack = _read_stack(stack_path(folder, attempt.contents.pid), attempt.contents.thread)
            if stack and stack == seen.get(attempt):
                stacks[attempt] = stack
            seen[attempt] = stack
    return stacks


def _read_stack(path: Path, thread: int) -> str | None:
    with suppress(OSError):
        for block in path.read_text(errors="replace").split("\n\n"):
            head, _, frames = block.strip().partition("\n")
            if f"{thread:x} " in head and frames:
                return tasks_own(frames)
    return None


def tasks_own(frames: str) -> str:
    """A stack, without the frames of the worker below the task."""
    own = (_WORKERS_OWN.split(frames)[0] or frames).splitlines()[:_MOST_FRAMES]
    return redact("\n".join(["Stack (most recent call first):", *own]))
