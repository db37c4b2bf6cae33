"""What a check of the set-up comes to."""

from typing import Literal

from msgspec import Struct

from roundsman.errors import RoundsmanError

Status = Literal["ok", "warning", "broken"]


class Finding(Struct):
    check: str
    status: Status
    message: str
    fix: str | None = None


def fine(check: str, message: str) -> Finding:
    return Finding(check, "ok", message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check, "warning", message, fix)


def broken(check: str, message: str, fix: str) -> Finding:
    return Finding(check, "broken", message, fix)


def refused(check: str, error: RoundsmanError) -> Finding:
    """Our errors and alarms give the cause, and then the fix."""
    return broken(check, *cause_and_fix(str(error)))


def cause_and_fix(said: str) -> tuple[str, str]:
    cause, _, fix = said.replace("; run `roundsman doctor`", "").rpartition("; ")
    return (cause, fix) if cause else (fix, "put that right, and run this again")
