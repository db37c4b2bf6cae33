"""Drops what has outlived its retention, so that Redis levels off under steady load."""

from collections.abc import Sequence
from itertools import islice

from roundsman.store.fleet import briefs, fleet_state, history, journals
from roundsman.store.keys import SHARDS
from roundsman.store.ledger import recoveries
from roundsman.store.log.shards import Commit
from roundsman.store.log.streams import entry_id_of, most_events, place_of, raw_command

MOST_AT_ONCE = 1000
ROOM_FOR_A_BACKLOG = 4


def sweep(commit: Commit, shard: int, position: bytes, now: float) -> tuple[list[str], list[str], bool]:
    """Queue one pass over a shard. The dispatches and the sessions that it drops, and whether more are due."""
    store, keys, retention = commit.store, commit.store.keys, commit.store.settings.retention
    _, by_time = history.history_keys(keys, shard)
    pipe = store.redis.pipeline(transaction=False)
    for key, kept_for in (
        (fleet_state.heard_key(keys, "ended", shard), retention.ended),
        (fleet_state.heard_key(keys, "live", shard), max(retention.ended, retention.events)),
        (fleet_state.heard_key(keys, "sessions", shard), retention.sessions),
        (by_time, retention.history),
    ):
        pipe.zrangebyscore(key, "-inf", now - kept_for, 0, MOST_AT_ONCE)
    pipe.zcard(by_time)
    *found, kept_rows = pipe.execute()
    ended, silent, idle, old_rows = ([each.decode() for each in ids] for ids in found)
    if (excess := kept_rows - max(1, retention.max_history // SHARDS)) > len(old_rows):
        old_rows = store.redis.zrange(by_time, 0, min(excess, MOST_AT_ONCE) - 1)

    dropped = ended + _abandoned(commit, shard, silent, now)
    journals.drop_dispatches(commit, shard, dropped)
    journals.drop_sessions(commit, shard, idle)
    history.take(commit, shard, old_rows)
    old_briefs = list(islice(briefs.oldest_first(store, shard, until=now - retention.ended), MOST_AT_ONCE))
    briefs.drop(commit, shard, old_briefs)
    history.keep(commit, shard, [(each.at, each.brief.summary(each.at)) for each in old_briefs])
    recoveries.shed(store, "message", dict.fromkeys(ended))
    _trim_events(commit, shard, position, now)
    return dropped, idle, MOST_AT_ONCE in map(len, (ended, silent, idle, old_rows, old_briefs))


def _trim_events(commit: Commit, shard: int, position: bytes, now: float) -> None:
    """By age, only what is folded goes. By length, a backlog is given room, and what it loses past that is counted."""
    settings, key = commit.store.settings, commit.store.keys.events(shard)
    most = most_events(settings)
    backlog = min(most, MOST_AT_ONCE)
    if len(raw_command(commit.store, "XRANGE", key, b"(" + position, "+", "COUNT", backlog)) == backlog:
        most *= ROOM_FOR_A_BACKLOG
    expired = place_of(b"%d-0" % max(0, (now - settings.retention.events) * 1000))
    commit.add("XTRIM", key, "MINID", entry_id_of(min(expired, place_of(position) + 1)))
    commit.add("XTRIM", key, "MAXLEN", most)


def _abandoned(commit: Commit, shard: int, silent: Sequence[str], now: float) -> list[str]:
    """Healthy work can be silent for days. The ledger still has it, and so it counts as heard of again."""
    store = commit.store
    pipe = store.redis.pipeline(transaction=False)
    for dispatch_id in silent:
        pipe.exists(store.keys.private("ledger", dispatch_id))
    watched = {each for each, exists in zip(silent, pipe.execute(), strict=True) if exists}
    if watched:
        commit.pipe.zadd(fleet_state.heard_key(store.keys, "live", shard), dict.fromkeys(watched, now))
    return [each for each in silent if each not in watched]
