"""Counts of the runs whose summaries were shed, by task and hour, so that the health report's counts stay true.

tallies       sorted set: the hours that have any, by when each began
tallies:HOUR  sorted set: [task, outcome, measure] as JSON, by the measure's value
"""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from roundsman.core.health.own_runs import run_of
from roundsman.core.health.rows import Outcome
from roundsman.core.health.tallies import Tally, measures_of
from roundsman.core.state.history import Summary
from roundsman.store.connection import Store
from roundsman.store.log.shards import Commit

_HOUR = 3600

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(tuple[str, Outcome, str]).decode


def count(commit: Commit, summaries: Iterable[Summary]) -> None:
    tallies: dict[tuple[int, str, Outcome], Tally] = {}
    for run in map(run_of, summaries):
        at = run.ended_at or run.at or 0.0
        group = int(at // _HOUR * _HOUR), run.task, run.outcome
        tally = tallies.get(group) or tallies.setdefault(group, Tally(run.task, run.outcome, at, at, defaultdict(int)))
        tally.first_at, tally.last_at = min(tally.first_at, at), max(tally.last_at, at)
        tally.last_start = max(tally.last_start, run.started_at or 0.0)
        for name, amount in measures_of(run):
            tally.measures[name] += amount
    keys, kept_for = commit.store.keys, commit.store.settings.retention.history
    for (hour, task, outcome), tally in tallies.items():
        key = keys.private("tallies", hour)
        commit.add("ZADD", key, "LT", tally.first_at, _encode((task, outcome, "first_at")))
        commit.add("ZADD", key, "GT", tally.last_at, _encode((task, outcome, "last_at")))
        commit.add("ZADD", key, "GT", tally.last_start, _encode((task, outcome, "last_start")))
        for name, amount in tally.measures.items():
            commit.add("ZINCRBY", key, amount, _encode((task, outcome, name)))
        commit.add("EXPIREAT", key, int(hour + _HOUR + kept_for))
        commit.add("ZADD", keys.private("tallies"), hour, hour)
    if tallies:
        commit.add("ZREMRANGEBYSCORE", keys.private("tallies"), "-inf", max(tallies)[0] - _HOUR - kept_for)


def read_tallies(store: Store, since: float, until: float) -> list[Tally]:
    pipe = store.redis.pipeline(transaction=False)
    for hour in store.redis.zrangebyscore(store.keys.private("tallies"), since - _HOUR, until):
        pipe.zrange(store.keys.private("tallies", int(hour)), 0, -1, withscores=True)
    found = []
    for stored in pipe.execute():
        groups: dict[tuple[str, Outcome], dict[str, float]] = defaultdict(dict)
        for member, amount in stored:
            task, outcome, name = _decode(member)
            groups[task, outcome][name] = amount
        for group, each in groups.items():
            found.append(Tally(*group, each.pop("first_at"), each.pop("last_at"), each, each.pop("last_start")))
    return found
