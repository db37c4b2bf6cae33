"""What a sidecar has yet to tell Redis. It is bounded, and keeps its contents for as long as Redis is away."""

import time
from collections import deque
from itertools import count, islice
from uuid import uuid4

from roundsman.core.events import Event, Kind
from roundsman.node.channel import Left, Unclaimed
from roundsman.store import claims, streams
from roundsman.store.alarms import raise_alarm
from roundsman.store.claims import Ticket
from roundsman.store.connection import Store
from roundsman.store.rows import read_row

MOST_EVENTS = 50_000
MOST_ENDINGS = 100_000
_BATCH = 1000
_LONGEST_DOUBT = 30.0
"""A start that the ledger has neither accepted nor refused for so long is one that it will never hear of."""


def hand_in(store: Store, left: Left) -> bool | None:
    if left.commit:
        claims.commit(store, left.ticket, *left.commit)
    return claims.leave(store, left.ticket, left.how, left.detail, left.outcome)


def _raise_conflict(store: Store, ticket: Ticket, did: str, upshot: str = "had been superseded meanwhile") -> None:
    message = (
        f"attempt {ticket.attempt} of {ticket.id} {did} on {ticket.node_name} while that node could not reach the "
        f"ledger, and {upshot}; check its result and its next steps"
    )
    raise_alarm(store, "conflict", ticket.id, message, ticket.id)


class Outbox:
    """One thread may add while another flushes."""

    def __init__(self) -> None:
        self.endings: deque[Left | Unclaimed] = deque(maxlen=MOST_ENDINGS)
        self._doubts: dict[str, tuple[Ticket, float]] = {}
        """By token: starts that the ledger has yet to accept or refuse, and since when it could have."""
        self._events: deque[Event] = deque()
        self._stamped: list[tuple[float, Event]] = []
        """Once an event has its id and time it keeps them, so that sending it twice is harmless."""
        self._lost: dict[tuple[str | None, int], bool] = {}
        """By dispatch and attempt: whether all that it lost was passive, and so promised nothing."""
        self._ids = map(f"{uuid4().hex[:10]}-{{:010}}".format, count())
        self.offset: float | None = None
        """Redis's clock less the monotonic one."""

    def __bool__(self) -> bool:
        return bool(self.endings or self._doubts or self._events or self._stamped)

    def add(self, event: Event) -> None:
        if len(self._events) < MOST_EVENTS:
            self._events.append(event)
        elif len(self._lost) < MOST_EVENTS:
            whose = event.dispatch_id, event.attempt
            self._lost[whose] = self._lost.get(whose, True) and event.passive

    def flush(self, store: Store) -> None:
        self._flush_endings(store)
        self._resolve_doubts(store)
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
            if isinstance(left, Unclaimed):
                self._doubts[left.ticket.token] = (left.ticket, time.monotonic())
            elif (owned := hand_in(store, left)) is False and left.how in ("completed", "failed", "untold", "handed"):
                _raise_conflict(store, left.ticket, left.how if left.how in ("completed", "failed") else "ended")
            elif owned is None and left.how == "gone" and left.ticket.token in self._doubts:
                _raise_conflict(store, left.ticket, "started and died", "only the broker can bring it back")
            elif owned and left.how != "gone":
                self._doubts.pop(left.ticket.token, None)
            self.endings.popleft()

    def _resolve_doubts(self, store: Store) -> None:
        for ticket, since in list(self._doubts.values()):
            row = read_row(store, ticket.id)
            accepted = row is not None and (row.ticket == ticket.token or row.leg > ticket.leg)
            if not accepted and not claims.confirm(store, ticket):
                _raise_conflict(store, ticket, "started")
            elif not accepted and time.monotonic() - since < _LONGEST_DOUBT:
                continue
            del self._doubts[ticket.token]

    def _own_up(self, store: Store) -> None:
        if self._lost:
            message = f"a node's buffer of {MOST_EVENTS:,} reports overflowed; {len(self._lost)} attempts lost some"
            raise_alarm(store, "reports_lost", "nodes", message)
            lost, self._lost = self._lost, {}
            # A copy, since the other thread may have one last entry to make.
            for (dispatch_id, attempt), passive in lost.copy().items():
                event = Event(event_id="", ts=time.monotonic(), kind=Kind.REPORTS_LOST, passive=passive)
                event.dispatch_id, event.attempt = dispatch_id, attempt
                self.add(event)

    def _stamp(self, event: Event, offset: float) -> tuple[float, Event]:
        at = event.ts
        event.event_id, event.ts = next(self._ids), round(at + offset, 6)
        if join := event.join:
            for name in join.__struct_fields__:
                if (moment := getattr(join, name)) is not None:
                    setattr(join, name, round(moment + offset, 6))
        return at, event
