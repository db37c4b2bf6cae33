"""What a sidecar has yet to tell Redis. It is bounded, and keeps its contents for as long as Redis is away."""

import time
from collections import deque
from itertools import count, islice
from uuid import uuid4

from roundsman.core.events import Event, Kind
from roundsman.node.channel import Left
from roundsman.store import claims, streams
from roundsman.store.alarms import raise_alarm
from roundsman.store.connection import Store

MOST_EVENTS = 50_000
MOST_ENDINGS = 100_000
_BATCH = 1000


def hand_in(store: Store, left: Left) -> bool | None:
    if left.commit:
        claims.commit(store, left.ticket, *left.commit)
    return claims.leave(store, left.ticket, left.how, left.detail, left.outcome)


class Outbox:
    """One thread may add while another flushes."""

    def __init__(self) -> None:
        self.endings: deque[Left] = deque(maxlen=MOST_ENDINGS)
        self._events: deque[Event] = deque()
        self._stamped: list[tuple[float, Event]] = []
        """Once an event has its id and time it keeps them, so that sending it twice is harmless."""
        self._lost: set[tuple[str | None, int]] = set()
        self._ids = map(f"{uuid4().hex[:10]}-{{:010}}".format, count())
        self.offset: float | None = None
        """Redis's clock less the monotonic one."""

    def __bool__(self) -> bool:
        return bool(self.endings or self._events or self._stamped)

    def add(self, event: Event) -> None:
        if len(self._events) < MOST_EVENTS:
            self._events.append(event)
        elif len(self._lost) < MOST_EVENTS:
            self._lost.add((event.dispatch_id, event.attempt))

    def flush(self, store: Store) -> None:
        self._flush_endings(store)
        if self.offset is None:
            self.offset = store.now() - time.monotonic()
        # Only what is here now: a busy node must still get to its heartbeat.
        for _ in range(len(self._events) // _BATCH + 2):
            if self._stamped:
                now = time.monotonic()
                for at, event in self._stamped:
                    event.held = round(max(0.0, now - at), 3)
                streams.append(store, [event for _, event in self._stamped])
            batch = [self._events.popleft() for _ in islice(range(len(self._events)), _BATCH)]
            self._stamped = [self._stamp(event, self.offset) for event in batch]
        self._own_up(store)

    def _flush_endings(self, store: Store) -> None:
        while self.endings:
            left = self.endings[0]
            if hand_in(store, left) is False and left.how in ("completed", "failed"):
                ticket = left.ticket
                message = (
                    f"attempt {ticket.attempt} of {ticket.id} {left.how} on {ticket.node_name} while that node could "
                    "not reach the ledger, and had been superseded meanwhile; check its result and its next steps"
                )
                raise_alarm(store, "conflict", ticket.id, message, ticket.id)
            self.endings.popleft()

    def _own_up(self, store: Store) -> None:
        if self._lost:
            message = f"a node's buffer of {MOST_EVENTS:,} reports overflowed; {len(self._lost)} attempts lost some"
            raise_alarm(store, "reports_lost", "nodes", message)
            lost, self._lost = self._lost, set()
            for dispatch_id, attempt in lost:
                now = time.monotonic()
                self.add(Event(event_id="", ts=now, kind=Kind.REPORTS_LOST, dispatch_id=dispatch_id, attempt=attempt))

    def _stamp(self, event: Event, offset: float) -> tuple[float, Event]:
        at = event.ts
        event.event_id, event.ts = next(self._ids), round(at + offset, 6)
        if join := event.join:
            for name in join.__struct_fields__:
                if (moment := getattr(join, name)) is not None:
                    setattr(join, name, round(moment + offset, 6))
        return at, event
