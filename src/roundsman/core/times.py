"""Times and durations as people write them. Inside, both are float seconds; times count from the Unix epoch."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from roundsman.errors import BadInput

NEVER = math.inf

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|[dhms]) ?")
YEAR_3000 = 32_503_680_000


def parse_duration(value: object) -> float:
    """Seconds from a number, a timedelta, or text such as "90s" and "1h30m". "off" is `NEVER`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        text = value.strip().lower()
        if text == "off":
            return NEVER
        if text and not _PART.sub("", text):
            return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    seconds = _number(value)
    if seconds is None or seconds < 0:
        raise BadInput(f'{value!r:.60} is not a duration; give seconds, or text such as "90s", "1h30m" or "off"')
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, in the spelling that `parse_duration` reads."""
    if seconds == NEVER:
        return "off"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def parse_since(value: float | str, now: float) -> float:
    """A time, or a duration back from `now`."""
    with suppress(BadInput):
        # A larger number of seconds is a time.
        if (age := parse_duration(value)) < 1e9:
            return now - age
    try:
        return parse_time(value)
    except BadInput:
        raise BadInput(
            f'{value!r:.40} is no duration or time; write one like "12h" or "2026-03-01T22:00:00Z"'
        ) from None


def parse_time(value: object) -> float:
    """Epoch seconds from ISO 8601 text, a datetime, or an epoch number of seconds, ms, µs or ns. No zone means UTC."""
    number = _number(value)
    if number is not None and 0 <= number < YEAR_3000 * 1e9:
        scale = next(scale for scale in (1, 1e3, 1e6, 1e9) if number < YEAR_3000 * scale)
        return round(number / scale, 6)
    moment = value
    if isinstance(value, str):
        text = re.sub(r" ?(?:UTC|GMT|Z)$", "Z", value.strip()[:64].upper())
        try:
            moment = datetime.fromisoformat(re.sub(r" (?=[+-]\d\d(?::?\d\d)?$)", "", text))
        except ValueError:
            moment = None
    if not isinstance(moment, datetime) or not 1970 <= moment.year < 3000:
        raise BadInput(f"{value!r:.60} is not a time; write it like 2026-03-01T10:00:05Z, or as epoch seconds")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, with only as many decimals as the time has."""
    moment = datetime.fromtimestamp(seconds, UTC)
    precision = "microseconds" if moment.microsecond % 1000 else "milliseconds" if moment.microsecond else "seconds"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
