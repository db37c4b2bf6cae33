"""Nodes with no Celery and no processes, which say to Redis just what a worker and its sidecar would."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import msgspec

from roundsman.core.events.calls import describe_call
from roundsman.core.events.records import Event, Kind
from roundsman.core.rules.policy import Policy
from roundsman.node.policies import SLOWEST_PACE
from roundsman.store.connection import Store, broker_address
from roundsman.store.keys import shard_of
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import DeliveryDetails
from roundsman.store.ledger.messages import KeptMessage, pack
from roundsman.store.log import streams
from roundsman.store.nodes import heartbeats, wakeups
from roundsman.store.nodes.heartbeats import Node

SLOTS = 100
_STARTING_AT_ONCE = 10
QUEUE, TASK = "agents", "agents.fix"
ARGUMENTS = msgspec.json.encode([["Fix the failing test in the billing module. " * 10], {}, {}])
TOOLS = [("Read", "file_path"), ("Edit", "file_path"), ("Grep", "pattern"), ("Bash", "command")]
CALLS = [
    (tool, describe_call(tool, given), describe_call(tool, given, f"result {'x' * number}", finished=True))
    for number, (tool, field) in enumerate(TOOLS * 50)
    for given in [{field: f"src/package/module_{number}.py"}]
]


class Attempt:
    """It makes one tool call after another, and none is like the last 199."""

    def __init__(self, delivery):
        self.delivery, self.alive, self.last_beat = delivery, True, 0.0
        self._steps = count(2 * random.randrange(len(CALLS)))

    def next_event(self, now):
        number, finished = divmod(next(self._steps), 2)
        tool, *calls = CALLS[number % len(CALLS)]
        event = Event(event_id=uuid4().hex, ts=now, kind=Kind.TOOL_STARTED, dispatch_id=self.delivery.id)
        event.tool_name, event.tool_use_id, event.call = tool, f"call-{number}", calls[finished]
        if finished:
            event.kind, event.outcome = Kind.TOOL_COMPLETED, "ok"
        return event


class SimulatedNode:
    def __init__(self, store, number, stop):
        self._store, self._stop, self._tokens = store, stop, count(1)
        self.attempts = []
        self.node = Node(
            token=uuid4().hex[:16],
            name=f"celery@host-{number}",
            host=f"host-{number}",
            pool="prefork",
            broker=broker_address(store.settings.broker_url),
            slots=SLOTS,
            queues=[QUEUE],
            pace=SLOWEST_PACE,
        )
        self.thread = threading.Thread(target=self._be_the_sidecar, daemon=True)

    def start_attempt(self, declared=None):
        dispatch_id, node, defaults = str(uuid4()), self.node, Policy()
        delivery = DeliveryDetails(
            id=dispatch_id,
            token=f"{node.token}.{next(self._tokens)}",
            attempt=1,
            leg=0,
            shard=shard_of(dispatch_id),
            task=TASK,
            node=node.token,
            node_name=node.name,
            host=node.host,
            keep=self._store.settings.retention.ended,
            remember=7200.0,
            mark=str(uuid4()),
            use=uuid4().hex[:12],
            seen=time.time(),
            probe_in=defaults.heartbeat_timeout,
            patience=defaults.heartbeat_timeout,
            waited=0.0,
            policy=declared and msgspec.json.encode(declared).decode(),
            queue=QUEUE,
            late=True,
        )
        assert claims.receive(self._store, delivery, _message(dispatch_id))[0] == "run"
        assert claims.claim(self._store, delivery).decision == "run"
        node.received += 1
        self.attempts.append(attempt := Attempt(delivery))
        return attempt

    def _be_the_sidecar(self):
        beat_due = 0.0
        while not self._stop.is_set():
            wait = min(4.0, beat_due - time.monotonic())
            caller = wakeups.next_call(self._store, self.node.token, wait) if wait > 0.01 else None
            if caller is not None or time.monotonic() > beat_due - 0.01:
                self._beat()
                beat_due = time.monotonic() + self.node.pace
            if caller:
                wakeups.reply(self._store, self.node.token, [caller])

    def _beat(self):
        listed = [(attempt, attempt.alive) for attempt in self.attempts]
        # It always shows as full, or the requeued work that it leaves in the broker would raise an alarm.
        self.node.busy = SLOTS
        beat = heartbeats.beat(self._store, self.node, [(attempt.delivery, alive) for attempt, alive in listed])
        for (attempt, alive), order in zip(listed, beat.orders, strict=True):
            if order in ("kill", "stop", "over"):
                self.attempts.remove(attempt)
            elif alive:
                attempt.last_beat = beat.now


class SimulatedFleet:
    def __init__(self, settings):
        self.store, self.nodes, self.attempts = Store(settings, timeout=60), [], []
        self._stop, self._threads = threading.Event(), []

    def grow(self, size):
        with ThreadPoolExecutor(_STARTING_AT_ONCE) as pool:
            for attempts in pool.map(self._start_node, range(size // SLOTS)):
                self.attempts += attempts

    def _start_node(self, number):
        node = SimulatedNode(self.store, number, self._stop)
        self.nodes.append(node)
        self._threads.append(node.thread)
        node.thread.start()
        return [node.start_attempt() for _ in range(SLOTS)]

    def report(self, attempts, events=1):
        now = self.store.now()
        moments = [now + step / 1e6 for step in range(events)]
        streams.append(self.store, [attempt.next_event(moment) for attempt in attempts for moment in moments])

    def keep_calling(self, period):
        """From now on each attempt starts and ends one call in every `period`, and they take even turns."""
        self._threads.append(thread := threading.Thread(target=self._call_in_turn, args=(period,), daemon=True))
        thread.start()

    def _call_in_turn(self, period):
        size, began, done = len(self.attempts), time.monotonic(), 0
        while not self._stop.wait(0.001):
            owed = int((time.monotonic() - began) * 2 * size / period)
            turns = (self.attempts[turn % size] for turn in range(done, min(owed, done + size)))
            if working := [attempt for attempt in turns if attempt.alive]:
                self.report(working)
            done = min(owed, done + size)

    def close(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.store.close()


def _message(dispatch_id):
    """With the headers that Celery's protocol 2 sends."""
    unset = ("shadow", "eta", "expires", "group", "group_index", "parent_id", "stamped_headers")
    headers = {"lang": "py", "task": TASK, "id": dispatch_id, "root_id": dispatch_id, **dict.fromkeys(unset)}
    headers |= {"retries": 0, "timelimit": [None, None], "argsrepr": ARGUMENTS.decode(), "kwargsrepr": "{}"}
    properties = {"correlation_id": dispatch_id, "reply_to": str(uuid4()), "priority": 0, "delivery_mode": 2}
    return pack(KeptMessage(ARGUMENTS, "application/json", "utf-8", headers, properties, "", QUEUE))
