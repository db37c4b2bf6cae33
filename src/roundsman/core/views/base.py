"""What all views share."""

from datetime import UTC, datetime
from typing import Any, overload

from msgspec import Struct

Answer = dict[str, Any]
"""What a trigger did, or why it did not."""


class View(Struct, kw_only=True, gc=False):
    """Unlike a stored record, a view shows its nulls."""


class AlarmView(View, kw_only=True):
    # Pickles name the module in which release 1 had it.
    __module__ = "roundsman.client"

    code: str
    subject: str
    message: str
    at: datetime
    dispatch_id: str | None
    acknowledged_at: datetime | None = None


@overload
def moment(seconds: float) -> datetime: ...
@overload
def moment(seconds: float | None) -> datetime | None: ...
def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def span(start: float | None, end: float | None) -> float | None:
    """Seconds between two times. A boundary that never happened, or a negative span, is None, not zero."""
    if start is None or end is None:
        return None
    # An exported time keeps only its microseconds, and must give the same span.
    seconds = round(round(end, 6) - round(start, 6), 3)
    return seconds if seconds >= 0 else None
