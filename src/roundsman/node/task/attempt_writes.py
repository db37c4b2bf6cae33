"""What an attempt saves in the ledger. Each write is kept until the ledger has taken it, and in case Redis forgets."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from roundsman.node.context import NodeContext
from roundsman.node.ledger_client import LedgerAway, LedgerFault
from roundsman.node.task.saved_calls import once_named
from roundsman.store.connection import Store
from roundsman.store.ledger import claims, saved_calls
from roundsman.store.ledger.claims import Delivery

_POLL = 0.05
_ONE_TIME = frozenset({"compacted", "withdrawn", "calls"})

_T = TypeVar("_T")
_Write = Callable[[Store], bool | None]
"""Answers whether the attempt owns the dispatch, or None if the ledger does not know of it yet."""

log = logging.getLogger("roundsman")


class AttemptWrites:
    def __init__(self, context: NodeContext, delivery: Delivery) -> None:
        self.unsaved: set[str] = set()
        self.refused = False
        """The ledger has said that another attempt owns the dispatch."""
        self.row_due = 0.0
        """A row has just been asked for, and until this moment a write waits for it."""
        self._context, self._delivery = context, delivery
        self._latest: dict[str, _Write] = {}
        self._calls: dict[str, bytes] = {}
        self._progress_count = 0
        self._warned = False
        self._lock = threading.RLock()

    def enter_child(self) -> None:
        """Called in a child, just after the fork. What is unsaved stays the parent's."""
        self._lock, self._latest, self._calls, self.unsaved = threading.RLock(), {}, {}, set()

    def has(self, name: str) -> bool:
        return name in self._latest

    def put(self, name: str, value: bytes = b"", kind: str | None = None) -> None:
        """It takes the place of an earlier write of the same `kind`, which is its name unless given."""
        self._write(kind or name, partial(claims.put, delivery=self._delivery, name=name, value=value))

    def progress(self, name: str, checkpoint: bytes | None) -> None:
        mark = hashlib.blake2b(name.encode(errors="replace") + b"\0" + (checkpoint or b""), digest_size=6).hexdigest()
        with self._lock:
            self._progress_count += 1
            write = partial(claims.progress, delivery=self._delivery, mark=mark, count=self._progress_count)
            if checkpoint:
                self._latest["checkpoint"] = partial(
                    claims.put, delivery=self._delivery, name="checkpoint", value=checkpoint
                )
            self._write("progress", partial(write, checkpoint=checkpoint or b""))
            # From here on the checkpoint is a write of its own, which only a later checkpoint replaces.
            self._latest["progress"] = partial(write, checkpoint=b"")
            if checkpoint and "progress" in self.unsaved:
                self.unsaved.add("checkpoint")

    def change_calls(self, changes: Mapping[str, bytes]) -> None:
        with self._lock:
            self._calls.update(changes)
            self._write("calls", self._save_calls)

    def read(self, read: Callable[..., _T], *args: object) -> _T | None:
        """What an earlier attempt saved."""
        while True:
            try:
                return self._context.ledger.call(read, self._delivery.id, *args)
            except LedgerFault:
                return None
            except LedgerAway:
                # To go on without it could repeat what an earlier attempt did.
                time.sleep(0.25)

    def repeat(self) -> None:
        """The ledger has lost what it was told."""
        self.unsaved.update(self._latest.keys() - _ONE_TIME)

    def save(self) -> None:
        with self._lock, suppress(LedgerAway):
            for name in sorted(self.unsaved):
                owned = self._context.ledger.call(self._latest[name])
                if owned is None:
                    return
                self.unsaved.discard(name)
                self.refused |= not owned

    def _write(self, name: str, write: _Write) -> None:
        with self._lock:
            self._latest[name] = write
            self.unsaved.add(name)
            self.save()
            while self.unsaved and time.monotonic() < self.row_due:
                time.sleep(_POLL)
                self.save()

    def _save_calls(self, store: Store) -> bool | None:
        answer = saved_calls.save(store, self._delivery, self._calls)
        if answer == "unknown":
            return None
        # A result of `run.once` that found no room goes with the next call. Any other can be done without.
        kept = (name for name in self._calls if answer == "no_room" and once_named(name))
        self._calls = {name: self._calls[name] for name in kept}
        if answer == "no_room" and not self._warned:
            self._warned = True
            log.warning(
                "Roundsman's Redis is nearly full, so task %s saves no finished calls for now", self._delivery.id
            )
        return answer != "fenced"
