"""Looks through a Redis broker for queues, a little at a time, so that millions of other keys cost it little."""

from roundsman.errors import Unreachable
from roundsman.runtimes.broker import Broker
from roundsman.runtimes.queues import FleetQueues
from roundsman.store.supervisor import queues
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.watchdog.base import SLOWEST_PACE, patience_of

KEYS_PER_SECOND = 20_000


class QueueDiscovery:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unfinished: list[Broker] = []
        self._cursor = 0

    def __call__(self) -> float:
        """Gives the seconds until its next turn."""
        store, rest = self._context.store, min(patience_of(self._context.settings()) / 2, SLOWEST_PACE)
        if not self._unfinished:
            brokers = FleetQueues(store, self._context.celery.broker, store.now()).brokers
            self._unfinished = [broker for broker in brokers if broker.is_redis]
        if not self._unfinished:
            return rest
        try:
            cursor, found = self._unfinished[0].find_queues(self._cursor, KEYS_PER_SECOND)
        except Unreachable:
            # The consumers' monitor raises the alarm.
            return rest
        queues.note_found(store, found)
        self._cursor = cursor
        if not cursor:
            del self._unfinished[0]
        return 1.0 if self._unfinished else rest
