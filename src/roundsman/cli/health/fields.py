"""Reads the values in an export, however they were spelled. Each reader takes a JSON value that is not blank."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from dateutil import parser

from roundsman.cli.health.export import Row
from roundsman.core.events.fields import read_text, read_time
from roundsman.errors import BadInput

_T = TypeVar("_T")

_BLANKS = frozenset({"", "null", "NULL", "None", "NaN", "NaT", "N/A", "n/a"})
_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "n": False, "off": False, "0": False}
_EARLIEST = 1e8
"""A smaller number is no epoch time but something else, such as 20260301 or a spreadsheet's count of days."""
_LONGEST_DATE = 80
_LARGEST_NUMBER = 1e12
_WRITE_A_TIME = "write it like 2026-03-01T10:00:05Z"
# JavaScript's "GMT+0200 (name)" is two hours east, where dateutil would follow POSIX and read it as west.
_ZONE_TRIMMINGS = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\s*\([^()]*\)$|(?<=[+-]\d{4}) [A-Z]{3,5}$")
_GROUPED = re.compile(r"\d{1,3}(?:[ _\u00a0\u202f]\d{3})+")


def field(row: Row, read: Callable[[Any], _T], *names: str) -> _T | None:
    """The first of those fields that holds something."""
    for name in names:
        value = row.get(name)
        if value is None or (type(value) is str and (value := value.strip()) in _BLANKS):
            continue
        try:
            return read(value)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
    return None


def text(value: object) -> str:
    try:
        return read_text(value)
    except BadInput:
        raise BadInput(f"{value!r:.40} is not text") from None


def name(value: object) -> str:
    # Half a surrogate pair is legal in JSON, but could not be printed.
    return unicodedata.normalize("NFC", text(value).encode(errors="replace").decode())


def message(value: object) -> str:
    """An error, which some tools export as an object with a type and a message."""
    if isinstance(value, dict):
        parts = [value[key] for key in ("type", "name", "message", "detail") if value.get(key)]
        value = ": ".join(map(str, parts)) or value
    return name(str(value)) if value else ""


def number(value: Any) -> float:
    if isinstance(value, str) and _GROUPED.fullmatch(value):
        value = re.sub(r"\D", "", value)
    try:
        amount = -1.0 if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        amount = -1.0
    if not 0 <= amount <= _LARGEST_NUMBER:
        raise BadInput(f"{value!r:.40} is not a number of 0 or more; write it plainly, like 1440")
    return amount


def length(value: object) -> int:
    """How many ids a list holds, also one that was exported as text."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        value = re.findall(r"[^\s,\"'\[\]{}]+", value)
    if isinstance(value, list):
        return sum(item not in (None, "") for item in value)
    return len(text(value).split(","))


def truth(value: object) -> bool:
    answer = value if isinstance(value, bool) else _TRUTHS.get(text(value).lower())
    if answer is None:
        raise BadInput(f"{value!r:.40} is neither true nor false")
    return answer


def zone(value: object) -> tzinfo:
    try:
        return ZoneInfo(text(value))
    except (KeyError, ValueError, OSError):
        raise BadInput(f'{value!r:.40} is not a time zone; write it like "Europe/Paris"') from None


def content(row: Row) -> str:
    """What tells apart rows that have no id."""
    return json.dumps({key: value for key, value in row.items() if value is not None}, sort_keys=True)


def time(value: object) -> float:
    try:
        seconds = read_time(value)
    except BadInput:
        seconds = _written_out(value) if isinstance(value, str) and len(value) <= _LONGEST_DATE else None
    if seconds is None or seconds < _EARLIEST:
        raise BadInput(f"{value!r:.60} is not a time; {_WRITE_A_TIME}, or as epoch seconds")
    return seconds


def _written_out(given: str) -> float | None:
    """A date such as "1 March 2026 10:00" or "25/03/2026", if there is only one way to read it."""
    if not re.search(r"(?<![\d+])\d{4}(?!\d)", given):
        return None
    spelled = _ZONE_TRIMMINGS.sub("", given)
    day_may_lead = not re.match(r"\d{4}", spelled)
    try:
        # Two readings, which also differ in what they would put for a part that is missing.
        one = parser.parse(spelled, default=datetime(2000, 1, 1), tzinfos=_offset)
        other = parser.parse(spelled, default=datetime(2004, 3, 2), dayfirst=day_may_lead, tzinfos=_offset)
    except BadInput:
        raise
    except (ValueError, ArithmeticError):
        return None
    if one == other:
        return read_time(one)
    if (one.year, one.month, one.day) == (other.year, other.day, other.month):
        raise BadInput(f"{given!r} could be {one:%d %B} or {other:%d %B}; {_WRITE_A_TIME}")
    return None


def _offset(zone_name: str | None, seconds: int | None) -> tzinfo:
    if seconds is None and zone_name is not None:
        raise BadInput(f"the zone {zone_name} could stand for several offsets; {_WRITE_A_TIME}, or with +01:00")
    return timezone(timedelta(seconds=seconds)) if seconds else UTC
