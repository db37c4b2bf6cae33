"""The fence in a worker's main process, which stores failures, timeouts and revocations on a task's behalf."""

import logging
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
from billiard.exceptions import WorkerLostError
from celery.exceptions import Ignore, Terminated, TimeLimitExceeded

from roundsman.core.rules.policy import Policy
from roundsman.node import celery_internals
from roundsman.node.channel import LARGEST_PAYLOAD, DeliveryEnded, Unregistered
from roundsman.node.context import NodeContext
from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.outages import is_outage
from roundsman.node.outcomes import NOT_KEPT
from roundsman.node.task.claim import CLAIM_KEY, ClaimRequest
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import Delivery, DeliveryDetails, Ending, Leaving
from roundsman.store.ledger.messages import HEADER, RECORD_HEADER, MessageIdentity

if TYPE_CHECKING:
    from celery.worker.request import Request as _Request
else:
    _Request = object

log = logging.getLogger("roundsman")


@dataclass(eq=False)
class Admitted:
    """Rides on a message from `admission` to the request that Celery makes of it."""

    context: NodeContext
    delivery: DeliveryDetails
    kept: bytes
    policy: Callable[[], Policy]
    """The task's, as it is now."""
    on_lost: Callable[[Delivery], None]
    """Called when its process has died, and it is left to be recovered."""
    revived: bool = False
    without_ledger: bool = False
    """It was let through while the ledger was away, so only this process has its message."""
    request: Callable[[], "FencedRequest | None"] = lambda: None
    """A weak reference, so that a finished request and its message are freed at once."""

    def steered(self) -> bool:
        return not self.delivery.observed and self.policy().mode == "recover"

    def claim_request(self) -> ClaimRequest:
        resent = not self.delivery.observed and self.delivery.attempt > 1
        request = ClaimRequest(self.delivery.without_details, resent, self.policy(), self.revived)
        if self.without_ledger and len(self.kept) <= LARGEST_PAYLOAD:
            request.unregistered = Unregistered(self.delivery, self.kept)
        return request

    def leave(self, how: Leaving, detail: str, outcome: str = "") -> None:
        try:
            self.context.ledger.call(claims.leave, self.delivery, how, detail, outcome)
        except LedgerAway:
            self.context.channel.send(DeliveryEnded(self.delivery.without_details, how, detail, outcome))


class FencedRequest(celery_internals.RevokeSeam, _Request):  # type: ignore[misc]
    _admitted: Admitted | None = None
    _released = False

    def __init__(self, message: Any, *args: Any, **kwargs: Any) -> None:
        self._acknowledging = threading.RLock()
        """The sidecar's thread releases requests too, and a message that is acknowledged twice ends the worker."""
        super().__init__(message, *args, **kwargs)
        with Guard("receiving"):
            if MessageIdentity.read(self.request_dict.get(HEADER), self.request_dict.get("retries")):
                # The task would see it among its own headers, and pass it on to its retry.
                del self.request_dict[HEADER]
            self.request_dict.pop(RECORD_HEADER, None)
            if admitted := getattr(message, "roundsman", None):
                self.request_dict[CLAIM_KEY] = msgspec.msgpack.encode(admitted.claim_request())
                self._admitted, admitted.request = admitted, weakref.ref(self)

    def release(self) -> None:
        """The dispatch is no longer this request's to speak for."""
        self._released = True
        celery_internals.forget_request(self)
        self.acknowledge()

    def acknowledge(self) -> None:
        with self._acknowledging:
            super().acknowledge()

    def reject(self, requeue: bool = False) -> None:
        with self._acknowledging:
            super().reject(requeue)

    def on_failure(self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False) -> None:
        def handle() -> None:
            super(FencedRequest, self).on_failure(exc_info, send_failed_event, return_ok)

        error = celery_internals.error_of(exc_info)
        if self._released:
            return
        if self._admitted is None or isinstance(error, Terminated):
            handle()
        elif isinstance(error, WorkerLostError | SystemExit):
            self._lost(handle, error)
        elif return_ok:
            handle()
            if isinstance(error, Ignore):
                celery_internals.forget_request(self)
        elif isinstance(error, TimeLimitExceeded):
            self._timed_out(handle)
        else:
            self._end(handle, "failed", type(error).__name__)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        def handle() -> None:
            super(FencedRequest, self).on_timeout(soft, timeout)

        if soft:
            handle()
        else:
            self._timed_out(handle)

    def terminate(self, pool: Any, signal: Any = None) -> None:
        if self._released:
            return
        # Before the kill, or the sidecar would report the death as a loss.
        if self.time_start and celery_internals.can_terminate(pool):
            self._commit("cancelled")
        super().terminate(pool, signal)

    def cancel(self, pool: Any, *args: Any, **kwargs: Any) -> None:
        """Celery hands the task back, at a cold shutdown or on losing the broker."""
        running = self._admitted and self.time_start and celery_internals.can_terminate(pool)
        if running and self._gone("its node was shutting down, or had lost the broker", "excused") is False:
            self.release()
        elif not self._released:
            super().cancel(pool, *args, **kwargs)

    def around_revocation(self, announce: Callable[[], None]) -> None:
        def announce_plainly() -> None:
            # In Flower a custom state such as STUCK outranks REVOKED, and only RETRY gives way to any.
            if self._admitted and self._admitted.delivery.attempt > 1:
                self.send_event("task-retried")
                if self.expires:
                    with Guard("storing"):
                        celery_internals.revoke_rest_of_chain(self)
            announce()

        self._end(announce_plainly, "cancelled", "revoked, or expired")

    def _lost(self, handle: Callable[[], None], error: BaseException) -> None:
        assert self._admitted is not None
        excuse = "excused" if celery_internals.is_terminating() else ""
        how = f"its process on {self.hostname} died ({error})"[:200]
        owner = self._gone(how, excuse)
        if owner is None and self._admitted.claim_request().resent and self._rejects_when_lost():
            # Its redelivery will wait for the ledger, which can then count the loss.
            self._admitted.leave("gone", how, excuse)
            owner = True
        if owner is None or not self._admitted.steered():
            # Nobody else will answer for it.
            self._end(handle, "returned" if self._rejects_when_lost() else "failed", "WorkerLostError")
        elif owner and self._rejects_when_lost() and not getattr(self.task, "retry_on_worker_lost", False):
            self._released = True
            celery_internals.forget_request(self)
            self.reject(requeue=True)
        else:
            self.release()
            if owner:
                self._admitted.on_lost(self._admitted.delivery.without_details)

    def _timed_out(self, handle: Callable[[], None]) -> None:
        acks = getattr(self.task, "acks_on_timeout", self.task.acks_on_failure_or_timeout)
        self._end(handle, "returned" if self.task.acks_late and not acks else "failed", "TimeLimitExceeded", "timeout")

    def _rejects_when_lost(self) -> bool:
        return bool(self.task.acks_late and self.task.reject_on_worker_lost)

    def _end(self, handle: Callable[[], None], how: Leaving, detail: str, outcome: str = "") -> None:
        if self._admitted is None:
            return handle()
        if self._released or not self._commit("cancelled" if how == "cancelled" else "failed"):
            return self.release()
        try:
            return handle()
        except Exception as error:
            if not is_outage(error):
                raise
            # Its waiters have not been told, so it must not be settled.
            log.warning("Task %s is left to the supervisor: it ended (%s) with its backend away", self.id, detail)
            how, detail, outcome = "gone", f"it ended on {self.hostname} ({detail}), with the result backend away", ""
            return self.release()
        finally:
            with Guard("committing"):
                self._admitted.leave(how, detail, outcome)

    def _commit(self, state: Ending) -> bool:
        if self._admitted is None:
            return True
        try:
            return self._admitted.context.ledger.call_now(claims.commit, self._admitted.delivery, state, NOT_KEPT)
        except LedgerAway:
            return True

    def _gone(self, how: str, excuse: str = "") -> bool | None:
        """Whether this request owned the dispatch; None if the ledger cannot say."""
        assert self._admitted is not None
        try:
            return self._admitted.context.ledger.call_now(claims.leave, self._admitted.delivery, "gone", how, excuse)
        except LedgerAway:
            return None
