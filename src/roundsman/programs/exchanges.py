"""Carries out one exchange with an agent CLI: starts it, passes on what it reports, and sees it end."""

import math
import signal
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from roundsman.agents.base import UNDER_RUN_AGENT, Exchange, Turn
from roundsman.agents.reports import Report
from roundsman.node import processes
from roundsman.programs.json_lines import JsonLines
from roundsman.programs.reporting import ProgramReporter, Tail

TIME_TO_EXIT = 5.0
"""For a CLI that has said its last word, or has been interrupted, to save its session and exit by itself."""
TIME_TO_RECOVER = 15.0
"""For a readable line to follow one that was too long."""
TIME_TO_FOLLOW = 1.0
"""For a CLI's helpers, such as MCP servers, to exit once it has."""
_STDERR_KEPT = 16 * 1024


class Exit(NamedTuple):
    status: int
    stderr: str
    lines: JsonLines
    interrupted: bool
    survivors: list[str]
    """The names of the processes that outlived the CLI, and were ended."""


def run_exchange(
    program_reporter: ProgramReporter,
    exchange: Exchange,
    take: Callable[[Iterable[Report]], None],
    interrupt: str | None = None,
    background_timeout: float = TIME_TO_EXIT,
) -> Exit:
    """With `interrupt`, that signal is sent when a compaction is asked for. A CLI that `lingers` gets that timeout."""
    lines, stderr = JsonLines(), Tail(_STDERR_KEPT)
    interrupted, deadline, waited = False, math.inf, None
    turn = exchange if isinstance(exchange, Turn) else None
    exited: set[int] = set()
    with program_reporter.start(exchange.command, exchange.env | {UNDER_RUN_AGENT: "1"}) as child:
        child.send(_unsent(exchange), last=not exchange.holds_input)
        for output in program_reporter.follow(child, TIME_TO_FOLLOW if turn else 0):
            for stream, data in output:
                if stream == "stderr":
                    stderr.add(data)
                else:
                    _read_output(exchange, lines, data, take)
            child.send(_unsent(exchange), last=exchange.over)
            if turn and not turn.over:
                exited = _follow_background(turn, exited)
            if interrupt and program_reporter.compaction and not (interrupted or exchange.over):
                interrupted = True
                child.interrupt(signal.Signals[interrupt])

            patience = _patience(exchange, lines, interrupted, background_timeout)
            if patience != waited:
                deadline, waited = time.monotonic() + (patience or math.inf), patience
            if patience:
                program_reporter.alive()
            if time.monotonic() > deadline:
                exchange.over |= exchange.lingers
                child.end()
        _read_output(exchange, lines, b"\n", take)
    return Exit(-9 if child.status is None else child.status, stderr.text(), lines, interrupted, child.survivors)


def _patience(exchange: Exchange, lines: JsonLines, interrupted: bool, background_timeout: float) -> float | None:
    """How long the CLI may stay as it is, with no verdict, before it is ended."""
    if interrupted or exchange.over:
        return TIME_TO_EXIT
    if exchange.lingers:
        return max(background_timeout, TIME_TO_EXIT)
    return TIME_TO_RECOVER if lines.overlong else None


def _follow_background(turn: Turn, exited: set[int]) -> set[int]:
    """A CLI ends its commands after its last word. So one has ended by itself if it was gone before the last read."""
    for pid in exited:
        turn.background.pop(str(pid), None)
    turn.background_pids -= exited
    return {pid for pid in turn.background_pids if processes.condition(processes.find(pid)) == "dead"}


def _read_output(exchange: Exchange, lines: JsonLines, data: bytes, take: Callable[[Iterable[Report]], None]) -> None:
    for record in lines.feed(data):
        take(exchange.read(record))
    if lines.overlong and isinstance(exchange, Turn):
        # So long a line was a call's result, and the call would stay open for want of it.
        take(exchange.close())


def _unsent(exchange: Exchange) -> bytes:
    text, exchange.unsent = exchange.unsent, ""
    return text.encode(errors="replace")
