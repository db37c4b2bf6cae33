"""Redis Cluster. All keys of a namespace are in one hash slot, so every connection goes to the node that owns it.

`ASK` is never followed. A script names its keys as it runs, and neither node has them all while the slot is moving.
"""

import logging
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import redis
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from roundsman.store.failover import FollowsFailover
from roundsman.store.turns import Client, Pipeline
from roundsman.store.urls import Address

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2
_MOST_SILENT = 2
"""A search for the owner gives up after so many timeouts, which together take as long as one command may."""
_MOST_ANSWERS = 4
"""Or after so many nodes have answered without leading to it. The rest of a large cluster would say the same."""

_CODES = {MovedError: "MOVED", AskError: "ASK", TryAgainError: "TRYAGAIN", ClusterDownError: "CLUSTERDOWN"}
_MOVING = "its hash slot is being moved"
_REASONS = {"MOVED": _MOVING, "ASK": _MOVING, "TRYAGAIN": _MOVING, "CLUSTERDOWN": "the cluster is down"}

log = logging.getLogger(__name__)
_T = TypeVar("_T")


class Refused(redis.ResponseError):
    """The node does not serve the slot just now. It ran nothing of the command, which may therefore be sent again."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{code} {detail}")
        self.code, self.detail, self.reason = code, detail, _REASONS[code]


class SlotUnavailable(redis.TimeoutError):
    """A command was refused for as long as its caller would have waited for a silent Redis."""


def refusal_in(error: redis.RedisError) -> Refused | None:
    # Newer releases of redis-py have a class for each of these replies, and take the code out of the text.
    text = f"{_CODES[type(error)]} {error}" if type(error) in _CODES else str(error)
    code, _, detail = text.partition(" ")
    return Refused(code, detail) if code in _REASONS else None


class SlotOwner:
    """Finds the node that serves `key`. `options` are those of a redis-py pool, without a host."""

    def __init__(self, seeds: list[Address], key: str, options: dict[str, Any]) -> None:
        self.address: Address | None = None
        self._seeds, self._nodes, self._key = seeds, seeds, key
        self._options = dict(options)
        self._connection_class = self._options.pop("connection_class")
        for name in ("socket_timeout", "socket_connect_timeout"):
            self._options[name] /= _MOST_SILENT

    def forget(self, address: Address, moved_to: Address | None = None) -> None:
        """That node has failed or refused us, so it is the last to be asked."""
        if self.address == address:
            self.address = None
        others = [node for node in self._nodes if node not in (address, moved_to)]
        self._nodes = [*([moved_to] if moved_to else []), *others, address]

    def find(self) -> Address:
        failures: dict[Address, redis.RedisError] = {}
        while (found := self.address) is None:
            node = next((node for node in self._nodes if node not in failures), None)
            silent = sum(isinstance(error, redis.TimeoutError) for error in failures.values())
            answers = sum(isinstance(error, Refused) for error in failures.values())
            if node is None or silent == _MOST_SILENT or answers == _MOST_ANSWERS:
                raise max(failures.values(), key=_weight)
            try:
                self._ask(node)
            except redis.AuthenticationError:
                raise
            except (Refused, redis.ConnectionError, redis.TimeoutError) as error:
                failures[node] = error
                self.forget(node, _moved_to(error, node))
        return found

    def _ask(self, node: Address) -> None:
        """A command with a key, which every service allows, tells whether this node is the one."""
        connection = self._connection_class(host=node[0], port=node[1], **self._options)
        try:
            connection.send_command("EXISTS", self._key)
            try:
                connection.read_response()
            except redis.ResponseError as error:
                # Only the owner says ASK.
                if (refusal := refusal_in(error)) is None or refusal.code != "ASK":
                    raise refusal or error from None
            self._nodes = list(dict.fromkeys([node, *self._seeds, *_nodes_known_to(connection)]))
            self.address = node
        finally:
            connection.disconnect()


def _weight(error: redis.RedisError) -> tuple[bool, bool]:
    """Which failure to report. A caller rests after a timeout, and a redirection says least about what is wrong."""
    return isinstance(error, redis.TimeoutError), not isinstance(error, Refused)


def _moved_to(error: redis.RedisError, asked: Address) -> Address | None:
    if not isinstance(error, Refused) or error.code != "MOVED":
        return None
    host, _, port = error.detail.partition(" ")[2].rpartition(":")
    # A node that does not know its peers' public names leaves the host out.
    return host or asked[0], int(port)


def _nodes_known_to(connection: Any) -> list[Address]:
    """With these, a process outlives the nodes that its URL names."""
    connection.send_command("CLUSTER", "SLOTS")
    try:
        ranges = connection.read_response()
    except redis.ResponseError as error:
        log.debug("Redis does not list its nodes, so only those in redis_url will be asked: %s", error)
        return []
    return [(host.decode() if host else connection.host, port) for each in ranges for host, port, *_ in each[2:]]


class _FollowsSlot(FollowsFailover):
    host: str
    port: int

    def __init__(self, *, owner: SlotOwner, **options: Any) -> None:
        self._owner = owner
        super().__init__(**options)

    @property
    def stale(self) -> bool:
        return super().stale or self._owner.address != (self.host, self.port)

    def _connect(self) -> Any:
        if self._owner.address:
            try:
                return self._connect_to_owner()
            except TimeoutError:
                raise
            except OSError as error:
                log.debug("the node that had the slot is gone, so the others are asked: %s", error)
        return self._connect_to_owner()

    def _connect_to_owner(self) -> Any:
        self.host, self.port = address = self._owner.find()
        try:
            return super()._connect()  # type: ignore[no-untyped-call, safe-super]
        except OSError:
            self._owner.forget(address)
            raise

    def read_response(self, *args: Any, **options: Any) -> Any:
        address = self.host, self.port
        try:
            return super().read_response(*args, **options)
        except (redis.ConnectionError, redis.TimeoutError):
            self._owner.forget(address)
            raise
        except redis.ResponseError as error:
            if (refusal := refusal_in(error)) is None:
                raise
            # The connection stays open, since the rest of a pipeline's replies say which of its commands ran.
            if refusal.code in ("MOVED", "CLUSTERDOWN"):
                self._owner.forget(address, _moved_to(refusal, address))
            raise refusal from None


@cache
def _following_slot(connection_class: type) -> type:
    return type(connection_class.__name__, (_FollowsSlot, connection_class), {})


def until_served(patience: float, call: Callable[..., _T], /, *args: Any, **options: Any) -> _T:
    """Repeat a call while the cluster refuses it, so that a quick move of the slot is no outage."""
    deadline, pause = time.monotonic() + patience, _FIRST_PAUSE
    while True:
        try:
            return call(*args, **options)
        except Refused as refusal:
            # A blocking read may have used up the time before its first refusal.
            if pause > _FIRST_PAUSE and time.monotonic() + pause > deadline:
                raise SlotUnavailable(refusal.reason) from refusal
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class ClusterClient(Client):
    """Serves the slot of `key` alone. `options` are those of a redis-py pool, without a host."""

    def __init__(self, seeds: list[Address], key: str, options: dict[str, Any]) -> None:
        self.owner, self.patience = SlotOwner(seeds, key, options), options["socket_timeout"]
        options = options | {"connection_class": _following_slot(options["connection_class"]), "owner": self.owner}
        super().__init__(connection_pool=redis.ConnectionPool(max_connections=2**31, **options))
        self.auto_close_connection_pool = True

    def execute_command(self, *command: Any, **options: Any) -> Any:
        return until_served(self.patience, super().execute_command, *command, **options)

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Any:
        pipe = _ClusterPipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)
        pipe.turns, pipe.patience = self.turns, self.patience
        return pipe


class _ClusterPipeline(Pipeline):
    """Redis refuses a transaction whole. Of any other pipeline, only the commands that it refused are sent again."""

    patience: float

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        commands, replies = self.command_stack, dict[int, Any]()
        until_served(self.patience, self._send_unserved, commands, replies)
        in_order = [replies[index] for index in range(len(commands))]
        if raise_on_error:
            self.raise_first_error(commands, in_order)  # type: ignore[no-untyped-call]
        return in_order

    def _send_unserved(self, commands: list[Any], replies: dict[int, Any]) -> None:
        unserved = [index for index in range(len(commands)) if index not in replies]
        self.command_stack = [commands[index] for index in unserved]
        got = dict(zip(unserved, super().execute(raise_on_error=False), strict=True))
        replies |= {index: reply for index, reply in got.items() if not isinstance(reply, Refused)}
        for reply in got.values():
            if isinstance(reply, Refused):
                raise reply
