"""The lists in which kombu keeps the queues of a Redis broker. Only a message's envelope is ever decoded."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import redis

from roundsman.store.ledger.messages import HEADER, RECORD_HEADER, MessageIdentity

_FIRST_PAGE, _LARGEST_PAGE, _PAGE_BYTES = 16, 1000, 2 * 1024 * 1024
_KEYS_AT_ONCE = 1000
_COST_OF_A_PEEK = 10
"""In keys scanned."""


class _Headers(msgspec.Struct):
    id: Any = None
    task: Any = None
    eta: Any = None
    retries: Any = None
    identity: Any = msgspec.field(name=HEADER, default=None)
    record: Any = msgspec.field(name=RECORD_HEADER, default=None)


class _Route(msgspec.Struct):
    exchange: str | None = None
    routing_key: str | None = None


class _Properties(msgspec.Struct):
    delivery_info: _Route
    correlation_id: Any = None
    delivery_tag: Any = None


class Envelope(msgspec.Struct):
    headers: _Headers
    properties: _Properties

    @property
    def task_id(self) -> str:
        """Protocol 1 has it among the properties alone."""
        return str(self.headers.id or self.properties.correlation_id)

    def bears(self, tag: str) -> bool:
        """`tag` is as in a `Row`. A worker without `install` copies our headers to a retry: another message."""
        if self.headers.record != tag:
            return bool(self.properties.delivery_tag == tag)
        return bool(str(MessageIdentity.read(self.headers.identity, self.headers.retries)) == self.headers.identity)


class Queued(NamedTuple):
    stored: bytes
    key: str
    ahead: int


class Budget:
    """What one search may read."""

    def __init__(self, messages: int, size: int = 128 * 1024 * 1024) -> None:
        self.messages, self.size = messages, size

    def spend(self, read: list[bytes]) -> None:
        self.messages -= len(read)
        self.size -= sum(map(len, read))

    @property
    def spent(self) -> bool:
        return self.messages <= 0 or self.size <= 0


class TooLong(Exception):
    """A search has given all that its budget allowed, and there was more."""


_decode = msgspec.json.Decoder(Envelope).decode
_decode_unacked = msgspec.json.Decoder(tuple[Envelope, Any, Any]).decode
_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, msgspec.MsgspecError)


def envelope_of(stored: bytes, *, unacknowledged: bool = False) -> Envelope | None:
    """None for what kombu did not write."""
    with suppress(*_UNREADABLE):
        try:
            return _decode_unacked(stored)[0] if unacknowledged else _decode(stored)
        except msgspec.ValidationError:
            return None
        except msgspec.DecodeError:
            # Python's own JSON allows NaN, and the lone surrogate that a file name leaves in `argsrepr`.
            read = json.loads(stored)
            return msgspec.convert(read[0] if unacknowledged else read, Envelope)
    return None


class RedisLists:
    def __init__(self, channel: Any) -> None:
        # Kombu's own client puts the prefix on the keys of some commands only.
        self.client: Any = redis.Redis(connection_pool=channel.pool)
        self._channel, self._prefix = channel, channel.global_keyprefix or ""
        self._suffixes = [f"{channel.sep}{step}" if step else "" for step in channel.priority_steps]

    def keys_of(self, queue: str) -> list[str]:
        """In the order in which a worker empties them."""
        return [self._prefix + queue + suffix for suffix in self._suffixes]

    def length(self, queue: str) -> int:
        pipe = self.client.pipeline(transaction=False)
        for key in self.keys_of(queue):
            pipe.llen(key)
        # A key of another type is no queue.
        return sum(each for each in pipe.execute(raise_on_error=False) if isinstance(each, int))

    def search(self, queue: str, budget: Budget) -> Iterator[Queued]:
        """Raises `TooLong`. Of a list that it cannot read whole, it reads both ends."""
        before, skipped = 0, False
        for key in self.keys_of(queue):
            length, share = self.client.llen(key), max(0, budget.messages) // 2
            whole = length <= budget.messages
            # Messages only ever move towards the tail, so a reader that goes that way misses none that stay.
            for start, stop in [(0, None)] if whole else [(-share, 0), (0, share)]:
                for index, stored in self._read(key, start, stop, budget):
                    yield Queued(stored, key, before + max(0, -index - 1 if index < 0 else length - index - 1))
            before, skipped = before + length, skipped or not whole or budget.size <= 0
        if skipped:
            raise TooLong

    def unacknowledged(self, key: str, budget: Budget) -> Iterator[Envelope]:
        """Raises `TooLong`."""
        for _, stored in self.client.hscan_iter(key, count=100):
            if budget.spent:
                raise TooLong
            budget.spend([stored])
            if envelope := envelope_of(stored, unacknowledged=True):
                yield envelope

    def find_queues(self, cursor: int, most_keys: int) -> tuple[int, set[str]]:
        """Go on with a SCAN for lists that hold tasks. Gives the next cursor, which is zero at the end."""
        found: set[str] = set()
        while most_keys > 0:
            cursor, keys = self.client.scan(cursor, count=_KEYS_AT_ONCE, _type="list")
            keys = [key for key in keys if key.startswith(self._prefix.encode())]
            pipe = self.client.pipeline(transaction=False)
            for key in keys:
                pipe.lindex(key, -1)
            for key, oldest in zip(keys, pipe.execute(raise_on_error=False), strict=True):
                if isinstance(oldest, bytes) and (queue := self._queue_of(key.decode(errors="replace"), oldest)):
                    found.add(queue)
            most_keys -= _KEYS_AT_ONCE + _COST_OF_A_PEEK * len(keys)
            if not cursor:
                break
        return cursor, found

    def _queue_of(self, key: str, oldest: bytes) -> str | None:
        """The message must lead to this very key, or the list is that of a fleet with another prefix."""
        envelope = envelope_of(oldest)
        # A supervisor's workers take no part in remote control, so its queues would seem to have none.
        if (
            envelope is None
            or not isinstance(envelope.headers.task, str)
            or (envelope.headers.task.startswith("roundsman.") and envelope.headers.task != "roundsman.run_agent")
        ):
            return None
        route = envelope.properties.delivery_info
        queues = [bound[-1] for bound in self._channel.get_table(route.exchange)] if route.exchange else []
        return next((each for each in (*queues, route.routing_key) if each and key in self.keys_of(each)), None)

    def _read(self, key: str, start: int, stop: int | None, budget: Budget) -> Iterator[tuple[int, bytes]]:
        size = _FIRST_PAGE
        while start != stop and not budget.spent:
            end = start + size if stop is None else min(start + size, stop)
            page = self.client.lrange(key, start, end - 1)
            budget.spend(page)
            yield from enumerate(page, start if start >= 0 else end - len(page))
            if start >= 0 and len(page) < end - start:
                return
            start, size = end, min(_LARGEST_PAGE, 1 + _PAGE_BYTES * len(page) // (1 + sum(map(len, page))))
