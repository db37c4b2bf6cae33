"""The result backend that carries the answers of triggers. It follows a failover, and can do without channels."""

import time
from functools import cached_property
from typing import Any

import redis
from celery.backends import redis as celery_redis
from redis.exceptions import NoPermissionError

from roundsman.store.failover import following_failover

POLL_EVERY = 0.05


class _ResultConsumer(celery_redis.ResultConsumer):  # type: ignore[misc]
    """Polls for the results that it may not subscribe to."""

    def consume_from(self, task_id: str) -> None:
        if self.backend.has_channels:
            super().consume_from(task_id)
        else:
            self.subscribed_to.add(self.backend.get_key_for_task(task_id))

    def drain_events(self, timeout: float | None = None) -> None:
        if self.backend.has_channels:
            super().drain_events(timeout)
            return
        time.sleep(POLL_EVERY)
        if keys := list(self.subscribed_to):
            for stored in filter(None, self.backend.ensure(self.backend.mget, (keys,))):
                self.on_state_change(self.backend.decode_result(stored), None)


class _Answers(celery_redis.RedisBackend):  # type: ignore[misc]
    ResultConsumer = _ResultConsumer

    @cached_property
    def has_channels(self) -> bool:
        try:
            self.ensure(self.client.publish, (self.get_key_for_task("roundsman"), ""))
        except NoPermissionError:
            return False
        return True

    def set(self, key: bytes, value: bytes, *args: Any, **options: Any) -> None:
        try:
            super().set(key, value, *args, **options)
        except NoPermissionError:
            # Celery stores and publishes in one transaction.
            self.client.set(key, value, ex=self.expires or None)


class RedisBackend(_Answers):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        given = self.connparams.get("connection_class", redis.Connection)
        self.connparams["connection_class"] = following_failover(given)


class SentinelBackend(_Answers, celery_redis.SentinelBackend):  # type: ignore[misc]
    """redis-py itself follows a failover that Sentinel makes."""
