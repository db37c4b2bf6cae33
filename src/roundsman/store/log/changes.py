"""Reads the public `changes` stream."""

import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import redis

from roundsman.core.state.changes import Change
from roundsman.store.connection import Store
from roundsman.store.log.streams import START, Entry, raw_command

_PAGE = 100
_LONGEST_WAIT = 1.0
_RETRY_AFTER = 0.25

_decode = msgspec.json.Decoder(Change).decode


class ChangeReader:
    """With a group, each change is acknowledged when the next is asked for, so one that was in hand comes again."""

    def __init__(self, store: Store, group: str | None, consumer: str) -> None:
        self._store, self._key, self._group, self._consumer = store, store.keys.changes, group, consumer
        self._after = START
        if group is None:
            newest = store.redis.xrevrange(self._key, count=1)
            self._after = newest[0][0] if newest else START
        self._join()

    def read(self, timeout: float) -> Iterator[Change]:
        """Ends once nothing has come for `timeout` seconds, and raises if Redis is still away by then."""
        deadline, joined = time.monotonic() + timeout, True
        while True:
            try:
                if not joined:
                    self._join()
                    joined = True
                entries = self._next(deadline - time.monotonic())
                for entry_id, fields in entries:
                    # An entry may have been trimmed while in hand, or be of a kind that a later release added.
                    if change := _read(fields):
                        yield change
                    self._done(entry_id)
                    deadline = time.monotonic() + timeout
                if not entries and time.monotonic() >= deadline:
                    return
            except redis.RedisError as error:
                if not _passes(error) or time.monotonic() >= deadline:
                    with self._store.explained():
                        raise
                joined = False
                time.sleep(_RETRY_AFTER)

    def _join(self) -> None:
        self._in_hand = True
        if self._group is not None:
            try:
                self._store.redis.xgroup_create(self._key, self._group, START, mkstream=True)
            except redis.ResponseError as error:
                if "BUSYGROUP" not in str(error):
                    raise

    def _next(self, wait: float) -> list[Entry]:
        options = ("COUNT", _PAGE, "BLOCK", max(1, round(1000 * min(wait, _LONGEST_WAIT))), "STREAMS", self._key)
        if self._group is None:
            return self._entries("XREAD", *options, self._after)
        member = ("GROUP", self._group, self._consumer)
        if self._in_hand and (entries := self._entries("XREADGROUP", *member, *options, START)):
            return [(entry_id, [] if entry_id == self._after else fields) for entry_id, fields in entries]
        self._in_hand = False
        return self._entries("XREADGROUP", *member, *options, ">")

    def _entries(self, command: str, *args: object) -> list[Entry]:
        reply = raw_command(self._store, command, *args)
        return reply[0][1] if reply else []

    def _done(self, entry_id: bytes) -> None:
        # Remembered first: should the acknowledgement fail, this reader at least does not give the change twice.
        self._after = entry_id
        if self._group is not None:
            self._store.redis.xack(self._key, self._group, entry_id)


def _read(fields: list[bytes] | None) -> Change | None:
    with suppress(msgspec.DecodeError):
        return _decode(fields[1]) if fields else None
    return None


def _passes(error: redis.RedisError) -> bool:
    """Whether waiting may mend it: Redis is away, has failed over, or has come back without our group."""
    if isinstance(error, redis.AuthenticationError):
        return False
    away = isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError)
    return away or str(error).startswith(("NOGROUP", "UNBLOCKED"))
