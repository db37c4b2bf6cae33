"""A node's temporary folder: one file for each process, to which it writes its stacks when it is asked to.

Nothing else is kept there, so a folder that is full or cannot be written costs only the stack in a verdict's evidence.
"""

import logging
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psutil

_SWEEP_EVERY = 1.0

log = logging.getLogger("roundsman")


def new_folder() -> Path:
    """Only its name. Each process makes it if it is not there, since a cleaner of old files may remove it."""
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError:
        parent = "/tmp"
    return Path(parent, f"roundsman-{uuid4().hex}").absolute()


def stack_path(folder: Path, pid: int) -> Path:
    return folder / f"{pid}.stack"


def open_own(folder: Path) -> int:
    """A descriptor for this process's stacks. The sidecar gives the one warning if it leads nowhere."""
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        return os.open(stack_path(folder, os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)


class Sweeper:
    """In the sidecar: removes the files of processes that have ended, and warns once if the folder is of no use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._due = 0.0
        self._warned = False

    def sweep(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SWEEP_EVERY
        try:
            for path in list(self._folder.iterdir()):
                if path.stem.isdecimal() and not psutil.pid_exists(int(path.stem)):
                    with suppress(FileNotFoundError):
                        path.unlink()
            trouble = self._trouble()
        except OSError as error:
            trouble = f"cannot be used ({error.strerror})"
        if trouble and not self._warned:
            self._warned = True
            log.warning(
                "Roundsman's temporary folder %s %s; tasks run and are supervised, but a verdict may show no stack. "
                "Make room there, or set TMPDIR",
                self._folder,
                trouble,
            )

    def _trouble(self) -> str | None:
        space = os.statvfs(self._folder)
        if (space.f_blocks and not space.f_bavail) or (space.f_files and not space.f_favail):
            return "is full"
        return None if os.access(self._folder, os.W_OK) else "cannot be written"
