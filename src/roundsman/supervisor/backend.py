"""The result backend that carries the answers of triggers. It follows a failover, and can do without channels."""

import time
from functools import cached_property
from typing import Any

import redis
from celery.backends import redis as celery_redis
from redis.exceptions import NoPermissionError

from roundsman.store.connection import connect_to_cluster, without_password
from roundsman.store.failover import following_failover
from roundsman.store.keys import Keys

POLL_EVERY, SLOWEST_POLL = 0.05, 0.5
"""The pause grows with the wait, since the run of an agent may take hours."""


class _ResultConsumer(celery_redis.ResultConsumer):  # type: ignore[misc]
    """Polls for the results that it may not subscribe to."""

    _asked_at = 0.0

    def consume_from(self, task_id: str) -> None:
        if self.backend.has_channels:
            super().consume_from(task_id)
        else:
            self._asked_at = time.monotonic()
            self.subscribed_to.add(self.backend.get_key_for_task(task_id))

    def drain_events(self, timeout: float | None = None) -> None:
        if self.backend.has_channels:
            super().drain_events(timeout)
            return
        time.sleep(min(SLOWEST_POLL, max(POLL_EVERY, (time.monotonic() - self._asked_at) / 100)))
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


class ClusterBackend(_Answers):
    """Keeps the answers in the namespace's hash slot."""

    # A subscriber would wait for ever on a node that has fallen silent, and a failover can drop a message.
    has_channels = False

    def __init__(self, *args: Any, url: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self.url, self._keys = url, Keys(self.app.settings.namespace, clustered=True)
        for name in ("task_keyprefix", "group_keyprefix", "chord_keyprefix"):
            setattr(self, name, self._keys.answers.encode() + getattr(self, name))

    @cached_property
    def client(self) -> redis.Redis:
        return connect_to_cluster(self.url, self._keys)

    def get(self, key: bytes) -> Any:
        """Celery reads before it stores, and outlasts a failover only in the storing."""
        return self.ensure(super().get, (key,))

    def as_uri(self, include_password: bool = False) -> str:
        """Celery would hide only the first of several passwords."""
        return self.url if include_password else without_password(self.url)
