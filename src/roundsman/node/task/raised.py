"""A task's own exception in one redacted line: its class, its message, and where it was raised."""

import sysconfig
import traceback
from pathlib import Path

import celery

from roundsman.core.events.redaction import redact
from roundsman.errors import AgentError

LONGEST_MESSAGE = 160
_READ = 4000
"""Characters. A secret must be seen whole to be known for one."""
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_AROUND_A_TASK = (str(Path(__file__).parents[2]), str(Path(celery.__file__).with_name("app")))


def describe(error: object) -> str:
    """`error` may also be what a task has stored with the state FAILURE."""
    if isinstance(error, dict):
        said = error.get("exc_message", "")
        name, message = (
            str(error.get("exc_type", "FAILURE")),
            said[0] if isinstance(said, list | tuple) and said else said,
        )
    else:
        name, message = type(error).__name__ if isinstance(error, BaseException) else "FAILURE", error
    if isinstance(error, AgentError):
        name += f" ({error.reason})"
    return ": ".join(filter(None, (_one_line(name)[:60], _one_line(message)))) + _place(error)


def _one_line(value: object) -> str:
    try:
        text = "" if value is None else str(value)[:_READ]
    except Exception as error:
        return f"its text cannot be made ({type(error).__name__})"
    text = " ".join(redact(text.encode(errors="replace").decode()).split())
    return text if len(text) <= LONGEST_MESSAGE else f"{text[: LONGEST_MESSAGE - 1]}…"


def _place(error: object) -> str:
    """The innermost line of the user's own code; failing that, the innermost of all."""
    frames = [(each.f_code, line) for each, line in traceback.walk_tb(getattr(error, "__traceback__", None))]
    frames = [each for each in frames if not each[0].co_filename.startswith(_AROUND_A_TASK)]
    own = [each for each in frames if not each[0].co_filename.startswith((*_INSTALLED, "<"))]
    if not frames:
        return ""
    code, line = (own or frames)[-1]
    return f" ({_one_line(Path(code.co_filename).name)[:40]}:{line} in {code.co_name[:40]})"
