"""Keeps ended work within `retention.max_memory`, and gives up more of it as Redis nears its maxmemory.

Each reducer measures the whole namespace, and sheds what is due from its own shards.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from math import ceil

import redis

from roundsman.core.rules.memory import NEARLY_FULL, PRESSURE, Kept, Part, RedisMemory, to_shed
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.journal import Journal
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, fleet_state, history, journals, memory, tallies
from roundsman.store.keys import SHARDS, shard_of
from roundsman.store.ledger import recoveries
from roundsman.store.log.shards import Commit
from roundsman.store.log.streams import place_of, time_of
from roundsman.store.nodes.faults import read_counts
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm
from roundsman.supervisor.reducer.folding import ShardFolder

YOUNGEST = 5.0
"""Nothing is shed sooner, since a heartbeat or a report that was on its way would bring it back."""
MOST_AT_ONCE = 5000
_MEASURE_WHEN_IDLE = 60.0
_PAGE = 100
_RELIEVED = 0.85


class Shedder:
    def __init__(self, store: Store, commit: Callable[..., Commit], keep_alive: Callable[[], None]) -> None:
        """`commit` gives one that holds only while the reducer still has the folders that it is given."""
        self._store, self._commit, self._keep_alive = store, commit, keep_alive
        self._measured_at = -float("inf")
        self._was_over = False
        self._none_before: dict[tuple[Part, int], float] = {}
        self._alarmed: bool | None = None
        self._turned_away: int | None = None

    def look(self, folders: Mapping[int, ShardFolder], now: float, worked_at: float) -> None:
        """`worked_at` is when the reducer last folded something, by the monotonic clock."""
        store, server = self._store, memory.read_redis(self._store)
        pressed, idle_for = server.share > PRESSURE, time.monotonic() - self._measured_at
        if 0 in folders:
            with suppress(redis.OutOfMemoryError):
                self._review_alarm(server)
        if not (pressed or self._was_over or worked_at > self._measured_at or idle_for > _MEASURE_WHEN_IDLE):
            return
        self._measured_at, spans = time.monotonic(), memory.read_spans(store, now, under_pressure=pressed)
        kept = memory.measure(store, spans)
        plan = to_shed(kept, store.settings.retention.max_memory, server)
        self._was_over = bool(plan)
        shedding = _Shedding(store, self._commit, self._keep_alive, dict(folders), spans, now, self._none_before)
        for part, amount in plan.items():
            shedding.shed(part, amount, kept[part].items)

    def _review_alarm(self, server: RedisMemory) -> None:
        count = read_counts(self._store).no_room if server.most else 0
        turned_away, self._turned_away = self._turned_away is not None and count > self._turned_away, count
        if server.share >= NEARLY_FULL or turned_away:
            self._set_alarm(
                f"Redis uses {server.share:.0%} of its maxmemory, so new tasks are supervised late or not at all; "
                "raise maxmemory, free some memory, or give Roundsman a Redis of its own"
            )
        elif server.share < _RELIEVED and self._alarmed is not False:
            self._set_alarm(None)

    def _set_alarm(self, message: str | None) -> None:
        if message:
            raise_alarm(self._store, "memory_low", "redis", message)
        else:
            clear_alarm(self._store, "memory_low", "redis")
        self._alarmed = bool(message)


@dataclass
class _Shedding:
    """One round. The oldest of each part go."""

    store: Store
    commit: Callable[..., Commit]
    keep_alive: Callable[[], None]
    folders: dict[int, ShardFolder]
    spans: memory.Spans
    now: float
    none_before: dict[tuple[Part, int], float]
    """By state and shard, from round to round: how far the ended dispatches have been searched in vain."""

    def shed(self, part: Part, amount: Kept, out_of: int) -> None:
        if part in memory.ENDINGS:
            self._dispatches(part, amount.items, out_of)
        elif part == "changes":
            self._changes(amount.items)
        elif part == "messages":
            self._messages(amount.size)
        else:
            from_each = out_of if amount.items >= out_of else ceil(amount.items / SHARDS)
            for folder in self.folders.values():
                self.keep_alive()
                if part == "log":
                    self._log(folder, amount.items / out_of)
                else:
                    of_shard = {"briefs": self._briefs, "sessions": self._sessions, "history": self._history}[part]
                    of_shard(folder, min(from_each, MOST_AT_ONCE))

    def _briefs(self, folder: ShardFolder, count: int) -> None:
        if old := list(islice(briefs.oldest_first(self.store, folder.shard, until=self.now - YOUNGEST), count)):
            commit = self.commit(folder)
            briefs.drop(commit, folder.shard, old)
            commit.add("XDEL", self.store.keys.events(folder.shard), *(each.entry_id for each in old))
            tallies.count(commit, (each.brief.summary(each.at) for each in old))
            self._run(commit, "briefs", old[-1].at)
            recoveries.shed(self.store, "record", {each.brief.dispatch_id: each.brief.parent_id for each in old})

    def _dispatches(self, state: Part, count: int, out_of: int) -> None:
        from_each = min(count if count >= out_of else 8 + 2 * count // SHARDS, MOST_AT_ONCE)
        found = [each for shard in self.folders for each in islice(self._ended_as(state, shard), from_each)]
        found.sort(key=lambda journal: journal.tip.received_at)
        by_shard: dict[int, dict[str, Journal[Dispatch]]] = defaultdict(dict)
        for journal in found[: count if count >= out_of else ceil(count * len(self.folders) / SHARDS)]:
            by_shard[shard_of(journal.id)][journal.id] = journal
        for shard, old in by_shard.items():
            self.keep_alive()
            commit = self.commit(self.folders[shard])
            journals.drop_dispatches(commit, shard, list(old))
            tallies.count(commit, history.take(commit, shard, list(old)))
            self._run(commit, state, max(journal.tip.received_at for journal in old.values()))
            self.folders[shard].dispatches.forget(*old)
            parents = {each: journals.listing_of(journal.state).parent_id for each, journal in old.items()}
            recoveries.shed(self.store, "record", parents)

    def _ended_as(self, state: Part, shard: int) -> Iterator[Journal[Dispatch]]:
        """In the order in which they ended."""
        key = fleet_state.heard_key(self.store.keys, "ended", shard)
        since, met_one = max(self.spans.after, self.none_before.get((state, shard), 0.0)), False
        for start in range(0, 2 * MOST_AT_ONCE, _PAGE):
            self.keep_alive()
            page = self.store.redis.zrangebyscore(key, since, self.now - YOUNGEST, start, _PAGE)
            for journal in journals.load(
                self.store, journals.DISPATCHES, shard, [each.decode() for each in page]
            ).values():
                if not met_one:
                    self.none_before[state, shard] = journal.tip.received_at - 0.001
                if journal.state.state == state and journal.tip.first_received_at >= self.spans.after:
                    met_one = True
                    yield journal
            if len(page) < _PAGE:
                return

    def _sessions(self, folder: ShardFolder, count: int) -> None:
        key = fleet_state.heard_key(self.store.keys, "sessions", folder.shard)
        if old := self._oldest(key, self.spans.idle_before, count):
            commit = self.commit(folder)
            journals.drop_sessions(commit, folder.shard, list(old))
            self._run(commit, "sessions", max(old.values()))
            folder.sessions.forget(*old)

    def _history(self, folder: ShardFolder, count: int) -> None:
        if old := self._oldest(
            history.history_keys(self.store.keys, folder.shard)[1], self.spans.dropped_before, count
        ):
            commit = self.commit(folder)
            tallies.count(commit, history.take(commit, folder.shard, list(old)))
            self._run(commit, "history", max(old.values()))

    def _messages(self, size: int) -> None:
        """The largest go, so that one of them does not cost the record of many failures."""
        if 0 not in self.folders:
            return
        ids = []
        for dispatch_id, own in self.store.redis.zrevrange(self.store.keys.private("large"), 0, MOST_AT_ONCE, True):
            if size > 0:
                ids.append(dispatch_id.decode())
                size -= own
        recoveries.shed(self.store, "message", dict.fromkeys(ids))
        self._run(self.commit(), "messages", self.now)

    def _log(self, folder: ShardFolder, share: float) -> None:
        key, folded = self.store.keys.events(folder.shard), time_of(place_of(folder.position))
        [kept] = memory.read_streams(self.store, [key], self.spans.streams_after)
        self._trim(self.commit(folder), "log", key, min(folded, self.now - YOUNGEST), ceil(share * kept.items))

    def _changes(self, count: int) -> None:
        if 0 in self.folders:
            self._trim(self.commit(), "changes", self.store.keys.changes, self.now - YOUNGEST, count)

    def _trim(self, commit: Commit, part: Part, key: str, before: float, count: int) -> None:
        # Redis trims whole nodes, of 100 entries at most.
        if count and self.store.redis.xtrim(key, minid=int(before * 1000), approximate=True, limit=max(count, 100)):
            first = self.store.redis.xrange(key, count=1)
            self._run(commit, part, time_of(place_of(first[0][0])) if first else before)

    def _oldest(self, key: str, before: float, count: int) -> dict[str, float]:
        scored = self.store.redis.zrangebyscore(key, self.spans.after, before, 0, count, withscores=True)
        return {member.decode(): at for member, at in scored}

    def _run(self, commit: Commit, part: Part, until: float) -> None:
        commit.add("ZADD", self.store.keys.private("reach"), "GT", until, part)
        commit.run()
