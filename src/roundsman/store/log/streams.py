"""The event log: sharded streams whose entries have one field: `data`, holding an `Event`, or `brief`, a `Brief`."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from roundsman.core.events.records import VERSION, Event
from roundsman.core.state.brief import Brief
from roundsman.core.times import YEAR_3000
from roundsman.errors import BadInput
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.keys import SHARDS, shard_of
from roundsman.store.scripts import Script

LARGEST_ENTRY = 1024 * 1024
START = b"0-0"
BRIEF = b"brief"

Entry = tuple[bytes, list[bytes]]
"""As Redis gives it: the id, then field names and values in turn."""

_PAGE = 1000
_SEQUENCE_BITS = 20
_PART = 1 << 18
"""The events of a brief entry have places so far apart. No millisecond has as many entries."""
_FETCH = Script("log/fetch_entries")

encode_event = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode
_decode_brief = msgspec.json.Decoder(Brief).decode


def shards_of(event: Event) -> tuple[int, ...]:
    """Where an event goes. The first is its home, where readers of the whole log take it from."""
    dispatch_id, session_id = event.dispatch_id, event.session_id
    if dispatch_id is None or session_id is None:
        subject = dispatch_id or session_id
        return (shard_of(subject) if subject else 0,)
    home, other = shard_of(dispatch_id), shard_of(session_id)
    return (home,) if home == other else (home, other)


def most_events(settings: Settings) -> int:
    """The length at which each shard is trimmed."""
    return max(1, settings.retention.max_events // SHARDS)


def append(store: Store, events: Iterable[Event]) -> None:
    pipe = store.redis.pipeline(transaction=False)
    queue_events(pipe, store, events)
    pipe.execute()


def queue_events(pipe: Any, store: Store, events: Iterable[Event]) -> None:
    """As `append`, on the caller's pipeline."""
    most = most_events(store.settings)
    for event in events:
        data = encode_event(event)
        for shard in shards_of(event):
            pipe.execute_command("XADD", store.keys.events(shard), "MAXLEN", "~", most, "*", "data", data)


def place_of(entry_id: bytes) -> int:
    """An entry's id as one number, in the same order."""
    milliseconds, _, sequence = entry_id.partition(b"-")
    return int(milliseconds) << _SEQUENCE_BITS | int(sequence)


def entry_id_of(place: int) -> str:
    return f"{place >> _SEQUENCE_BITS}-{place % _PART}"


def time_of(place: int) -> float:
    return (place >> _SEQUENCE_BITS) / 1000


def data_of(fields: list[bytes]) -> bytes:
    for at in range(0, len(fields), 2):
        if fields[at] == b"data":
            return fields[at + 1]
    raise BadInput("the entry has no field named data; write it as XADD STREAM * data JSON")


def decode_entry(place: int, fields: list[bytes]) -> Event:
    data = fields[1] if fields[0] == b"data" else data_of(fields)
    if len(data) > LARGEST_ENTRY:
        raise BadInput(f"the entry is over {LARGEST_ENTRY >> 20} MiB; write events to the inbox, which cuts them down")
    try:
        event = _decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        # A validation error may quote a value, so only the field's name is passed on.
        where = str(error).rpartition(" - at ")[2] if " - at `$" in str(error) else "its JSON or required fields"
        raise BadInput(f"not an event, going by {where}; write events to the inbox") from None
    if event.v != VERSION:
        raise BadInput(f"the event has version {event.v}, and this release reads {VERSION}; upgrade the supervisor")
    if not 0 <= event.ts < YEAR_3000:
        raise BadInput("ts is not a time in epoch seconds")
    if event.received_at is None:
        event.received_at = (place >> _SEQUENCE_BITS) / 1000
    return event


def decode_brief(data: bytes) -> Brief:
    try:
        return _decode_brief(data)
    except msgspec.DecodeError:
        raise BadInput("only the ledger writes a field named brief; write events to the inbox") from None


def events_of_brief(place: int, brief: Brief) -> list[tuple[int, Event]]:
    """Each with a place of its own."""
    return [(place + part * _PART, event) for part, event in enumerate(brief.events(time_of(place)))]


def events_in(place: int, fields: list[bytes]) -> list[tuple[int, Event]]:
    if fields[0] == BRIEF:
        return events_of_brief(place, decode_brief(fields[1]))
    return [(place, decode_entry(place, fields))]


def read_range(store: Store, shard: int, after: bytes, end: bytes) -> Iterator[Entry]:
    return read_pages(store, "XRANGE", store.keys.events(shard), b"(" + after, end, _PAGE)


def read_pages(store: Store, command: str, key: str, start: bytes, end: bytes, page: int) -> Iterator[Entry]:
    """`command` is XRANGE or XREVRANGE."""
    while entries := raw_command(store, command, key, start, end, "COUNT", page):
        yield from entries
        if len(entries) < page:
            return
        start = b"(" + entries[-1][0]


def raw_command(store: Store, name: str, *args: object) -> Any:
    """The reply as Redis gives it. redis-py would make a dict of every entry, unless the command's name is bytes."""
    return store.redis.execute_command(name.encode(), *args)


def fetch(store: Store, shard: int, places: list[int]) -> list[Event | None]:
    """The events at these places in a shard; None for one that is no longer there."""
    events: list[Event | None] = []
    for start in range(0, len(places), _PAGE):
        page = places[start : start + _PAGE]
        found = _FETCH(store, shard, *map(entry_id_of, page))
        for place, fields in zip(page, found, strict=True):
            events.append(dict(events_in(place_of(entry_id_of(place).encode()), fields))[place] if fields else None)
    return events


class LogReader:
    """Reads the retained log in order of arrival, with one copy of an event that went to two shards."""

    def __init__(self, store: Store, dispatch_id: str | None = None, session_id: str | None = None) -> None:
        self._store, self._dispatch_id, self._session_id = store, dispatch_id, session_id
        subject = dispatch_id or session_id
        self._after = dict.fromkeys([shard_of(subject)] if subject else range(SHARDS), START)

    def skip_to(self, moment: float) -> None:
        self._after = dict.fromkeys(self._after, b"%d-0" % max(0, int(moment * 1000) - 1))

    def read(self) -> Iterator[Event]:
        """What has arrived since the last call, up to now."""
        end = b"%d" % (self._store.now() * 1000)
        shards = [self._read_shard(shard, end) for shard in self._after]
        return (event for _, event in heapq.merge(*shards, key=lambda placed: placed[0]))

    def follow(self) -> Iterator[Event]:
        while True:
            yield from self.read()
            streams = {self._store.keys.events(shard): after for shard, after in self._after.items()}
            self._store.redis.xread(streams, count=1, block=1000)

    def _read_shard(self, shard: int, end: bytes) -> Iterator[tuple[int, Event]]:
        for entry_id, fields in read_range(self._store, shard, self._after[shard], end):
            self._after[shard], place = entry_id, place_of(entry_id)
            try:
                events = events_in(place, fields)
            except BadInput:
                continue  # The reducer has set it aside, with the reason.
            yield from ((place, event) for _, event in events if self._wants(event, shard))

    def _wants(self, event: Event, shard: int) -> bool:
        if self._dispatch_id or self._session_id:
            return self._dispatch_id in (None, event.dispatch_id) and self._session_id in (None, event.session_id)
        homes = shards_of(event)
        return shard == homes[0] or shard not in homes
