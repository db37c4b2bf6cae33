"""The `orca` command, with `--json`."""

import subprocess
from typing import Any, TypeVar

import msgspec

from roundsman.core.events.records import Record
from roundsman.core.text import decode_text
from roundsman.runtimes.terminals.captures import TerminalError

LOOKING = 8.0
ACTING = 70.0
"""Orca's client gives up by itself after 60 s."""

_HAS_NO_SCREEN = ("invalid_argument", "incompatible_runtime")
"""How a client, and a host, from before Orca 1.4.187 refuse `--screen`."""

_Result = TypeVar("_Result")


class OrcaError(TerminalError):
    """Orca itself refused, with this `code`."""

    code = ""


class OrcaDispatch(Record):
    """What Orca calls a dispatch."""

    id: str
    status: str
    assignee_handle: str | None = None
    last_heartbeat_at: Any = None
    last_failure: str | None = None


class Output(Record):
    status: str = "unknown"
    tail: list[str] = []
    latest_cursor: Any = msgspec.field(default=None, name="latestCursor")
    source: str | None = None


class _ErrorBody(Record):
    code: str = ""
    message: str = ""


class _Response(Record):
    ok: bool
    result: dict[str, Any] | None = None
    error: _ErrorBody | None = None


class Orca:
    def __init__(self, executable: str) -> None:
        self._executable = executable

    def newest_dispatch(self, task: str) -> OrcaDispatch | None:
        """None for a task that Orca does not know, or has never handed out."""
        row = self.call("orchestration", "dispatch-show", "--task", task, timeout=LOOKING).get("dispatch")
        return None if row is None else _read(row, OrcaDispatch)

    def read(self, terminal: str) -> Output:
        """The screen as it is drawn. Where Orca cannot give that, its output, in which repaints pile up."""
        try:
            screen = self._read_terminal(terminal, "--screen")
            if screen.source != "screen-unavailable":
                return screen
        except OrcaError as error:
            if error.code not in _HAS_NO_SCREEN:
                raise
        # A read by cursor would leave out the unfinished last line, where a prompt sits.
        return self._read_terminal(terminal)

    def _read_terminal(self, terminal: str, *options: str) -> Output:
        result = self.call("terminal", "read", "--terminal", terminal, *options, timeout=LOOKING)
        return _read(result.get("terminal"), Output)

    def call(self, *arguments: str, timeout: float = ACTING) -> dict[str, Any]:
        """The `result`. The exit status is passed over, since it can be 1 beside a result."""
        what = f"orca {' '.join(arguments[:2])}"
        try:
            line = [self._executable, *arguments, "--json"]
            done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
            response = msgspec.json.decode(decode_text(done.stdout, "replace"), type=_Response)
        except subprocess.TimeoutExpired:
            raise TerminalError(f"{what} did not answer within {timeout:.0f} s") from None
        except FileNotFoundError:
            raise TerminalError(f"{self._executable} is not on the PATH; set executable under [orca]") from None
        except (msgspec.DecodeError, RecursionError):
            raise TerminalError(f"{what} exited with status {done.returncode}, and its answer cannot be read") from None
        except (OSError, ValueError) as error:
            raise TerminalError(f"{self._executable} cannot be run: {error}") from None
        if not response.ok:
            refusal = response.error or _ErrorBody()
            refused = OrcaError(f"{what} failed: {refusal.code:.60} ({refusal.message:.200})")
            refused.code = refusal.code
            raise refused
        return response.result or {}


def field_of(result: object, *path: str) -> Any:
    """None where it is absent: the shapes of results differ between builds."""
    for name in path:
        result = result.get(name) if isinstance(result, dict) else None
    return result


def _read(value: object, kind: type[_Result]) -> _Result:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise TerminalError(f"Orca's answer cannot be read: {error!s:.120}") from None
