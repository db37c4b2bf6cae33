"""Makes fleet state anew from the retained log, one shard at a time, while the reducers go on with the others."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar
from uuid import uuid4

import redis
from msgspec import Struct

from roundsman.core.state.journal import Journal, Subject
from roundsman.errors import RoundsmanError
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, journals, memory
from roundsman.store.fleet.fleet_state import in_batches
from roundsman.store.fleet.journals import DISPATCHES, SESSIONS
from roundsman.store.keys import SHARDS
from roundsman.store.log import shards, streams
from roundsman.store.log.shards import Commit, ShardLost
from roundsman.store.log.streams import START, Entry
from roundsman.store.supervisor import due
from roundsman.supervisor.reducer.folding import ShardFolder

S = TypeVar("S")

HOLD = 10.0
"""Should a rebuild die, the reducers have its shard back after this long."""


class Rebuilt(Struct):
    entries: int = 0
    dispatches: int = 0
    sessions: int = 0
    kept: int = 0
    """Of those, how many stay as they were stored, since the log no longer has their first events."""


def rebuild(store: Store) -> Rebuilt:
    """Publishes no change, and leaves what the reducers have yet to read to them."""
    total, name = Rebuilt(), f"rebuild-{uuid4().hex}"
    for shard in range(SHARDS):
        try:
            _ShardRebuild(store, shard, name, total).run()
        except ShardLost:
            raise RoundsmanError("another rebuild is running, or this one was held up; run it again later") from None
    return total


class _ShardRebuild:
    def __init__(self, store: Store, shard: int, name: str, total: Rebuilt) -> None:
        self._store, self._shard, self._name, self._total = store, shard, name, total
        self._position_lost = shards.read_note(store, "at", shard) is None
        self._position = self._hold()
        self._first_place = float("inf")

    def run(self) -> None:
        try:
            if self._position_lost:
                self._skip_to_end()
            self._rebuild()
        finally:
            with suppress(ShardLost, redis.RedisError):
                commit = self._commit()
                commit.note(self._shard, {"held": 0})
                commit.run()

    def _skip_to_end(self) -> None:
        """With no position, the reducers would tell the whole log as changes again."""
        if end := shards.end_of_log(self._store, self._shard):
            commit = self._commit()
            commit.note(self._shard, {"at": end[0], "read": end[1]})
            commit.run()
            self._position = end[0]

    def _rebuild(self) -> None:
        store, shard, kept_for = self._store, self._shard, self._store.settings.retention
        batch = ShardFolder(store, shard, START, self._keep_alive, afresh=True).fold(self._entries())
        now = store.now()
        reach, found = memory.read_reach(store), briefs.find(store, shard, [each.id for each, _ in batch.dispatches])
        unexpired = [
            journal
            for journal, _ in batch.dispatches
            if not journal.state.ended or journal.tip.received_at > now - kept_for.ended
            # A brief dispatch is stored as the log has it, and one that was shed has been counted.
            if journal.id in found or not reach.has_shed(journal.state.state, journal.tip.received_at)
            if not found.get(journal.id)
        ]
        dispatches, stray_dispatches = self._with_stored(DISPATCHES, unexpired)
        sessions, stray_sessions = self._with_stored(SESSIONS, batch.sessions)

        for some_dispatches in in_batches(list(dispatches.values())):
            commit = self._commit()
            journals.save_dispatches(commit, shard, [(journal, None) for journal in some_dispatches])
            live = [journal.id for journal in some_dispatches if not journal.state.ended]
            due.schedule(commit.pipe, store.keys, "check", dict.fromkeys(live, now))
            commit.run()
        for some_sessions in in_batches(list(sessions.values())):
            commit = self._commit()
            journals.save_sessions(commit, shard, some_sessions)
            commit.run()
        commit = self._commit()
        journals.drop_dispatches(commit, shard, stray_dispatches)
        journals.drop_sessions(commit, shard, stray_sessions)
        journals.drop_stale_listings(commit, shard, dispatches)
        commit.run()
        self._total.dispatches += len(dispatches) + sum(map(bool, found.values()))
        self._total.sessions += len(sessions)

    def _entries(self) -> Iterator[Entry]:
        if self._position == START:
            return
        for entry in streams.read_range(self._store, self._shard, START, self._position):
            self._first_place = min(self._first_place, streams.place_of(entry[0]))
            self._total.entries += 1
            self._keep_alive()
            yield entry

    def _with_stored(self, subject: Subject[S], fresh: Iterable[Journal[S]]) -> tuple[dict[str, Journal[S]], list[str]]:
        """The journals to store, and the ids of those now stored that nothing bears out."""
        ids = journals.stored_ids(self._store, subject, self._shard)
        stored = journals.load(self._store, subject, self._shard, ids)
        kept = {each: journal for each, journal in stored.items() if journal.tip.first_place < self._first_place}
        self._total.kept += len(kept)
        result = {journal.id: journal for journal in fresh} | kept
        for subject_id, journal in result.items():
            # Stored checkpoints must not outlive the journal that they belong to.
            journal.past_changed |= subject_id not in stored or stored[subject_id].past != journal.past
        return result, [each for each in ids if each not in result]

    def _commit(self) -> Commit:
        self._keep_alive()
        return Commit(self._store, self._name).within(self._shard, self._position)

    def _keep_alive(self) -> None:
        if time.monotonic() > self._renew_at and self._hold() != self._position:
            raise ShardLost

    def _hold(self) -> bytes:
        self._renew_at = time.monotonic() + HOLD / 10
        position = shards.hold(self._store, self._shard, self._name, HOLD)
        if position is None:
            raise ShardLost
        return position
