"""Finding and ending the processes that an attempt started, also those that left its session or lost their parent."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import psutil

_CLOCK_SLACK = 0.02
"""The kernel counts a process's start in ticks of 10 ms."""


def started_since(process: psutil.Process, moment: float) -> bool:
    """Whether it began at or after a moment of the monotonic clock."""
    now = psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.time()
    try:
        return process.create_time() >= now - (time.monotonic() - moment) - _CLOCK_SLACK
    except psutil.Error:
        return False


def descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in processes:
        if process not in found:
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
    return found


def children_since(parent: psutil.Process | None, moment: float) -> set[psutil.Process]:
    """Not those that an earlier task, or the parent's own start-up, left running."""
    with suppress(psutil.Error):
        return {child for child in (parent.children() if parent else ()) if started_since(child, moment)}
    return set()


def marked(matches: Callable[[Mapping[str, str]], bool]) -> set[psutil.Process]:
    """The processes whose environment carries a marker of ours."""
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and matches(process.environ()):
                found.add(process)
    return found


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    """psutil makes sure that each id still names the same process."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def end(processes: set[psutil.Process]) -> None:
    """Stop them all before killing any, so that none can start another in between."""
    send(freeze(processes), signal.SIGKILL)


def freeze(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Stop them and their descendants. All that were stopped."""
    stopped: set[psutil.Process] = set()
    while processes:
        send(processes, signal.SIGSTOP)
        stopped |= processes
        processes = descendants(processes) - stopped
    return stopped


def condition(process: psutil.Process | None) -> str:
    """`alive`, `stopped` or `dead`. One that a debugger holds is alive."""
    try:
        status = process.status() if process and process.is_running() else psutil.STATUS_DEAD
    except psutil.NoSuchProcess:
        return "dead"
    except psutil.Error:
        return "alive"
    if status in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE):
        return "dead"
    return "stopped" if status == psutil.STATUS_STOPPED else "alive"


def outlive(doomed: set[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait so long at most for them to die. Those that have not."""
    deadline = time.monotonic() + seconds
    while (left := [each for each in doomed if condition(each) != "dead"]) and time.monotonic() < deadline:
        time.sleep(0.005)
    return left


def find(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except psutil.Error:
        return None
