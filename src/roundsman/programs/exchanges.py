"""Carries out one exchange with an agent CLI: starts it, passes on what it reports, and sees it end."""

import math
import signal
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from roundsman.agents.base import UNDER_RUN_AGENT, Exchange, Turn
from roundsman.agents.reports import Report
from roundsman.programs.json_lines import JsonLines
from roundsman.programs.reporting import ProgramReporter, Tail

TIME_TO_EXIT = 5.0
"""For a CLI that has said its last word, or has been interrupted, to save its session and exit by itself."""
TIME_TO_RECOVER = 15.0
"""For a readable line to follow one that was too long."""
_STDERR_KEPT = 16 * 1024


class Exit(NamedTuple):
    status: int
    stderr: str
    lines: JsonLines
    interrupted: bool


def run_exchange(
    program_reporter: ProgramReporter,
    exchange: Exchange,
    take: Callable[[Iterable[Report]], None],
    interrupt: str | None = None,
) -> Exit:
    """With `interrupt`, that signal is sent when a compaction is asked for."""
    lines, stderr = JsonLines(), Tail(_STDERR_KEPT)
    interrupted, deadline = False, math.inf
    with program_reporter.start(exchange.command, exchange.env | {UNDER_RUN_AGENT: "1"}) as child:
        child.send(_unsent(exchange), last=not exchange.holds_input)
        for output in program_reporter.follow(child):
            for stream, data in output:
                if stream == "stderr":
                    stderr.add(data)
                else:
                    _read_output(exchange, lines, data, take)
            child.send(_unsent(exchange), last=exchange.over)
            if interrupt and program_reporter.compaction and not (interrupted or exchange.over):
                interrupted = True
                child.interrupt(signal.Signals[interrupt])

            patience = TIME_TO_EXIT if interrupted or exchange.over else TIME_TO_RECOVER if lines.overlong else None
            deadline = min(deadline, time.monotonic() + patience) if patience else math.inf
            if patience:
                program_reporter.alive()
            if time.monotonic() > deadline:
                child.end()
        _read_output(exchange, lines, b"\n", take)
    return Exit(-9 if child.status is None else child.status, stderr.text(), lines, interrupted)


def _read_output(exchange: Exchange, lines: JsonLines, data: bytes, take: Callable[[Iterable[Report]], None]) -> None:
    for record in lines.feed(data):
        take(exchange.read(record))
    if lines.overlong and isinstance(exchange, Turn):
        # So long a line was a call's result, and the call would stay open for want of it.
        take(exchange.close())


def _unsent(exchange: Exchange) -> bytes:
    text, exchange.unsent = exchange.unsent, ""
    return text.encode(errors="replace")
