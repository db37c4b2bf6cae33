"""A subprocess whose pipes never block us, and whose descendants end with it."""

import fcntl
import os
import selectors
import signal
import subprocess
import termios
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Literal, Self

import psutil

from roundsman.node import processes

Stream = Literal["stdout", "stderr", "terminal"]
Output = list[tuple[Stream, bytes]]

_CHUNK = 1024 * 1024
_CENSUS_EVERY = 2.0
_DYING = 5.0


class Child:
    """With `terminal`, its input is a terminal at which nobody types. Otherwise it is a pipe, for `send`."""

    def __init__(self, command: Sequence[str], cwd: Path, env: Mapping[str, str], *, terminal: bool = False) -> None:
        # A name of its own, so that a program started inside another carries both marks.
        self._mark = f"ROUNDSMAN_PROGRAM_{os.urandom(6).hex().upper()}"
        with ExitStack() as cleanup:
            self._selector = cleanup.enter_context(selectors.DefaultSelector())
            stdin = self._open_terminal(cleanup) if terminal else subprocess.PIPE
            self._process = subprocess.Popen(
                command,
                cwd=cwd,
                env={**env, self._mark: "1"},
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=partial(_prepare, terminal) if terminal or _ignores_interrupts() else None,
            )
            self._cleanup = cleanup.pop_all()
        for name in ("stdin", "stdout", "stderr"):
            if pipe := getattr(self._process, name):
                os.set_blocking(self._cleanup.enter_context(pipe).fileno(), False)
                if name != "stdin":
                    self._selector.register(pipe.fileno(), selectors.EVENT_READ, name)
        self._family = {leader} if (leader := processes.find(self._process.pid)) else set()
        self._counted_at = time.monotonic()
        self._frozen: set[psutil.Process] = set()
        self._unsent = bytearray()
        self._last_sent = False
        self._ended = False
        self.survivors: list[str] = []
        """The names of the descendants that were still running when the grace given to `end` was over."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            self.end()

    @property
    def status(self) -> int | None:
        """None while it runs; the negative of a signal that ended it."""
        return self._process.poll()

    def send(self, data: bytes, *, last: bool) -> None:
        """Queue input, which `read` writes as the child takes it."""
        self._unsent += data
        self._last_sent |= last

    def read(self, timeout: float) -> Output:
        """What it has written, waiting for that at most `timeout`."""
        self._write()
        if time.monotonic() > self._counted_at + _CENSUS_EVERY:
            self._note_descendants()
        output: Output = []
        if not self._selector.get_map():
            time.sleep(min(timeout, 0.01))
            return output
        for key, _ in self._selector.select(min(timeout, 0.002) if self._unsent else timeout):
            with suppress(BlockingIOError):
                if data := os.read(key.fd, _CHUNK):
                    output.append((key.data, data))
                else:
                    self._selector.unregister(key.fd)
        return output

    def interrupt(self, number: signal.Signals) -> None:
        if number == signal.SIGKILL:
            self.end()
        else:
            self._note_descendants()
            self._signal_group(number)

    def freeze(self) -> None:
        if not self._frozen:
            self._frozen = self._processes()
            processes.send(self._frozen, signal.SIGSTOP)

    def thaw(self) -> None:
        processes.send(self._frozen, signal.SIGCONT)
        self._frozen = set()

    def end(self, grace: float = 0) -> None:
        """Kill whatever is left of it. What it had written can still be read."""
        if not self._ended:
            if grace:
                self.survivors = _names(processes.outlive(self._processes(), grace))
            _end_and_wait(self._processes())
            self._signal_group(signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_DYING)
            self._ended = True

    def _open_terminal(self, cleanup: ExitStack) -> int:
        ours, theirs = os.openpty()
        # Their end stays open here too: once it is closed everywhere, reading ours is an error.
        cleanup.callback(os.close, theirs)
        cleanup.callback(os.close, ours)
        os.set_blocking(ours, False)
        self._selector.register(ours, selectors.EVENT_READ, "terminal")
        return theirs

    def _write(self) -> None:
        pipe = self._process.stdin
        if pipe is None or pipe.closed:
            self._unsent.clear()
            return
        try:
            if self._unsent:
                del self._unsent[: os.write(pipe.fileno(), self._unsent[:_CHUNK])]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent.clear()
        if self._last_sent and not self._unsent:
            pipe.close()

    def _note_descendants(self) -> None:
        """Remember its descendants while they still have parents, since one may clear its environment."""
        living = {process for process in self._family if process.is_running()}
        self._family = living | processes.descendants(living)
        self._counted_at = time.monotonic()

    def _processes(self) -> set[psutil.Process]:
        self._note_descendants()
        return self._family | processes.marked(lambda environment: self._mark in environment)

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


def _names(running: list[psutil.Process]) -> list[str]:
    names = set()
    for process in running:
        with suppress(psutil.NoSuchProcess):
            names.add(process.name())
    return sorted(names)


def _end_and_wait(doomed: set[psutil.Process]) -> None:
    """Once this returns, none of them writes to a file again."""
    doomed = doomed | processes.descendants(doomed)
    processes.end(doomed)
    processes.outlive(doomed, _DYING)


def _ignores_interrupts() -> bool:
    """Celery's pool processes do, and a program would inherit that."""
    return signal.getsignal(signal.SIGINT) == signal.SIG_IGN


def _prepare(terminal: bool) -> None:
    """Runs between fork and exec."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if terminal:
        # A password is asked for at the controlling terminal, not on standard input.
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
