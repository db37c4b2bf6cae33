"""A worker's main process asks the ledger about each message, before Celery makes anything of it."""

import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

from celery.exceptions import InvalidTaskError
from kombu.exceptions import ContentDisallowed, DecodeError

from roundsman.node import outcomes
from roundsman.node.channel import DeliveryEnded
from roundsman.node.consumer.batching import Batch
from roundsman.node.consumer.copy_search import CopySearch
from roundsman.node.consumer.deliveries import Deliveries, is_redelivered, record_of
from roundsman.node.consumer.requests import Admitted
from roundsman.node.consumer.takeover import Takeover
from roundsman.node.context import NodeContext
from roundsman.node.error_log import QUIET_FOR
from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway, LedgerFault
from roundsman.node.policies import TaskPolicies
from roundsman.store.connection import Store
from roundsman.store.keys import shard_of
from roundsman.store.ledger import claims, send_records
from roundsman.store.ledger.claims import DeliveryDetails, Leaving, Receipt
from roundsman.store.ledger.rows import read_row
from roundsman.store.nodes.heartbeats import Node

_ASK_AGAIN = 0.2
_LARGEST_IN_A_BATCH = 64 * 1024

Step = Literal["run", "plain", "wait", "drop"]

log = logging.getLogger("roundsman")


@dataclass(eq=False)
class _Arrival:
    """A message that Celery's own handler has not been given yet."""

    task: Any
    consumer: Any
    handle: Any
    message: Any
    rest: tuple[Any, ...]
    """The handler's further arguments: the body, `ack` and more."""
    admitted: Admitted | None = None
    receipt: Receipt | None = None
    """If the ledger has answered for it in a batch."""
    asking_since: float | None = None


class Admission:
    def __init__(self, app: Any, context: NodeContext, node: Node, policies: TaskPolicies) -> None:
        self._context, self.node, self._policies = context, node, policies
        self.deliveries = Deliveries(app, context.settings, node, policies)
        self._copy_search = CopySearch(app)
        self._batch = Batch(self._admit_batch)
        self._quiet_until = 0.0
        self.takeover = Takeover(app, context, node, policies)
        self.admitted: WeakValueDictionary[str, Admitted] = WeakValueDictionary()

    def receive(self, task: Any, consumer: Any, handle: Any, message: Any, *rest: Any) -> None:
        """Stands before Celery's own handler. Whatever that raises is Celery's; nothing else is raised."""
        arrival, may_gather = _Arrival(task, consumer, handle, message, rest), False
        with Guard("receiving"):
            arrival.admitted = self._describe(arrival)
            may_gather = self._may_gather(arrival)
        if not (may_gather and self._batch.offer(arrival, consumer, self.node.slots)):
            self._batch.flush()
            self._admit(arrival)

    def supervises(self, name: str) -> bool:
        return name in self._policies.supervised

    def register(self, token: str) -> None:
        """Tell the ledger of a delivery that began while it was away, or that it has forgotten."""
        if admitted := self.admitted.get(token):
            self._context.ledger.call_now(claims.register, admitted.delivery, admitted.kept)

    def _may_gather(self, arrival: _Arrival) -> bool:
        if (admitted := arrival.admitted) is None or self.node.pool != "prefork":
            return False
        arrival.consumer.on_task_message.add(self._keep_order)
        delivery = admitted.delivery
        return not (delivery.names_attempt or delivery.starts_in or len(admitted.kept) > _LARGEST_IN_A_BATCH)

    def _keep_order(self, request: Any) -> None:
        """Celery calls this before it gives a task to the pool. One that we do not see must not overtake a batch."""
        if request.name not in self._policies.supervised:
            self._batch.flush()

    def _admit_batch(self, arrivals: deque[_Arrival]) -> None:
        received = [(each.admitted.delivery, each.admitted.kept) for each in arrivals if each.admitted]
        with Guard("receiving"), suppress(LedgerAway):
            receipts = self._context.ledger.call(claims.receive_batch, received)
            for arrival, receipt in zip(arrivals, receipts, strict=False):
                arrival.receipt = receipt
        while arrivals:
            self._admit_late(arrivals.popleft())

    def _admit_late(self, arrival: _Arrival) -> None:
        """Celery's consumer is not there to catch what its handler raises for a bad message."""
        try:
            self._admit(arrival)
        except (InvalidTaskError, ContentDisallowed) as error:
            arrival.consumer.on_invalid_task(arrival.rest[0], arrival.message, error)
        except DecodeError as error:
            arrival.consumer.on_decode_error(arrival.message, error)

    def _admit(self, arrival: _Arrival) -> None:
        step: Step = "plain"
        with Guard("receiving"):
            step = self._decide(arrival)
        if step in ("drop", "plain"):
            self.close_record(arrival.message)
        if step == "drop":
            arrival.rest[1](log, arrival.consumer.connection_errors)
        elif step == "plain":
            self._let_go(arrival, "unsupervised", "it runs unsupervised")
            arrival.handle(arrival.message, *arrival.rest)
        elif step == "run":
            self._run(arrival)

    def _decide(self, arrival: _Arrival) -> Step:
        if (admitted := arrival.admitted) is None:
            return "plain"
        now = time.monotonic()
        arrival.asking_since = arrival.asking_since or now
        admitted.delivery.waited = now - arrival.asking_since
        try:
            if arrival.receipt:
                adopt(admitted.delivery, arrival.receipt)
            step: Step = "run" if arrival.receipt else self._context.ledger.call(self._ask, arrival.task, admitted)
        except LedgerFault:
            return "plain"
        except LedgerAway:
            # The time that Redis was away says nothing of an owner's silence.
            step, arrival.asking_since = self._without_the_ledger(admitted, arrival.message), None
        if step == "wait":
            self._later(arrival)
        elif step == "run":
            arrival.message.roundsman = self.admitted[admitted.delivery.token] = admitted
        return step

    def close_record(self, message: Any) -> None:
        """No claim will follow, and its send record must not be taken for that of a task that never started."""
        with Guard("receiving"):
            if record := record_of(message):
                try:
                    self._context.ledger.call(send_records.close, record)
                except LedgerAway:
                    self._context.channel.send(DeliveryEnded(self.deliveries.of_record(record), "unsupervised", "", ""))

    def _describe(self, arrival: _Arrival) -> Admitted | None:
        described = self.deliveries.describe(arrival.task.name, arrival.consumer, arrival.message)
        if described is None:
            return None
        self.node.received += 1
        name = arrival.task.name
        return Admitted(self._context, *described, lambda: self._policies.by_task[name].policy, self.takeover.mind)

    def _ask(self, store: Store, task: Any, admitted: Admitted) -> Step:
        delivery, admitted.without_ledger = admitted.delivery, False
        receipt = claims.receive(store, delivery, admitted.kept)
        if receipt.decision == "orphan":
            self.takeover.by_redelivery(store, receipt.dispatch_id, delivery.mark)
            receipt = claims.receive(store, delivery, admitted.kept)
        if receipt.decision == "plain":
            return "plain"
        if receipt.decision == "no_room":
            return self._without_room(delivery)
        if receipt.decision == "refuse":
            return _drop(delivery, receipt.why)
        if receipt.decision in ("wait", "orphan"):
            return "wait"
        if receipt.why:
            said = "Task %s[%s] runs, in observe mode; it would have been dropped, since %s"
            log.warning(said, task.name, delivery.celery_id, receipt.why)
        adopt(delivery, receipt)
        admitted.revived = receipt.decision == "revived"
        if admitted.revived:
            outcomes.withdraw_failure(task, delivery.celery_id)
        elif delivery.attempt > 1 and not delivery.observed and (state := _finished_unheard(store, task, delivery)):
            why = "an earlier attempt had finished while the ledger was out of its reach"
            claims.leave(store, delivery, state, why)
            return _drop(delivery, why)
        return "run"

    def _without_the_ledger(self, admitted: Admitted, message: Any) -> Step:
        """Our own resend waits. The broker's runs, as under plain Celery, unless a worker says that it has the task."""
        delivery, admitted.without_ledger = admitted.delivery, True
        if admitted.steered() and is_redelivered(message) and self._copy_search.may_exist(delivery.celery_id):
            return "wait"
        delivery.use = delivery.fresh_use if delivery.fresh else delivery.use
        return "wait" if delivery.attempt > 1 and not delivery.observed else "run"

    def _without_room(self, delivery: DeliveryDetails) -> Step:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + QUIET_FOR
            log.warning(
                "Roundsman's Redis is nearly full, so a new task is supervised only once it has run for a while"
            )
        delivery.use, delivery.no_room = delivery.fresh_use if delivery.fresh else delivery.use, True
        return "run"

    def _later(self, arrival: _Arrival) -> None:
        """Like a task with an `eta`, one that waits takes up no place in the prefetch."""
        consumer, qos = arrival.consumer, arrival.consumer.qos

        def again() -> None:
            qos.decrement_eventually()
            # After a reconnection the message is the broker's again.
            if consumer.qos is qos:
                self._admit_late(arrival)

        consumer.timer.call_after(_ASK_AGAIN, again)
        qos.increment_eventually()

    def _run(self, arrival: _Arrival) -> None:
        try:
            arrival.handle(arrival.message, *arrival.rest)
        except Exception as error:
            # Celery discards an invalid message. After any other error the broker delivers it again.
            self._let_go(
                arrival, "failed" if isinstance(error, InvalidTaskError) else "unsupervised", type(error).__name__
            )
            raise

    def _let_go(self, arrival: _Arrival, how: Leaving, detail: str) -> None:
        if arrival.admitted:
            with Guard("receiving"):
                arrival.admitted.leave(how, detail)


def adopt(delivery: DeliveryDetails, receipt: Receipt) -> None:
    """The ledger knows better than the message which dispatch, attempt and leg it is."""
    if receipt.dispatch_id != delivery.id:
        delivery.task_id, delivery.id = delivery.id, receipt.dispatch_id
        delivery.shard, delivery.shard_aside = shard_of(delivery.id), None
    delivery.attempt, delivery.leg, delivery.use, delivery.fresh = receipt.attempt, receipt.leg, receipt.use, False


def _drop(delivery: DeliveryDetails, why: str) -> Step:
    log.warning(
        "Task %s[%s] is a copy of work that is owned or done, and is dropped: %s", delivery.task, delivery.id, why
    )
    return "drop"


def _finished_unheard(store: Store, task: Any, delivery: DeliveryDetails) -> claims.Ending | None:
    row = read_row(store, delivery.id)
    return outcomes.stored_ending(task, row) if row else None
