"""Moves entries from the public inbox to the shards, with all raw text turned into fingerprints on the way."""

import logging

from roundsman.core.events.intake import read_event
from roundsman.core.events.records import Event
from roundsman.errors import BadInput
from roundsman.store.keys import SHARDS
from roundsman.store.log import streams
from roundsman.store.log.rejected import Rejected, set_aside
from roundsman.store.log.shards import Commit
from roundsman.store.log.streams import Entry

MOST_ENTRIES = 2000
MOST_BYTES = 16 * 1024 * 1024

log = logging.getLogger(__name__)


def route(commit: Commit, entries: list[Entry], now: float) -> None:
    """Queue the move. Entries are deleted in the same step, so none is routed twice and no raw text stays behind."""
    store = commit.store
    routed: list[list[bytes]] = [[] for _ in range(SHARDS)]
    oldest, rejects = now - store.settings.retention.events, []
    for entry_id, fields in entries:
        received_at = int(entry_id.partition(b"-")[0]) / 1000
        if not oldest < received_at <= now + 1:
            # The producer chose the id itself, so that says nothing of when the entry came.
            received_at = now
        try:
            event, data = _read(fields, received_at)
        except BadInput as error:
            size, name = sum(map(len, fields[1::2])), entry_id.decode()
            rejects.append(
                Rejected(stream=store.keys.inbox, entry_id=name, received_at=received_at, reason=str(error), size=size)
            )
            continue
        for shard in streams.shards_of(event):
            routed[shard].append(data)
    for shard, events in enumerate(routed):
        commit.append(store.keys.events(shard), events)
    commit.add("XDEL", store.keys.inbox, *(entry_id for entry_id, _ in entries))
    set_aside(commit.pipe, store, rejects)


def next_count(entries: list[Entry]) -> int:
    """How many entries to ask for after these: more by steps, and few while they are large."""
    largest = max(len(fields[-1]) for _, fields in entries) + 1
    return max(1, min(MOST_ENTRIES, 8 * len(entries), MOST_BYTES // largest))


def _read(fields: list[bytes], received_at: float) -> tuple[Event, bytes]:
    try:
        event = read_event(streams.data_of(fields))
        event.received_at = received_at
        return event, streams.encode_event(event)
    except BadInput:
        raise
    except Exception as error:
        # Whatever one entry does to the reader, the entries behind it must get through.
        log.exception("an inbox entry cannot be read")
        raise BadInput(f"reading it raised {type(error).__name__}; see the supervisor's log") from None
