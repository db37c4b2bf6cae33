"""The processes behind a tmux pane: which has the keyboard, and which must end with its agent."""

import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from roundsman.node import processes
from roundsman.runtimes.terminals.captures import TerminalError
from roundsman.runtimes.terminals.tmux_client import Pane

SHELLS = frozenset({"sh", "ash", "bash", "dash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh", "nu", "pwsh", "elvish"})

_DYING = 5.0
_CLOCK_SLACK = 0.05


def server_lives(pid: int) -> bool:
    with suppress(psutil.Error):
        server = psutil.Process(pid)
        return processes.condition(server) != "dead" and server.name().startswith("tmux")
    return False


def family(pane: Pane) -> list[psutil.Process]:
    """The pane's own process first. Empty if it has ended, or if its id is one of another container's."""
    with suppress(psutil.Error):
        root = psutil.Process(int(pane.pane_pid))
        if not pane.dead and root.ppid() == int(pane.pid):
            return [root, *root.children(recursive=True)]
    return []


def foreground(pane: Pane) -> Literal["shell", "script", "program"]:
    name = pane.pane_current_command
    if name not in SHELLS:
        return "program"
    with suppress(psutil.Error, OSError):
        members = family(pane)
        if any(processes.condition(each) == "stopped" for each in members):
            raise TerminalError("its agent has been stopped, as by Ctrl-Z; bring it back with fg")
        shells = [each for each in members if each.name() in SHELLS]
        # A wrapper or a subshell lends its name to the agent that it waits for.
        groups = _foreground_group(pane) or {os.getpgid(each.pid) for each in shells}
        in_front = [each for each in members if os.getpgid(each.pid) in groups]
        if any(each not in shells for each in in_front):
            return "program"
        if in_front:
            return "shell" if all(map(_is_interactive, in_front)) else "script"
    return "program"


def _foreground_group(pane: Pane) -> set[int]:
    """Empty where there is no /proc to say."""
    with suppress(OSError):
        return {int(Path("/proc", pane.pane_pid, "stat").read_bytes().rpartition(b")")[2].split()[5])}
    return set()


def _is_interactive(process: psutil.Process) -> bool:
    return process.name() in SHELLS and all(word.startswith("-") for word in process.cmdline()[1:])


def agent_of(pane: Pane) -> tuple[float, str | None]:
    """When what runs in the pane began, and its PATH. In a bare shell, that is whatever begins from now on."""
    members = family(pane)
    with suppress(psutil.Error):
        if members and _is_interactive(members[0]):
            named = [each for each in members[0].children() if each.name() == pane.pane_current_command]
            jobs = named or members[0].children()
            if not jobs or foreground(pane) == "shell":
                return time.time(), members[0].environ().get("PATH")
            members = [max(jobs, key=psutil.Process.create_time)]
        if members:
            return members[0].create_time(), members[0].environ().get("PATH")
    return time.time(), None


def holds_us(pane: Pane) -> bool:
    return any(each.pid == os.getpid() for each in family(pane))


def strays(socket: str, server: int, pane_id: str, since: float) -> set[psutil.Process]:
    """What the pane has started since its agent began, even if that has left its session and lost its parent."""

    def from_the_pane(environment: Mapping[str, str]) -> bool:
        return environment.get("TMUX_PANE") == pane_id and environment.get("TMUX", "").startswith(f"{socket},{server},")

    found = set()
    for process in processes.marked(from_the_pane) - set(psutil.Process().parents()):
        with suppress(psutil.Error):
            # A tmux server that was started from the pane holds other work.
            if process.create_time() >= since - _CLOCK_SLACK and not server_lives(process.pid):
                found.add(process)
    return found


def end(doomed: set[psutil.Process], grace: float) -> None:
    """Returns only once they are all gone."""
    doomed = doomed | processes.descendants(doomed)
    if grace:
        processes.send(doomed, signal.SIGTERM)
        processes.outlive(doomed, grace)
    processes.end(doomed)
    if left := processes.outlive(doomed, _DYING):
        raise TerminalError(f"process {left[0].pid} of its last attempt cannot be ended; end it by hand")
