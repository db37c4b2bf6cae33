"""Lets messages that must wait for a slot anyway gather for a moment, so that the ledger hears of them in one call."""

from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from roundsman.node import celery_internals

LONGEST_WAIT = 0.005
LARGEST = 8

_T = TypeVar("_T")


class Batch(Generic[_T]):
    """It is used from the consumer's event loop alone."""

    def __init__(self, take: Callable[[deque[_T]], None]) -> None:
        """`take` removes each item as it deals with it. Should it raise, it gets the rest again."""
        self._take = take
        self._items: deque[_T] = deque()
        self._consumer: Any = None
        self._qos: Any = None
        self._timer: Any = None

    def offer(self, item: _T, consumer: Any, slots: int) -> bool:
        """False if the item is better dealt with at once."""
        if consumer.qos is not self._qos:
            # After a reconnection the messages are the broker's again.
            self._items, self._consumer, self._qos, self._timer = deque(), consumer, consumer.qos, None
        # Half of the prefetch keeps the pool busy while the other half gathers.
        size = min(LARGEST, consumer.initial_prefetch_count // 2) if consumer.initial_prefetch_count else LARGEST
        if not self._items and (size < 2 or not consumer.hub or celery_internals.count_in_hand() < slots):
            return False
        self._items.append(item)
        if len(self._items) >= size:
            self.flush()
        elif self._timer is None:
            self._timer = consumer.timer.call_after(LONGEST_WAIT, self.flush)
        return True

    def flush(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
        if self._items and (self._consumer.qos is not self._qos or celery_internals.is_stopping()):
            self._items.clear()
        try:
            if self._items:
                self._take(self._items)
        finally:
            if self._items:
                self._timer = self._consumer.timer.call_after(0, self.flush)
