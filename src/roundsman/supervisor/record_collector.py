"""Moves send records to the ledger from the broker, where senders that could not reach the ledger have put them."""

import logging
import time

import msgspec

from roundsman.errors import Unreachable
from roundsman.node.sender.records_queue import RecordBatch, records_queue
from roundsman.runtimes.broker import Broker
from roundsman.runtimes.queues import FleetQueues
from roundsman.store.ledger import send_records
from roundsman.supervisor.context import Context

_EVERY = 5.0

log = logging.getLogger(__name__)


class RecordCollector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._taken: RecordBatch | None = None
        """It has left the broker, and is kept for the next turn if the ledger goes away."""

    def __call__(self) -> float:
        """Gives the seconds until its next turn."""
        store = self._context.store
        lost = 0
        for broker in FleetQueues(store, self._context.celery.broker, store.now()).brokers:
            while batch := self._taken or self._take(broker):
                self._taken = batch
                lost += self._write(batch)
                self._taken = None
        if lost:
            log.warning("send records from the broker came too late, or Redis has no room: %d are given up", lost)
        return _EVERY

    def _take(self, broker: Broker) -> RecordBatch | None:
        try:
            body = broker.take(records_queue(self._context.store.settings.namespace))
        except Unreachable:
            return None  # The consumers' monitor raises the alarm.
        return None if body is None else msgspec.msgpack.decode(body, type=RecordBatch)

    def _write(self, batch: RecordBatch) -> int:
        """How many records are lost."""
        if abs(time.time() - batch.sent_at) > send_records.TRIED_FOR:
            return len(batch.records)
        return send_records.write(self._context.store, batch.records, batch.sender, batch.number)
