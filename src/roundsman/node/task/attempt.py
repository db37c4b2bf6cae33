"""An attempt as the process that runs it sees it: its claim, its reports, its orders and its ending."""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from roundsman.core.events.records import Event, Kind
from roundsman.core.rules.policy import Policy
from roundsman.node import processes, slots
from roundsman.node.channel import LARGEST_PAYLOAD, DeliveryEnded, Report, Slotless, Unclaimed, Unregistered
from roundsman.node.context import ATTEMPT_VARIABLE, NodeContext, marker_of
from roundsman.node.error_log import logged
from roundsman.node.ledger_client import REST, LedgerAway, LedgerFault
from roundsman.node.outcomes import NOT_KEPT
from roundsman.node.sidecar.outbox import hand_in
from roundsman.node.slots import ACTIVE_AT, ACTIVITIES, FENCED_SERIAL, ORDERS, OWNER_SINCE, PASSIVE_AT, PASSIVES, SERIAL
from roundsman.node.task import reporter
from roundsman.node.task.reporter import Superseded, in_process, in_step, is_unwinding
from roundsman.node.task.saving_attempt import SavingAttempt
from roundsman.node.task.stacks import describe_waited_for
from roundsman.node.task.task_thread import TaskThread
from roundsman.node.task.telling import Teller
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import Delivery, Ending, Leaving, StoredResult
from roundsman.store.ledger.rows import read_row, read_verdict

_POLL = 0.05
_LEAST_PARKING = 5.0
"""How long a usage limit whose reset is past still waits for the supervisor's word."""
_REGISTER_WAIT = 1.0
_ORDER_WAIT = 30.0


class RunningAttempt(SavingAttempt):
    def __init__(self, context: NodeContext, delivery: Delivery, policy: Policy, headers: Mapping[str, Any]) -> None:
        super().__init__(context, delivery)
        self.policy, self.settings = policy, context.settings
        self.dispatch_id, self.attempt, self.steered = delivery.id, delivery.attempt, not delivery.observed
        self.environment = {ATTEMPT_VARIABLE: marker_of(context.settings, delivery)}
        self.fenced = False
        self.committed: tuple[Ending, bytes] | None = None
        self.thread = TaskThread()
        self._context = context
        reporter.any_has_started = True
        self._started = time.monotonic()
        self._slot, self._cells = 0, slots.spare_cells()
        self._serial = self._owner_since = 0.0
        self._slotless = False
        self._in_child = False
        """This is the copy in a child that the task has forked. It counts in the parent's slot, and takes none."""
        self._steps: dict[str, tuple[int, int, slots.Cells[float]]] = {}
        self._orders_seen = 0.0
        self._times_suspended = 0
        self._compacted_for: float | None = None
        self._dropped = False
        self._interrupted = False
        self._unwinding = False
        """The task's own thread has been refused, and so has had `Superseded` raised in it."""
        self._left = False
        self._presumed = False
        """It has gone ahead with something that the ledger could not be asked about."""
        self._teller = Teller(context, delivery, headers, self._started)

    def claim(self, *, resent: bool, unregistered: Unregistered | None = None) -> bool:
        """With the ledger away a first attempt goes ahead, and a later one waits."""
        claim = None
        while claim is None:
            try:
                claim = self._context.ledger.call(claims.claim, self.delivery, os.getpid())
            except LedgerAway as error:
                if resent and not isinstance(error, LedgerFault):
                    time.sleep(0.25)
                else:
                    claim = claims.Claim("unknown")
        if claim.decision == "refuse":
            return False
        self.checkpoint, self.last_verdict = claim.checkpoint, claim.last_verdict
        self._slot, self._cells = self._take_slot(None)
        self._serial, self._owner_since = self._cells[SERIAL], self._cells[OWNER_SINCE]
        if not self._slot:
            self._slotless = self._context.channel.send(Slotless(self._slot_contents(None), running=True))
        if claim.decision == "unknown" and self.steered and not self.delivery.no_room:
            self._context.channel.send(Unclaimed(self.delivery, unregistered))
        if unregistered and self.steered:
            # If the ledger is back, it should know the task's own options before the body can die.
            with suppress(LedgerAway):
                self._context.ledger.call(claims.register, unregistered.delivery, unregistered.message)
        self._teller.of_lost_attempt(claim.last_verdict)
        return True

    def confirm(self, step: str = "") -> bool:
        """Whether the attempt may still write and publish; for a named step, whether it is the first to take it."""
        if self._is_fenced():
            return False
        allowed = self._ask(claims.confirm, self.delivery, step)
        self.fenced = self.fenced or (not allowed and step in ("", "handing", "replacing"))
        return allowed

    def commit(self, state: Ending, outcome: bytes) -> bool:
        self.committed = (state, outcome)
        self.fenced = self._is_fenced() or not self._ask(claims.commit, self.delivery, state, outcome)
        return not self.fenced

    def complete(self, result: StoredResult | None) -> bool:
        with suppress(LedgerAway):
            self._left = not self._is_fenced() and self._context.ledger.call(claims.complete, self.delivery, result)
        return self._left

    def stand_by(self) -> None:
        """Its body has ended, and it waits to tell of that. The ledger may yet have to learn the outcome."""
        self.touch_passively()
        if self.committed and self._presumed:
            self._ask(claims.commit, self.delivery, *self.committed)

    def leave(self, how: Leaving, detail: str = "", outcome: str = "") -> None:
        self._left = True
        left = DeliveryEnded(self.delivery, how, detail, outcome, self.committed if how == "untold" else None)
        with suppress(LedgerAway):
            if self._context.ledger.call(hand_in, left) is not False or not self._presumed:
                return
        if left.commit and len(left.commit[1]) > LARGEST_PAYLOAD:
            left.commit = (left.commit[0], NOT_KEPT)
        # The sidecar tells the ledger when it can, and raises the alarm if this attempt presumed wrongly.
        self._context.channel.send(left)

    def close(self) -> None:
        """A thread that outlives the task then reports into nothing."""
        self._left, self._cells, self._parts = True, slots.spare_cells(), {}
        self._orders_seen = 0.0
        if self._in_child:
            return
        if self.fenced:
            self._teller.of_own_stop()
        if self._interrupted and self._context.in_pool_process:
            self._end_process()
        steps, self._steps = self._steps, {}
        for index in (self._slot, *(index for _, index, _ in steps.values())):
            self._context.slots.give_up(index)
        if self._slotless:
            self._context.channel.send(Slotless(self._slot_contents(None), running=False))

    def enter_child(self) -> None:
        """Called in a child, just after the fork. What is open or unsaved stays the parent's."""
        self._in_child, self._lock = True, threading.RLock()
        self._steps, self._making_part = {}, threading.RLock()
        self._writes.enter_child()

    def touch(self, step: str | None) -> bool:
        if self._in_child and self._has_ended():
            self.touch_passively()
            return self._is_fenced()
        cells = self._cells
        counted = self._steps[step][2] if step in self._steps else cells
        counted[ACTIVE_AT] = time.monotonic()
        counted[ACTIVITIES] += 1
        return cells[ORDERS] != self._orders_seen or self.fenced or self.compaction is not None

    def touch_passively(self) -> None:
        # A child that outlives its task may be in a pool that serves the next task of the same process.
        if self._in_child and self._cells[OWNER_SINCE] != self._owner_since:
            return
        _, _, cells = self._steps.get(in_step.get() or "") or (0, 0, self._cells)
        cells[PASSIVE_AT] = time.monotonic()
        cells[PASSIVES] += 1

    def waits_for_thread(self) -> bool:
        return self.thread.waits_for_another()

    def emit(self, kind: str, **fields: Any) -> None:
        if self._has_ended() or self.fenced:
            if self._in_child:
                self.touch_passively()
            return
        if self._dropped:
            self._dropped = not self._send(Kind.REPORTS_LOST, {"passive": fields.get("passive", False)})
        self._dropped |= not self._send(kind, fields)

    def obey(self, hold: Callable[[], None] | None = None) -> None:
        if self._cells[ORDERS] != self._orders_seen or self._writes.unsaved or self.fenced:
            self._follow_orders(hold)

    def interrupt_by_signal(self) -> bool:
        # A pool process gets a signal each time. A greenlet gets one only beside the first `Interrupt`.
        if self._context.in_pool_process:
            return self.interrupt(again=self._interrupted)
        return self.thread.is_current and self.interrupt(again=False)

    def interrupt(self, *, again: bool) -> bool:
        """Whether `Superseded` is to be raised in it now, wherever it is.

        The first time leaves clean-up that has begun alone. The second ends a block of it that hangs.
        """
        unwinding = self._unwinding or is_unwinding()
        if self._in_child or not self._is_fenced():
            return False
        if self._interrupted:
            return again
        self._interrupted = True
        self._teller.note_stack()
        self.report_stacks()
        return not unwinding

    def report_stacks(self) -> None:
        """The sidecar takes the stack of the task's own thread, which may only be waiting for what hangs."""
        with logged("take a task's stacks"):
            others = [each.thread.ident for each in in_process if isinstance(each, RunningAttempt)]
            if stacks := describe_waited_for(self.thread, others):
                self._send(Kind.STACK, {"detail": stacks})

    def open_step(self, step: str, within: str | None) -> None:
        self.obey()
        with self._lock:
            if self._has_ended():
                return
            entered, index, cells = self._steps.get(step) or (0, *self._take_slot(step))
            self._steps[step] = (entered + 1, index, cells)
        self.emit(Kind.STEP_STARTED, step=step, name=within)

    def close_step(self, step: str) -> None:
        with self._lock:
            entered, index, cells = self._steps.pop(step, (1, 0, self._cells))
            if entered > 1:
                self._steps[step] = (entered - 1, index, cells)
                return
            self._context.slots.give_up(index)
        self.emit(Kind.STEP_ENDED, step=step)

    def await_compaction_order(self) -> bool:
        def has_come(made: int = self.compactions) -> bool:
            return self.compaction is not None or self.compactions > made

        self._wait_until(time.time() + _ORDER_WAIT, has_come)
        return has_come()

    def compacted(self, failure: str | None = None, session_id: str | None = None) -> None:
        asked, self.compaction = self.compaction, None
        self.emit(
            Kind.COMPACTION_FAILED if failure else Kind.COMPACTED, detail=failure, session_id=session_id, passive=True
        )
        if asked:
            self._teller.of_compaction(asked)
            self._compacted_for, self.compactions = asked.at, self.compactions + 1
            self._write(self._writes.put, "compacted", (failure or "").encode())

    def withdraw_compaction(self, why: str) -> None:
        asked, self.compaction = self.compaction, None
        if asked:
            self._compacted_for = asked.at
            self._write(self._writes.put, "withdrawn", why.encode())

    def await_reset(self, resets_at: float) -> None:
        suspensions = self._times_suspended
        self._wait_until(max(resets_at, time.time() + _LEAST_PARKING), lambda: self._times_suspended != suspensions)

    def _wait_until(self, moment: float, done: Callable[[], bool]) -> None:
        self.obey()
        while self.steered and not (self._has_ended() or self.fenced or done()) and time.time() < moment:
            self.touch_passively()
            time.sleep(_POLL)
            self.obey()

    def _take_slot(self, step: str | None) -> tuple[int, "slots.Cells[float]"]:
        """A step that can get none counts in the attempt's, which keeps every step alive."""
        if self._in_child:
            return 0, self._cells
        index, cells = self._context.slots.take(self._slot_contents(step))
        return index, cells if index else self._cells

    def _slot_contents(self, step: str | None) -> slots.SlotContents:
        return slots.SlotContents(
            delivery=self.delivery, pid=os.getpid(), started=self._started, thread=self.thread.ident, step=step
        )

    def _send(self, kind: str, fields: dict[str, Any]) -> bool:
        self._ask_for_a_row()
        fields = {"dispatch_id": self.delivery.id, "attempt": self.attempt, **fields}
        return self._context.channel.send(Report(Event(event_id="", ts=time.monotonic(), kind=kind, **fields)))

    def _ask_for_a_row(self) -> None:
        """It got none on a nearly full Redis, and now has something to report or to save."""
        if self.delivery.no_room and not self._in_child:
            self.delivery.no_room, self._writes.row_due = False, time.monotonic() + _REGISTER_WAIT
            self._context.channel.send(Unclaimed(self.delivery))

    def _end_process(self) -> None:
        """Threads of the task may run on, and the exception may have left a connection half read."""
        processes.end(processes.children_since(processes.find(os.getpid()), self._started))
        os.kill(os.getpid(), signal.SIGKILL)

    def _has_ended(self) -> bool:
        return self._left or (self._in_child and self._cells[SERIAL] != self._serial)

    def _is_fenced(self) -> bool:
        self.fenced = self.fenced or self._cells[FENCED_SERIAL] == self._serial != 0
        self._unwinding |= self.fenced and self.thread.is_current
        return self.fenced

    def _ask(self, question: Callable[..., bool], *args: object) -> bool:
        """With the ledger away the answer is yes. A long attempt can afford to find out, once, as it ends."""
        ledger, worth_the_wait = (
            self._context.ledger,
            question is claims.commit and time.monotonic() - self._started > REST,
        )
        try:
            allowed = (ledger.call_now if worth_the_wait else ledger.call)(question, *args)
        except LedgerAway:
            self._presumed = True
            return True
        self._unwinding |= not allowed and self.thread.is_current
        return allowed

    def _write(self, write: Callable[..., None], *args: object) -> None:
        if not self._has_ended():
            self._ask_for_a_row()
            write(*args)
            self.fenced |= self._writes.refused

    def _follow_orders(self, hold: Callable[[], None] | None) -> None:
        held = False
        while not self._is_fenced():
            if self._has_ended():
                return
            self._write(self._writes.save)
            if (orders := self._cells[ORDERS]) != self._orders_seen:
                with suppress(LedgerAway):
                    was_suspended, held = held, self._read_orders()
                    if held and not was_suspended:
                        self._times_suspended += 1
                        self._send(Kind.HELD, {})
                    self._orders_seen = orders
                    continue
            if not held:
                return
            if hold:
                hold()
            time.sleep(_POLL)
        # Clean-up may itself report, and must get to its end.
        if not is_unwinding():
            raise Superseded

    def _read_orders(self) -> bool:
        """Whether the attempt is suspended."""
        row = self._context.ledger.call(read_row, self.delivery.id)
        if (
            row is None
            or row.claimed_by != self.delivery.token
            or (self._writes.has("checkpoint") and not row.checkpointed)
        ):
            self._writes.repeat()
        if row is None or row.claimed_by != self.delivery.token:
            return False
        asked = read_verdict(row.compaction)
        if asked and asked.at != self._compacted_for:
            self.compaction = self.last_verdict = asked
        return row.suspended


def _enter_child() -> None:
    for attempt in in_process:
        if isinstance(attempt, RunningAttempt):
            attempt.enter_child()


os.register_at_fork(after_in_child=_enter_child)
