"""Child processes that end with the command that started them, however it ends."""

import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

ROUNDSMAN = (sys.executable, "-m", "roundsman")
_SET_PARENT_DEATH_SIGNAL = 1

Child = subprocess.Popen[bytes]


def start(command: Sequence[str], **options: Any) -> Child:
    """On Linux the child is killed if we are. Call it from the main thread."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    tie = prctl and (lambda: prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL)))
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=tie, **options)


def end(children: Iterable[Child], grace: float = 10.0) -> None:
    running = [child for child in children if child.poll() is None]
    for child in running:
        child.terminate()
    deadline = time.monotonic() + grace
    for child in running:
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0.0, deadline - time.monotonic()))
        child.kill()
        child.wait()
