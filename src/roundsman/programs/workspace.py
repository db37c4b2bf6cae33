"""Changes to the files of a workspace, as a sign that a silent program is at work."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import watchfiles
from pathspec import GitIgnoreSpec
from watchfiles._rust_notify import RustNotify

from roundsman.core.text import decode_text

log = logging.getLogger("roundsman")

EVERY = 0.5
"""Seconds over which changes are gathered into one report."""
MOST_PATHS = 20
_MOST_EXAMINED = 2000
_LARGEST_IGNORE_FILE = 256 * 1024


class Workspace:
    """Has no thread of its own, so it suits every pool: the system gathers changes until `changes` asks for them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        above = [self._folder, *self._folder.parents]
        self._top = next((each for each in above if (each / ".git").exists()), self._folder)
        self._is_notable = watchfiles.DefaultFilter()
        self._asked_at = time.monotonic()
        self._watcher: RustNotify | None = None
        try:
            # Not `watchfiles.watch`, which logs every batch, ignored files too; and a task's log records are activity.
            self._watcher = RustNotify([str(self._folder)], False, False, 300, True, True)
        except (OSError, RuntimeError) as error:
            self._give_up(error)

    def changes(self) -> list[str]:
        """Some of the files that have changed since the last answer, leaving out those that git would ignore."""
        if not self._watcher or time.monotonic() < self._asked_at + EVERY:
            return []
        self._asked_at = time.monotonic()
        try:
            batch = self._watcher.watch(1, 1, 1, None)
        except (OSError, RuntimeError) as error:
            self._give_up(error)
            return []
        if batch == "signal":
            raise KeyboardInterrupt
        rules = cache(_read_rules)
        found: set[str] = set()
        for change, name in list(batch)[:_MOST_EXAMINED] if isinstance(batch, set) else ():
            path = Path(name)
            if path.is_relative_to(self._folder) and not path.is_dir():
                inside = str(path.relative_to(self._folder))
                if self._is_notable(watchfiles.Change(change), inside) and not self._is_ignored(path, rules):
                    found.add(inside)
            if len(found) == MOST_PATHS:
                break
        return sorted(found)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _give_up(self, error: Exception) -> None:
        log.warning("Changes in %s will not count as activity: %s", self._folder, error)
        self.close()

    def _is_ignored(self, path: Path, rules: Callable[[Path], GitIgnoreSpec]) -> bool:
        """The nearest file of rules that mentions the path decides."""
        sources = [(folder, ".gitignore") for folder in path.parents if folder.is_relative_to(self._top)]
        for folder, name in [*sources, (self._top, ".git/info/exclude")]:
            if (ignored := rules(folder / name).check_file(path.relative_to(folder)).include) is not None:
                return ignored
        return False


def _read_rules(file: Path) -> GitIgnoreSpec:
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= _LARGEST_IGNORE_FILE:
            return GitIgnoreSpec.from_lines(decode_text(file.read_bytes(), "replace").splitlines())
    return GitIgnoreSpec.from_lines([])
