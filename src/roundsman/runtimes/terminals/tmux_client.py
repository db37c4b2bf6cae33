"""The `tmux` command. Everything reaches it as an argument, and nothing passes through a shell."""

import re
import subprocess
from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import uuid4

from roundsman.runtimes.terminals.captures import TerminalError

TIMEOUT = 3.0
PANES_AT_ONCE = 100
"""tmux refuses a command line of over 16 KiB."""

Command = Sequence[str]


class NoServer(TerminalError):
    """Nothing listens at the socket. It is `missing` if no server has left one there."""

    missing = False


class NoPane(TerminalError):
    """The server has no pane of that name."""


class Pane(NamedTuple):
    """As tmux says it. Each field is named for its format variable."""

    socket_path: str
    pid: str
    start_time: str
    session_name: str
    window_name: str
    pane_id: str
    pane_pid: str
    pane_dead: str
    pane_dead_status: str
    pane_current_command: str
    pane_current_path: str
    pane_start_command: str
    pane_in_mode: str
    pane_synchronized: str
    history_size: str
    cursor_x: str

    @property
    def dead(self) -> bool:
        return self.pane_dead == "1"


def literal(text: str) -> str:
    """For an argument in which tmux expands formats, one of which runs a command."""
    return text.replace("#", "##")


class Tmux:
    """One server. With no socket it is the one that `tmux` would use here."""

    def __init__(self, socket: str | None = None) -> None:
        self._socket = socket
        self._fence = uuid4().hex[:12]
        self._format = "".join(f"#{{{name}}}{self._fence}," for name in Pane._fields)

    def run(self, *commands: Command, text: str = "") -> str:
        """The server carries them out in order, and stops at the first that fails."""
        output, error = self._call(commands, text)
        if error:
            raise error
        return output

    def start(self, *command: str) -> Pane:
        """Run a command that makes a pane."""
        return self._panes_in(self.run([command[0], "-P", "-F", self._format, *command[1:]]))[0]

    def find(self, name: str, history: int = 0) -> tuple[Pane, str]:
        """The pane that a tmux target names, and its screen."""
        if not name.strip() or len(name) > 255:
            raise NoPane("that is not the name of a pane; give one such as %3 or work:1.0")
        # Without this, tmux would take "work" for "worker-2" once "work" has gone.
        exact = f"={name}" if re.match(r"[^=$%@:][^:]*:", name) else name
        output = self.run(*self._capture(exact, history), ["display-message", "-p", "-t", exact, self._format])
        screen, _, described = output.partition(f"{self._fence}.\n")
        pane = self._panes_in(described)[0]
        if re.fullmatch(r"[^\d=$%@:.][^:.]*", name) and name not in (pane.session_name, pane.window_name):
            raise NoPane(f"tmux has no session or window named {name!r}")
        return pane, screen

    def survey(self, wanted: Collection[str] = ()) -> tuple[dict[str, Pane], dict[str, str]]:
        """Every pane by its id, and the screens of those wanted. While all are there, a hundred share one call."""
        panes: dict[str, Pane] = {}
        screens: dict[str, str] = {}
        left = list(dict.fromkeys(wanted))
        while left or not panes:
            batch = left[:PANES_AT_ONCE]
            listing = ["list-panes", "-a", "-F", self._format], ["display-message", "-p", f"{self._fence}."]
            output, error = self._call([*listing, *(each for pane in batch for each in self._capture(pane))])
            described, *captured = output.split(f"{self._fence}.\n")
            panes = {pane.pane_id: pane for pane in self._panes_in(described)}
            screens |= zip(batch, captured[:-1], strict=False)
            still = [pane for pane in left if pane in panes and pane not in screens]
            if error and (not captured or still == left):
                raise error
            if not still:
                break
            left = still
        return panes, screens

    def _capture(self, pane: str, history: int = 0) -> list[Command]:
        capture = ["capture-pane", "-p", "-J", "-S", str(-history), "-t", pane]
        return [capture, ["display-message", "-p", f"{self._fence}."]]

    def _panes_in(self, output: str) -> list[Pane]:
        *fields, _ = output.split(f"{self._fence},")
        size = len(Pane._fields)
        return [Pane(fields[at].lstrip("\n"), *fields[at + 1 : at + size]) for at in range(0, len(fields), size)]

    def _call(self, commands: Sequence[Command], text: str = "") -> tuple[str, TerminalError | None]:
        # An argument that ends in a semicolon would end its command, and make another of what follows.
        words = [each for command in commands for each in (";", *(re.sub(r";\Z", r"\\;", word) for word in command))]
        line = ["tmux", "-u", *(["-S", self._socket] if self._socket else []), *words[1:]]
        try:
            done = subprocess.run(line, input=text.encode(errors="replace"), capture_output=True, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise TerminalError(f"tmux did not answer within {TIMEOUT:.0f} s") from None
        except FileNotFoundError:
            raise TerminalError("tmux is not on the PATH; install it") from None
        except (OSError, ValueError) as error:
            raise TerminalError(f"tmux cannot be run: {error}") from None
        said = " ".join(done.stderr.decode(errors="replace").split())[:200]
        return done.stdout.decode(errors="replace"), _error(said) if done.returncode else None


def _error(said: str) -> TerminalError:
    if said.startswith("can't find"):
        return NoPane(f"tmux {said}")
    missing = said.startswith("error connecting") and "No such file" in said
    if missing or said.startswith("no server running"):
        error = NoServer(f"tmux says: {said}")
        error.missing = missing
        return error
    return TerminalError(f"tmux failed: {said or 'it gave no reason'}")
