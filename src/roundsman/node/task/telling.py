"""The incidents that only the process which runs an attempt can tell of."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from roundsman.core.events.records import Verdict
from roundsman.node import telemetry
from roundsman.node.context import NodeContext
from roundsman.node.error_log import logged
from roundsman.node.incidents import Incident
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.sidecar.stopping import tasks_own
from roundsman.node.task.stacks import format_frames, frames_from
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.rows import read_row


class Teller:
    def __init__(self, context: NodeContext, delivery: Delivery, headers: Mapping[str, Any], started: float) -> None:
        self._context, self._delivery, self._headers, self._started = context, delivery, headers, started
        self._stack: str | None = None

    def of_lost_attempt(self, verdict: Verdict | None) -> None:
        """As the next attempt starts. No node was left to tell of it."""
        if verdict and verdict.reason == "lost" and self._delivery.attempt > 1 and not self._delivery.leg:
            self._tell(Incident.of_verdict(self._delivery, self._delivery.attempt - 1, verdict, "requeue"))

    def of_compaction(self, verdict: Verdict) -> None:
        self._tell(Incident.of_verdict(self._delivery, self._delivery.attempt, verdict, "compact_and_resume"))

    def note_stack(self) -> None:
        """From the handler of the signal that interrupts it."""
        frames = (each for each in frames_from(sys._getframe()) if "roundsman/node/" not in each.f_code.co_filename)
        self._stack = tasks_own(format_frames(frames))

    def of_own_stop(self) -> None:
        """As a fenced attempt ends in a pool process. Many apps set their tools up only there."""
        if self._context.in_pool_process and telemetry.in_use():
            with logged("tell of a stopped attempt"), suppress(LedgerAway):
                row = self._context.ledger.call(read_row, self._delivery.id)
                if incident := Incident.of_stop(row, self._delivery, self._started, self._stack):
                    telemetry.tell(incident, self._headers, but=telemetry.in_worker)
            telemetry.flush()

    def _tell(self, incident: Incident) -> None:
        incident.log()
        with logged("tell of a verdict"):
            telemetry.tell(incident, self._headers)
