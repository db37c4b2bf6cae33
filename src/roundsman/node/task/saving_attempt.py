"""The part of a running attempt that saves things in the ledger: checkpoints, calls, slots and offers."""

import threading
from collections.abc import Callable, Mapping

from roundsman.node.context import NodeContext
from roundsman.node.task.attempt_writes import AttemptWrites
from roundsman.node.task.reporter import Reporter
from roundsman.store.ledger import saved_calls
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.rows import read_field


class SavingAttempt(Reporter):
    def __init__(self, context: NodeContext, delivery: Delivery) -> None:
        super().__init__()
        self.delivery = delivery
        self._writes = AttemptWrites(context, delivery)
        self._slot_values: dict[str, bytes] = {}
        self._offers: set[object] = set()
        self._lock = threading.RLock()

    def progress(self, name: str, checkpoint: bytes | None) -> None:
        with self._lock:
            self.checkpoint, self.compactions = checkpoint or self.checkpoint, 0
            self._write(self._writes.progress, name, checkpoint)

    def save_checkpoint(self, checkpoint: bytes | None) -> None:
        with self._lock:
            if checkpoint or not self._writes.has("checkpoint"):
                super().save_checkpoint(checkpoint)
                self._write(self._writes.put, "checkpoint", checkpoint or b"")

    def read_calls(self) -> dict[str, bytes]:
        return (self._writes.read(saved_calls.read) if self.attempt > 1 or self.delivery.leg else None) or {}

    def change_calls(self, changes: Mapping[str, bytes]) -> None:
        self._write(self._writes.change_calls, changes)

    def offer_compaction(self, who: object = "task") -> None:
        with self._lock:
            if not self._offers:
                self._write(self._writes.put, "compactable", b"" if who == "task" else b"agent")
            self._offers.add(who)

    def end_offer(self, who: object) -> None:
        with self._lock:
            if self._offers == {who}:
                self._write(self._writes.put, "uncompactable", b"", "compactable")
                self.compaction = None
            self._offers.discard(who)

    @property
    def offers_compaction(self) -> bool:
        return bool(self._offers)

    def load(self, slot: str) -> bytes | None:
        if slot in self._slot_values or self.attempt == 1:
            return self._slot_values.get(slot)
        return self._writes.read(read_field, self._slot_name(slot))

    def save(self, slot: str, value: bytes) -> None:
        self._slot_values[slot] = value
        self._write(self._writes.put, self._slot_name(slot), value)

    def pin(self) -> None:
        if not self._writes.has("pin"):
            self._write(self._writes.put, "pin")

    def _slot_name(self, slot: str) -> str:
        """The task's own retry starts afresh: it has chosen to do its work again."""
        return f"slot:{self.delivery.leg}:{slot}"

    def _write(self, write: Callable[..., None], *args: object) -> None:
        """Call a method of `_writes`, unless the attempt has ended."""
        raise NotImplementedError
