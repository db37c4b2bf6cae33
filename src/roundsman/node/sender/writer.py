"""Writes send records from a thread, so that no caller waits for Roundsman's Redis."""

import logging
import os
import threading
import time
from collections import deque
from typing import Any, NamedTuple
from uuid import uuid4

import redis

from roundsman.node.error_log import QUIET_FOR, logged
from roundsman.node.ledger_client import is_silent, note_silence
from roundsman.node.outages import is_redis_outage
from roundsman.node.sender import records_queue
from roundsman.node.sender.records_queue import RecordBatch
from roundsman.settings import Settings
from roundsman.store.connection import QuickStore, without_password
from roundsman.store.ledger import send_records
from roundsman.store.ledger.send_records import TRIED_FOR, Unwritten

MOST_BYTES = 32 * 1024 * 1024
"""Of the records that wait to be written."""
_TIMEOUT = 1.0
_GATHERING = 0.02
_RETRY_IN = 0.25
_BATCH_BYTES = 256 * 1024

log = logging.getLogger("roundsman")


class _Entry(NamedTuple):
    record: Unwritten
    sent_at: float
    """By the monotonic clock."""
    size: int


class Writer:
    def __init__(self, app: Any, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._stores: list[QuickStore] = []
        """The last is this process's. A parent's are kept, since to drop one would close its descriptors."""
        self._writing = False
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def add(self, record: Unwritten, sent_at: float) -> None:
        entry = _Entry(record, sent_at, len(record.record) + len(record.message))
        with self._lock:
            if self._bytes + entry.size > MOST_BYTES:
                return self._lose("too many wait to be written")
            self._entries.append(entry)
            self._bytes += entry.size
            if not self._writing:
                # No daemon, so that a process which sends and exits still writes its records. It ends when idle.
                threading.Thread(target=self._write_all, name="roundsman-node-records", daemon=False).start()
                self._writing = True
        return None

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._id, self._batches = uuid4().hex, 0
        self._entries: deque[_Entry] = deque()
        self._bytes, self._writing, self._has_store, self._quiet_until = 0, False, False, 0.0

    def _write_all(self) -> None:
        while batch := self._next_batch():
            with logged("record the tasks that it has sent"):
                self._write_patiently(batch)
            if self._bytes < _BATCH_BYTES:
                time.sleep(_GATHERING)

    def _next_batch(self) -> list[_Entry]:
        batch, size = [], 0
        with self._lock:
            while self._entries and size < _BATCH_BYTES:
                batch.append(self._entries.popleft())
                size += batch[-1].size
            self._bytes -= size
            self._writing = bool(batch)
        return batch

    def _write_patiently(self, batch: list[_Entry]) -> None:
        self._batches += 1
        while (now := time.monotonic()) - batch[0].sent_at < TRIED_FOR:
            records = [Unwritten(name, left - (now - sent_at), *rest) for (name, left, *rest), sent_at, _ in batch]
            numbered = RecordBatch(self._id, self._batches, records, time.time() - (now - batch[0].sent_at))
            # A record is lost if this process is killed while it waits for an answer.
            ways = [self._write, self._put_in_broker]
            if any(way(numbered) for way in (reversed(ways) if is_silent(self._settings) else ways)):
                return
            if not threading.main_thread().is_alive():
                # The process is exiting, and must not be kept waiting for each batch.
                with self._lock:
                    self._entries.clear()
                    self._bytes = 0
                break
            time.sleep(_RETRY_IN)
        self._lose(f"Redis at {without_password(self._settings.redis_url)} does not take them")

    def _write(self, batch: RecordBatch) -> bool:
        try:
            if send_records.write(self._store(), batch.records, batch.sender, batch.number):
                self._lose("Redis has no room for them")
        except Exception as error:
            if not isinstance(error, OSError) and not is_redis_outage(error):
                raise
            if isinstance(error, redis.TimeoutError):
                note_silence(self._settings)
            return False
        return True

    def _put_in_broker(self, batch: RecordBatch) -> bool:
        taken = records_queue.put(self._app, self._settings.namespace, batch, _TIMEOUT)
        if taken:
            # Later batches may reach the ledger first, and this one must not then pass for one that it has had.
            self._id, self._batches = uuid4().hex, 0
        return taken

    def _store(self) -> QuickStore:
        if not self._has_store:
            self._stores.append(QuickStore(self._settings, timeout=_TIMEOUT))
            self._has_store = True
        return self._stores[-1]

    def _lose(self, why: str) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + QUIET_FOR
            log.warning("Roundsman has no record of some tasks that were sent, so they have no queue_timeout: %s", why)
