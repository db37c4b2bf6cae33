"""Attempts that are workers of an Orca orchestration. A watch is on the task, and so on its newest dispatch."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from roundsman.agents.base import Terminal
from roundsman.core.rules.screens import Rules
from roundsman.errors import BadInput
from roundsman.runtimes.terminals.captures import Capture, TerminalError
from roundsman.runtimes.terminals.keyboard import InputBlocked, Keyboard
from roundsman.runtimes.terminals.orca_client import LOOKING, Orca, OrcaDispatch, OrcaError, field_of
from roundsman.runtimes.terminals.restart_commands import not_allowed
from roundsman.runtimes.terminals.runtime import Target, TerminalRuntime
from roundsman.store.ledger import watches
from roundsman.store.ledger.rows import Row

_ENDED = ("terminal_gone", "terminal_exited", "terminal_not_found")
_AT_ONCE = 8


class OrcaTarget(Target, kw_only=True):
    task: str
    terminal: str
    """Empty while a retry has yet to be given one."""
    dispatch: str
    """Orca's id for it, which a retry changes."""
    worktree: str | None = None
    supervised: bool = True
    """Orca started its terminal, and so can stop it and retry."""

    def moved_to(self, newest: OrcaDispatch) -> "OrcaTarget":
        known = self.terminal if newest.id == self.dispatch else ""
        return replace(self, dispatch=newest.id, terminal=newest.assignee_handle or known)


def capture_worker(orca: Orca, task: str, terminal: str) -> tuple[OrcaDispatch | None, Capture]:
    """At that terminal, with the heartbeat and the outcome of the task's newest dispatch."""
    try:
        newest = _newest(orca, task)
    except TerminalError as error:
        return None, Capture(terminal, failure=str(error))
    return newest, _capture_of(orca, newest, terminal)


class OrcaRuntime(TerminalRuntime):
    @property
    def _orca(self) -> Orca:
        return Orca(self.store.settings.orca.executable)

    @property
    def _coordinator(self) -> str | None:
        return self.store.settings.orca.coordinator or os.environ.get("ORCA_TERMINAL_HANDLE")

    def locate(self, task: str, terminal: str, agent: str | None) -> OrcaTarget:
        """The target for a new watch."""
        newest = self._orca.newest_dispatch(task)
        if newest is None:
            raise BadInput(f"Orca has no dispatch for task {task}; `orca orchestration task-list` names its tasks")
        if newest.assignee_handle not in (None, terminal):
            raise BadInput(f"Orca has task {task} in terminal {newest.assignee_handle}, not {terminal}; watch that one")
        return self._placed(OrcaTarget(agent=agent, task=task, terminal=terminal, dispatch=newest.id))

    def capture(self, rows: Sequence[Row]) -> list[Capture]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(self._capture, rows))

    def keyboard(self, row: Row, terminal: Terminal) -> Keyboard:
        return _OrcaKeyboard(self._orca, _target(row), self.rules(), self.store.now)

    @staticmethod
    def names_a_restart(row: Row) -> bool:
        return bool(_target(row).agent) and _target(row).supervised

    @staticmethod
    def facts(row: Row) -> list[tuple[str, str]]:
        target = _target(row)
        return [("Terminal", f"{target.terminal}, on {row.host}"), ("Orca's task", target.task)]

    def cannot_restart(self, row: Row) -> str | None:
        target = _target(row)
        if not target.agent:
            return "it is watched with no --agent for Orca to retry it with, so it is left as it is"
        if not target.supervised:
            return "Orca can neither stop nor retry a plain dispatch, so it is left as it is"
        if not self._coordinator:
            return "a retry must come from the run's coordinator; set coordinator under [orca]"
        return not_allowed(self.store.settings, [target.agent])

    def end_worker(self, row: Row) -> None:
        orca, target = self._orca, _target(row)
        newest = _newest(orca, target.task)
        if newest.id != target.dispatch or newest.status == "completed":
            return
        try:
            stopped = orca.call("orchestration", "worker-stop", "--dispatch", target.dispatch)
        except OrcaError as error:
            # Orca can say this after it has ended the process.
            if error.code not in ("dispatch_inactive", "dispatch_not_found"):
                raise
            stopped = {}
        closed = stopped.get("processAction") == "closed_agent_terminal" and stopped.get("state") != "stop_unknown"
        if target.terminal and not closed and not _read_terminal(orca, target.terminal).gone:
            _close(orca, target.terminal)

    def start_worker(self, row: Row) -> Target:
        orca, target = self._orca, _target(row)
        newest = _newest(orca, target.task)
        if newest.id != target.dispatch or newest.status == "completed":
            return target.moved_to(newest)
        if why := self.cannot_restart(row):
            raise TerminalError(why)
        retry = ["--task", target.task, "--retry-of", target.dispatch, "--agent", target.agent or ""]
        place = ["--worktree", f"id:{target.worktree}"] if target.worktree else []
        started = orca.call("orchestration", "worker-start", *retry, *place, "--from", self._coordinator or "")
        newest = _newest(orca, target.task)
        if newest.id == target.dispatch:
            stage = started.get("failedStage") or started.get("stage")
            raise TerminalError(f"Orca did not start its retry, and got as far as {stage!s:.60}")
        return target.moved_to(newest)

    def _capture(self, row: Row) -> Capture:
        orca, target = self._orca, _target(row)
        try:
            newest = _newest(orca, target.task)
        except TerminalError as error:
            return Capture(target.terminal, failure=str(error))
        if (moved := target.moved_to(newest)) != target:
            if moved.dispatch != target.dispatch:
                watches.forget(self.store, row.id)
            watches.retarget(self.store, row, self._placed(moved).encoded())
        capture = _capture_of(orca, newest, moved.terminal)
        with suppress(TerminalError):
            # Its dispatch may have completed, or been retried, between the two calls.
            if not capture.gone or _newest(orca, target.task) == newest:
                return capture
        return Capture(capture.handle, failure="it changed while it was being read")

    def _placed(self, target: OrcaTarget) -> OrcaTarget:
        """A retry inherits no worktree, and once the terminal has closed there is nobody to ask."""
        with suppress(TerminalError):
            shown = self._orca.call("orchestration", "worker-show", "--dispatch", target.dispatch, timeout=LOOKING)
            plain = shown.get("worker", {}) is None or field_of(shown, "worker", "state") == "unsupervised"
            target = replace(target, supervised=not plain)
        with suppress(TerminalError):
            listed = self._orca.call("terminal", "list", timeout=LOOKING).get("terminals")
            for each in listed if isinstance(listed, list) else ():
                if field_of(each, "handle") == target.terminal and each.get("worktreeId"):
                    target = replace(target, worktree=str(each["worktreeId"]))
        return target


class _OrcaKeyboard(Keyboard):
    def __init__(self, orca: Orca, target: OrcaTarget, rules: Rules, clock: Callable[[], float]) -> None:
        super().__init__(rules, clock)
        self._orca, self._terminal = orca, target.terminal

    def capture(self) -> Capture:
        return _read_terminal(self._orca, self._terminal)

    def interrupt(self) -> None:
        # Orca interrupts with Ctrl-C, which ends an agent that is not at work.
        if self.unblocked_screen()[0] == "working":
            self._send("--interrupt")

    def draft(self, text: str) -> bool:
        return False

    def submit(self, text: str) -> None:
        self._send("--text", text, "--enter")

    def _send(self, *what: str) -> None:
        try:
            sent = self._orca.call("terminal", "send", "--terminal", self._terminal, *what)
        except OrcaError as error:
            raise InputBlocked(str(error)) if error.code == "agent_prompt_blocked" else error from None
        if field_of(sent, "send", "accepted") is False:
            raise InputBlocked(f"Orca would not type into it ({field_of(sent, 'send', 'refusedReason')!s:.60})")


def _target(row: Row) -> OrcaTarget:
    return msgspec.json.decode(row.target or "", type=OrcaTarget)


def _newest(orca: Orca, task: str) -> OrcaDispatch:
    newest = orca.newest_dispatch(task)
    if newest is None:
        raise TerminalError(f"Orca has no dispatch for task {task}")
    return newest


def _capture_of(orca: Orca, newest: OrcaDispatch, terminal: str) -> Capture:
    why = f": {newest.last_failure}" if newest.last_failure and newest.status != "completed" else ""
    capture = Capture(terminal, gone=f"Orca shows its dispatch as {newest.status}{why}")
    if newest.status == "completed":
        capture.ending = "completed"
    elif newest.status == "circuit_broken":
        capture.ending = "failed"
    elif newest.status != "failed":
        capture = _read_terminal(orca, terminal)
    elif newest.last_failure == "stopped":
        capture.ending = "stopped"
    capture.heartbeat = newest.last_heartbeat_at
    return capture


def _read_terminal(orca: Orca, terminal: str) -> Capture:
    if not terminal:
        # Orca would take whichever terminal is active.
        return Capture(None, failure="Orca has yet to give its dispatch a terminal")
    try:
        output = orca.read(terminal)
    except TerminalError as error:
        ended = isinstance(error, OrcaError) and error.code in _ENDED
        return Capture(terminal, gone=str(error)) if ended else Capture(terminal, failure=str(error))
    if output.status == "exited":
        return Capture(terminal, gone="its terminal has exited")
    if output.status != "running":
        return Capture(terminal, failure="Orca cannot tell whether its terminal is running")
    return Capture(terminal, "\n".join(output.tail), scrolled=str(output.latest_cursor))


def _close(orca: Orca, terminal: str) -> None:
    """A stop can fence a worker and leave it running, and two must never share a worktree."""
    try:
        closed = orca.call("terminal", "close", "--terminal", terminal)
    except OrcaError as error:
        if error.code in _ENDED:
            return
        raise
    if field_of(closed, "close", "ptyStopVerdict"):
        raise TerminalError(f"Orca cannot confirm that terminal {terminal} has ended; close it by hand")
