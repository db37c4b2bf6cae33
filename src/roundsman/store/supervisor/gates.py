"""What decides who may go next: the brake's trials, the pace of resends, and who is first after a reset."""

from collections.abc import Sequence
from typing import NamedTuple

from roundsman.store.connection import Store
from roundsman.store.scripts import Script

BRAKE_LAPSES = 30
"""The brake is off once nothing has been held by it, or been on trial, for so many seconds."""
TRIAL_LASTS = 1800
"""After this a trial gives its place to another, so that a few hopeless tasks cannot hold back all the rest."""
FIRST_AFTER_RESET_LASTS = 600
RESENDS_PER_SECOND = 25
RESENDS_AT_ONCE = 100

_TRIAL = Script("supervisor/trial")
_PACE = Script("supervisor/pace")


class FirstAfterReset(NamedTuple):
    dispatch_id: str
    since: float


def brake_is_on(store: Store) -> bool:
    return bool(store.redis.exists(store.keys.private("brake")))


def keep_brake_on(store: Store) -> None:
    key = store.keys.private("brake")
    store.redis.pipeline().hsetnx(key, "proved", 0).expire(key, BRAKE_LAPSES).execute()


def release_brake(store: Store) -> None:
    store.redis.delete(*(store.keys.private("brake", *part) for part in ((), ("requeue",), ("fail",))))


def trials(store: Store) -> list[str]:
    return [each.decode() for each in store.redis.zrange(store.keys.private("brake", "requeue"), 0, -1)]


def take_trial(store: Store, action: str, dispatch_id: str, proved: list[str]) -> bool:
    """Whether the dispatch may be recovered now. Each trial that has `proved` itself makes room for two more."""
    return bool(_TRIAL(store, action, dispatch_id, store.settings.brake.trials, TRIAL_LASTS, BRAKE_LAPSES, *proved))


def defer_resends(store: Store, ids: Sequence[str]) -> dict[str, float]:
    """Of dispatches that have not started, those that must wait their turn, and until when."""
    allowed, first_turn = _PACE(store, len(ids), RESENDS_PER_SECOND, RESENDS_AT_ONCE)
    return {each: float(first_turn) + index / RESENDS_PER_SECOND for index, each in enumerate(ids[allowed:])}


def limit_account(store: Store, account: str, resets_at: float) -> None:
    limits = store.keys.private("limits")
    pipe = store.redis.pipeline().zadd(limits, {account: resets_at}, gt=True)
    pipe.zremrangebyscore(limits, "-inf", store.now() - 86400).expire(limits, 40 * 86400)
    pipe.delete(store.keys.private("scout", account)).execute()


def account_resets_at(store: Store, account: str) -> float:
    return float(store.redis.zscore(store.keys.private("limits"), account) or 0.0)


def first_after_reset(store: Store, account: str, candidate: FirstAfterReset) -> FirstAfterReset:
    """The one dispatch that goes first after a reset. The candidate is it, if there is none yet."""
    key = store.keys.private("scout", account)
    text = f"{candidate.since} {candidate.dispatch_id}"
    _, stored = store.redis.pipeline().set(key, text, nx=True, ex=FIRST_AFTER_RESET_LASTS).get(key).execute()
    since, dispatch_id = stored.decode().split(" ", 1)
    return FirstAfterReset(dispatch_id, float(since))
