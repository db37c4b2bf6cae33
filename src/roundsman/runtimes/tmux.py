"""Attempts that run in a tmux pane which something else started."""

import os
import shlex
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from roundsman.agents.base import Terminal
from roundsman.core.events.redaction import redact
from roundsman.core.rules.screens import Rules
from roundsman.errors import BadInput
from roundsman.runtimes.terminals import pane_processes
from roundsman.runtimes.terminals.captures import Capture, TerminalError
from roundsman.runtimes.terminals.keyboard import InputBlocked, Keyboard
from roundsman.runtimes.terminals.restart_commands import not_allowed
from roundsman.runtimes.terminals.runtime import Target, TerminalRuntime
from roundsman.runtimes.terminals.tmux_client import NoPane, NoServer, Pane, Tmux, literal
from roundsman.settings import Settings
from roundsman.store.ledger import watches
from roundsman.store.ledger.rows import Row, read_row
from roundsman.store.ledger.watches import PaneName

STOP_GRACE = 3.0
_HISTORY = 2000
_SERVERS_AT_ONCE = 16


class PaneTarget(Target, kw_only=True):
    socket: str
    server: int
    server_began: str
    """With `server`, this tells the pane from one that a later server gives the same id."""
    pane: str
    session: str
    cwd: str
    since: float
    """When its agent began, by the host's clock."""
    token: str
    """Of this watch. It marks the commands that we start."""
    restart: list[str] = []
    path: str | None = None

    def is_served_by(self, pane: Pane) -> bool:
        return (int(pane.pid), pane.start_time) == (self.server, self.server_began)

    def moved_to(self, pane: Pane, since: float) -> "PaneTarget":
        return replace(self, server=int(pane.pid), server_began=pane.start_time, pane=pane.pane_id, since=since)

    def mark(self, attempt: int) -> str:
        return f"ROUNDSMAN_WATCH={self.token}.{attempt}."

    def cannot_restart(self, settings: Settings) -> str | None:
        if not self.restart:
            return "it is watched with no --restart command, so it is left as it is"
        if why := not_allowed(settings, self.restart):
            return why
        program = next((word for word in self.restart if "=" not in word), self.restart[0])
        if not Path(self.cwd).is_dir():
            return f"its folder {self.cwd} is gone, so it cannot be restarted"
        if not shutil.which(Path(self.cwd, program) if "/" in program else program, path=self.path):
            return f"its restart command cannot be run: {program!r:.80} is not a program on its PATH"
        return None


def capture_pane(name: str, socket: str | None = None) -> Capture:
    """At whatever has that name now."""
    try:
        return _capture_of(*Tmux(socket).find(name))
    except TerminalError as error:
        ended = isinstance(error, NoPane) or (isinstance(error, NoServer) and not error.missing)
        return Capture(name, gone=str(error)) if ended else Capture(name, failure=str(error))


class TmuxRuntime(TerminalRuntime):
    def locate(self, name: str, socket: str | None, host: str, agent: str | None, restart: list[str]) -> PaneTarget:
        """The target for a new watch."""
        try:
            pane, _ = Tmux(socket).find(name)
        except (NoPane, NoServer) as error:
            raise BadInput(
                f"{error}; `tmux list-panes -a` on {host} names its panes, and --socket its server"
            ) from None
        if pane_processes.holds_us(pane):
            raise BadInput(f"Roundsman itself runs in pane {pane.pane_id}; name the agent's pane")
        since, path = pane_processes.agent_of(pane)
        target = PaneTarget(
            agent=agent,
            socket=pane.socket_path,
            server=int(pane.pid),
            server_began=pane.start_time,
            pane=pane.pane_id,
            session=pane.session_name,
            cwd=pane.pane_current_path or str(Path.home()),
            since=since,
            token=uuid4().hex[:16],
            restart=restart,
            path=os.pathsep.join(dict.fromkeys([*(path.split(os.pathsep) if path else ()), *os.get_exec_path()])),
        )
        if restart and (why := target.cannot_restart(self.store.settings)):
            raise BadInput(f"{why}; give its full path")
        return target

    def watcher_of(self, host: str, target: PaneTarget) -> str | None:
        """The live dispatch that this pane is watched as."""
        named = watches.watcher_of(self.store, PaneName(host, target.pane, target.server))
        row = read_row(self.store, named) if named else None
        return row.id if row and not row.ended else None

    def capture(self, rows: Sequence[Row]) -> list[Capture]:
        targets, by_socket = [_target(row) for row in rows], defaultdict(list)
        for target in targets:
            by_socket[target.socket].append(target)
        with ThreadPoolExecutor(_SERVERS_AT_ONCE) as pool:
            found = dict(zip(by_socket, map(iter, pool.map(_capture_server, by_socket.values())), strict=True))
        captures = [next(found[target.socket]) for target in targets]
        for capture, heartbeat in zip(captures, watches.heartbeats(self.store, rows), strict=True):
            capture.heartbeat = heartbeat
        there = [
            (row, target) for row, target, capture in zip(rows, targets, captures, strict=True) if not capture.gone
        ]
        watches.name_panes(self.store, {_name(row, target): row for row, target in there})
        return captures

    def keyboard(self, row: Row, terminal: Terminal) -> Keyboard:
        return _PaneKeyboard(_target(row), terminal, self.rules(), self.store.now)

    @staticmethod
    def names_a_restart(row: Row) -> bool:
        return bool(_target(row).restart)

    @staticmethod
    def facts(row: Row) -> list[tuple[str, str]]:
        target = _target(row)
        return [
            ("Pane", f"{target.pane} in the tmux session {target.session}, on {row.host}"),
            ("Folder", target.cwd),
            ("Command", redact(shlex.join(target.restart)) or "none to restart it with"),
        ]

    def cannot_restart(self, row: Row) -> str | None:
        return _target(row).cannot_restart(self.store.settings)

    def let_go(self, row: Row) -> None:
        watches.unname_pane(self.store, _name(row, _target(row)), row.id)
        super().let_go(row)

    def end_worker(self, row: Row) -> None:
        target = _target(row)
        panes = _panes_at(target)
        successor = _started_as(panes, target, row.attempt)
        if successor and not row.ended:
            # A job that started it was cut off before it could say so, and had ended the old one first.
            return
        doomed = pane_processes.strays(target.socket, target.server, target.pane, target.since)
        for pane in filter(None, (_own_pane(panes, target), successor)):
            if not row.ended:
                Tmux(target.socket).run(["set-option", "-p", "-t", pane.pane_id, "remain-on-exit", "on"])
            members = pane_processes.family(pane)
            if not members and not pane.dead and not pane_processes.server_lives(int(pane.pid)):
                raise TerminalError("its processes are out of sight; run Roundsman outside a container on its host")
            doomed.update(members)
        pane_processes.end(doomed, STOP_GRACE if row.state == "stopped" else 0.0)

    def start_worker(self, row: Row) -> Target:
        target, began = _target(row), time.time()
        panes = _panes_at(target)
        pane = _started_as(panes, target, row.attempt)
        if pane is None:
            if why := self.cannot_restart(row):
                raise TerminalError(why)
            watches.unname_pane(self.store, _name(row, target), row.id)
            pane = _start(target, panes, row.attempt)
        elif members := pane_processes.family(pane):
            began = members[0].create_time()
        target = target.moved_to(pane, began)
        watches.name_panes(self.store, {_name(row, target): row})
        return target


class _PaneKeyboard(Keyboard):
    def __init__(self, target: PaneTarget, terminal: Terminal, rules: Rules, clock: Callable[[], float]) -> None:
        super().__init__(rules, clock)
        self._target, self._terminal, self._tmux = target, terminal, Tmux(target.socket)
        self._scrolled_back = False

    def capture(self) -> Capture:
        pane, screen = self._tmux.find(self._target.pane, _HISTORY)
        if not self._target.is_served_by(pane):
            raise TerminalError("its tmux server has ended")
        if pane.pane_synchronized == "1":
            raise InputBlocked("synchronize-panes is on, so keys would reach other panes too")
        self._scrolled_back = pane.pane_in_mode not in ("", "0")
        return _capture_of(pane, screen)

    def interrupt(self) -> None:
        self._press(self._terminal.interrupt_key)

    def draft(self, text: str) -> bool:
        buffer = f"roundsman-{self._target.token}"
        self._press(self._terminal.clear_key)
        paste = ["paste-buffer", "-p", "-d", "-b", buffer, "-t", self._target.pane]
        self._tmux.run(["load-buffer", "-b", buffer, "-"], paste, text=text)
        return True

    def submit(self, text: str) -> None:
        self._press("Enter")

    def _press(self, key: str) -> None:
        if self._scrolled_back:
            # In copy mode, tmux would take the key for itself.
            self._tmux.run(["send-keys", "-X", "-t", self._target.pane, "cancel"])
            self._scrolled_back = False
        self._tmux.run(["send-keys", "-t", self._target.pane, key])


def _target(row: Row) -> PaneTarget:
    return msgspec.json.decode(row.target or "", type=PaneTarget)


def _name(row: Row, target: PaneTarget) -> PaneName:
    return PaneName(row.host or "", target.pane, target.server)


def _capture_of(pane: Pane, screen: str) -> Capture:
    if pane.dead:
        status = f" with status {pane.pane_dead_status}" if pane.pane_dead_status else ""
        return Capture(pane.pane_id, gone=f"the process in its pane has ended{status}")
    try:
        foreground, mid_line = pane_processes.foreground(pane), pane.cursor_x != "0"
        return Capture(pane.pane_id, screen, foreground=foreground, scrolled=pane.history_size, mid_line=mid_line)
    except TerminalError as error:
        return Capture(pane.pane_id, failure=str(error))


def _capture_server(targets: Sequence[PaneTarget]) -> list[Capture]:
    try:
        panes, screens = Tmux(targets[0].socket).survey([target.pane for target in targets])
    except NoServer:
        panes, screens = {}, {}
    except TerminalError as error:
        return [Capture(target.pane, failure=str(error)) for target in targets]
    captures = []
    for target in targets:
        try:
            pane = _own_pane(panes, target)
        except TerminalError as error:
            captures.append(Capture(target.pane, failure=str(error)))
        else:
            what = "pane has been closed" if pane_processes.server_lives(target.server) else "tmux server has ended"
            captures.append(
                _capture_of(pane, screens[target.pane]) if pane else Capture(target.pane, gone=f"its {what}")
            )
    return captures


def _panes_at(target: PaneTarget) -> dict[str, Pane]:
    with suppress(NoServer):
        return Tmux(target.socket).survey()[0]
    return {}


def _own_pane(panes: dict[str, Pane], target: PaneTarget) -> Pane | None:
    """None only if it is certainly gone."""
    if panes and target.is_served_by(next(iter(panes.values()))):
        return panes.get(target.pane)
    if pane_processes.server_lives(target.server) and not any(
        int(pane.pid) == target.server for pane in panes.values()
    ):
        raise TerminalError(f"its tmux server has lost its socket; `kill -USR1 {target.server}` makes it a new one")
    return None


def _started_as(panes: dict[str, Pane], target: PaneTarget, attempt: int) -> Pane | None:
    """tmux keeps each pane's command, so starting an attempt and recording that are one step."""
    return next((pane for pane in panes.values() if target.mark(attempt) in pane.pane_start_command), None)


def _start(target: PaneTarget, panes: dict[str, Pane], attempt: int) -> Pane:
    tmux = Tmux(target.socket)
    # tmux gives a command of one argument to a shell. Behind `env` there are always more.
    command = ["-c", literal(target.cwd), "--", "env", target.mark(attempt), f"PATH={target.path}", *target.restart]
    if pane := _own_pane(panes, target):
        tmux.run(["respawn-pane", "-k", "-t", pane.pane_id, *command])
        return pane
    if any(pane.session_name == target.session for pane in panes.values()):
        return tmux.start("new-window", "-d", "-t", f"={target.session}:", *command)
    with suppress(OSError):
        Path(target.socket).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return tmux.start("new-session", "-d", "-s", literal(target.session), *command)
