"""What a sidecar has yet to tell Redis. It is bounded, and keeps its contents for as long as Redis is away."""

import threading
import time
from collections import deque
from itertools import count, islice
from uuid import uuid4

from roundsman.core.events.records import Event, Kind
from roundsman.core.times import NEVER
from roundsman.node.channel import DeliveryEnded, Unclaimed, Unregistered
from roundsman.node.error_log import log_error, logged
from roundsman.node.outages import is_redis_outage
from roundsman.node.sidecar.outbox_backup import OutboxBackup
from roundsman.store.connection import Store
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.rows import read_row
from roundsman.store.log import streams
from roundsman.store.supervisor.alarms import raise_alarm

MOST_EVENTS = 50_000
MOST_ENDINGS = 100_000
_BATCH = 250
_MOST_FINISHED = 5000
"""How many finished attempts one heartbeat lists."""
_RETRY_EVERY, _RETRY_FOR = 2.0, 300.0
"""For an ending that met an error other than an outage."""
_LONGEST_DOUBT = 30.0
"""A start that the ledger has neither accepted nor refused for so long is one that it will never hear of."""


def hand_in(store: Store, left: DeliveryEnded) -> bool | None:
    if left.commit:
        claims.commit(store, left.delivery, *left.commit)
    return claims.leave(store, left.delivery, left.how, left.detail, left.outcome)


def _raise_conflict(store: Store, delivery: Delivery, did: str, upshot: str = "had been superseded meanwhile") -> None:
    message = (
        f"attempt {delivery.attempt} of {delivery.id} {did} on {delivery.node_name} while that node could not reach "
        f"the ledger, and {upshot}; check its result and its next steps"
    )
    raise_alarm(store, "conflict", delivery.id, message, delivery.id)


class Outbox:
    """One thread may add while another flushes."""

    def __init__(self, backup: OutboxBackup) -> None:
        self._backup = backup
        self.endings: deque[DeliveryEnded | Unclaimed] = deque(maxlen=MOST_ENDINGS)
        with logged("read what the sidecar before it had yet to tell the ledger"):
            self.endings += backup.restore()
        self._retries: deque[tuple[DeliveryEnded, float, float]] = deque(maxlen=MOST_ENDINGS)
        """Endings that are set aside so as to hold up no others, with when each first failed and last did."""
        self._doubts: dict[str, tuple[Delivery, float]] = {}
        """By token: starts that the ledger has yet to accept or refuse, and since when it could have."""
        self._unregistered: dict[str, Unregistered] = {}
        """By token: the messages of those starts, for as long as they run."""
        self._events: deque[Event] = deque()
        self._stamped: list[tuple[float, Event]] = []
        """Once an event has its id and time it keeps them, so that sending it twice is harmless."""
        self._lost: dict[tuple[str | None, int], bool] = {}
        """By dispatch and attempt: whether all that it lost was passive, and so promised nothing."""
        self._ids = map(f"{uuid4().hex[:10]}-{{:010}}".format, count())
        self._added = self._sent = self._losses_at = 0
        """Counts of events. The last is how many had been added when losses were last reported."""
        self._adding = threading.Lock()
        self.offset: float | None = None
        """Redis's clock less the monotonic one."""

    def __bool__(self) -> bool:
        return bool(self.backlog or self._retries or self._doubts or self._lost)

    @property
    def backlog(self) -> bool:
        """Whether there is something that could be sent at once."""
        return bool(self.endings or self._events or self._stamped)

    def add(self, event: Event) -> None:
        with self._adding:
            if len(self._events) < MOST_EVENTS:
                self._events.append(event)
                self._added += 1
            elif len(self._lost) < MOST_EVENTS:
                whose = event.dispatch_id, event.attempt
                self._lost[whose] = self._lost.get(whose, True) and event.passive

    def add_ending(self, told: DeliveryEnded | Unclaimed) -> None:
        """One that the worker has told of. What the sidecar sees for itself, the next sidecar would see as well."""
        if isinstance(told, Unclaimed) and told.unregistered:
            self._unregistered[told.delivery.token], told = told.unregistered, Unclaimed(told.delivery)
        elif isinstance(told, DeliveryEnded) and told.how != "gone":
            self._unregistered.pop(told.delivery.token, None)
        with self._adding:
            self._backup.add(told)
            self.endings.append(told)

    def position(self) -> int:
        """Stands for all that has been added so far."""
        return self._added

    def has_sent(self, position: int) -> bool:
        return self._sent >= position and not self.endings and not self._lost and self._sent >= self._losses_at

    def finished(self) -> list[Delivery]:
        """Attempts that the ledger takes for running until it has their endings."""
        waiting = [*(left for left, _, _ in self._retries), *self.endings.copy()]
        unclaimed = {each.delivery.token for each in waiting if isinstance(each, Unclaimed)}
        ended = (each.delivery for each in waiting if isinstance(each, DeliveryEnded) and each.how != "gone")
        return list(islice((delivery for delivery in ended if delivery.token not in unclaimed), _MOST_FINISHED))

    def flush(self, store: Store, until: float = NEVER) -> None:
        """Stops at `until`, by the monotonic clock, but always sends something."""
        self.flush_endings(store, until)
        if not self.endings:
            self._flush_events(store, until)
            self._resolve_doubts(store, until)
            self._trim_backup()

    def flush_endings(self, store: Store, until: float) -> None:
        while self.endings:
            left = self.endings[0]
            if isinstance(left, Unclaimed):
                self._doubts[left.delivery.token] = (left.delivery, time.monotonic())
            else:
                self._try_ending(store, left, time.monotonic())
            self.endings.popleft()
            if time.monotonic() > until:
                return
        while self._retries and self._retries[0][2] + _RETRY_EVERY < time.monotonic() < until:
            self._try_ending(store, *self._retries[0][:2])
            self._retries.popleft()

    def _try_ending(self, store: Store, left: DeliveryEnded, since: float) -> None:
        try:
            self._send_ending(store, left)
        except Exception as error:
            if is_redis_outage(error):
                raise
            log_error("tell the ledger how a task ended", error)
            if time.monotonic() - since < _RETRY_FOR:
                self._retries.append((left, since, time.monotonic()))

    def _send_ending(self, store: Store, left: DeliveryEnded) -> None:
        unregistered = self._unregistered.get(left.delivery.token) if left.how == "gone" else None
        if unregistered and claims.register(store, unregistered.delivery, unregistered.message):
            self._end_doubt(left.delivery)
        if (owned := hand_in(store, left)) is False and left.how in ("completed", "failed", "untold", "handed"):
            _raise_conflict(store, left.delivery, left.how if left.how in ("completed", "failed") else "ended")
        elif owned is None and left.how == "gone" and left.delivery.token in self._doubts:
            _raise_conflict(store, left.delivery, "started and died", "only the broker can bring it back")
        elif owned and left.how != "gone":
            self._end_doubt(left.delivery)

    def _end_doubt(self, delivery: Delivery) -> None:
        self._doubts.pop(delivery.token, None)
        self._unregistered.pop(delivery.token, None)

    def _trim_backup(self) -> None:
        with self._adding:
            if not self.endings and len(self._backup) > len(self._doubts) + len(self._retries):
                doubts = (Unclaimed(delivery) for delivery, _ in self._doubts.values())
                self._backup.replace([*doubts, *(left for left, _, _ in self._retries)])

    def _flush_events(self, store: Store, until: float) -> None:
        if self.offset is None:
            self.offset = store.now() - time.monotonic()
        self._own_up(store)
        last = self._added
        while self._sent < last:
            if not self._stamped:
                batch = [self._events.popleft() for _ in islice(range(len(self._events)), _BATCH)]
                self._stamped = [self._stamp(event, self.offset) for event in batch]
            now = time.monotonic()
            for at, event in self._stamped:
                event.held = round(max(0.0, now - at), 3)
            # Or a report could be the first that fleet state hears of its dispatch.
            claims.announce(store, {event.dispatch_id for _, event in self._stamped if event.dispatch_id})
            streams.append(store, [event for _, event in self._stamped])
            self._sent += len(self._stamped)
            self._stamped = []
            if time.monotonic() > until:
                return

    def _resolve_doubts(self, store: Store, until: float) -> None:
        for delivery, since in list(self._doubts.values()):
            # To the back, so that each has its turn.
            self._doubts[delivery.token] = self._doubts.pop(delivery.token)
            row = read_row(store, delivery.id)
            accepted = row is not None and (row.claimed_by == delivery.token or row.leg > delivery.leg)
            refused = not accepted and not claims.confirm(store, delivery)
            if refused:
                _raise_conflict(store, delivery, "started")
            if accepted or refused or time.monotonic() - since >= _LONGEST_DOUBT:
                self._end_doubt(delivery)
            if time.monotonic() > until:
                return

    def _own_up(self, store: Store) -> None:
        """It waits for room, so that the buffer stays bounded while Redis takes nothing."""
        if not self._lost or len(self._events) >= MOST_EVENTS:
            return
        message = f"a node's buffer of {MOST_EVENTS:,} reports overflowed; {len(self._lost)} attempts lost some"
        raise_alarm(store, "reports_lost", "nodes", message)
        with self._adding:
            for (dispatch_id, attempt), passive in self._lost.items():
                event = Event(event_id="", ts=time.monotonic(), kind=Kind.REPORTS_LOST, passive=passive)
                event.dispatch_id, event.attempt = dispatch_id, attempt
                self._events.append(event)
            self._losses_at = self._added = self._added + len(self._lost)
            self._lost = {}

    def _stamp(self, event: Event, offset: float) -> tuple[float, Event]:
        at = event.ts
        event.event_id, event.ts = next(self._ids), round(at + offset, 6)
        if join := event.join:
            for name in join.__struct_fields__:
                if (moment := getattr(join, name)) is not None:
                    setattr(join, name, round(moment + offset, 6))
        return at, event
