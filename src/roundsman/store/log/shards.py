"""Who folds which shard, how far they have come, and the one way in which they write."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError

from roundsman.store.connection import Store
from roundsman.store.keys import SHARDS
from roundsman.store.log.listening import LAPSE, MOST_GAPS
from roundsman.store.log.streams import Entry, most_events, place_of
from roundsman.store.scripts import Script

LEASE = 2.0
"""A reducer that has been silent for this long loses its shards to the others."""

_MOST_ARGUMENTS = 4000
"""Lua can pass about twice as many to one command."""
_MANY_VALUED = frozenset({"HSET", "HDEL", "ZADD", "ZREM", "SADD", "SREM", "XDEL"})

_PULSE = Script("log/pulse", "log/unread")
_COMMIT = Script("log/save_batch")
_HOLD = Script("log/hold_shard")

log = logging.getLogger(__name__)


class ShardLost(Exception):
    """A shard has another owner or position than we thought, so what we remember of it cannot be trusted."""


class Share(NamedTuple):
    now: float
    epoch: bytes
    """Changes when Redis comes back empty."""
    routes_inbox: bool
    inbox_unusable: bool
    owned: list[int]
    taken: dict[int, bytes]
    """The position of each shard that has become ours just now."""
    unannounced: bool
    """The ledger has dispatches that the log has yet to hear of."""


class ReducerConnection:
    """A reducer's own connection, for the two commands that it sends even when idle.

    Going round redis-py's client and pool saves a third of an idle reducer's CPU time.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._connection: Any = None

    def pulse(self, name: str, group: str) -> Share:
        """`name` is the reducer's for life. A new `group` makes it take its shards afresh, from what is committed."""
        keys = self._store.keys
        args = (*keys.declared, keys.prefix, keys.inbox, SHARDS, name, group, LEASE, LAPSE, MOST_GAPS)
        try:
            now, epoch, inbox, owned, taken, unannounced = self._call("EVALSHA", _PULSE.sha, *args)
        except NoScriptError:
            now, epoch, inbox, owned, taken, unannounced = self._call("EVAL", _PULSE.source, *args)
        return Share(float(now), epoch, inbox == 1, inbox == -1, owned, dict(taken), bool(unannounced))

    def read_new(self, group: str, streams: list[str], count: int, wait: float = 0.0) -> dict[str, list[Entry]]:
        # Nothing needs acknowledging: a group starts from the committed position, and is dropped after any failure.
        block = ("BLOCK", max(1, round(wait * 1000))) if wait > 0 else ()
        options = ("GROUP", group, "reducer", "COUNT", count, *block, "NOACK")
        reply = self._call("XREADGROUP", *options, "STREAMS", *streams, *[b">"] * len(streams))
        return {key.decode(): entries for key, entries in reply or () if entries}

    def _call(self, *command: object) -> Any:
        self._connection = self._connection or self._store.redis.connection_pool.get_connection()
        # Left to itself, `send_command` would dial the address it had, where `connect` asks the sentinels.
        self._connection.connect()
        self._connection.send_command(*command)
        return self._connection.read_response()


def leave(store: Store, name: str) -> None:
    """Let the other reducers take over without waiting for the lease to run out."""
    store.redis.zrem(store.keys.private("reducers"), name)


def hold(store: Store, shard: int, name: str, seconds: float) -> bytes | None:
    """Own a shard in place of the reducers, for so long. Its position; None if someone else holds it in this way."""
    position: bytes | None = _HOLD(store, shard, name, seconds)
    return position


def end_of_log(store: Store, shard: int) -> tuple[bytes, int] | None:
    """The position after a shard's last entry, and how many it has ever had."""
    if not store.redis.exists(store.keys.events(shard)):
        return None
    stream = store.redis.xinfo_stream(store.keys.events(shard))
    return stream["last-generated-id"], stream.get("entries-added", 0)


def read_note(store: Store, name: str, shard: int) -> bytes | None:
    note: bytes | None = store.redis.hget(store.keys.private("shards"), f"{name}:{shard}")
    return note


def trimmed_unread(store: Store, shard: int, position: bytes) -> int:
    """How many entries after `position` are gone. Before Redis 7 that can only be told as none or at least one."""
    pipe = store.redis.pipeline()
    pipe.xinfo_stream(store.keys.events(shard)).hget(store.keys.private("shards"), f"read:{shard}")
    stream, read = pipe.execute()
    if not stream["length"] or place_of(stream["first-entry"][0]) <= place_of(position):
        return 0
    if "entries-added" not in stream:
        return int(stream["length"] >= most_events(store.settings))
    return max(0, int(stream["entries-added"]) - int(stream["length"]) - int(read or 0))


class Commit:
    """Writes that happen together or not at all. Queue them on `pipe`, as on any pipeline, or with `add`."""

    def __init__(self, store: Store, owner: str) -> None:
        self.store, self.owner = store, owner
        self.pipe: Any = store.redis.pipeline(transaction=False)
        self._conditions: dict[str, object] = {}
        self._commands: list[object] = []
        self._shards = store.keys.private("shards")

    def within(self, shard: int, position: bytes) -> "Commit":
        """Hold the commit to our still owning that shard, at that position."""
        self._conditions |= {f"owner:{shard}": self.owner, f"at:{shard}": position}
        return self

    def within_inbox(self) -> "Commit":
        self._conditions["inbox"] = self.owner
        return self

    def advance(self, shard: int, position: bytes, entries: int) -> None:
        self.note(shard, {"at": position})
        self.add("HINCRBY", self._shards, f"read:{shard}", entries)

    def note(self, shard: int, notes: Mapping[str, object]) -> None:
        for name, value in notes.items():
            self.add("HSET", self._shards, f"{name}:{shard}", value)

    def append(self, stream: str, entries: list[bytes]) -> None:
        if entries:
            self._commands += (len(entries) + 2, "ENTRIES", stream, *entries)

    def add(self, *command: object) -> None:
        if len(command) <= _MOST_ARGUMENTS:
            self._commands += (len(command), *command)
            return
        assert command[0] in _MANY_VALUED
        head = 3 if command[0] == "ZADD" and command[2] in (b"LT", "LT") else 2
        for start in range(head, len(command), _MOST_ARGUMENTS // 2):
            self.add(*command[:head], *command[start : start + _MOST_ARGUMENTS // 2])

    def run(self) -> None:
        for command, _ in self.pipe.command_stack:
            self.add(*command)
        conditions = [part for condition in self._conditions.items() for part in condition]
        reply = _COMMIT(self.store, len(self._conditions), *conditions, *self._commands)
        if not reply:
            raise ShardLost
        if isinstance(reply, bytes):
            log.error("Redis refused a write, %s; run `roundsman doctor`", reply.decode(errors="replace"))
