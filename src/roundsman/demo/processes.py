"""The demo's processes and its folder, none of which outlasts it."""

import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from roundsman.cli import children
from roundsman.errors import RoundsmanError
from roundsman.node.processes import outlive, send

TIMEOUT = 120.0
"""Only a failure waits this long for anything."""
_POLL = 0.2
_NOT_INHERITED = ("ROUNDSMAN_", "CELERY_", "FLOWER_", "DJANGO_SETTINGS_MODULE")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_T = TypeVar("_T")


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


class Process:
    """Leads a session of its own, so that Ctrl-C reaches the demo alone."""

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self.name = name
        self.needed = True
        """The demo cannot go on without it."""
        self._log = folder / f"{name}.log"
        self._descendants: set[psutil.Process] = set()
        environment = os.environ | {"TMPDIR": str(folder), "C_FORCE_ROOT": "1", "PYTHONUNBUFFERED": "1"}
        with self._log.open("wb") as log:
            options = {"stdout": log, "stderr": log, "cwd": folder, "env": environment, "start_new_session": True}
            try:
                self._child = children.start(command, **options)
            except OSError as error:
                raise RoundsmanError(f"cannot run {command[0]}: {error.strerror}; mend or remove it") from None
        self.pid = self._child.pid

    @property
    def ended(self) -> bool:
        return self._child.poll() is not None

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self) -> RoundsmanError:
        last = self.output().strip().rpartition("\n")[2] or "it said nothing"
        return RoundsmanError(f"the demo's {self.name} ended with status {self._child.returncode}: {last:.300}")

    def note_descendants(self) -> None:
        """A node's sidecar leaves the group, and cannot be traced once its worker is dead."""
        with suppress(psutil.Error):
            if not self.ended:
                self._descendants.update(psutil.Process(self.pid).children(recursive=True))

    def kill(self) -> None:
        """Its whole group, which is stopped first so that it starts nothing unseen."""
        self.needed = False
        if not self.ended:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGSTOP)
                self.note_descendants()
                os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def reap_descendants(self) -> None:
        """After `kill`: wait for what it had started. A sidecar leaves by itself, unless it is still starting."""
        for timeout in (3.0, 10.0):
            send(outlive(self._descendants, timeout), signal.SIGKILL)


class DemoProcesses:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._started: list[Process] = []
        self.signalled: int | None = None

    def start(self, name: str, *command: str) -> Process:
        self._started.append(Process(name, list(command), self.folder))
        return self._started[-1]

    def start_module(self, name: str, *arguments: str) -> Process:
        return self.start(name, sys.executable, "-m", *arguments)

    def start_redis(self, program: str | None) -> str:
        """Its URL. With no program it is fakeredis."""
        tries_left = 3
        while True:
            port = str(free_port())
            if program:
                server = self.start("redis", program, "--bind", "127.0.0.1", "--port", port, "--save", "")
            else:
                server = self.start_module("redis", "roundsman.demo.fake_redis", port)
            if self._listens(server):
                return f"redis://127.0.0.1:{port}/0"
            if not (tries_left := tries_left - 1):
                raise server.failure()

    def _listens(self, server: Process) -> bool:
        """By its own word: had another server taken the port meanwhile, that one would answer a ping."""
        server.needed = False
        self.until(lambda: server.ended or "Ready to accept" in server.output(), "Redis to start")
        server.needed = not server.ended
        return server.needed

    def until(self, condition: Callable[[], _T | None], what: str) -> _T:
        deadline = time.monotonic() + TIMEOUT
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise RoundsmanError(f"the demo waited {TIMEOUT:.0f} s for {what}; is the machine overloaded?")
            self.pause()
        return value

    def pause(self) -> None:
        """The one place at which a signal ends the demo, so that none cuts a start or the clearing up in two."""
        time.sleep(_POLL)
        if self.signalled:
            raise Interrupted(self.signalled)
        for process in self._started:
            if process.needed and process.ended:
                raise process.failure()

    def kill_all(self) -> None:
        """Redis goes last, since a sidecar that cannot reach it lingers."""
        servers = [each for each in self._started if each.name == "redis"]
        for batch in ([each for each in self._started if each not in servers], servers):
            for process in batch:
                process.kill()
            for process in batch:
                process.reap_descendants()


@contextmanager
def demo_processes() -> Iterator[DemoProcesses]:
    for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="roundsman-demo-") as folder:
        processes = DemoProcesses(Path(folder))
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _: setattr(processes, "signalled", number))
        try:
            yield processes
        finally:
            processes.kill_all()


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
