"""The reducer process: reads its share of the shards, and commits state, position, due checks and changes together.

It has one answer to every failure, from a dropped reply to a Redis that came back empty: forget all that is in memory,
and take its shards afresh from what Redis holds.
"""

import gc
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter
from uuid import uuid4

import msgspec
import redis

from roundsman.core.rules.stuck import next_check
from roundsman.core.state.changes import Change
from roundsman.core.state.dispatches import Dispatch
from roundsman.errors import Unreachable
from roundsman.node.context import host_name
from roundsman.settings import Settings
from roundsman.store import upgrade
from roundsman.store.connection import QuickStore
from roundsman.store.fleet import briefs, fleet_state, journals, retention
from roundsman.store.ledger import claims
from roundsman.store.log import rejected, shards
from roundsman.store.log.listening import PULSE
from roundsman.store.log.shards import Commit, ShardLost
from roundsman.store.log.streams import Entry, most_events, place_of
from roundsman.store.supervisor import due
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm
from roundsman.supervisor.policies import Policies
from roundsman.supervisor.reducer import inbox
from roundsman.supervisor.reducer.folding import Batch, ShardFolder
from roundsman.supervisor.reducer.shedding import Shedder

FIRST_READ = 64
"""Entries asked of each stream at once. A stream that gives so many is behind, and is then read by itself."""
LARGEST_BATCH = 20_000
"""A subject is stored once for each batch, so a reducer that is behind gains speed by taking large ones."""
INBOX_TURN = 1.0
"""Seconds for which a full inbox is routed before the shards are folded."""
BREATH, LONGEST_BREATH = 0.004, 0.08
"""Events gather so that many share one commit: for so long for each entry of the last round, unless that was behind."""
SWEEP_WHEN_BUSY, SWEEP_WHEN_IDLE = 3.0, 60.0
REVIEW_WHEN_BUSY, REVIEW_WHEN_IDLE = 1.0, 3.0
"""Of the stored format, and of Redis's memory."""
RETRY_AFTER = 0.2

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode


def run_reducer(settings: Callable[[], Settings], stop: threading.Event) -> None:
    """Fold until `stop` is set. Only a stored format that this release cannot read ends it sooner."""
    reducer = Reducer(settings)
    trouble = None
    try:
        while not stop.is_set():
            try:
                reducer.step()
                trouble = None
            except Unreachable as error:
                if str(error) != trouble:
                    log.warning("the reducer waits: %s", trouble := str(error))
                stop.wait(RETRY_AFTER)
    finally:
        reducer.close()


class Reducer:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self.store = QuickStore(settings())
        self._connection = shards.ReducerConnection(self.store)
        self.name = f"{host_name()}-{os.getpid()}-{uuid4().hex[:6]}{upgrade.REDUCER_SUFFIX}"
        self._group = ""
        self._folders: dict[int, ShardFolder] = {}
        self._routes_inbox = False
        self._pulsed_at = self._swept_at = self._reviewed_at = self._worked_at = -float("inf")
        self._clock_offset = self._breath = 0.0
        self._policies = Policies(self.store.settings)
        self._shedder = Shedder(self.store, self._commit, self._keep_alive)
        # These outlast a failure, to tell afterwards whether Redis has lost anything.
        self._epoch: bytes | None = None
        self._committed: dict[int, bytes] = {}

    def step(self, wait: float = PULSE) -> bool:
        """One round, which waits so long at most for something to arrive. Whether there may be more to do."""
        with self.store.explained():
            try:
                return self._step(wait)
            except (ShardLost, redis.RedisError) as error:
                self._group, self._folders, self._pulsed_at = "", {}, -float("inf")
                # The last two are what a read gets when its group has gone to another reducer.
                if isinstance(error, ShardLost) or str(error).startswith(("NOGROUP", "UNBLOCKED")):
                    return True
                # After a failover, only a new connection finds the new master.
                self.store.close()
                raise

    def close(self) -> None:
        if self._group:
            with suppress(redis.RedisError):
                shards.leave(self.store, self.name)
        self.store.close()

    def _step(self, wait: float) -> bool:
        if not self._group:
            self.store.check_format()
            self._group = f"reducer-{self.name}-{uuid4().hex[:6]}"
        self._follow_settings()
        self._keep_alive()
        self._review_if_due()
        self._sweep_if_due()
        by_key = {self.store.keys.events(shard): folder for shard, folder in self._folders.items()}
        streams = [*by_key, self.store.keys.inbox] if self._routes_inbox else list(by_key)
        wait = min(wait, max(0.001, self._pulsed_at + PULSE - time.monotonic()))
        if not streams:
            time.sleep(wait)
            return False
        if wait and (rest := self._worked_at + self._breath - time.monotonic()) > 0:
            time.sleep(rest)
        arrived = self._connection.read_new(self._group, streams, FIRST_READ, wait)
        if not arrived:
            return False
        self._worked_at = time.monotonic()
        sizes = [len(entries) for entries in arrived.values()]
        self._breath = BREATH if FIRST_READ in sizes else min(LONGEST_BREATH, BREATH * sum(sizes))
        self._route(arrived.pop(self.store.keys.inbox, []))
        work = [(by_key[key], entries) for key, entries in arrived.items()]
        self._fold([(folder, entries) for folder, entries in work if len(entries) < FIRST_READ])
        for folder, entries in work:
            if len(entries) == FIRST_READ:
                self._catch_up(folder, entries)
        return True

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset

    def _keep_alive(self) -> None:
        """Pulse if it is time to, and take on or let go of shards as told. Long work calls this as it goes."""
        if time.monotonic() - self._pulsed_at < PULSE - 0.005:
            return
        share = self._connection.pulse(self.name, self._group)
        self._pulsed_at = time.monotonic()
        self._clock_offset = share.now - self._pulsed_at
        inbox_mended, self._routes_inbox = share.routes_inbox and not self._routes_inbox, share.routes_inbox
        self._folders = {shard: folder for shard, folder in self._folders.items() if shard in share.owned}
        for shard, position in share.taken.items():
            self._folders[shard] = ShardFolder(self.store, shard, position, self._keep_alive)
        if share.taken or share.inbox_unusable or inbox_mended:
            # On a full Redis an alarm cannot be raised, and that must not keep the shards from being trimmed.
            with suppress(redis.OutOfMemoryError):
                self._tell_of_trouble(share)
        if share.unannounced:
            with suppress(redis.OutOfMemoryError):
                claims.announce(self.store)
        for shard in share.taken:
            self._note_trimming(self._folders[shard])
            self._apply_rulebook(self._folders[shard])

    def _tell_of_trouble(self, share: shards.Share) -> None:
        lost = None
        if self._epoch and share.epoch != self._epoch:
            lost = "Redis came back empty: fleet state, events, budgets and stored task messages are lost"
        elif any(place_of(at) < place_of(self._committed.get(shard, at)) for shard, at in share.taken.items()):
            lost = "Redis came back without its latest writes: the last events and decisions before that are lost"
        if lost:
            advice = "Running attempts register again; to keep the rest next time, run Redis with appendonly yes"
            clear_alarm(self.store, "data_lost", "redis")
            raise_alarm(self.store, "data_lost", "redis", f"{lost}. {advice}")
            self._committed.clear()
        self._epoch = share.epoch or None
        key = self.store.keys.inbox
        if share.routes_inbox:
            clear_alarm(self.store, "inbox_unusable", key)
        elif share.inbox_unusable:
            raise_alarm(self.store, "inbox_unusable", key, f"{key} is not a stream; delete it, and write with XADD")

    def _follow_settings(self) -> None:
        settings = self._settings()
        if settings is self.store.settings:
            return
        self.store.settings = settings
        if settings.rulebook != self._policies.rulebook:
            self._policies = Policies(settings)
            for folder in self._folders.values():
                self._apply_rulebook(folder)

    def _apply_rulebook(self, folder: ShardFolder) -> None:
        """Checks that were scheduled under other rules may now be due sooner."""
        if shards.read_note(self.store, "rules", folder.shard) != self._policies.fingerprint:
            live = self.store.redis.zrange(fleet_state.heard_key(self.store.keys, "live", folder.shard), 0, -1)
            commit = self._commit(folder)
            due.schedule(commit.pipe, self.store.keys, "check", dict.fromkeys(live, self._now()))
            commit.note(folder.shard, {"rules": self._policies.fingerprint})
            commit.run()

    def _note_trimming(self, folder: ShardFolder) -> None:
        if lost := shards.trimmed_unread(self.store, folder.shard, folder.position):
            commit = self._commit(folder)
            commit.advance(folder.shard, folder.position, lost)
            rejected.count(commit.pipe, self.store, {"trimmed_unread": lost})
            commit.add("HSET", self.store.keys.private("listening"), "cause", "events trimmed unread")
            commit.run()
            message = "events were trimmed before a reducer read them; keep one running, or raise retention.max_events"
            with suppress(redis.OutOfMemoryError):
                raise_alarm(self.store, "events_trimmed", "reducer", message)

    def _review_if_due(self) -> None:
        every = REVIEW_WHEN_BUSY if self._worked_at > self._reviewed_at else REVIEW_WHEN_IDLE
        if time.monotonic() - self._reviewed_at >= every and self._folders:
            self._reviewed_at = time.monotonic()
            with suppress(redis.OutOfMemoryError):
                upgrade.review(self.store, self._now())
            self._shedder.look(self._folders, self._now(), self._worked_at)

    def _sweep_if_due(self) -> None:
        kept = self.store.settings.retention
        longest = SWEEP_WHEN_BUSY if self._worked_at > self._swept_at else SWEEP_WHEN_IDLE
        every = max(PULSE, min(longest, min(kept.events, kept.ended, kept.sessions, kept.history) / 4))
        if time.monotonic() - self._swept_at < every:
            return
        finished = True
        for folder in list(self._folders.values()):
            self._note_trimming(folder)
            commit = self._commit(folder)
            dispatch_ids, session_ids, more = retention.sweep(commit, folder.shard, folder.position, self._now())
            commit.run()
            folder.dispatches.forget(*dispatch_ids)
            folder.sessions.forget(*session_ids)
            finished &= not more
        if finished:
            self._swept_at = time.monotonic()

    def _route(self, entries: list[Entry]) -> None:
        asked, routed, deadline = FIRST_READ, 0, time.monotonic() + INBOX_TURN
        # One turn must not outrun the trimming of the shards.
        most = most_events(self.store.settings) // 2
        while entries:
            commit = Commit(self.store, self._group).within_inbox()
            inbox.route(commit, entries, self._now())
            commit.run()
            routed += len(entries)
            if len(entries) < asked or routed >= most or time.monotonic() > deadline:
                break
            self._keep_alive()
            asked, key = min(inbox.next_count(entries), most), self.store.keys.inbox
            entries = self._connection.read_new(self._group, [key], asked).get(key, [])

    def _catch_up(self, folder: ShardFolder, entries: list[Entry]) -> None:
        self._keep_alive()
        key = self.store.keys.events(folder.shard)
        with _collector_paused():
            entries += self._connection.read_new(self._group, [key], LARGEST_BATCH).get(key, [])
            self._note_trimming(folder)
            self._fold([(folder, entries)])
            entries.clear()

    def _fold(self, work: list[tuple[ShardFolder, list[Entry]]]) -> None:
        if not work:
            return
        commit = self._commit(*(folder for folder, _ in work))
        batches = [folder.fold(entries) for folder, entries in work]
        for (folder, entries), batch in zip(work, batches, strict=True):
            self._save(commit, folder.shard, batch)
            commit.advance(folder.shard, entries[-1][0], len(entries))
        checks = {journal.id: self._next_check(journal.state) for batch in batches for journal, _ in batch.dispatches}
        due.schedule(commit.pipe, self.store.keys, "check", checks)
        self._publish(commit, [change for batch in batches for change in batch.changes])
        commit.run()
        for (folder, entries), batch in zip(work, batches, strict=True):
            folder.committed(entries[-1][0], batch)
            self._committed[folder.shard] = folder.position

    def _next_check(self, dispatch: Dispatch) -> float:
        try:
            return next_check(dispatch, self._policies.of(dispatch))
        except Exception:
            log.exception("the next check of %r cannot be worked out", dispatch.dispatch_id)
            return self._now()

    def _save(self, commit: Commit, shard: int, batch: Batch) -> None:
        briefs.drop(commit, shard, batch.former_briefs)
        briefs.save(commit, shard, batch.briefs)
        journals.save_dispatches(commit, shard, batch.dispatches)
        journals.save_sessions(commit, shard, batch.sessions)
        rejected.set_aside(commit.pipe, self.store, batch.rejects)
        rejected.count(commit.pipe, self.store, {"too_late": batch.too_late})

    def _publish(self, commit: Commit, changes: list[tuple[int, Change]]) -> None:
        if changes:
            key = self.store.keys.changes
            commit.append(key, [_encode(change) for _, change in sorted(changes, key=itemgetter(0))])
            commit.add("XTRIM", key, "MAXLEN", self.store.settings.retention.max_changes)

    def _commit(self, *folders: ShardFolder) -> Commit:
        commit = Commit(self.store, self._group)
        for folder in folders:
            commit.within(folder.shard, folder.position)
        return commit


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large batch makes many objects and no cycles. Looking for cycles among them would take a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
