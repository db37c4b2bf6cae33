"""The due index: for each dispatch, when it is next to be probed and next to be checked.

An entry only ever moves earlier, so no writer can put off what another asked for. The scheduler takes what is due
under a lease; the job schedules the next one and ends the lease; a lease that runs out falls due again.
"""

from collections.abc import Mapping
from typing import Any, Literal

from roundsman.core.times import NEVER
from roundsman.store.connection import Store
from roundsman.store.keys import Keys
from roundsman.store.scripts import Script

Duty = Literal["probe", "check"]

_TAKE = Script("supervisor/take_due")
_WAKE = Script("supervisor/wake")


def schedule(pipe: Any, keys: Keys, duty: Duty, moments: Mapping[str, float]) -> None:
    """Queue the commands on a commit's pipeline. The scheduler is told, in case it means to sleep past the first."""
    if (first := _add(pipe, keys, duty, moments)) < NEVER:
        pipe.publish(wake_channel(keys), first)


def finish(store: Store, duty: Duty, moments: Mapping[str, float]) -> None:
    """End the leases of these dispatches, and schedule the next time for each."""
    if moments:
        pipe = store.redis.pipeline()
        pipe.zrem(store.keys.private("leased", duty), *moments)
        _schedule_now(pipe, store.keys, duty, moments)


def make_due(store: Store, duty: Duty, moments: Mapping[str, float]) -> None:
    _schedule_now(store.redis.pipeline(transaction=False), store.keys, duty, moments)


def take(store: Store, most: int, lease: float) -> tuple[dict[Duty, list[str]], float, float]:
    """What is due, at most `most` of each duty; Redis's time; and when the next entry falls due."""
    probes, checks, now, next_at = _TAKE(store, most, lease)
    taken: dict[Duty, list[str]] = {"probe": [each.decode() for each in probes]}
    taken["check"] = [each.decode() for each in checks]
    return taken, float(now), float(next_at)


def wake_channel(keys: Keys) -> str:
    return keys.private("wake")


def _schedule_now(pipe: Any, keys: Keys, duty: Duty, moments: Mapping[str, float]) -> None:
    if (first := _add(pipe, keys, duty, moments)) < NEVER:
        pipe.eval(_WAKE.source, *keys.declared, keys.prefix, first)
    pipe.execute()


def _add(pipe: Any, keys: Keys, duty: Duty, moments: Mapping[str, float]) -> float:
    """Gives the first of the moments."""
    finite = {dispatch_id: at for dispatch_id, at in moments.items() if at < NEVER}
    if finite:
        pipe.zadd(keys.private("due", duty), finite, lt=True)
    return min(finite.values(), default=NEVER)
