"""Which dispatches and sessions were heard of lately. Tool calls and lanes are not on the `changes` stream."""

from collections.abc import Sequence

from roundsman.store.connection import Store
from roundsman.store.fleet import briefs
from roundsman.store.fleet.fleet_state import Ageing, heard_key

_ROUNDING = 0.002


def heard_since(store: Store, group: Ageing, since: Sequence[float]) -> list[str]:
    """`since` has a time for each shard, as `Listening.heard_until` does."""
    pipe = store.redis.pipeline(transaction=False)
    for shard, moment in enumerate(since):
        pipe.zrangebyscore(heard_key(store.keys, group, shard), moment - _ROUNDING, "+inf")
    found = [subject_id.decode() for ids in pipe.execute() for subject_id in ids]
    for shard, moment in enumerate(since) if group == "ended" else ():
        found += (each.brief.dispatch_id for each in briefs.oldest_first(store, shard, moment - _ROUNDING))
    return found
