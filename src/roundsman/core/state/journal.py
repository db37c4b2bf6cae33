"""Folds one subject's events in their proper order, whatever order they arrive in and however often.

A journal holds the subject's state, a few checkpoints of it, and twelve bytes for each event since the oldest of them.
An event that comes in order is simply applied. A late one rewinds to the last checkpoint before it and folds again
from there, with the events fetched back from the log. The oldest checkpoint is the horizon: nothing rewinds past it.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from roundsman.core.events.records import Event, Kind
from roundsman.core.state.fleet import order_key

S = TypeVar("S")

Row = tuple[float, str, int, Event]
"""An event's `ts` and id, its place in the log, and the event. Rows sort in fold order, but for repeats."""

Fetch = Callable[[list[int]], list[Event | None]]
"""The events at these places in the log; None for one that has been trimmed."""

SEGMENT = 128
"""Events between two new checkpoints, and so the most that a slightly late event folds again."""
MOST_EVENTS = 50_000
"""The horizon of a subject that has more events than this within `lateness`."""

_LONGEST_SEGMENT = 4096
_MANY_CHECKPOINTS = 5
_REF = struct.Struct(">IQ")
_OURS = frozenset({Kind.PROBE, Kind.VERDICT, Kind.RECOVERY})
_BEFORE_ALL = -1.0


class Checkpoint(Struct, array_like=True, gc=False):
    received_at: float
    state: bytes = b""
    """Compressed JSON. Empty before the subject's first event."""
    ts: float = _BEFORE_ALL
    reported_ts: float = _BEFORE_ALL
    refs: bytes = b""
    """Of the events between the checkpoint before and this one."""


class Tip(Struct, array_like=True, gc=False):
    """The part of a journal that changes with every event."""

    first_place: int
    first_received_at: float
    received_at: float = 0.0
    ts: float = _BEFORE_ALL
    event_id: str = ""
    reported_ts: float = _BEFORE_ALL
    """Of the latest event that is not the supervisor's own. It came by another clock, so it is tracked apart."""
    refs: bytearray = bytearray()
    """The checksum of the id, and the place in the log, of each event since the last checkpoint."""


@dataclass(frozen=True, slots=True)
class Subject(Generic[S]):
    """How one type of subject is made, folded and read back."""

    name: str
    new: Callable[[str], S]
    apply: Callable[[S, Event], object]
    decode: Callable[[bytes], S]
    phase: Callable[[S], Any] | None = None
    """The part of the state whose every change is told."""


@dataclass(slots=True)
class Folded:
    """What came of some events."""

    taken: list[Row] = field(default_factory=list)
    moves: list[tuple[Row, Any]] = field(default_factory=list)
    """Each phase that is news, with the event that led to it."""
    too_late: int = 0


class Journal(Generic[S]):
    __slots__ = ("_marks", "id", "past", "past_changed", "state", "subject", "tip")

    def __init__(self, subject: Subject[S], subject_id: str, state: S, tip: Tip, past: list[Checkpoint] | None) -> None:
        self.subject = subject
        self.id = subject_id
        self.state = state
        self.tip = tip
        self.past = past or [Checkpoint(tip.first_received_at)]
        self.past_changed = False
        self._marks: set[int] | None = None

    @classmethod
    def begin(cls, subject: Subject[S], subject_id: str, first: Row) -> "Journal[S]":
        return cls(subject, subject_id, subject.new(subject_id), Tip(first[2], first[3].received_at or 0.0), None)

    def copy(self) -> "Journal[S]":
        state = self.subject.decode(msgspec.json.encode(self.state))
        duplicate = Journal(self.subject, self.id, state, deepcopy(self.tip), deepcopy(self.past))
        duplicate.past_changed = self.past_changed
        return duplicate

    def take(self, rows: list[Row], fetch: Fetch, lateness: float) -> Folded:
        """Fold events that have just been read. Each has its `received_at`."""
        folded = Folded()
        tip = self.tip
        tip.received_at = max(tip.received_at, rows[-1][3].received_at or 0.0)
        rows.sort()
        if len({row[1] for row in rows}) < len(rows):
            rows = _first_of_each(rows)
        if self._may_hold([zlib.crc32(row[1].encode()) for row in rows]):
            rows = self._without_repeats(rows, fetch)
        folded.taken = rows
        if rows and rows[0][:2] <= (tip.ts, tip.event_id):
            self._refold(folded, fetch, lateness)
        else:
            folded.moves = self._fold(rows, lateness)
        if len(self.past) > 1:
            self._move_horizon(lateness)
        return folded

    def _fold(self, rows: Sequence[Row], lateness: float) -> list[tuple[Row, Any]]:
        """Apply events that follow all that is folded."""
        state, tip, apply, phase_of = self.state, self.tip, self.subject.apply, self.subject.phase
        refs, pack, checksum = tip.refs, _REF.pack, zlib.crc32
        full, checkpoint_due = SEGMENT * _REF.size, self.past[-1].received_at + lateness
        phase = phase_of(state) if phase_of and (refs or self.past[-1].state) else None
        moves = []
        for row in rows:
            ts, event_id, place, event = row
            received_at = event.received_at or 0.0
            if refs and (len(refs) >= full or received_at >= checkpoint_due):
                self._checkpoint(received_at)
                checkpoint_due = received_at + lateness
            apply(state, event)
            refs += pack(checksum(event_id.encode()), place)
            tip.ts, tip.event_id = ts, event_id
            if not event.ledger and event.kind not in _OURS:
                # One event from the far future must not make all that follow it too late.
                tip.reported_ts = ts if ts < received_at else received_at
            if phase_of and (now := phase_of(state)) != phase:
                phase = now
                moves.append((row, phase))
        return moves

    def _refold(self, folded: Folded, fetch: Fetch, lateness: float) -> None:
        past, tip, phase_of = self.past, self.tip, self.subject.phase
        offered = len(folded.taken)
        folded.taken = [row for row in folded.taken if self._within_horizon(row[3])]
        folded.too_late += offered - len(folded.taken)
        if not folded.taken:
            return
        start = next((index for index in range(len(past) - 1, 0, -1) if past[index].ts < folded.taken[0][0]), 0)
        places = [place for refs in self._segments(start) for _, place in _REF.iter_unpack(refs)]
        events = fetch(places) if places else []
        old = [(event.ts, event.event_id, place, event) for place, event in zip(places, events, strict=True) if event]
        if len(old) < len(places):
            self._give_up_segment(start)
            self._refold(folded, fetch, lateness)
            return
        told = phase_of(self.state) if phase_of else None
        origin = past[start]
        self.past_changed |= start < len(past) - 1
        del past[start + 1 :]
        self.state = self.subject.decode(zlib.decompress(origin.state)) if origin.state else self.subject.new(self.id)
        tip.refs.clear()
        tip.ts, tip.reported_ts = origin.ts, origin.reported_ts
        moves = self._fold(_first_of_each(sorted(old + folded.taken)), lateness)
        if phase_of:
            folded.moves = _news(moves, folded.taken, told, phase_of(self.state))

    def _within_horizon(self, event: Event) -> bool:
        """An event from before the horizon folds just after it, provided that it cannot be a repeat.

        That keeps a producer whose clock is an hour behind the ledger's from seeming silent.
        """
        horizon = self.past[0]
        return event.ts > min(horizon.ts, horizon.reported_ts) or event.ledger or event.kind in _OURS

    def _may_hold(self, marks: list[int]) -> bool:
        """Whether any of these checksums may be of an event already folded."""
        if len(self.past) < _MANY_CHECKPOINTS:
            self._marks = None
            refs = self.tip.refs if len(self.past) == 1 else b"".join(self._segments(0))
            return any(mark.to_bytes(4) in refs for mark in marks)
        if self._marks is None:
            self._marks = {mark for refs in self._segments(0) for mark, _ in _REF.iter_unpack(refs)}
        known = not self._marks.isdisjoint(marks)
        self._marks.update(marks)
        return known

    def _without_repeats(self, rows: list[Row], fetch: Fetch) -> list[Row]:
        """The rows that are new, or that sort before their duplicate and so will take its place."""
        by_mark = defaultdict(list)
        for row in rows:
            by_mark[zlib.crc32(row[1].encode())].append(row)
        refs = _REF.iter_unpack(b"".join(self._segments(0)))
        suspects = [(row, place) for mark, place in refs if mark in by_mark for row in by_mark[mark]]
        duplicates = fetch([place for _, place in suspects]) if suspects else []
        repeats = {
            row[1]
            for (row, _), duplicate in zip(suspects, duplicates, strict=True)
            if duplicate is None or (duplicate.event_id == row[1] and order_key(duplicate) <= order_key(row[3]))
        }
        return [row for row in rows if row[1] not in repeats]

    def _segments(self, start: int) -> list[bytes | bytearray]:
        """The references to every event after one checkpoint."""
        return [*(checkpoint.refs for checkpoint in self.past[start + 1 :]), self.tip.refs]

    def _checkpoint(self, received_at: float) -> None:
        past, tip = self.past, self.tip
        state = zlib.compress(msgspec.json.encode(self.state), 1)
        past.append(Checkpoint(received_at, state, tip.ts, tip.reported_ts, bytes(tip.refs)))
        tip.refs.clear()
        self.past_changed = True
        # Older checkpoints thin out, as long as a rewind folds at most twice the events that it must.
        later = 0
        for index in range(len(past) - 1, 1, -1):
            if len(past[index - 1].refs) + len(past[index].refs) <= min(later, _LONGEST_SEGMENT * _REF.size):
                past[index].refs = past[index - 1].refs + past[index].refs
                del past[index - 1]
                return
            later += len(past[index].refs)

    def _move_horizon(self, lateness: float) -> None:
        """Let go of events that are old both by the subject's own times and by when they arrived."""
        past, tip = self.past, self.tip
        while len(past) > 1:
            old = past[1].ts < tip.ts - lateness and past[1].received_at < tip.received_at - lateness
            if not old and (
                len(past) < _MANY_CHECKPOINTS or sum(map(len, self._segments(1))) < MOST_EVENTS * _REF.size
            ):
                return
            self._give_up_segment(0)

    def _give_up_segment(self, start: int) -> None:
        """Make the checkpoint that follows `start` the horizon."""
        if start == len(self.past) - 1:
            self._checkpoint(self.tip.received_at)
            start = len(self.past) - 2
        del self.past[: start + 1]
        self.past[0].refs = b""
        self.past_changed, self._marks = True, None


def _first_of_each(rows: list[Row]) -> list[Row]:
    """Of sorted rows that share an id, the one that comes first in fold order."""
    first: dict[str, Row] = {}
    for row in rows:
        held = first.setdefault(row[1], row)
        if held is not row and held[0] == row[0] and order_key(row[3]) < order_key(held[3]):
            first[row[1]] = row
    return list(first.values())


def _news(moves: list[tuple[Row, Any]], new: list[Row], told: Any, final: Any) -> list[tuple[Row, Any]]:
    """The moves of a second fold that follow the phase last told. The past is not told again, or out of order."""
    places = {row[2] for row in new}
    first_new = next((index for index, (row, _) in enumerate(moves) if row[2] in places), len(moves))
    known = [index + 1 for index, (row, phase) in enumerate(moves) if phase == told and row[2] not in places]
    news = moves[max([first_new, *known]) :]
    if news and news[0][1] == told:
        del news[0]
    return news or ([(new[-1], final)] if final != told else [])
