"""All that touches the private parts of a worker. It offers the seams; `fence` and `requests` say what goes there.

A task's `run` alone is not enough of a fence: Celery writes states and publishes next steps before it, after it, and
from the worker's main process. So we wrap the tracer around it, the backend and publisher beneath it, and the
strategy that receives its messages.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context, Task
from celery.app.trace import TraceInfo, task_has_custom, trace_ok_t
from celery.backends.base import Backend
from celery.concurrency.base import BasePool
from celery.exceptions import Ignore, TaskRevokedError
from celery.worker import state as worker_state
from celery.worker import strategy
from kombu.utils.imports import symbol_by_name

Around = Callable[..., Any]
"""Gets what it wraps, and then that function's own arguments."""

_HOOKS = ("on_success", "after_return")


def has_own_strategy(task: Any) -> bool:
    """Such a task, one of celery-batches for example, may never pass through the tracer."""
    if getattr(type(task).start_strategy, "__module__", None) == __name__:
        return False
    return bool(task_has_custom(task, "start_strategy")) or symbol_by_name(task.Strategy) is not strategy.default


def wrap_task(
    task: Any, *, trace: Around, body: Around, before_start: Around, receive: Around, request_mixin: type
) -> None:
    """`trace`, `body` and `receive` get the task first; `receive` gets the consumer after it."""
    original: Any = type(task)
    tracers: list[Any] = [None]

    def set_tracer(_task: Any, tracer: Any) -> None:
        # Celery builds a new tracer in each pool process, and at each reconnection.
        tracers[0] = tracer and partial(trace, task, tracer)

    def start_strategy(_task: Any, app: Any, consumer: Any, **options: Any) -> Any:
        return partial(receive, task, consumer, original.start_strategy(task, app, consumer, **options))

    members = {
        "__module__": original.__module__,
        "__doc__": original.__doc__,
        "__trace__": property(lambda _task: tracers[0], set_tracer),
        "start_strategy": start_strategy,
    }
    if task_has_custom(task, "__call__"):
        members["__call__"] = lambda _task, *args, **kwargs: body(task, partial(original.__call__, task), args, kwargs)
    else:
        run = task.run
        task.run = wraps(run)(lambda *args, **kwargs: body(task, run, args, kwargs))
    task.before_start = partial(before_start, task.before_start)
    task.Request = type("Request", (request_mixin, symbol_by_name(task.Request)), {})
    task.__class__ = type(original)(original.__name__, (original,), members)


def watch_messages(task: Any, on_message: Callable[[Any, Any, Any], None]) -> None:
    """For a task that is otherwise left as it is. `on_message` gets the task, the consumer and each message."""

    def start_strategy(app: Any, consumer: Any, **options: Any) -> Any:
        handle = type(task).start_strategy(task, app, consumer, **options)

        def receive(message: Any, *rest: Any) -> Any:
            on_message(task, consumer, message)
            return handle(message, *rest)

        return receive

    vars(task).setdefault("start_strategy", start_strategy)


def wrap_backends(
    app: Any, *, done: Around, store: Around, chord_part: Around, errbacks: Around, waiting: Callable[[], Any]
) -> None:
    """Each but `waiting` gets the backend first. That is a context manager, for the time of a wait for results.

    Most backends are made anew for each thread.
    """

    def wait_for_one(wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with waiting():
            return wait(*args, **kwargs)

    def wait_for_many(wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        with waiting():
            yield from wait(*args, **kwargs)

    def wrap(backend: Any) -> Any:
        if backend is not None and not vars(backend).get("_roundsman"):
            backend._roundsman = True
            backend.mark_as_done = partial(done, backend, backend.mark_as_done)
            backend.store_result = partial(store, backend, backend.store_result)
            backend.on_chord_part_return = partial(chord_part, backend, backend.on_chord_part_return)
            backend._call_task_errbacks = partial(errbacks, backend, backend._call_task_errbacks)
            backend.wait_for_pending = partial(wait_for_one, backend.wait_for_pending)
            backend.iter_native = partial(wait_for_many, backend.iter_native)
        return backend

    make = app._get_backend
    app._get_backend = lambda: wrap(make())
    for owner in (app, *app.tasks.values()):
        wrap(owner._backend)


def only_result_follows(task: Any) -> bool:
    """Asked as a body returns: whether the tracer has no next step to send, and no hook or signal to call."""
    request, kind = task.request, type(task)
    if request.callbacks or request.chain or request.chord or not vars(task.backend).get("_roundsman"):
        return False
    if type(task.backend).mark_as_done is not Backend.mark_as_done:
        return False
    if any(name in vars(task) or getattr(kind, name) is not getattr(Task, name) for name in _HOOKS):
        return False
    # Django's fixup closes connections, which a dead process need not have done for it.
    listeners = (each._live_receivers(task) for each in (signals.task_success, signals.task_postrun) if each.receivers)
    return all(getattr(listener, "__module__", "") == "celery.fixups.django" for some in listeners for listener in some)


def encode_success(backend: Any, task_id: str, result: object, request: Any) -> bytes | str:
    """The value that a key-value backend would store."""
    meta = backend._get_result_meta(backend.encode_result(result, states.SUCCESS), states.SUCCESS, None, request)
    encoded: bytes | str = backend.encode(meta | {"task_id": task_id})
    return encoded


def counts_chord_members_once(backend: Any) -> bool:
    """Redis's backend keeps a set of the members' results, where others keep a counter."""
    return bool(getattr(backend, "_chord_zset", False))


def release_chord_claim(backend: Any, request: Any) -> None:
    """Since Celery 5.7 the last member claims the sending of a chord's body, and a dead one's claim would shut out its
    replay. Should a living member then send the body too, the ledger runs only one copy."""
    if request.group and hasattr(backend, "_chord_claim_extend_script"):
        backend.client.delete(backend.get_key_for_group(request.group, ".c"))


def ignored_trace() -> Any:
    """What a tracer returns for a task that raised `Ignore`: the worker acknowledges it, and stores nothing."""
    try:
        raise Ignore("another attempt owns this task")
    except Ignore as error:
        return trace_ok_t(ExceptionInfo(internal=True), TraceInfo(states.IGNORED, error), None, None)


def error_of(info: Any) -> BaseException:
    """The exception inside billiard's wrappers."""
    error: BaseException = info.exception
    return vars(error)["exc"] if type(error).__name__ == "ExceptionWithTraceback" else error


def can_terminate(pool: Any) -> bool:
    return type(pool).terminate_job is not BasePool.terminate_job


def is_terminating() -> bool:
    """Whether the worker is in a cold shutdown."""
    return worker_state.should_terminate is not None and worker_state.should_terminate is not False


def is_stopping() -> bool:
    """Whether the worker is in any shutdown."""
    return is_terminating() or (worker_state.should_stop is not None and worker_state.should_stop is not False)


def count_in_hand() -> int:
    """Of the tasks that run here or wait for a slot."""
    return len(worker_state.reserved_requests)


def forget_request(request: Any) -> None:
    """Requests are listed by id, so to forget one would hide another of that id from `revoke` and `query_task`."""
    worker_state.task_ready(request)
    with suppress(RuntimeError):
        for other in tuple(worker_state.active_requests):
            if other.id == request.id:
                worker_state.requests[other.id] = other


class RevokeSeam:
    """Celery announces every kind of revocation, expiry included, through one private method."""

    def around_revocation(self, announce: Callable[[], None]) -> None:
        raise NotImplementedError

    def _announce_revoked(self, *args: Any, **kwargs: Any) -> None:
        self.around_revocation(partial(super()._announce_revoked, *args, **kwargs))  # type: ignore[misc]


def revoke_rest_of_chain(request: Any) -> None:
    """Celery tells a chord of a revoked task, but leaves the later steps of a chain pending."""
    if chain := request._context.chain:
        told = {"store_result": request.store_errors, "call_errbacks": False, "state": states.REVOKED}
        request.task.backend.mark_as_failure(
            request.id, TaskRevokedError("expired"), request=Context(chain=chain), **told
        )


@contextmanager
def next_delivery_tag(channel: Any, tag: str) -> Iterator[None]:
    """On Redis the publisher makes up a message's delivery tag, and tells nobody. AMQP's channels ignore this."""
    channel._next_delivery_tag = lambda: tag
    try:
        yield
    finally:
        del channel._next_delivery_tag


def consumed_queues(consumer: Any) -> Iterable[Any]:
    return list(getattr(getattr(consumer, "task_consumer", None), "queues", ()))


def has_in_hand(consumer: Any, names: set[str]) -> bool:
    """Whether a task of one of these names runs here, or waits for a slot or for its rate limit."""
    buckets = getattr(consumer, "task_buckets", {})
    with suppress(RuntimeError):  # The worker's own thread changed the set.
        reserved = any(request.name in names for request in tuple(worker_state.reserved_requests))
        return reserved or any(bucket.contents for name in names if (bucket := buckets.get(name)))
    return True
