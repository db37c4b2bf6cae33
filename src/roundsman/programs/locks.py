"""Lets the attempts on one host take turns. The system frees a lock when its process dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from roundsman.node.transcripts import state_folder
from roundsman.programs.reporting import TICK, ProgramReporter
from roundsman.settings import Settings
from roundsman.store.nodes.transcripts import digest_of


@contextmanager
def alone_with(settings: Settings, thing: str) -> Iterator[None]:
    folder = state_folder(settings, "locks")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / digest_of(thing)).open("a") as file:
        waiting = ProgramReporter(folder, None, False)
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting.rest(TICK)
        yield
