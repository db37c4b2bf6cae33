"""The sidecar: a small process beside each worker, so that nothing a task does to its interpreter can silence the node.

It beats for the attempts whose processes live, forwards their reports, and ends the ones that the ledger has fenced.
It has a session of its own, and outlives a killed worker for just long enough to clean up and say so.
"""

import logging
import os
import shutil
import signal
import sys
import threading
import time
from collections import deque
from itertools import chain
from pathlib import Path

import msgspec

from roundsman.core.events.records import Event
from roundsman.core.times import NEVER
from roundsman.node import processes
from roundsman.node.channel import (
    Address,
    Channel,
    Farewell,
    Left,
    NamedSocket,
    News,
    Register,
    Release,
    Report,
    Slotless,
    Started,
    Status,
    ToWorkersLog,
    Unclaimed,
)
from roundsman.node.context import NODE_VARIABLE
from roundsman.node.error_log import log_error, logged
from roundsman.node.ledger_client import TIMEOUT
from roundsman.node.outages import is_redis_outage
from roundsman.node.sidecar import stopping
from roundsman.node.sidecar.local_attempts import Ward, Wards
from roundsman.node.sidecar.outbox import Outbox
from roundsman.node.sidecar.repeated_reports import Restater
from roundsman.node.slots import SlotTable
from roundsman.node.stack_files import Sweeper
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.keys import SHARDS
from roundsman.store.nodes import heartbeats
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm

TICK = 0.25
SENDING = 0.1
"""How long a backlog is sent for before the sidecar looks at its attempts, and at whether a heartbeat is due."""
GRACE = 5.0
"""How long an attempt that is told to stop has to end by itself, before it is interrupted."""
QUICK_TICK = 0.01
"""While an attempt unwinds, since its next waits for that."""
SLOT_HELD_AFTER = 1.0
MOST_CALLERS = 1000
DEAD_WARD_LIFETIME = 30.0
LINGER = 60.0
"""How long it outlives its worker, if Redis is away and has yet to learn of work that finished."""


class Brief(msgspec.Struct):
    """What a worker tells its sidecar on standard input, where no other process can read the password."""

    settings: Settings
    node: Node
    folder: str
    descriptor: int
    main_pid: int
    slots: int
    """The descriptor of the slot table."""
    address: Address


class Sidecar:
    def __init__(self, brief: Brief) -> None:
        self._brief, self._node, self._folder = brief, brief.node, Path(brief.folder)
        self._store = Store(brief.settings, timeout=TIMEOUT)
        self._channel = Channel(brief.descriptor)
        self._from_children: list[Channel] = []
        with logged("listen for the reports of forked children"):
            self._from_children.append(NamedSocket(brief.address))
        self._main = processes.find(brief.main_pid)
        self._wards = Wards(SlotTable(brief.slots), brief.main_pid)
        self._sweeper = Sweeper(self._folder)
        self._outbox = Outbox()
        self._restater = Restater()
        self._stopper = stopping.Stopper(
            brief.settings, self._folder, brief.node.pool, self._channel, self._wards, self._outbox.add
        )
        self._wake = threading.Event()
        self._draining_channel = threading.Lock()
        self._calls: deque[bytes] = deque(maxlen=MOST_CALLERS)
        self._unanswered: deque[tuple[bytes, int]] = deque(maxlen=MOST_CALLERS)
        """Callers for whom it has beaten, and how far the outbox must be sent before each is answered."""
        self._beat_due = 0.0
        self._farewell = False
        self._away = False
        """The last heartbeat that failed did so for an outage, which nothing else need wait for again."""
        self._fed_at = time.monotonic()
        self._news: News | None = None
        self._holding_slots: set[Ward] = set()

    def run(self) -> None:
        for listener in (self._listen_to_worker, self._listen_to_supervisor):
            threading.Thread(target=listener, daemon=True).start()
        self._channel.send(Started())
        while os.getppid() == self._brief.main_pid:
            self._wake.clear()
            calls = len(self._calls)
            self._look()
            if self._farewell and all(ward.condition == "dead" for ward in self._wards):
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

    def _listen_to_supervisor(self) -> None:
        store = Store(self._brief.settings)
        while True:
            with logged("listen for the supervisor's calls"):
                if (caller := heartbeats.next_call(store, self._node.token, wait=4)) is not None:
                    self._calls.append(caller)
                    self._wake.set()
                continue
            time.sleep(TICK)

    def _drain_channel(self) -> None:
        with self._draining_channel:
            for message in chain.from_iterable(each.receive() for each in (self._channel, *self._from_children)):
                match message:
                    case Report(event):
                        self._pass_on(event)
                    case Left():
                        self._outbox.endings.append(message)
                    case Unclaimed():
                        # Until a heartbeat has it registered, the death of this node would lose it.
                        self._outbox.endings.append(message)
                        self._beat_due = 0.0
                    case Slotless(occupant, running):
                        self._wards.note_slotless(occupant, running=running)
                    case Status(node):
                        if msgspec.structs.replace(node, received=0) != msgspec.structs.replace(self._node, received=0):
                            self._beat_due = 0.0
                        self._node, self._fed_at = node, time.monotonic()
                    case Farewell():
                        self._farewell = True

    def _pass_on(self, event: Event) -> None:
        try:
            self._restater.note(event)
        except Exception as error:
            log_error("keep track of a task's reports", error)
        self._outbox.add(event)

    def _look(self) -> None:
        """All that needs no Redis."""
        with logged("look at the node's attempts"):
            left = [ward for ward in self._wards.scan() if ward.fenced_at and not ward.killed]
            if left:
                processes.end(stopping.family_of(left, self._brief.settings))
        with logged("sweep its temporary folder"):
            self._sweeper.sweep()
        with logged("trace the subprocesses of tasks"):
            self._wards.note_lineage()
        with logged("end the subprocesses of a dead task"):
            self._bury([ward for ward in self._wards.attempts() if ward.condition == "dead" and not ward.dead_at])
        with logged("stop a fenced attempt"):
            now = time.monotonic()
            self._stopper.interrupt([ward for ward in self._wards.attempts() if now - (ward.fenced_at or now) > GRACE])
            self._stopper.kill_overdue()

    def _bury(self, dead: list[Ward]) -> None:
        for ward in dead:
            ward.dead_at, self._beat_due = time.monotonic(), 0.0
        if steered := [ward for ward in dead if not ward.occupant.ticket.observed]:
            processes.end(stopping.family_of(steered, self._brief.settings))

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
                for event in chain.from_iterable(ward.activity() for ward in self._wards):
                    self._pass_on(event)
                self._restater.keep_only(self._wards)
            counted = True
        wards = self._wards.attempts()
        try:
            beat = self._beat(wards)
        except Exception as error:
            self._outbox.offset, self._away = None, is_redis_outage(error)
            if not self._away:
                log_error("send the node's heartbeat", error)
            return False
        self._follow(wards, beat)
        callers = [self._calls.popleft() for _ in range(calls)]
        with logged("say again what fleet state has lost"):
            self._restate(wards, callers)
        # An answer says that all reports are in, and a verdict may rest on that.
        self._unanswered.extend((caller, self._outbox.position()) for caller in callers if caller and counted)
        with logged("raise or clear the alarm about held slots"):
            self._mind_held_slots()
        return True

    def _restate(self, wards: list[Ward], callers: list[bytes]) -> None:
        asked = set(map(heartbeats.subject_of, callers))
        for ward in wards:
            ward.forgotten |= bool(asked) and heartbeats.subject("restate", ward.occupant.ticket.id) in asked
            # Not until the ledger knows of it again: its start would undo what was said before it.
            if ward.forgotten and ward.order != "register":
                ward.forgotten = False
                with self._draining_channel:
                    for event in self._restater.restate(ward):
                        self._outbox.add(event)

    def _reply(self) -> None:
        unwinding = {heartbeats.subject("stop", ward.occupant.ticket.id) for ward in self._stopper.unwinding()}
        ready = {
            caller
            for caller, position in self._unanswered
            if self._outbox.has_sent(position) and heartbeats.subject_of(caller) not in unwinding
        }
        if ready:
            self._unanswered = deque((each for each in self._unanswered if each[0] not in ready), MOST_CALLERS)
            heartbeats.reply(self._store, self._node.token, ready)

    def _beat(self, wards: list[Ward], *, departing: bool = False) -> heartbeats.Beat:
        busy = sum(ward.condition != "dead" for ward in wards)
        # Until the ledger has their endings, finished work would look lost, or passed over by an idle node.
        listed = [(ward.occupant.ticket, ward.condition == "alive") for ward in wards]
        listed += [(ticket, True) for ticket in self._outbox.finished()]
        sent = time.monotonic()
        if busy >= self._node.slots or self._outbox.endings:
            self._fed_at = sent
        frozen = not departing and processes.condition(self._main) != "alive"
        node = msgspec.structs.replace(self._node, busy=busy, idle_for=round(sent - self._fed_at, 1), frozen=frozen)
        beat = heartbeats.beat(self._store, node, listed)
        heard = time.monotonic()
        if heard - sent < 0.005 or self._outbox.offset is None or abs(beat.now - heard - self._outbox.offset) > 1:
            self._outbox.offset = beat.now + 0.0005 - (sent + heard) / 2
        self._beat_due = heard + self._node.pace
        if beat.most_events:
            self._store.settings.retention.max_events = beat.most_events * SHARDS
        return beat

    def _follow(self, wards: list[Ward], beat: heartbeats.Beat) -> None:
        for ward, order in zip(wards, beat.orders, strict=False):
            with logged("pass on an order"):
                self._obey(ward, order)
        with logged("stop a fenced attempt"):
            self._stopper.interrupt([ward for ward in wards if ward.order == "kill"])
        with logged("report a dead task"):
            for ward in wards:
                if ward.condition == "dead":
                    self._report_dead(ward)
        news = News(beat.answers, beat.pins, beat.rulebook)
        if (news.answers or news != self._news) and self._channel.send(news):
            self._news = news

    def _obey(self, ward: Ward, order: str) -> None:
        if ward.fenced_at and order not in ("kill", "stop"):
            return  # Its id is in use again, and the new row knows nothing of it.
        if order == "register":
            ward.forgotten = True
            self._channel.send(Register(ward.occupant.ticket.token))
            self._beat_due = min(self._beat_due, time.monotonic() + TICK)
        if order == "stop" and not ward.fenced_at:
            ward.fence()
            processes.send(stopping.family_of([ward], self._brief.settings), signal.SIGTERM)
        elif order != ward.order and order != "kill":
            ward.alert()
        ward.order = order

    def _report_dead(self, ward: Ward) -> None:
        ticket = ward.occupant.ticket
        if ward.order in ("kill", "stop"):
            self._channel.send(Release(ticket.token))
        if ward.order in ("kill", "stop", "over") or time.monotonic() - (ward.dead_at or NEVER) > DEAD_WARD_LIFETIME:
            self._wards.forget(ward)
        else:
            excuse = "excused" if self._node.terminating else ""
            self._outbox.endings.append(Left(ticket, "gone", f"its process on {ticket.node_name} died", excuse))

    def _mind_held_slots(self) -> None:
        now = time.monotonic()
        stopped = [ward for ward in self._wards if ward.shared and ward.killed]
        held = {ward for ward in stopped if now - (ward.fenced_at or now) > SLOT_HELD_AFTER}
        if held - self._holding_slots:
            ticket = next(iter(held - self._holding_slots)).occupant.ticket
            message = (
                f"a slot of {self._node.name} is held by attempt {ticket.attempt} of {ticket.id}, which is fenced, but "
                f"which the {self._node.pool} pool cannot stop; restart the node to free it, or use the prefork pool"
            )
            raise_alarm(self._store, "slot_held", self._node.name, message, ticket.id)
        elif self._holding_slots and not held:
            clear_alarm(self._store, "slot_held", self._node.name)
        self._holding_slots = held

    def _depart(self) -> None:
        with logged("look at the node's attempts"):
            self._drain_channel()
            self._wards.scan()
        orphans = self._wards.attempts()
        with logged("end what a worker left running"):
            self._end_orphans([ward for ward in orphans if not ward.occupant.ticket.observed])
        how = "was shut down" if self._node.draining else "died"
        excuse = "excused" if self._node.draining else ""
        lost = [Left(ward.occupant.ticket, "gone", f"its node {self._node.name} {how}", excuse) for ward in orphans]
        shutil.rmtree(self._folder, ignore_errors=True)
        deadline = time.monotonic() + (LINGER if self._outbox.endings else 0)
        while True:
            with logged("say that the node has ended"):
                # Once the node is known to be gone, so is all its work whose ending has yet to arrive.
                while self._outbox.endings:
                    if time.monotonic() >= self._beat_due:
                        self._beat([], departing=True)
                    self._outbox.flush_endings(self._store, time.monotonic() + SENDING)
                heartbeats.depart(self._store, self._node, orderly=self._farewell)
                self._outbox.endings += lost
                lost = []
                self._outbox.flush(self._store)
                clear_alarm(self._store, "slot_held", self._node.name)
                return
            if time.monotonic() > deadline:
                return
            time.sleep(TICK)

    def _end_orphans(self, orphans: list[Ward]) -> None:
        if not orphans:
            return
        for ward in orphans:
            ward.condition = "dead"
        stopping.kill(orphans, self._brief.settings)
        if started := [ward.occupant.started for ward in orphans if ward.shared]:
            ours = processes.marked(lambda environment: environment.get(NODE_VARIABLE) == self._node.token)
            processes.end({process for process in ours if processes.started_since(process, min(started))})


def main() -> None:
    # A service manager signals every process of the unit, and we must stay for as long as the worker drains.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    brief = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Brief)
    logging.getLogger("roundsman").addHandler(ToWorkersLog(Channel(brief.descriptor), brief.main_pid))
    Sidecar(brief).run()
