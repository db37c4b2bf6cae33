"""The fence: a task starts, stores and publishes only while its attempt owns the dispatch."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, uuid4, uuid5

import msgspec
from celery import states
from celery.exceptions import Ignore, Reject, Retry

from roundsman.node import celery_parts, link, outages, outcomes
from roundsman.node.attempt import LiveAttempt
from roundsman.node.link import Superseded
from roundsman.node.site import Site
from roundsman.node.stopping import end_earlier_attempts, end_subprocesses
from roundsman.store.claims import Leaving, Ticket
from roundsman.store.messages import HEADER, Stamp

PASS_KEY = "roundsman_pass"


class Pass(msgspec.Struct):
    """What the worker's main process sends along with a request."""

    ticket: Ticket
    resent: bool
    """It may have a living twin, so it waits for the ledger where a first delivery would not."""
    revived: bool = False


@dataclass(eq=False)
class Passage:
    """One trip through a task's tracer: a live attempt, or the replay of an outcome."""

    task: Any
    request: dict[str, Any]
    mark: str
    confirm: Callable[[str], bool]
    attempt: LiveAttempt | None = None
    replay: Callable[[], object] | None = None
    revived: bool = False
    entered: bool = False
    decided: bool = False
    """The outcome is final, so whoever tells of it tells the same."""
    returned: bool = False
    """The body raised nothing, so any failure from here on is one of the telling."""
    handed_on: bool = False
    stored: bool = False
    backend_failed: bool = False

    @property
    def steered(self) -> bool:
        return self.attempt is None or self.attempt.steered

    def persist(self, step: Callable[[], Any], before_each_repeat: Callable[[], None] = lambda: None) -> Any:
        """Take a step of the telling, through an outage of the broker or the result backend."""

        def meanwhile() -> None:
            if self.attempt:
                self.attempt.stand_by()
            before_each_repeat()

        return outages.outlast(step, meanwhile) if self.steered else step()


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
        request.pop(HEADER, None)
        given = msgspec.msgpack.decode(admitted, type=Pass)
        site = self.sites[given.ticket.node]
        attempt = LiveAttempt(site, given.ticket)
        try:
            if not attempt.claim(resent=given.resent):
                return celery_parts.ignored_trace()
            passage = Passage(task, request, given.ticket.mark, attempt.confirm, attempt, revived=given.revived)
            if attempt.attempt > 1 and attempt.steered:
                end_earlier_attempts(site.settings, uuid, attempt.attempt - 1)
            with self._running(attempt, passage, alone=site.one_at_a_time):
                return self._run(attempt, passage, tracer, args, kwargs)
        finally:
            attempt.close()

    def _run(self, attempt: LiveAttempt, passage: Passage, tracer: Any, args: Any, kwargs: Any) -> Any:
        try:
            traced = _pass_through(passage, tracer, attempt.ticket.id, args, kwargs)
        except Superseded:
            attempt.fenced = True
        except Exception as error:
            attempt.leave(*_ending(passage, states.REJECTED if isinstance(error, Reject) else states.FAILURE, error))
            raise
        except SystemExit:
            if attempt.steered:
                end_subprocesses(attempt.environment)
            raise
        if attempt.fenced:
            end_subprocesses(attempt.environment)
            return celery_parts.ignored_trace()
        info = traced.info
        attempt.leave(*_ending(passage, info.state if info else states.SUCCESS, info and info.retval))
        return traced

    @contextmanager
    def _running(self, attempt: LiveAttempt, passage: Passage, *, alone: bool) -> Iterator[None]:
        token = link.in_context.set(attempt)
        link.in_process.append(attempt)
        self._passages.append(passage)
        if alone:
            os.environ.update(attempt.environment)
        try:
            yield
        finally:
            for name in attempt.environment if alone else ():
                os.environ.pop(name, None)
            self._passages.remove(passage)
            link.in_process.remove(attempt)
            link.in_context.reset(token)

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
        if passage.attempt and not passage.decided:
            passage.attempt.touch_passively()
            _require(passage.confirm(""))
        write = partial(store, task_id, result, state, *args, **kwargs)
        try:
            if own and passage.steered and (passage.returned or passage.backend_failed) and _is_outage(state, result):
                # Celery would answer with the outage itself. The ledger has the true outcome, and has it told later.
                raise result
            stored = passage.persist(write) if passage.decided else write()
        except Exception as error:
            passage.backend_failed = own and passage.decided and not outcomes.is_unencodable(error)
            raise
        if own and passage.decided and not passage.stored:
            passage.stored, passage.backend_failed = True, False
        return stored

    def chord_part(self, backend: Any, count: Any, *args: Any, **kwargs: Any) -> Any:
        passage = self._acting()
        if passage is None:
            return count(*args, **kwargs)
        if celery_parts.counts_chord_members_once(backend) and not passage.revived:
            reopen = partial(celery_parts.release_chord_claim, backend, args[0])
            if passage.replay:
                passage.persist(reopen)
            return passage.persist(partial(count, *args, **kwargs), reopen)
        return count(*args, **kwargs) if _is_nested(passage, args[0]) or passage.confirm("chord") else None

    def errbacks(self, _backend: Any, call: Any, request: Any, *args: Any) -> Any:
        passage = self._acting()
        if passage is None or _is_nested(passage, request) or passage.confirm("errbacks"):
            return call(request, *args)
        return None

    def publish(self, send_task: Any, *args: Any, **options: Any) -> Any:
        passage = self._acting()
        if passage is None:
            return send_task(*args, **options)
        stamp, attempt = None, passage.attempt
        if passage.decided:
            # A replay publishes the same next steps under the same mark, and the ledger runs each once.
            origin = passage.request.get("group") if passage.request.get("chord") else passage.mark
            stamp = Stamp(uuid5(NAMESPACE_OID, f"{origin}").hex) if passage.steered else None
        elif attempt and options.get("task_id") == attempt.ticket.id:
            _require(passage.confirm("handing"))
            stamp = Stamp(uuid4().hex, attempt.ticket.attempt, attempt.ticket.leg + 1)
        else:
            _require(passage.confirm(""))
        if stamp:
            options["headers"] = {**(options.get("headers") or {}), HEADER: str(stamp)}
        send = partial(send_task, *args, **options)
        result = passage.persist(send) if stamp else send()
        passage.handed_on |= bool(stamp and stamp.attempt)
        return result

    def replace(self, task: Any, on_replace: Callable[..., Any], signature: Any) -> Any:
        """A canvas may take the task's place, and then the message that bears its id comes later, from elsewhere."""
        passage = _passage.get()
        if passage is None or task.request.is_eager:
            return on_replace(signature)
        _require(passage.confirm("handing"))
        try:
            return on_replace(signature)
        except Ignore:
            passage.handed_on = True
            raise

    def _acting(self) -> Passage | None:
        """A thread that a task started inherits no context, but may be known as the only task's."""
        if passage := _passage.get():
            return passage
        passages = self._passages[:]
        if len(passages) != 1 or is_workers_own_thread() or link.runs_another_task():
            return None
        return passages[0]


def is_workers_own_thread() -> bool:
    thread = threading.current_thread()
    return thread is threading.main_thread() or thread.name.startswith("roundsman-node")


def _pass_through(passage: Passage, tracer: Any, uuid: str, args: Any, kwargs: Any) -> Any:
    for name in ("callbacks", "errbacks"):
        if signatures := passage.request.get(name):
            _fix_ids(signatures, f"{uuid} {passage.mark} {name}")
    token = _passage.set(passage)
    try:
        return tracer(uuid, args, kwargs, passage.request)
    finally:
        _passage.reset(token)


def _fix_ids(signatures: Any, seed: str) -> None:
    """Celery would give a callback a new id each time it is published, and a replay's could not be told for a copy."""
    for index, signature in enumerate(signatures if isinstance(signatures, list | tuple) else [signatures]):
        if not isinstance(signature, dict):
            continue
        if not signature.get("subtask_type"):
            signature.setdefault("options", {}).setdefault("task_id", str(uuid5(NAMESPACE_OID, f"{seed} {index}")))
            continue
        for part in ("tasks", "header", "body"):
            _fix_ids(signature.get("kwargs", {}).get(part), f"{seed} {index} {part}")


def _decide(passage: Passage, outcome: bytes, *, failed: bool) -> None:
    assert passage.attempt is not None
    if not passage.handed_on:
        _require(passage.attempt.commit("failed" if failed else "completed", outcome))
        passage.decided = True


def _require(owner: bool) -> None:
    if not owner:
        raise Superseded


def _is_outage(state: str, result: object) -> bool:
    return state == states.FAILURE and outages.is_outage(result)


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
