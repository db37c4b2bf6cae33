"""`run_command`: any program, with its output as activity and its prompts as stalls."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC
from pathlib import Path
from typing import Any

from roundsman.core.events.redaction import redact
from roundsman.core.rules.screens import STALLS, STILL_FOR, read_screen
from roundsman.errors import BadInput, CommandError
from roundsman.node.context import host_name
from roundsman.programs.child import Child
from roundsman.programs.reporting import ProgramReporter, Tail, Word, as_words

LARGEST_OUTPUT = 8 * 1024 * 1024
QUIET_BEFORE_PROMPT = 1.0
_SCREEN = 4096


@dataclass(frozen=True)
class CommandResult:
    returncode: int
    stdout: str
    stderr: str
    truncated: bool = False
    """Only the last 8 MiB of a stream were kept."""

    def __json__(self) -> dict[str, Any]:
        """Lets a task return this."""
        return asdict(self)


def run_command(
    command: Iterable[Word],
    *,
    cwd: Word | None = None,
    env: Mapping[str, str] | None = None,
    input: str | bytes | None = None,
    check: bool = True,
    watch: bool | None = None,
) -> CommandResult:
    """Run a program to its end, with no shell, and then end whatever it has left running.

    `env` adds to the environment. With `check`, a status other than 0 raises `CommandError`. With `watch`, which is
    the default when `cwd` is given, changes to files there count as activity too.
    """
    words = as_words(command, "the command")
    if not words:
        raise BadInput("the command is empty; give the program and its arguments")
    stdout, stderr = Tail(LARGEST_OUTPUT), Tail(LARGEST_OUTPUT)
    # Where nobody would hear of a prompt, it gets the end of its input instead of a wait.
    with (
        ProgramReporter(cwd, env, watch) as program_reporter,
        _start(program_reporter, words, input is None and program_reporter.reporter.steered) as child,
    ):
        child.send(input.encode() if isinstance(input, str) else input or b"", last=True)
        prompt = _PromptDetector(program_reporter)
        for output in program_reporter.follow(child):
            for stream, data in output:
                (stdout if stream == "stdout" else stderr).add(data)
                prompt.note_output(data)
                program_reporter.alive()
            prompt.report_if_waiting()
        prompt.note_output(b"")
    status = -9 if child.status is None else child.status
    result = CommandResult(status, stdout.text(), stderr.text(), stdout.cut or stderr.cut)
    if check and status:
        raise _failure(Path(words[0]).name, result)
    return result


def _start(program_reporter: ProgramReporter, words: list[str], terminal: bool) -> Child:
    try:
        return program_reporter.start(words, terminal=terminal)
    except OSError as error:
        raise CommandError(
            f"cannot start {words[0]!r:.200} on {host_name()}: {error.strerror}; install it, or check PATH there"
        ) from None


def _failure(program: str, result: CommandResult) -> CommandError:
    status = result.returncode
    how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    last_line = redact((result.stderr.strip() or result.stdout.strip())[-4000:]).rpartition("\n")[2]
    error = CommandError(f"{program} {how}" + (f": {' '.join(last_line.split()):.300}" if last_line else ""))
    error.returncode, error.stdout, error.stderr = status, result.stdout, result.stderr
    return error


class _PromptDetector:
    """Reports the prompt at which the output has come to rest, and the end of that wait."""

    def __init__(self, program_reporter: ProgramReporter) -> None:
        self._program_reporter = program_reporter
        self._screen = Tail(_SCREEN)
        self._look_at = math.inf
        self._output_at = 0.0
        self._waiting = False

    def note_output(self, data: bytes) -> None:
        self._screen.add(data)
        self._output_at = time.monotonic()
        self._look_at = self._output_at + QUIET_BEFORE_PROMPT
        if self._waiting:
            self._waiting = False
            self._program_reporter.emit("dispatch.resumed", step=None)

    def report_if_waiting(self) -> None:
        if time.monotonic() < self._look_at or self._program_reporter.reporter.dispatch_id is None:
            return
        text, still_at = self._screen.text(), self._output_at + STILL_FOR
        mid_line, rested = not text.endswith(("\n", "\r")), time.monotonic() >= still_at
        self._look_at = still_at if mid_line and not rested else math.inf
        reading = read_screen(text, time.time(), UTC, still=mid_line and rested)
        # Only an agent's own error channel can park an account.
        if reading.state in STALLS and reading.state != "usage_limit":
            self._waiting, self._look_at = True, math.inf
            self._program_reporter.emit(
                "dispatch.waiting_for_input", step=None, status=reading.state, detail=reading.evidence
            )
