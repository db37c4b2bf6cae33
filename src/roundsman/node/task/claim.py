"""Stands around a task's tracer: claims the dispatch before it, and tells the ledger how it ended after it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from celery import states
from celery.exceptions import Reject

from roundsman.core.rules.policy import Policy
from roundsman.node import adapters, celery_internals
from roundsman.node.channel import Unregistered
from roundsman.node.context import NodeContext
from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.sidecar.stopping import end_earlier_attempts, end_subprocesses
from roundsman.node.task import fence, raised, reporter
from roundsman.node.task.attempt import RunningAttempt
from roundsman.node.task.reporter import Superseded
from roundsman.node.task.trace import Trace
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import Delivery, Leaving

CLAIM_KEY = "roundsman_pass"

log = logging.getLogger("roundsman")


class ClaimRequest(msgspec.Struct):
    """What the worker's main process sends along with a request."""

    delivery: Delivery
    resent: bool
    """An earlier attempt may still be running, so it waits for the ledger where a first delivery would not."""
    policy: Policy
    revived: bool = False
    unregistered: Unregistered | None = None


contexts: dict[str, NodeContext] = {}
"""By node token. A test may run several workers in one process."""


def claim_and_run(task: Any, tracer: Any, uuid: str, args: Any, kwargs: Any, request: Any = None) -> Any:
    admitted = request.pop(CLAIM_KEY, None) if request else None
    if isinstance(admitted, Trace):
        return _run_tracer(admitted, tracer, uuid, args, kwargs)
    if admitted is None:
        return tracer(uuid, args, kwargs, request)
    attempt, claimed = None, None
    with Guard("claiming"):
        given = msgspec.msgpack.decode(admitted, type=ClaimRequest)
        context = contexts[given.delivery.node]
        if _is_parked(context, given):
            log.info("Task %s[%s] waits until the limit of %s resets", task.name, uuid, given.policy.account)
            return celery_internals.ignored_trace()
        attempt = RunningAttempt(context, given.delivery, given.policy, request)
        claimed = attempt.claim(resent=given.resent, unregistered=given.unregistered)
    if attempt is None:
        return tracer(uuid, args, kwargs, request)
    try:
        if claimed is None:
            with Guard("claiming"):
                attempt.leave("unsupervised", "it runs unsupervised")
            return tracer(uuid, args, kwargs, request)
        if not claimed:
            log.warning("Task %s[%s] is a copy of work that is owned or done, and is dropped", task.name, uuid)
            return celery_internals.ignored_trace()
        trace = Trace(task, request, context, given.delivery, attempt.confirm, attempt, revived=given.revived)
        if attempt.attempt > 1 and attempt.steered:
            with Guard("claiming"):
                end_earlier_attempts(context.settings, given.delivery.id, attempt.attempt - 1)
        if given.policy.frameworks:
            with Guard("claiming"):
                adapters.attach()
        with _running(attempt, trace, alone=context.one_at_a_time):
            return _run(attempt, trace, tracer, args, kwargs)
    finally:
        with Guard("committing"):
            attempt.close()


def _is_parked(context: NodeContext, given: ClaimRequest) -> bool:
    """Work that names an account would only meet the limit that has parked it."""
    if given.policy.account and not given.delivery.observed:
        with suppress(LedgerAway):
            return context.ledger.call(claims.park, given.delivery, given.policy.account)
    return False


def _run(attempt: RunningAttempt, trace: Trace, tracer: Any, args: Any, kwargs: Any) -> Any:
    try:
        traced = _run_tracer(trace, tracer, attempt.delivery.celery_id, args, kwargs)
    except Superseded:
        attempt.fenced = True
    except Exception as error:
        _leave(attempt, trace, states.REJECTED if isinstance(error, Reject) else states.FAILURE, error)
        raise
    except BaseExceptionGroup as group:
        # A task group wraps what its tasks raise.
        if group.subgroup(Superseded) is None:
            raise
        attempt.fenced = True
    except SystemExit:
        if attempt.steered and trace.is_here:
            with Guard("committing"):
                end_subprocesses(attempt.environment)
        raise
    if attempt.fenced:
        with Guard("committing"):
            end_subprocesses(attempt.environment)
        return celery_internals.ignored_trace()
    info = traced.info
    _leave(attempt, trace, info.state if info else states.SUCCESS, info and info.retval)
    return traced


@contextmanager
def _running(attempt: RunningAttempt, trace: Trace, *, alone: bool) -> Iterator[None]:
    token = reporter.in_context.set(attempt)
    reporter.in_process.append(attempt)
    fence.running.append(trace)
    if alone:
        os.environ.update(attempt.environment)
    try:
        yield
    finally:
        for name in attempt.environment if alone else ():
            os.environ.pop(name, None)
        fence.running.remove(trace)
        reporter.in_process.remove(attempt)
        reporter.in_context.reset(token)


def _run_tracer(trace: Trace, tracer: Any, uuid: str, args: Any, kwargs: Any) -> Any:
    token = fence.current_trace.set(trace)
    try:
        return tracer(uuid, args, kwargs, trace.request)
    finally:
        fence.current_trace.reset(token)


def _leave(attempt: RunningAttempt, trace: Trace, state: str, error: object) -> None:
    if trace.is_here and not trace.completed:
        with Guard("committing"):
            attempt.leave(*_ending(trace, state, error))


def _ending(trace: Trace, state: str, error: object) -> tuple[Leaving, str, str]:
    if state == states.RETRY:
        return "handed", f"it retried after {trace.raised}" if trace.raised else "it retried", ""
    if trace.handed_on:
        return "handed", "it handed on to its own retry or replacement", ""
    if trace.backend_failed and trace.attempt and trace.attempt.steered:
        return "untold", "", ""
    if isinstance(error, Reject) and error.requeue and trace.task.acks_late:
        return "returned", "it rejected its message", ""
    if state == states.IGNORED and trace.stored_failure:
        return "failed", trace.raised, ""
    if state in (states.SUCCESS, states.IGNORED):
        return "completed", "", ""
    timed_out = type(error).__name__.endswith("TimeLimitExceeded")
    return "failed", trace.raised or raised.describe(error), "timeout" if timed_out else ""
