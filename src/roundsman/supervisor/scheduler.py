"""Celery beat's scheduler. Its schedule is the due index, so any number of beats may run."""

import logging
import time
from contextlib import suppress
from typing import Any

import redis
from celery import beat
from kombu.exceptions import OperationalError
from redis.exceptions import NoPermissionError

from roundsman.runtimes.broker import queue_length
from roundsman.store.supervisor import due
from roundsman.supervisor.app import rounds_queue
from roundsman.supervisor.context import context_of

BATCH = 500
LEASE = 10.0
"""A probe or check that has not reported back by then falls due again."""
MOST_WAITING = 32
"""With so many jobs in the queue no more are sent, or a worker that comes back would first do hours of stale ones."""
FEW = 5
SHOWN_AT_FIRST = 100.0
SHOWN_PER_SECOND = 0.1
"""Single jobs show in Flower, which keeps only so many tasks. Past this allowance they go as silent batches."""
LONGEST_SLEEP = 1.0
BUSY_PAUSE = 0.2
"""While batches keep coming, they are let grow for this long."""
BETWEEN_PROBES = 0.05
"""The time left after a full batch of probes. Batches that run side by side keep the GIL from a check until all end."""
LONGEST_SPREAD = 0.5
"""Probes that have been due for longer go with no time between, so that beat never limits how many are made."""
POLL_EVERY = 0.2
"""The longest sleep of a beat that may not subscribe, and so cannot be woken."""
_BUSY_AFTER = 10

log = logging.getLogger(__name__)


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    def __init__(self, app: Any, *args: Any, **kwargs: Any) -> None:
        self._context = context_of(app)
        self._wakes: Any = None
        self._may_subscribe = True
        self._allowance, self._refilled = SHOWN_AT_FIRST, time.monotonic()
        self._recent = 0.0
        self._failing = False
        self._waiting = MOST_WAITING
        """No more jobs of ours than this can be in the queue."""
        super().__init__(app, *args, **kwargs)

    def setup_schedule(self) -> None:
        """There is no fixed schedule."""

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """Send what is due, and sleep until more is. The sleep is here, where a new deadline can cut it short."""
        try:
            if self._is_backed_up():
                self.close()
                # Taking nothing still says that beat is alive.
                due.take(self._context.store, 0, LEASE)
                return BUSY_PAUSE
            self._listen()
            taken, now, next_at = due.take(self._context.store, BATCH, LEASE)
            took_at = time.monotonic()
            self._send("check", taken["check"])
            self._send("probe", taken["probe"])
            self._failing = False
            if len(taken["check"]) == BATCH:
                return 0.0
            if len(taken["probe"]) < BATCH:
                self._sleep(took_at - now, next_at, busy=self._recent > _BUSY_AFTER)
            elif now - next_at < LONGEST_SPREAD:
                self._sleep(took_at - now, now + BETWEEN_PROBES, busy=False)
        except (redis.RedisError, OperationalError, OSError) as error:
            if not self._failing:
                log.warning("beat waits for Redis or the broker (%s)", type(error).__name__)
            self._failing = True
            self.close()
            return 0.25
        except Exception:
            # Kombu publishes on a closed channel if it had to reconnect to declare the queue. The next try works.
            log.exception("beat could not send what is due, and will try again")
            return 1.0
        return 0.0

    def close(self) -> None:
        wakes, self._wakes = self._wakes, None
        with suppress(redis.RedisError):
            wakes and wakes.close()

    def _is_backed_up(self) -> bool:
        if self._waiting >= MOST_WAITING:
            self._waiting = queue_length(self.app, rounds_queue(self._context.settings())) or 0
        return self._waiting >= MOST_WAITING

    def _send(self, duty: str, ids: list[str]) -> None:
        now = time.monotonic()
        elapsed, self._refilled = now - self._refilled, now
        self._allowance = min(SHOWN_AT_FIRST, self._allowance + elapsed * SHOWN_PER_SECOND)
        self._recent = max(0.0, self._recent - elapsed * _BUSY_AFTER / 2) + bool(ids)
        self._recent = min(self._recent, 2.0 * _BUSY_AFTER)
        queue = rounds_queue(self._context.settings())
        if len(ids) > (min(FEW, self._allowance) if self._context.settings().show_rounds else 0):
            self._context.send(f"{duty}_batch", queue, dispatch_ids=ids)
            self._waiting += 1
            return
        self._allowance -= len(ids)
        self._waiting += len(ids)
        for dispatch_id in ids:
            self._context.send(duty, queue, dispatch_id=dispatch_id)

    def _listen(self) -> None:
        # A subscription writes nothing, so it is never refused by a primary that has become a replica.
        if self._wakes is not None and self._wakes.connection.stale:
            self.close()
        if self._wakes is None and self._may_subscribe:
            self._wakes = self._context.store.redis.pubsub(ignore_subscribe_messages=True)
            self._wakes.subscribe(due.wake_channel(self._context.store.keys))

    def _sleep(self, offset: float, next_at: float, *, busy: bool) -> None:
        """`offset` turns Redis's time into the monotonic clock's."""
        if busy:
            time.sleep(BUSY_PAUSE)
        until = min(next_at + offset + 0.001, time.monotonic() + LONGEST_SLEEP)
        if not self._may_subscribe:
            time.sleep(max(0.0, min(POLL_EVERY, until - time.monotonic())))
            return
        try:
            while message := self._wakes.get_message(timeout=max(0.0, until - time.monotonic())):
                until = min(until, float(message["data"]) + offset + 0.001)
        except NoPermissionError:
            log.warning("Redis's ACL gives our user no channels, so beat looks for what is due every %s s", POLL_EVERY)
            self._may_subscribe = False
            self.close()
