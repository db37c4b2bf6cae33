"""When we were listening. Reducers pulse while they are caught up; any lapse in the pulse is a gap."""

from msgspec import Struct

from roundsman.core.events.records import Gap
from roundsman.core.views.wording import duration
from roundsman.store.connection import Store
from roundsman.store.keys import SHARDS
from roundsman.store.scripts import Script

PULSE = 0.25
LAPSE = 0.75
"""A longer time between two pulses is a gap."""
MOST_GAPS = 100

_LISTENING = Script("log/listening", "log/unread")


class Listening(Struct, frozen=True):
    now: float
    heard_until: list[float]
    """By shard: everything that arrived before this is folded."""
    gaps: list[Gap]
    """The oldest first. One that is still open ends at `now`."""
    paused: bool
    reducers: int = 0

    @property
    def gap_since(self) -> float | None:
        """When the open gap began, if there is one; zero if nobody has ever listened."""
        return self.gaps[-1].start if self.gaps and self.gaps[-1].end >= self.now else None


def listening(store: Store) -> Listening:
    clock, pulse, paused, cause, reducers, heard_until, stored = _LISTENING(store, store.keys.inbox, SHARDS)
    now, last = float(clock), float(pulse)
    gaps = [Gap(start=float(start), end=float(end), cause=why.decode()) for start, end, why in map(_split, stored)]
    if cause or now - last > LAPSE:
        gaps.append(Gap(start=min(last, now), end=now, cause=cause.decode() or "not listening"))
    return Listening(now, [float(each) for each in heard_until], gaps, bool(paused), reducers)


def not_listening(heard: Listening) -> str | None:
    """Why no verdict can be reached now, if none can."""
    since = heard.gap_since
    if since is None:
        return None
    lasted = f" for {duration(heard.now - since)}" if since else ""
    if heard.paused:
        return (
            f"Supervision has been paused{lasted}, so all verdicts are held. `roundsman supervision resume` ends that."
        )
    if not heard.reducers:
        return (
            f"No supervisor is listening{lasted}, so what is shown may be out of date. Start one with `roundsman up`."
        )
    if heard.gaps[-1].cause == "paused":
        return None
    return f"Verdicts have been held{lasted} ({heard.gaps[-1].cause}), and what is shown may be out of date."


def pause(store: Store) -> bool:
    """Hold all verdicts. Whether they were not held already."""
    key = store.keys.private("listening")
    return bool(store.redis.pipeline().hsetnx(key, "paused", 1).hset(key, "cause", "paused").execute()[0])


def resume(store: Store) -> bool:
    """Whether supervision was paused. The next pulse closes the gap."""
    return bool(store.redis.hdel(store.keys.private("listening"), "paused"))


def _split(gap: bytes) -> list[bytes]:
    return gap.split(b" ", 2)
