"""Silence counts only while we were listening. Gaps may overlap and come in any order."""

from collections.abc import Sequence

from roundsman.core.events.records import Gap


def deadline(since: float, allowance: float, gaps: Sequence[Gap]) -> float:
    """The moment at which we will have listened for `allowance` seconds from `since`."""
    for start, end in sorted((gap.start, gap.end) for gap in gaps if gap.end > since):
        if start >= since + allowance:
            break
        allowance -= max(0.0, start - since)
        since = max(since, end)
    return since + allowance


def listened(since: float, now: float, gaps: Sequence[Gap]) -> float:
    """How many of the seconds from `since` to `now` we were listening for."""
    total = 0.0
    for start, end in sorted((gap.start, gap.end) for gap in gaps if gap.end > since and gap.start < now):
        total += max(0.0, start - since)
        since = max(since, end)
    return total + max(0.0, now - since)
