"""How much of what is kept of ended work must go, and which of it goes first."""

from collections.abc import Mapping
from math import ceil
from typing import Literal, NamedTuple

Part = Literal[
    "log", "changes", "briefs", "completed", "sessions", "history", "messages", "cancelled", "stopped", "failed"
]

MOST_BY_DEFAULT = 512_000_000
PRESSURE = 0.8
"""Of Redis's maxmemory. Past it we give up as much as Redis is over, whoever has taken that memory."""
NEARLY_FULL = 0.9
"""Past this, `store/ledger/room.lua` takes on no new dispatch."""

_LEAST = 0.02
"""Of maxmemory: what we keep under any pressure, so that the latest failures can still be seen and requeued."""
_AIM = 0.9
"""Of the allowance. More work ends between two looks."""
_SHARES: dict[Part, float] = {"log": 1 / 3, "changes": 1 / 4}
"""A stream loses its oldest entries first, whatever they are about, so it gives up only what is over its share."""
_ORDER: tuple[Part, ...] = ("briefs", "completed", "sessions", "history", "messages", "cancelled", "stopped", "failed")


class Kept(NamedTuple):
    items: int
    size: int
    """In bytes, as are all sizes here."""


class RedisMemory(NamedTuple):
    used: int = 0
    most: int = 0
    """Zero if it has no maxmemory, or does not tell."""

    @property
    def share(self) -> float:
        return self.used / self.most if self.most else 0.0


def budget(max_memory: int | Literal["auto"], redis: RedisMemory) -> int:
    return min(MOST_BY_DEFAULT, redis.most // 4 or MOST_BY_DEFAULT) if max_memory == "auto" else max_memory


def to_shed(kept: Mapping[Part, Kept], max_memory: int | Literal["auto"], redis: RedisMemory) -> dict[Part, Kept]:
    total, allowance = sum(each.size for each in kept.values()), float(budget(max_memory, redis))
    if redis.share > PRESSURE:
        allowance = min(allowance, max(total - (redis.share - PRESSURE) * redis.most, _LEAST * redis.most))
    excess, plan = total - _AIM * allowance, {}
    for part in (*_SHARES, *_ORDER):
        items, size = kept[part]
        if items and (over := min(excess, size - _SHARES.get(part, 0) * allowance)) > 0:
            plan[part] = Kept(ceil(items * over / size), ceil(over))
            excess -= over
    return plan
