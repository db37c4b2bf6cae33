"""The fence: a task commits, stores and publishes only while its attempt owns the dispatch."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from celery import states
from celery.exceptions import Ignore, Reject, Retry

from roundsman.node import celery_internals, outages, outcomes
from roundsman.node.faults import Guard
from roundsman.node.task import completion, raised, reporter
from roundsman.node.task.reporter import Superseded
from roundsman.node.task.trace import Trace
from roundsman.store.ledger.messages import HEADER

current_trace: ContextVar[Trace | None] = ContextVar("roundsman_trace", default=None)
running: list[Trace] = []
"""Of the attempts in this process."""


def body(task: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Only the tracer's own call is the attempt's body. A direct call from inside it is part of that body."""
    trace = current_trace.get()
    if trace is None or trace.task is not task or trace.entered:
        return run(*args, **kwargs)
    trace.entered = True
    if trace.replay:
        result = trace.replay()
        trace.returned = True
        return result
    try:
        result = run(*args, **kwargs)
    except (Ignore, Reject, Retry) as signal:
        if isinstance(signal, Retry):
            _note_raised(trace, signal.exc or signal.__context__)
        _require(trace.handed_on or trace.confirm(""))
        raise
    except Exception as error:
        _note_raised(trace, error)
        _tell_frameworks(trace, error)
        _decide(trace, outcomes.keep_error(task, error), failed=True)
        raise
    _tell_frameworks(trace, None)
    with Guard("committing"):
        trace.commit_is_due = not trace.handed_on and trace.is_here and celery_internals.only_result_follows(task)
    if not trace.commit_is_due:
        _decide(trace, outcomes.keep_result(task, result), failed=False)
    trace.returned = True
    return result


def _tell_frameworks(trace: Trace, error: Exception | None) -> None:
    if trace.attempt and trace.attempt.after_body and trace.is_here:
        with Guard("committing"):
            trace.attempt.after_body(error)


def done(backend: Any, mark_as_done: Any, *args: Any, **kwargs: Any) -> Any:
    """Where only the result follows from a body, the tracer comes here straight from it."""
    trace = current_trace.get()
    if trace and trace.attempt and trace.commit_is_due:
        trace.commit_is_due = False
        with Guard("committing"):
            store, (_, result, request, wanted) = trace.context.ledger.store, args
            wanted = wanted and not request.ignore_result
            trace.completed = completion.complete(trace.attempt, store, backend, result, request, wanted=wanted)
        if trace.completed:
            trace.decide(failed=False)
            return None
        _decide(trace, outcomes.keep_result(trace.task, args[1]), failed=False)
    return mark_as_done(*args, **kwargs)


def before_start(hook: Callable[..., Any], *args: Any) -> Any:
    trace = current_trace.get()
    return None if trace and trace.replay and not trace.entered else hook(*args)


def store(_backend: Any, store: Any, task_id: str, result: Any, state: str, *args: Any, **kwargs: Any) -> Any:
    trace = acting()
    if trace is None:
        return store(task_id, result, state, *args, **kwargs)
    own = task_id == trace.request["id"]
    if trace.replay and own and (trace.stored or state not in states.READY_STATES):
        return result
    before_the_body = own and not trace.entered
    if before_the_body and state == states.FAILURE and not trace.decided:
        _decide(trace, outcomes.keep_error(trace.task, result), failed=True)
    if trace.attempt and not trace.decided:
        trace.attempt.touch_passively()
        _require(trace.confirm(""))
        if own and trace.entered and state != states.RETRY:
            trace.stored_failure = state == states.FAILURE
            _note_raised(trace, result if trace.stored_failure else None)
    write = partial(store, task_id, result, state, *args, **kwargs)
    try:
        if own and trace.steered and (trace.returned or trace.backend_failed) and _is_outage(state, result):
            # Celery would answer with the outage itself. The ledger has the true outcome, and has it told later.
            raise result
        if trace.decided:
            stored = trace.persist(write)
        elif before_the_body:
            # With `task_track_started`, Celery would fail a task for want of a backend to say that it has started.
            stored = trace.persist(write, lambda: _require(trace.confirm("")))
        else:
            stored = write()
    except Exception as error:
        trace.backend_failed = own and trace.decided and not outcomes.is_unencodable(error)
        raise
    if own and trace.decided and not trace.stored:
        trace.stored, trace.backend_failed = True, False
    return stored


def chord_part(backend: Any, count: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    trace = acting()
    if trace is None:
        return count(request, *args, **kwargs)
    repeating = trace.replay is not None

    def count_it() -> Any:
        with trace.counting(request.group, repeating=repeating):
            return count(request, *args, **kwargs)

    def before_repeating() -> None:
        nonlocal repeating
        repeating = True
        celery_internals.release_chord_claim(backend, request)

    if celery_internals.counts_chord_members_once(backend) and not trace.revived:
        if trace.replay:
            trace.persist(before_repeating)
        return trace.persist(count_it, before_repeating)
    return count_it() if _is_nested(trace, request) or trace.confirm("chord") else None


def errbacks(_backend: Any, call: Any, request: Any, *args: Any) -> Any:
    trace = acting()
    if trace is None or _is_nested(trace, request) or trace.confirm("errbacks"):
        return call(request, *args)
    return None


def publish(send_task: Any, *args: Any, **options: Any) -> Any:
    trace = acting()
    if trace is None:
        return send_task(*args, **options)
    hands_on = not trace.handed_on and options.get("task_id") == trace.delivery.celery_id
    if hands_on and not trace.decided and trace.attempt and trace.attempt.before_retry:
        with Guard("publishing"):
            trace.attempt.before_retry()
    if not trace.decided:
        _require(trace.confirm("handing" if hands_on else ""))
    identity = None
    with Guard("publishing"):
        if trace.decided and trace.steered:
            identity = trace.identify_next_step(options.get("task_id"), options.get("retries"))
        elif hands_on and not trace.decided:
            identity = trace.identify_next_leg(options.get("retries"))
        if identity:
            options["headers"] = {**(options.get("headers") or {}), HEADER: str(identity)}
    send = partial(send_task, *args, **options)
    result = trace.persist(send) if identity else send()
    trace.handed_on |= bool(identity and identity.attempt)
    return result


def replace(task: Any, on_replace: Callable[..., Any], signature: Any) -> Any:
    """A canvas may take the task's place, and then the message that bears its id comes later, from elsewhere."""
    trace = current_trace.get()
    if trace is None or task.request.is_eager or not trace.is_here:
        return on_replace(signature)
    _require(trace.confirm("replacing"))
    try:
        return on_replace(signature)
    except Ignore:
        trace.handed_on = True
        raise


def acting() -> Trace | None:
    """A thread that a task started inherits no context, but may be known as the only task's."""
    trace, traces = current_trace.get(), running[:]
    if trace is None and len(traces) == 1 and not is_workers_own_thread() and not reporter.runs_another_task():
        trace = traces[0]
    return trace if trace and trace.is_here else None


def is_workers_own_thread() -> bool:
    thread = threading.current_thread()
    return thread is threading.main_thread() or thread.name.startswith("roundsman-node")


def _decide(trace: Trace, outcome: bytes, *, failed: bool) -> None:
    assert trace.attempt is not None
    if trace.handed_on or not trace.is_here:
        return
    owner = True
    with Guard("committing"):
        owner = trace.attempt.commit("failed" if failed else "completed", outcome)
    _require(owner)
    trace.decide(failed=failed)


def _note_raised(trace: Trace, error: object) -> None:
    with Guard("committing"):
        trace.raised = "" if error is None else raised.describe(error)


def _require(owner: bool) -> None:
    if not owner:
        raise Superseded


def _is_outage(state: str, result: object) -> bool:
    return state == states.FAILURE and (outages.is_outage(result) or outages.is_redis_outage(result))


def _is_nested(trace: Trace, request: Any) -> bool:
    """Celery fails the rest of a chain, and a chord's body, through the same calls with their requests."""
    return bool(request.id != trace.request["id"])
