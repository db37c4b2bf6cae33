"""The result backend that carries the answers of triggers."""

from typing import Any

import redis
from celery.backends import redis as celery_redis

from roundsman.store.failover import following_failover


class RedisBackend(celery_redis.RedisBackend):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        given = self.connparams.get("connection_class", redis.Connection)
        self.connparams["connection_class"] = following_failover(given)
