"""Celery discards a message whose task it has not registered. The ledger keeps it, so that it can be requeued."""

from contextlib import suppress
from typing import Any

from roundsman.node.consumer.admission import Admission, adopt
from roundsman.node.context import NodeContext
from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.messages import is_id
from roundsman.node.policies import TaskPolicies
from roundsman.store.connection import Store
from roundsman.store.ledger import claims
from roundsman.store.supervisor.alarms import clear_alarm, open_alarms, raise_alarm

_ALARM = "unknown_task"
_MOST_ALARMS = 20
"""A flood of made-up names must not push other alarms out."""


class UnknownTasks:
    def __init__(self, context: NodeContext, admission: Admission, policies: TaskPolicies) -> None:
        self._context, self._admission, self._policies = context, admission, policies
        self._alarmed: set[str] = set()

    def clear_alarms(self) -> None:
        """A node has started that knows these tasks."""
        with Guard("receiving"), suppress(LedgerAway):
            for alarm in self._context.ledger.call(open_alarms):
                if alarm.code == _ALARM and alarm.subject in self._policies.by_task:
                    self._context.ledger.call(clear_alarm, _ALARM, alarm.subject)

    def keep(self, sender: Any, message: Any, name: Any, **_: object) -> None:
        """For `task_unknown`, which comes once Celery has stored `NotRegistered`."""
        with Guard("receiving"), suppress(LedgerAway):
            if is_id(name) and self._policies.of(name).policy.mode != "off":
                self._admission.node.received += 1
                described = self._admission.deliveries.describe(name, sender, message)
                kept = self._context.ledger.call(self._fail, *described) if described else None
                if name in self._alarmed or len(self._alarmed) < _MOST_ALARMS:
                    self._alarmed.add(name)
                    self._context.ledger.call(self._alarm, name, kept)

    def _fail(self, store: Store, delivery: claims.DeliveryDetails, message: bytes) -> str | None:
        """The id of its dispatch, if that can be requeued."""
        receipt = claims.receive(store, delivery, message)
        if receipt.decision not in ("run", "revived"):
            return None
        adopt(delivery, receipt)
        claims.leave(store, delivery, "failed", f"NotRegistered: {delivery.node_name} does not know this task")
        return None if delivery.observed else delivery.id

    def _alarm(self, store: Store, name: str, dispatch_id: str | None) -> None:
        again = f"`roundsman requeue {dispatch_id}`, and any others that failed" if dispatch_id else "send it again"
        message = (
            f"{self._admission.node.name} does not know the task {name}, and discards it; "
            f"deploy the task there or route it elsewhere, then {again}"
        )
        raise_alarm(store, _ALARM, name, message)
