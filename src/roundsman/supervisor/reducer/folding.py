"""Folds a batch of one shard's entries into its dispatches and sessions."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Generic, TypeVar

from redis import RedisError

from roundsman.core.events.intake import KNOWN_KINDS
from roundsman.core.events.records import Event
from roundsman.core.state import changes, dispatches, sessions
from roundsman.core.state.changes import Change
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.journal import Folded, Journal, Row, Subject
from roundsman.core.state.sessions import Session
from roundsman.errors import BadInput
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, journals
from roundsman.store.fleet.briefs import StoredBrief
from roundsman.store.fleet.journals import DISPATCHES, SESSIONS, Listing
from roundsman.store.keys import shard_of
from roundsman.store.log import streams
from roundsman.store.log.rejected import Rejected
from roundsman.store.log.shards import ShardLost
from roundsman.store.log.streams import Entry

S = TypeVar("S")

MOST_REMEMBERED = 2500
"""Dispatches, and as many sessions, that stay in memory for each shard. Any other is loaded when it has an event."""

_NOT_THE_EVENTS_FAULT = (RedisError, ShardLost)
"""Any other error is a mistake in the rules, and one dispatch must not bring the whole fleet's reducer down."""


log = logging.getLogger(__name__)


@dataclass(slots=True)
class Batch:
    """What some entries came to. None of it is stored yet."""

    dispatches: list[tuple[Journal[Dispatch], Listing | None]] = field(default_factory=list)
    briefs: list[StoredBrief] = field(default_factory=list)
    former_briefs: list[StoredBrief] = field(default_factory=list)
    """They have had a further event, and are among `dispatches` now."""
    sessions: list[Journal[Session]] = field(default_factory=list)
    changes: list[tuple[int, Change]] = field(default_factory=list)
    """Each with the place in the log that it follows from."""
    rejects: list[Rejected] = field(default_factory=list)
    too_late: int = 0


class Memory(Generic[S]):
    """The journals of one type of subject that were used last."""

    def __init__(self, store: Store, subject: Subject[S], shard: int, afresh: bool) -> None:
        self.subject = subject
        self.journals: dict[str, Journal[S]] = {}
        self._load = None if afresh else partial(journals.load, store, subject, shard)

    def recall(self, ids: Mapping[str, object]) -> None:
        if self._load and (missing := [subject_id for subject_id in ids if subject_id not in self.journals]):
            self.journals.update(self._load(missing))

    def forget(self, *ids: str) -> None:
        for subject_id in ids:
            self.journals.pop(subject_id, None)

    def shrink(self) -> None:
        if len(self.journals) > MOST_REMEMBERED:
            for subject_id in list(self.journals)[: -MOST_REMEMBERED * 9 // 10]:
                del self.journals[subject_id]


class ShardFolder:
    """Memory runs ahead of Redis from `fold` until the commit. If that fails, the folder must be thrown away."""

    def __init__(
        self, store: Store, shard: int, position: bytes, keep_alive: Callable[[], None], *, afresh: bool = False
    ) -> None:
        """`afresh` ignores what is stored."""
        self.store, self.shard, self.position = store, shard, position
        self.dispatches = Memory(store, DISPATCHES, shard, afresh)
        self.sessions = Memory(store, SESSIONS, shard, afresh)
        self._keep_alive, self._afresh = keep_alive, afresh

    def fold(self, entries: Iterable[Entry]) -> Batch:
        batch = Batch()
        by_dispatch, by_session = self._sort_out(entries, batch)
        self._take_briefs(by_dispatch, batch)
        self._fold_dispatches(by_dispatch, batch)
        self._fold_sessions(by_session, batch)
        return batch

    def _sort_out(self, entries: Iterable[Entry], batch: Batch) -> tuple[dict[str, list[Row]], dict[str, list[Row]]]:
        """The events of each dispatch and each session that belongs to this shard."""
        by_dispatch: dict[str, list[Row]] = defaultdict(list)
        by_session: dict[str, list[Row]] = defaultdict(list)
        place_of, decode = streams.place_of, streams.decode_entry
        of_dispatch, of_session = dispatches.concerns, sessions.concerns
        for entry_id, fields in entries:
            place = place_of(entry_id)
            try:
                if fields[0] == streams.BRIEF:
                    batch.briefs.append(StoredBrief.read(entry_id, fields[1]))
                    continue
                event = decode(place, fields)
            except BadInput as error:
                batch.rejects.append(self._reject(place, str(error), sum(map(len, fields[1::2]))))
                continue
            row = (round(event.ts, 6), event.event_id, place, event)
            if event.kind not in KNOWN_KINDS and streams.shards_of(event)[0] == self.shard:
                reason = f"kind {event.kind!r:.60} is unknown to this release; it stays in the log, and changes nothing"
                batch.rejects.append(self._reject(place, reason, len(fields[1])))
            if event.dispatch_id and of_dispatch(event):
                by_dispatch[event.dispatch_id].append(row)
            if event.session_id and of_session(event):
                by_session[event.session_id].append(row)
        return self._own(by_dispatch), self._own(by_session)

    def _take_briefs(self, by_dispatch: dict[str, list[Row]], batch: Batch) -> None:
        """A brief entry is kept as it is, unless anything else is known of its id. Then its events are folded."""
        arrived, batch.briefs = batch.briefs, []
        times = Counter(each.brief.dispatch_id for each in arrived)
        known = times if self._afresh else briefs.find(self.store, self.shard, list(times))
        for each in arrived:
            dispatch_id = each.brief.dispatch_id
            if dispatch_id in known or dispatch_id in by_dispatch or times[dispatch_id] > 1:
                rows = by_dispatch.setdefault(dispatch_id, [])
                rows += _rows_of(each)
                rows.sort(key=itemgetter(2))
            else:
                batch.briefs.append(each)
                place = streams.place_of(each.entry_id)
                batch.changes += [(place, change) for change in each.brief.changes(streams.time_of(place))]

    def _recall_briefs(self, ids: list[str], batch: Batch) -> dict[str, Journal[Dispatch]]:
        found = {}
        for dispatch_id, stored in ({} if self._afresh else briefs.find(self.store, self.shard, ids)).items():
            if stored:
                rows = _rows_of(stored)
                found[dispatch_id] = Journal.begin(DISPATCHES, dispatch_id, rows[0])
                found[dispatch_id].take(rows, self._fetch, self.store.settings.lateness)
                batch.former_briefs.append(stored)
        return found

    def _fold_dispatches(self, by_dispatch: dict[str, list[Row]], batch: Batch) -> None:
        known = self.dispatches.journals
        self.dispatches.recall(by_dispatch)
        former_briefs = self._recall_briefs([each for each in by_dispatch if each not in known], batch)
        for dispatch_id, rows in by_dispatch.items():
            before = journals.listing_of(known[dispatch_id].state) if dispatch_id in known else None
            if former := former_briefs.get(dispatch_id):
                known[dispatch_id] = former.copy()
            journal, folded = self._take(self.dispatches, dispatch_id, rows, batch)
            if journal := journal or former:
                batch.dispatches.append((journal, before))
                try:
                    batch.changes += _changes(journal.state, folded)
                except Exception:
                    log.exception("a change to %r cannot be published", dispatch_id)

    def _fold_sessions(self, by_session: dict[str, list[Row]], batch: Batch) -> None:
        self.sessions.recall(by_session)
        for session_id, rows in by_session.items():
            journal, _ = self._take(self.sessions, session_id, rows, batch)
            if journal:
                batch.sessions.append(journal)

    def committed(self, position: bytes, batch: Batch) -> None:
        self.position = position
        self.dispatches.forget(*(journal.id for journal, _ in batch.dispatches if journal.state.ended))
        self.dispatches.shrink()
        self.sessions.shrink()

    def _own(self, grouped: dict[str, list[Row]]) -> dict[str, list[Row]]:
        return {subject_id: rows for subject_id, rows in grouped.items() if shard_of(subject_id) == self.shard}

    def _take(
        self, memory: Memory[S], subject_id: str, rows: list[Row], batch: Batch
    ) -> tuple[Journal[S] | None, Folded]:
        """The journal, if the events changed it."""
        self._keep_alive()
        journal = memory.journals.pop(subject_id, None) or Journal.begin(memory.subject, subject_id, rows[0])
        try:
            folded = journal.take(rows, self._fetch, self.store.settings.lateness)
        except _NOT_THE_EVENTS_FAULT:
            raise
        except Exception:
            log.exception("an event of %r cannot be folded", subject_id)
            return self._take_singly(memory, subject_id, rows, batch)
        memory.journals[subject_id] = journal
        if folded.too_late:
            # An event of a dispatch and a session is counted for the dispatch alone.
            batch.too_late += folded.too_late if memory is self.dispatches or not rows[0][3].dispatch_id else 0
        return journal if folded.taken else None, folded

    def _take_singly(
        self, memory: Memory[S], subject_id: str, rows: list[Row], batch: Batch
    ) -> tuple[Journal[S] | None, Folded]:
        """Start again from what is stored, and set aside just the events that the rules fail on."""
        memory.recall({subject_id: None})
        journal, whole = memory.journals.get(subject_id), Folded()
        for row in rows:
            self._keep_alive()
            trial = journal.copy() if journal else Journal.begin(memory.subject, subject_id, row)
            try:
                folded = trial.take([row], self._fetch, self.store.settings.lateness)
            except _NOT_THE_EVENTS_FAULT:
                raise
            except Exception as error:
                batch.rejects.append(self._reject(row[2], f"folding it raised {type(error).__name__}; see the log", 0))
            else:
                journal = memory.journals[subject_id] = trial
                whole.taken += folded.taken
                whole.moves += folded.moves
        return journal if whole.taken else None, whole

    def _fetch(self, places: list[int]) -> list[Event | None]:
        self._keep_alive()
        return streams.fetch(self.store, self.shard, places)

    def _reject(self, place: int, reason: str, size: int) -> Rejected:
        stream, entry_id = self.store.keys.events(self.shard), streams.entry_id_of(place)
        return Rejected(stream=stream, entry_id=entry_id, received_at=streams.time_of(place), reason=reason, size=size)


def _rows_of(stored: StoredBrief) -> list[Row]:
    events = streams.events_of_brief(streams.place_of(stored.entry_id), stored.brief)
    return [(round(event.ts, 6), event.event_id, place, event) for place, event in events]


def _changes(dispatch: Dispatch, folded: Folded) -> Iterator[tuple[int, Change]]:
    for _, _, place, event in folded.taken:
        if (event.probe or event.verdict or event.recovery) and (change := changes.finding(dispatch, event)):
            yield place, change
    latest = 0
    for (_, _, place, event), (attempt, state) in folded.moves:
        # States keep their own order, even where their events arrived out of it.
        latest = max(latest, place)
        yield latest, changes.state_change(dispatch, event, attempt, state)
