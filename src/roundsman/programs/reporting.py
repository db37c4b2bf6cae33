"""Ties the programs of one call to the attempt that made it: its reports, its orders and its workspace."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from roundsman.core.events.records import Kind, Verdict
from roundsman.errors import BadInput
from roundsman.node.context import host_name
from roundsman.node.task.reporter import Reporter, find_reporter
from roundsman.node.task.run import current_step
from roundsman.programs.child import Child, Output
from roundsman.programs.workspace import Workspace

Word = str | os.PathLike[str]

TICK = 0.1
_DRAINING = 2.0
_WATCH_AFTER = 0.3
"""To watch a folder is to walk all of it, which a quick command should not pay for."""


class ProgramReporter:
    def __init__(self, cwd: Word | None, env: Mapping[str, str] | None, watch: bool | None) -> None:
        self.reporter = find_reporter() or Reporter()
        self.cwd = Path(os.path.expanduser(cwd or ".")).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)
        if not self.cwd.is_dir():
            raise BadInput(f"{str(cwd)!r:.200} is not a folder on {host_name()}; create it, or give another cwd")
        if not all(isinstance(word, str) for pair in (env or {}).items() for word in pair):
            raise BadInput("env must map names to text; convert its values with str()")
        self.env = {**os.environ, **(env or {}), **self.reporter.environment, "PWD": str(self.cwd)}
        self.session_id: str | None = None
        self._step = current_step()
        self._alive_at = 0.0
        self.watches = self.reporter.dispatch_id is not None and (cwd is not None if watch is None else watch)
        self._workspace: Workspace | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._workspace:
            self._workspace.close()

    def start(self, command: Sequence[str], env: Mapping[str, str] = {}, *, terminal: bool = False) -> Child:
        self.reporter.obey()
        return Child(command, self.cwd, self.env | dict(env), terminal=terminal)

    def follow(self, child: Child, grace: float = 0) -> Iterator[Output]:
        """Its output, or nothing at each tick, until it has ended and so have its descendants, which get `grace`."""
        watch_from = time.monotonic() + _WATCH_AFTER
        while child.status is None:
            yield child.read(TICK)
            self.reporter.obey(child.freeze)
            child.thaw()
            if self.watches and not self._workspace and time.monotonic() > watch_from:
                self._workspace = Workspace(self.cwd)
            if self._workspace and (paths := self._workspace.changes()):
                self.emit("file.changed", paths=paths, passive=True)
        child.end(grace)
        # A descendant that we could not find may hold the pipes open, and write for ever.
        deadline = time.monotonic() + _DRAINING
        while (output := child.read(0)) and time.monotonic() < deadline:
            yield output

    def emit(self, kind: str, **fields: Any) -> None:
        self.reporter.emit(kind, **{"step": self._step, "session_id": self.session_id, **fields})

    def alive(self) -> None:
        """Reset the activity clock. It is cheap enough for every piece of output."""
        self.reporter.touch_passively()
        if self._step and time.monotonic() > self._alive_at + 1:
            self._alive_at = time.monotonic()
            self.emit(Kind.ACTIVITY, passive=True)

    @property
    def compaction(self) -> Verdict | None:
        """What a compaction is asked for on, unless it is asked of another step."""
        verdict = self.reporter.compaction
        return verdict if verdict and verdict.step in (None, self._step) else None

    def rest(self, seconds: float, *, until_compaction: bool = False) -> None:
        """Wait between two programs. It is our choice, so it is not held against the attempt."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (until_compaction and self.compaction):
            self.alive()
            time.sleep(TICK)
            self.reporter.obey()


def as_words(given: Iterable[Word], what: str) -> list[str]:
    """Arguments for a program, which no shell will see."""
    try:
        words = None if isinstance(given, str | bytes) else [os.fsdecode(word) for word in given]
    except TypeError:
        words = None
    if words is None or any("\0" in word for word in words):
        raise BadInput(f'{what} must be a list of words, such as ["--flag", "value"]; no shell splits it')
    return words


class Tail:
    """The end of a stream, in bounded memory."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept = bytearray()
        self.cut = False

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > self._size:
            self.cut = True
            del self._kept[: -self._size]

    def text(self) -> str:
        return self._kept.decode(errors="replace")
