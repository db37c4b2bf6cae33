"""The fence: a task starts, stores and publishes only while its attempt owns the dispatch."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec
from celery import states
from celery.exceptions import Ignore, Reject, Retry

from roundsman.node import celery_internals, outages, outcomes
from roundsman.node.context import Site
from roundsman.node.faults import Guard
from roundsman.node.sidecar.stopping import end_earlier_attempts, end_subprocesses
from roundsman.node.task import reporter
from roundsman.node.task.attempt import LiveAttempt
from roundsman.node.task.reporter import Superseded
from roundsman.node.task.trace import Passage
from roundsman.store.ledger.claims import Leaving, Ticket
from roundsman.store.ledger.messages import HEADER

PASS_KEY = "roundsman_pass"

log = logging.getLogger("roundsman")


class Pass(msgspec.Struct):
    """What the worker's main process sends along with a request."""

    ticket: Ticket
    resent: bool
    """It may have a living twin, so it waits for the ledger where a first delivery would not."""
    revived: bool = False


_passage: ContextVar[Passage | None] = ContextVar("roundsman_passage", default=None)


class Fence:
    """One for each app, in each process."""

    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}
        """By node token. A test may run several workers of the app in one process."""
        self._passages: list[Passage] = []

    def trace(self, task: Any, tracer: Any, uuid: str, args: Any, kwargs: Any, request: Any = None) -> Any:
        admitted = request.pop(PASS_KEY, None) if request else None
        if isinstance(admitted, Passage):
            return _pass_through(admitted, tracer, uuid, args, kwargs)
        if admitted is None:
            return tracer(uuid, args, kwargs, request)
        attempt, claimed = None, None
        with Guard("claiming"):
            given = msgspec.msgpack.decode(admitted, type=Pass)
            site = self.sites[given.ticket.node]
            attempt = LiveAttempt(site, given.ticket)
            claimed = attempt.claim(resent=given.resent)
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
            passage = Passage(task, request, site, given.ticket, attempt.confirm, attempt, revived=given.revived)
            if attempt.attempt > 1 and attempt.steered:
                with Guard("claiming"):
                    end_earlier_attempts(site.settings, given.ticket.id, attempt.attempt - 1)
            with self._running(attempt, passage, alone=site.one_at_a_time):
                return self._run(attempt, passage, tracer, args, kwargs)
        finally:
            with Guard("committing"):
                attempt.close()

    def _run(self, attempt: LiveAttempt, passage: Passage, tracer: Any, args: Any, kwargs: Any) -> Any:
        try:
            traced = _pass_through(passage, tracer, attempt.ticket.celery_id, args, kwargs)
        except Superseded:
            attempt.fenced = True
        except Exception as error:
            _leave(attempt, passage, states.REJECTED if isinstance(error, Reject) else states.FAILURE, error)
            raise
        except SystemExit:
            if attempt.steered and passage.is_here:
                with Guard("committing"):
                    end_subprocesses(attempt.environment)
            raise
        if attempt.fenced:
            with Guard("committing"):
                end_subprocesses(attempt.environment)
            return celery_internals.ignored_trace()
        info = traced.info
        _leave(attempt, passage, info.state if info else states.SUCCESS, info and info.retval)
        return traced

    @contextmanager
    def _running(self, attempt: LiveAttempt, passage: Passage, *, alone: bool) -> Iterator[None]:
        token = reporter.in_context.set(attempt)
        reporter.in_process.append(attempt)
        self._passages.append(passage)
        if alone:
            os.environ.update(attempt.environment)
        try:
            yield
        finally:
            for name in attempt.environment if alone else ():
                os.environ.pop(name, None)
            self._passages.remove(passage)
            reporter.in_process.remove(attempt)
            reporter.in_context.reset(token)

    def body(self, task: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Only the tracer's own call is the attempt's body. A direct call from inside it is part of that body."""
        passage = _passage.get()
        if passage is None or passage.task is not task or passage.entered:
            return run(*args, **kwargs)
        passage.entered = True
        if passage.replay:
            result = passage.replay()
            passage.returned = True
            return result
        try:
            result = run(*args, **kwargs)
        except (Ignore, Reject, Retry):
            _require(passage.handed_on or passage.confirm(""))
            raise
        except Exception as error:
            _decide(passage, outcomes.keep_error(task, error), failed=True)
            raise
        _decide(passage, outcomes.keep_result(task, result), failed=False)
        passage.returned = True
        return result

    def before_start(self, hook: Callable[..., Any], *args: Any) -> Any:
        passage = _passage.get()
        return None if passage and passage.replay and not passage.entered else hook(*args)

    def store(self, _backend: Any, store: Any, task_id: str, result: Any, state: str, *args: Any, **kwargs: Any) -> Any:
        passage = self._acting()
        if passage is None:
            return store(task_id, result, state, *args, **kwargs)
        own = task_id == passage.request["id"]
        if passage.replay and own and (passage.stored or state not in states.READY_STATES):
            return result
        before_the_body = own and not passage.entered
        if before_the_body and state == states.FAILURE and not passage.decided:
            _decide(passage, outcomes.keep_error(passage.task, result), failed=True)
        if passage.attempt and not passage.decided:
            passage.attempt.touch_passively()
            _require(passage.confirm(""))
        write = partial(store, task_id, result, state, *args, **kwargs)
        try:
            if own and passage.steered and (passage.returned or passage.backend_failed) and _is_outage(state, result):
                # Celery would answer with the outage itself. The ledger has the true outcome, and has it told later.
                raise result
            if passage.decided:
                stored = passage.persist(write)
            elif before_the_body:
                # With `task_track_started`, Celery would fail a task for want of a backend to say that it has started.
                stored = passage.persist(write, lambda: _require(passage.confirm("")))
            else:
                stored = write()
        except Exception as error:
            passage.backend_failed = own and passage.decided and not outcomes.is_unencodable(error)
            raise
        if own and passage.decided and not passage.stored:
            passage.stored, passage.backend_failed = True, False
        return stored

    def chord_part(self, backend: Any, count: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        passage = self._acting()
        if passage is None:
            return count(request, *args, **kwargs)
        repeating = passage.replay is not None

        def count_it() -> Any:
            with passage.counting(request.group, repeating=repeating):
                return count(request, *args, **kwargs)

        def before_repeating() -> None:
            nonlocal repeating
            repeating = True
            celery_internals.release_chord_claim(backend, request)

        if celery_internals.counts_chord_members_once(backend) and not passage.revived:
            if passage.replay:
                passage.persist(before_repeating)
            return passage.persist(count_it, before_repeating)
        return count_it() if _is_nested(passage, request) or passage.confirm("chord") else None

    def errbacks(self, _backend: Any, call: Any, request: Any, *args: Any) -> Any:
        passage = self._acting()
        if passage is None or _is_nested(passage, request) or passage.confirm("errbacks"):
            return call(request, *args)
        return None

    def publish(self, send_task: Any, *args: Any, **options: Any) -> Any:
        passage = self._acting()
        if passage is None:
            return send_task(*args, **options)
        hands_on = not passage.handed_on and options.get("task_id") == passage.ticket.celery_id
        if not passage.decided:
            _require(passage.confirm("handing" if hands_on else ""))
        stamp = None
        with Guard("publishing"):
            if passage.decided and passage.steered:
                stamp = passage.stamp_next_step(options.get("task_id"), options.get("retries"))
            elif hands_on and not passage.decided:
                stamp = passage.stamp_next_leg(options.get("retries"))
            if stamp:
                options["headers"] = {**(options.get("headers") or {}), HEADER: str(stamp)}
        send = partial(send_task, *args, **options)
        result = passage.persist(send) if stamp else send()
        passage.handed_on |= bool(stamp and stamp.attempt)
        return result

    def replace(self, task: Any, on_replace: Callable[..., Any], signature: Any) -> Any:
        """A canvas may take the task's place, and then the message that bears its id comes later, from elsewhere."""
        passage = _passage.get()
        if passage is None or task.request.is_eager or not passage.is_here:
            return on_replace(signature)
        _require(passage.confirm("replacing"))
        try:
            return on_replace(signature)
        except Ignore:
            passage.handed_on = True
            raise

    def _acting(self) -> Passage | None:
        """A thread that a task started inherits no context, but may be known as the only task's."""
        passage, passages = _passage.get(), self._passages[:]
        if passage is None and len(passages) == 1 and not is_workers_own_thread() and not reporter.runs_another_task():
            passage = passages[0]
        return passage if passage and passage.is_here else None


def is_workers_own_thread() -> bool:
    thread = threading.current_thread()
    return thread is threading.main_thread() or thread.name.startswith("roundsman-node")


def _pass_through(passage: Passage, tracer: Any, uuid: str, args: Any, kwargs: Any) -> Any:
    token = _passage.set(passage)
    try:
        return tracer(uuid, args, kwargs, passage.request)
    finally:
        _passage.reset(token)


def _decide(passage: Passage, outcome: bytes, *, failed: bool) -> None:
    assert passage.attempt is not None
    if passage.handed_on or not passage.is_here:
        return
    owner = True
    with Guard("committing"):
        owner = passage.attempt.commit("failed" if failed else "completed", outcome)
    _require(owner)
    passage.decide(failed=failed)


def _leave(attempt: LiveAttempt, passage: Passage, state: str, error: object) -> None:
    if passage.is_here:
        with Guard("committing"):
            attempt.leave(*_ending(passage, state, error))


def _require(owner: bool) -> None:
    if not owner:
        raise Superseded


def _is_outage(state: str, result: object) -> bool:
    return state == states.FAILURE and (outages.is_outage(result) or outages.is_redis_outage(result))


def _is_nested(passage: Passage, request: Any) -> bool:
    """Celery fails the rest of a chain, and a chord's body, through the same calls with their requests."""
    return bool(request.id != passage.request["id"])


def _ending(passage: Passage, state: str, error: object) -> tuple[Leaving, str, str]:
    if passage.handed_on or state == states.RETRY:
        return "handed", "", ""
    if passage.backend_failed and passage.attempt and passage.attempt.steered:
        return "untold", "", ""
    if isinstance(error, Reject) and error.requeue and passage.task.acks_late:
        return "returned", "", ""
    if state in (states.SUCCESS, states.IGNORED):
        return "completed", "", ""
    name = type(error).__name__
    return "failed", name, "timeout" if name.endswith("TimeLimitExceeded") else ""
