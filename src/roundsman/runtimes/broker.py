"""The fleet's broker, seen as the nodes see it: under their key prefix, with their priority steps."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from kombu import Queue
from kombu.exceptions import KombuError, LimitExceeded

from roundsman.errors import Unreachable
from roundsman.node.resending import receipt_key
from roundsman.runtimes.redis_lists import Budget, Envelope, Queued, RedisLists, TooLong, envelope_of

REPLY_WAIT = 1.0
MOST_SEARCHED = 1000
"""Of the messages in a queue, at each of its ends."""


class Backlog(NamedTuple):
    messages: int
    consumers: int
    """Only AMQP counts them."""


class Broker:
    """Its methods raise `Unreachable` if the broker cannot say."""

    def __init__(self, app: Any, transport: str | None) -> None:
        """A node of release 1 names no `transport`, and is taken to have the supervisor's."""
        ours = app.settings.celery.get("broker_transport_options", {})
        self._options: dict[str, Any] = msgspec.json.decode(transport) if transport else ours
        self.app = app.with_transport(self._options)

    def backlog(self, queue: str) -> Backlog:
        return read_backlog(self.app, queue)

    def ask(self, command: str, names: Collection[str] | None, **arguments: object) -> dict[str, Any]:
        """A remote control command, to the named workers or to all. The replies that came in time, by name."""
        to: dict[str, Any] = {"destination": list(names), "limit": len(names)} if names else {}
        # On a pooled connection kombu would leave a BRPOP open, and a process forked later would wait for its reply.
        with _connection(self.app, pooled=False) as own:
            replies = self.app.control.broadcast(
                command, arguments, connection=own, reply=True, timeout=REPLY_WAIT, **to
            )
        return {name: answer for reply in replies or () for name, answer in reply.items()}

    def queues_by_worker(self) -> dict[str, list[str]]:
        """Of every worker that answers, supervised or not."""
        replies = self.ask("active_queues", None)
        return {name: [each["name"] for each in reply] for name, reply in replies.items() if isinstance(reply, list)}

    def take(self, queue: Queue) -> bytes | None:
        """Removes the first message of one of our own queues, and gives its body."""
        with _connection(self.app) as connection:
            bound = queue(connection.default_channel)
            bound.queue_declare()
            message = bound.get(no_ack=True)
        return bytes(message.body) if message else None

    @property
    def is_redis(self) -> bool:
        return bool(self.app.broker_url.startswith(("redis", "sentinel")))

    # The rest is for Redis alone.

    @property
    def records_deliveries(self) -> bool:
        return bool(self._options.get("ack_emulation", True))

    def taken_at(self, tag: str) -> float | None:
        """When a worker took the message, by that worker's clock. None unless it is unacknowledged."""
        with self._redis() as (client, _):
            return client.zscore(self._key("unacked_index"), tag)  # type: ignore[no-any-return]

    def has_queued(self, queue: str, tag: str) -> bool | None:
        """None if the queue is too long to search."""
        try:
            return self._find(queue, tag) is not None
        except TooLong:
            return None

    def search(self, queue: str, budget: Budget) -> Generator[Queued, None, None]:
        with self._redis() as (_, lists):
            yield from lists.search(queue, budget)

    def unacknowledged(self, budget: Budget) -> Iterator[Envelope]:
        with self._redis() as (_, lists):
            yield from lists.unacknowledged(self._key("unacked"), budget)

    def find_queues(self, cursor: int, most_keys: int) -> tuple[int, set[str]]:
        with self._redis() as (_, lists):
            return lists.find_queues(cursor, most_keys)

    def remembers_sending(self, namespace: str, tag: str) -> bool:
        with self._redis() as (client, _):
            return bool(client.exists(self._prefix + receipt_key(namespace, tag)))

    def discard(self, tag: str, queue: str | None = None) -> None:
        """Acknowledge a message in its worker's place, so that it does not come back at its visibility timeout.

        With a `queue`, it is taken out of that if no worker has it.
        """
        with self._redis() as (client, _):
            pipe = client.pipeline().zrem(self._key("unacked_index"), tag).hdel(self._key("unacked"), tag)
            was_taken = any(pipe.execute())
        with suppress(TooLong):
            if queue and not was_taken and (found := self._find(queue, tag)):
                with self._redis() as (client, _):
                    client.lrem(found.key, -1, found.stored)

    def messages(self, queues: Collection[str]) -> Iterator[dict[str, Any]]:
        """All that are unacknowledged, and all in these queues, as kombu stores them."""
        with self._redis() as (client, lists):
            for _, stored in client.hscan_iter(self._key("unacked"), count=MOST_SEARCHED):
                yield msgspec.json.decode(stored)[0]
            for key in (key for queue in queues for key in lists.keys_of(queue)):
                for start in range(0, client.llen(key), MOST_SEARCHED):
                    yield from map(msgspec.json.decode, client.lrange(key, start, start + MOST_SEARCHED - 1))

    @property
    def _prefix(self) -> str:
        return str(self._options.get("global_keyprefix") or "")

    def _key(self, name: str) -> str:
        return self._prefix + str(self._options.get(f"{name}_key", name))

    def _find(self, queue: str, tag: str) -> Queued | None:
        with closing(self.search(queue, Budget(2 * MOST_SEARCHED))) as queued:
            likely = (each for each in queued if tag.encode() in each.stored)
            return next((each for each in likely if (found := envelope_of(each.stored)) and found.bears(tag)), None)

    @contextmanager
    def _redis(self) -> Iterator[tuple[Any, RedisLists]]:
        with _connection(self.app) as connection:
            lists = RedisLists(connection.default_channel)
            yield lists.client, lists


def queue_length(app: Any, queue: str) -> int | None:
    """How many messages wait in one of the broker's queues; None if it cannot say."""
    try:
        return read_backlog(app, queue).messages
    except Unreachable:
        return None


def read_backlog(app: Any, queue: str) -> Backlog:
    """Raises `Unreachable` if the broker cannot say."""
    was_connected = False
    try:
        with _connection(app, connect=False) as connection:
            was_connected = connection.connected
            return _ask_backlog(connection.ensure_connection(max_retries=0), queue)
    except Unreachable:
        if not was_connected:
            raise
    # The broker may have dropped the connection while it lay in the pool.
    with _connection(app) as connection:
        return _ask_backlog(connection, queue)


def _ask_backlog(connection: Any, queue: str) -> Backlog:
    if connection.transport.driver_type == "redis":
        return Backlog(RedisLists(connection.default_channel).length(queue), 0)
    # A missing queue closes the channel that asked, so it must not be the one that publishers share.
    with connection.channel() as channel:
        try:
            _, messages, consumers = channel.queue_declare(queue, passive=True)
        except connection.channel_errors as error:
            if "NOT_FOUND" not in str(error):
                raise
            return Backlog(0, 0)
        return Backlog(int(messages), int(consumers))


@contextmanager
def _connection(app: Any, *, connect: bool = True, pooled: bool = True) -> Iterator[Any]:
    try:
        with app.pool.acquire(block=True, timeout=2) if pooled else app.connection_for_write() as connection:
            try:
                yield connection.ensure_connection(max_retries=0) if connect else connection
            except connection.connection_errors + connection.channel_errors as error:
                connection.collect()
                raise Unreachable(f"the broker did not answer ({error})") from error
    except (KombuError, LimitExceeded) as error:
        raise Unreachable(f"the broker did not answer ({error})") from error
