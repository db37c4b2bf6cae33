"""The sidecar: a small process beside each worker, so that nothing a task does to its interpreter can silence the node.

It beats for the attempts whose processes live, forwards their reports, and ends the ones that the ledger has fenced.
It has a session of its own, and outlives a killed worker for just long enough to clean up and say so.
"""

import os
import shutil
import signal
import threading
import time
from collections import deque
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from roundsman.core.events.records import Event
from roundsman.core.times import NEVER
from roundsman.node import processes
from roundsman.node.channel import (
    Address,
    Channel,
    DeliveryEnded,
    HeartbeatReply,
    NamedSocket,
    Register,
    Release,
    Report,
    Slotless,
    Started,
    Status,
    Unclaimed,
    Waiting,
    WorkerEnding,
)
from roundsman.node.context import NODE_VARIABLE
from roundsman.node.error_log import log_error, logged
from roundsman.node.ledger_client import TIMEOUT
from roundsman.node.outages import is_redis_outage
from roundsman.node.sidecar import stopping
from roundsman.node.sidecar.calls import listen
from roundsman.node.sidecar.held_slots import HeldSlots
from roundsman.node.sidecar.local_attempts import LocalAttempt, LocalAttempts
from roundsman.node.sidecar.outbox import Outbox
from roundsman.node.sidecar.outbox_backup import OutboxBackup
from roundsman.node.sidecar.repeated_reports import ReportRepeater
from roundsman.node.slots import SlotTable
from roundsman.node.stack_files import Sweeper
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.keys import SHARDS
from roundsman.store.nodes import heartbeats, wakeups
from roundsman.store.nodes.heartbeats import Node

TICK = 0.25
SENDING = 0.1
"""How long a backlog is sent for before the sidecar looks at its attempts, and at whether a heartbeat is due."""
GRACE = 5.0
"""How long an attempt that is told to stop has to end by itself, before it is interrupted."""
QUICK_TICK = 0.01
"""While an attempt unwinds, since its next waits for that."""
MOST_CALLERS = 1000
DEAD_ATTEMPT_LIFETIME = 30.0
LINGER = 60.0
"""How long it outlives its worker, if Redis is away and has yet to learn of work that finished."""


class SidecarConfig(msgspec.Struct):
    """What a worker tells its sidecar on standard input, where no other process can read the password."""

    settings: Settings
    node: Node
    folder: str
    descriptor: int
    main_pid: int
    slots: int
    backup: int
    """These two are the descriptors of the slot table and of the outbox's backup."""
    address: Address


class Sidecar:
    def __init__(self, config: SidecarConfig) -> None:
        self._config, self._node, self._folder = config, config.node, Path(config.folder)
        self._store = Store(config.settings, timeout=TIMEOUT)
        self._own_max_events = config.settings.retention.max_events
        self._channel = Channel(config.descriptor)
        self._from_children: list[Channel] = []
        with logged("listen for the reports of forked children"):
            self._from_children.append(NamedSocket(config.address))
        self._main = processes.find(config.main_pid)
        self._table = SlotTable(config.slots)
        self._attempts = LocalAttempts(self._table, config.main_pid)
        self._sweeper = Sweeper(self._folder)
        self._outbox = Outbox(OutboxBackup(config.backup))
        self._repeater = ReportRepeater()
        self._stopper = stopping.Stopper(
            config.settings, self._folder, config.node.pool, self._channel, self._attempts, self._outbox.add
        )
        self._wake = threading.Event()
        self._draining_channel = threading.Lock()
        self._calls: deque[bytes] = deque(maxlen=MOST_CALLERS)
        self._unanswered: deque[tuple[bytes, int]] = deque(maxlen=MOST_CALLERS)
        """Callers for whom it has beaten, and how far the outbox must be sent before each is answered."""
        self._beat_due = 0.0
        self._worker_ending = False
        self._away = False
        """The last heartbeat that failed did so for an outage, which nothing else need wait for again."""
        self._fed_at = time.monotonic()
        self._news: HeartbeatReply | None = None
        self._held_slots = HeldSlots(self._store, config.node)

    def run(self) -> None:
        for listener in (
            self._listen_to_worker,
            partial(listen, self._config.settings, self._node.token, self._take_call),
        ):
            threading.Thread(target=listener, daemon=True).start()
        self._channel.send(Started())
        while os.getppid() == self._config.main_pid:
            self._wake.clear()
            calls = len(self._calls)
            self._look()
            if self._worker_ending and all(attempt.condition == "dead" for attempt in self._attempts):
                break
            began = time.monotonic()
            if not self._report(calls):
                time.sleep(min(self._node.pace, TICK))
            elif time.monotonic() - began < SENDING or not self._outbox.backlog:
                tick = QUICK_TICK if self._stopper.unwinding() else TICK
                self._wake.wait(min(tick, max(0.0, self._beat_due - time.monotonic())))
        self._depart()

    def _listen_to_worker(self) -> None:
        while True:
            with logged("read what the worker reports"):
                if self._channel.wait(60, *self._from_children):
                    self._drain_channel()
                    self._wake.set()
            time.sleep(0.01)

    def _take_call(self, caller: bytes) -> None:
        self._calls.append(caller)
        self._wake.set()

    def _drain_channel(self) -> None:
        with self._draining_channel:
            for message in chain.from_iterable(each.receive() for each in (self._channel, *self._from_children)):
                match message:
                    case Report(event):
                        self._pass_on(event)
                    case DeliveryEnded():
                        self._outbox.add_ending(message)
                    case Unclaimed():
                        # Until a heartbeat has it registered, the death of this node would lose it.
                        self._outbox.add_ending(message)
                        self._beat_due = 0.0
                    case Slotless(contents, running):
                        self._attempts.note_slotless(contents, running=running)
                    case Waiting(token, queues):
                        self._attempts.note_waiting(token, queues)
                    case Status(node):
                        if msgspec.structs.replace(node, received=0) != msgspec.structs.replace(self._node, received=0):
                            self._beat_due = 0.0
                        self._node, self._fed_at = node, time.monotonic()
                    case WorkerEnding():
                        self._worker_ending = True

    def _pass_on(self, event: Event) -> None:
        try:
            self._repeater.note(event)
        except Exception as error:
            log_error("keep track of a task's reports", error)
        self._outbox.add(event)

    def _look(self) -> None:
        """All that needs no Redis."""
        with logged("look at the node's attempts"):
            left = [attempt for attempt in self._attempts.scan() if attempt.fenced_at and not attempt.killed]
            if left:
                processes.end(stopping.family_of(left, self._config.settings))
        with logged("sweep its temporary folder"):
            self._sweeper.sweep()
        with logged("trace the subprocesses of tasks"):
            self._attempts.note_lineage()
        with logged("end the subprocesses of a dead task"):
            self._end_subprocesses_of(
                [
                    attempt
                    for attempt in self._attempts.without_steps()
                    if attempt.condition == "dead" and not attempt.dead_at
                ]
            )
        with logged("stop a fenced attempt"):
            now = time.monotonic()
            self._stopper.interrupt(
                [attempt for attempt in self._attempts.without_steps() if now - (attempt.fenced_at or now) > GRACE]
            )
            self._stopper.kill_overdue()

    def _end_subprocesses_of(self, dead: list[LocalAttempt]) -> None:
        for attempt in dead:
            attempt.dead_at, self._beat_due = time.monotonic(), 0.0
        if steered := [attempt for attempt in dead if not attempt.contents.delivery.observed]:
            processes.end(stopping.family_of(steered, self._config.settings))

    def _report(self, calls: int) -> bool:
        """The heartbeat, and then a part of the backlog. False if either failed."""
        beaten = sent = True
        if calls or time.monotonic() >= self._beat_due:
            beaten = self._gather_and_beat(calls)
        if self._outbox and (beaten or not self._away):
            sent = False
            with logged("send the node's reports"):
                self._outbox.flush(self._store, time.monotonic() + SENDING)
                sent = True
        with logged("answer the supervisor"):
            self._reply()
        return beaten and sent

    def _gather_and_beat(self, calls: int) -> bool:
        counted = False
        with logged("gather the node's reports"):
            self._drain_channel()
            with self._draining_channel:
                for event in chain.from_iterable(attempt.activity() for attempt in self._attempts):
                    self._pass_on(event)
                self._repeater.keep_only(self._attempts)
            counted = True
        attempts = self._attempts.without_steps()
        try:
            beat = self._beat(attempts)
        except Exception as error:
            self._outbox.offset, self._away = None, is_redis_outage(error)
            if not self._away:
                log_error("send the node's heartbeat", error)
            return False
        self._follow(attempts, beat)
        callers = [self._calls.popleft() for _ in range(calls)]
        with logged("say again what fleet state has lost"):
            self._repeat_reports(attempts, callers)
        # An answer says that all reports are in, and a verdict may rest on that.
        self._unanswered.extend((caller, self._outbox.position()) for caller in callers if caller and counted)
        with logged("raise or clear the alarm about held slots"):
            self._held_slots.report(self._attempts)
        return True

    def _repeat_reports(self, attempts: list[LocalAttempt], callers: list[bytes]) -> None:
        asked = set(map(wakeups.subject_of, callers))
        for attempt in attempts:
            attempt.forgotten |= bool(asked) and wakeups.subject("restate", attempt.contents.delivery.id) in asked
            # Not until the ledger knows of it again: its start would undo what was said before it.
            if attempt.forgotten and attempt.order != "register":
                attempt.forgotten = False
                with self._draining_channel:
                    for event in self._repeater.repeat(attempt):
                        self._outbox.add(event)

    def _reply(self) -> None:
        unwinding = {wakeups.subject("stop", attempt.contents.delivery.id) for attempt in self._stopper.unwinding()}
        ready = {
            caller
            for caller, position in self._unanswered
            if self._outbox.has_sent(position) and wakeups.subject_of(caller) not in unwinding
        }
        if ready:
            self._unanswered = deque((each for each in self._unanswered if each[0] not in ready), MOST_CALLERS)
            wakeups.reply(self._store, self._node.token, ready)

    def _beat(self, attempts: list[LocalAttempt], *, departing: bool = False) -> heartbeats.Beat:
        busy = sum(attempt.condition != "dead" for attempt in attempts)
        # Until the ledger has their endings, finished work would look lost, or passed over by an idle node.
        listed = [(attempt.contents.delivery, attempt.condition == "alive") for attempt in attempts]
        listed += [(delivery, True) for delivery in self._outbox.finished()]
        sent = time.monotonic()
        if busy >= self._node.slots or self._outbox.endings:
            self._fed_at = sent
        frozen = not departing and processes.condition(self._main) != "alive"
        node = msgspec.structs.replace(self._node, busy=busy, idle_for=round(sent - self._fed_at, 1), frozen=frozen)
        node.blocked_for, node.parents = self._table.blocked_for(), self._attempts.parents()
        beat = heartbeats.beat(self._store, node, listed)
        heard = time.monotonic()
        if heard - sent < 0.005 or self._outbox.offset is None or abs(beat.now - heard - self._outbox.offset) > 1:
            self._outbox.offset = beat.now + 0.0005 - (sent + heard) / 2
        self._beat_due = heard + self._node.pace
        self._store.settings.retention.max_events = beat.most_events * SHARDS or self._own_max_events
        return beat

    def _follow(self, attempts: list[LocalAttempt], beat: heartbeats.Beat) -> None:
        for attempt, order in zip(attempts, beat.orders, strict=False):
            with logged("pass on an order"):
                self._obey(attempt, order)
        with logged("stop a fenced attempt"):
            self._stopper.interrupt([attempt for attempt in attempts if attempt.order == "kill"])
        with logged("say why an attempt was stopped"):
            self._stopper.tell_worker(self._store, attempts)
        with logged("report a dead task"):
            for attempt in attempts:
                if attempt.condition == "dead":
                    self._report_dead(attempt)
        reply = HeartbeatReply(beat.answers, beat.pins, beat.rulebook)
        if (reply.answers or reply != self._news) and self._channel.send(reply):
            self._news = reply

    def _obey(self, attempt: LocalAttempt, order: str) -> None:
        if attempt.fenced_at and order not in ("kill", "stop"):
            return  # Its id is in use again, and the new row knows nothing of it.
        if order == "register":
            attempt.forgotten = True
            self._channel.send(Register(attempt.contents.delivery.token))
            self._beat_due = min(self._beat_due, time.monotonic() + TICK)
        if order == "stop" and not attempt.fenced_at:
            attempt.fence()
            processes.send(stopping.family_of([attempt], self._config.settings), signal.SIGTERM)
        elif order != attempt.order and order != "kill":
            attempt.alert()
        attempt.order = order

    def _report_dead(self, attempt: LocalAttempt) -> None:
        delivery = attempt.contents.delivery
        if attempt.order in ("kill", "stop"):
            self._channel.send(Release(delivery.token))
        if (
            attempt.order in ("kill", "stop", "over")
            or time.monotonic() - (attempt.dead_at or NEVER) > DEAD_ATTEMPT_LIFETIME
        ):
            self._attempts.forget(attempt)
        elif not self._node.draining or time.monotonic() - (attempt.dead_at or NEVER) > TICK:
            # A draining worker may be being killed whole, which is nobody's fault, and its pool goes first.
            excuse = "excused" if self._node.terminating else ""
            self._outbox.endings.append(
                DeliveryEnded(delivery, "gone", f"its process on {delivery.node_name} died", excuse)
            )

    def _depart(self) -> None:
        with logged("look at the node's attempts"):
            self._drain_channel()
            self._attempts.scan()
        orphans = self._attempts.without_steps()
        with logged("end what a worker left running"):
            self._end_orphans([attempt for attempt in orphans if not attempt.contents.delivery.observed])
        how = "was shut down" if self._node.draining else "died"
        excuse = "excused" if self._node.draining else ""
        lost = [
            DeliveryEnded(attempt.contents.delivery, "gone", f"its node {self._node.name} {how}", excuse)
            for attempt in orphans
        ]
        shutil.rmtree(self._folder, ignore_errors=True)
        deadline = time.monotonic() + (LINGER if self._outbox.endings else 0)
        while True:
            with logged("say that the node has ended"):
                # Once the node is known to be gone, so is all its work whose ending has yet to arrive.
                while self._outbox.endings:
                    if time.monotonic() >= self._beat_due:
                        self._beat([], departing=True)
                    self._outbox.flush_endings(self._store, time.monotonic() + SENDING)
                heartbeats.depart(self._store, self._node, orderly=self._worker_ending)
                self._outbox.endings += lost
                lost = []
                self._outbox.flush(self._store)
                self._held_slots.clear()
                return
            if time.monotonic() > deadline:
                return
            time.sleep(TICK)

    def _end_orphans(self, orphans: list[LocalAttempt]) -> None:
        if not orphans:
            return
        for attempt in orphans:
            attempt.condition = "dead"
        stopping.kill(orphans, self._config.settings)
        if started := [attempt.contents.started for attempt in orphans if attempt.shared]:
            ours = processes.marked(lambda environment: environment.get(NODE_VARIABLE) == self._node.token)
            processes.end({process for process in ours if processes.started_since(process, min(started))})
