"""Leaves a primary that has become a replica. A host name leads to the new one only for a connection made afresh."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import redis
from redis.exceptions import MasterDownError

# Redis 6.2 puts a script's refusal inside another error, and a blocking read is ended in words of its own.
_DEMOTED = re.compile(r"\b(READONLY|MASTERDOWN) |instance state changed")


class FollowsFailover(redis.connection.AbstractConnection):
    refusals = 0
    """In this process. One is enough for every connection to be made again."""
    _refusals_seen = 0
    disconnect: Callable[..., None]

    @property
    def stale(self) -> bool:
        return self._refusals_seen != FollowsFailover.refusals

    def connect(self) -> None:
        """A pool calls this each time that it hands the connection out."""
        if self.stale:
            self._refusals_seen = FollowsFailover.refusals
            self.disconnect()
        super().connect()  # type: ignore[no-untyped-call]

    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)
        except redis.ResponseError as error:
            if not (isinstance(error, redis.ReadOnlyError | MasterDownError) or _DEMOTED.search(str(error))):
                raise
            FollowsFailover.refusals += 1
            self.disconnect()
            raise redis.ConnectionError("it is a replica, and takes no writes") from error


@cache
def following_failover(connection_class: type) -> type:
    """One of redis-py's connection classes, made to treat a replica's refusal as a lost connection."""
    return type(connection_class.__name__, (FollowsFailover, connection_class), {})
