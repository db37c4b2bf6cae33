"""Recoveries that a node makes by itself, by the same rules as the supervisor."""

from collections import deque
from typing import Any

from roundsman.core.events.records import Verdict
from roundsman.core.rules import requeue_or_fail
from roundsman.node import resending
from roundsman.node.context import NodeContext
from roundsman.node.policies import TaskPolicies
from roundsman.store.connection import Store
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.rows import Row, read_field, read_row
from roundsman.store.nodes import heartbeats, pins, wakeups
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.status import read_status


class Takeover:
    def __init__(self, app: Any, context: NodeContext, node: Node, policies: TaskPolicies) -> None:
        self._app, self._context, self._node, self._policies = app, context, node, policies
        self._lost: deque[Delivery] = deque()

    def by_redelivery(self, store: Store, dispatch_id: str, mark: str) -> None:
        """The broker has redelivered work whose owner is dead. That is a requeue like any other."""
        row = read_row(store, dispatch_id)
        if row and row.phase in ("running", "finishing"):
            why = row.gone or f"no heartbeat came from {row.node_name}, and the broker delivered it again"
            self._recover(store, row, why, carrier=mark)

    def mind(self, delivery: Delivery) -> None:
        """Its pool process has died. Should no supervisor be there to recover it, this node will."""
        self._lost.append(delivery)

    def look(self) -> None:
        for _ in range(len(self._lost)):
            self._lost.rotate(-1)
            delivery = self._lost[-1]
            if not self._context.ledger.call(self._is_still_owed, delivery):
                self._lost.remove(delivery)

    def _is_still_owed(self, store: Store, delivery: Delivery) -> bool:
        row = read_row(store, delivery.id)
        if row is None:
            return False
        lost = bool(row.gone) and row.attempt == delivery.attempt and not row.ended
        unsent = row.phase == "sending" and row.attempt == delivery.attempt + 1 and not row.suspended
        if not (lost or unsent) or _is_supervised(store):
            return lost or unsent
        if lost:
            self._recover(store, row, row.gone or "")
            # Its next heartbeat has this node tell the waiters, if they are owed an answer now.
            wakeups.call(store, [self._node.token])
        elif (row.not_before or 0.0) <= store.now():
            self._send(store, row)
        return True

    def _recover(self, store: Store, row: Row, why: str, carrier: str | None = None) -> None:
        owner = heartbeats.read_nodes(store, [row.node or ""]).get(row.node or "")
        facts = heartbeats.facts_after_loss(row, owner, store.now())
        plan = requeue_or_fail.decide(self._policies.by_task[row.task].policy, facts, row.task, "lost", why)
        if (
            store.settings.before_requeue
            and not carrier
            and not facts.finished
            and isinstance(plan, requeue_or_fail.Requeue)
        ):
            plan = requeue_or_fail.plan_failure(row.task, "lost", why, "no supervisor is running to ask before_requeue")
        failing = isinstance(plan, requeue_or_fail.Fail)
        recoveries.owe(
            store, row, Verdict(reason="lost", action="fail" if failing else "requeue", at=store.now(), summary=why)
        )
        judged = read_row(store, row.id)
        if judged is None or (judged.attempt, judged.phase) != (row.attempt, row.phase):
            return
        if isinstance(plan, requeue_or_fail.Fail):
            recoveries.end(store, judged, "failed", plan.recovery)
        else:
            recoveries.requeue(store, judged, plan, carrier=carrier)

    def _send(self, store: Store, row: Row) -> None:
        queue = row.queue
        if row.pin and queue:
            pins.pin(store, row.pin, queue)
            queue = pins.pinned_queue(store.settings.namespace, row.pin, queue)
            if queue not in self._node.queues:
                wakeups.call(store, [self._node.token])
                return
        if kept := read_field(store, row.id, "message"):
            recoveries.sent(store, row, target=resending.send(self._app, store.settings.namespace, row, kept, queue))


def _is_supervised(store: Store) -> bool:
    """A pause counts: an operator has asked that nothing be recovered."""
    status = read_status(store)
    return status.listening.paused or all(status.runs(part) for part in ("beat", "rounds", "jobs", "reducer"))
