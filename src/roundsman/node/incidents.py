"""A verdict and its recovery, as a node tells them to its own log, to Sentry and to OpenTelemetry."""

import logging
import time
from typing import Self, get_args

from roundsman.core.events.records import Reason, Record, Verdict
from roundsman.core.rules.requeue_or_fail import BY_OPERATOR
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.rows import Row, read_verdict

log = logging.getLogger("roundsman")


class Incident(Record):
    task: str
    task_id: str
    attempt: int
    reason: str
    action: str
    summary: str
    started_at: float
    stack: str | None = None

    @classmethod
    def of_stop(cls, row: Row | None, delivery: Delivery, started: float, stack: str | None) -> Self | None:
        """None unless the row says why that attempt was fenced. `started` is by the monotonic clock."""
        if not (row and row.last_stop and row.last_stop.attempt == delivery.attempt):
            return None
        recovery, verdict = row.last_stop.recovery, read_verdict(row.last_verdict)
        reason = recovery.reason or BY_OPERATOR
        if (reason, recovery.action, stack) == ("lost", "requeue", None):
            return None  # Its whole node may be gone, so the next attempt tells of a lost one.
        found = verdict.summary if verdict and verdict.reason == reason else ""
        said = recovery.detail if found in recovery.detail else f"{found}; {recovery.detail}"
        return cls._of(delivery, delivery.attempt, reason, recovery.action, said, started, stack)

    @classmethod
    def of_verdict(cls, delivery: Delivery, attempt: int, verdict: Verdict, action: str) -> Self:
        return cls._of(delivery, attempt, verdict.reason, action, verdict.summary, time.monotonic(), None)

    @classmethod
    def _of(
        cls, delivery: Delivery, attempt: int, reason: str, action: str, summary: str, started: float, stack: str | None
    ) -> Self:
        return cls(
            task=delivery.task,
            task_id=delivery.celery_id,
            attempt=attempt,
            reason=reason,
            action=action,
            summary=summary,
            started_at=time.time() - (time.monotonic() - started),
            stack=stack,
        )

    @property
    def is_a_fault(self) -> bool:
        """What an operator does, and a wait for a usage limit, are nothing to report as an error."""
        return self.reason in get_args(Reason) and self.reason != "usage_limit"

    def __str__(self) -> str:
        return f"Task {self.task}[{self.task_id}], attempt {self.attempt}: {self.reason}, {self.action}: {self.summary}"

    def log(self) -> None:
        log.warning("Roundsman: %s%s", self, f"\n{self.stack}" if self.stack else "")
