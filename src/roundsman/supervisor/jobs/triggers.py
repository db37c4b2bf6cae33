"""Makes Celery tasks of the jobs, and sends one on behalf of a person."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache
from typing import Annotated, Any

import redis
from celery.exceptions import TimeoutError as ResultTimeout
from kombu.exceptions import OperationalError
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, create_model

from roundsman.core.views import Answer
from roundsman.errors import BadInput, RoundsmanError, UnknownDispatch, Unreachable
from roundsman.settings import Settings
from roundsman.store.connection import NotAnswering, Store, without_password
from roundsman.store.fleet import lookup
from roundsman.store.supervisor import presence
from roundsman.supervisor.app import App, jobs_queue
from roundsman.supervisor.context import context_of
from roundsman.supervisor.jobs.handlers import Elsewhere, Job

ANSWER_WAIT = 30.0
AT_ONCE = 100
_AMQP_REFUSALS = (403, 530)
"""ACCESS_REFUSED and NOT_ALLOWED: a wrong password or virtual host."""
_ERRORS: dict[str, type[RoundsmanError]] = {"unknown_dispatch": UnknownDispatch, "unreachable": Unreachable}
_NULL = Annotated[None, BeforeValidator(lambda value: None if str(value).lower() == "null" else value)]
"""For senders that have only text. Where an argument takes text, "null" stays text."""

log = logging.getLogger(__name__)


def register(app: App, function: Callable[..., Answer], *, shown: bool = True) -> Any:
    """A task that is not `shown` sends no events, so that it cannot push the fleet's own tasks out of Flower."""
    name = function.__name__

    def run(task: Any, /, *args: object, **kwargs: object) -> Answer:
        context = context_of(app)
        arguments: Answer = {}
        try:
            arguments = _read_arguments(function, args, kwargs)
            with context.store.explained():
                if arguments.get("dispatch_id") and name != "watch":
                    arguments["dispatch_id"] = lookup.resolve(context.store, arguments["dispatch_id"])
                return function(Job(context, task.request.id, task.request.hostname), **arguments)
        except Elsewhere as elsewhere:
            raise task.replace(task.signature(args, kwargs, queue=elsewhere.args[0])) from None
        except OperationalError:
            error: RoundsmanError = _broker_unreachable(app)
        except RoundsmanError as refusal:
            error = refusal
        log.warning("%s was not carried out: %s", name, error)
        code = next((code for code, kind in _ERRORS.items() if isinstance(error, kind)), "bad_input")
        about = {each: arguments.get(each) for each in ("dispatch_id", "attempt")}
        return {**about, "action": name, "done": False, "error": code, "detail": str(error)}

    run.__name__, run.__doc__ = name, function.__doc__
    return app.task(run, name=f"roundsman.{name}", bind=True, shared=False, send_events=shown)


def send(settings: Settings, name: str, /, **arguments: object) -> Answer:
    """Wait for what the trigger did, or why it did not. A trigger that was wrong in itself raises."""
    with closing(Store(settings)) as store, store.explained():
        if not presence.hosts_of(store, "jobs"):
            raise Unreachable(
                f"no supervisor is running in namespace {settings.namespace}; start one with `roundsman up`"
            )
        with App(lambda: settings) as app, ExitStack() as connections:
            require_broker(app)
            result = app.send_task(f"roundsman.{name}", kwargs=arguments, queue=jobs_queue(settings))
            connections.callback(_hang_up, result)
            try:
                answer: Answer = result.get(timeout=ANSWER_WAIT, disable_sync_subtasks=False)
            except ResultTimeout:
                raise Unreachable(
                    f"the supervisor did not answer within {ANSWER_WAIT:.0f} s, and may yet act; run `roundsman doctor`"
                ) from None
            result.forget()
    if "error" in answer:
        raise _ERRORS.get(answer["error"], BadInput)(answer["detail"])
    return answer


def send_many(
    settings: Settings, name: str, dispatches: Sequence[Answer], reason: str | None = None
) -> Iterator[Answer]:
    """A few at a time, so that the caller can show progress, and an interruption stops it at once."""
    for start in range(0, len(dispatches), AT_ONCE):
        yield send(settings, f"{name}_many", dispatches=dispatches[start : start + AT_ONCE], reason=reason)


def _hang_up(result: Any) -> None:
    """Closing an app leaves its result backend's sockets to the garbage collector."""
    # With a backend, the result's finalizer would connect again.
    backend, result.backend = result.backend, None
    if pool := getattr(getattr(backend, "client", None), "connection_pool", None):
        pool.disconnect()


def require_broker(app: App) -> None:
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0, timeout=5)
    except Exception as error:
        cause, broker = error.__cause__ or error, f"the broker at {without_password(app.broker_url)}"
        if isinstance(cause, redis.AuthenticationError) or getattr(cause, "code", None) in _AMQP_REFUSALS:
            raise Unreachable(f"{broker} refused the login; check the login in broker_url") from None
        if not isinstance(error, OperationalError | OSError):
            raise Unreachable(f"{broker} cannot be used ({type(cause).__name__}); check broker_url") from None
        raise _broker_unreachable(app, type(cause).__name__) from None


def _broker_unreachable(app: App, cause: str = "no connection") -> Unreachable:
    return NotAnswering(
        f"cannot reach the broker at {without_password(app.broker_url)} ({cause}); "
        "start it, or set broker_url (ROUNDSMAN_BROKER_URL) to the fleet's"
    )


@cache
def _model_of(function: Callable[..., Answer]) -> type[BaseModel]:
    _job, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        each.name: (each.annotation | _NULL if each.default is None else each.annotation, each.default)
        for each in parameters
    }
    return create_model(function.__name__, __config__=ConfigDict(regex_engine="python-re"), **fields)


def _read_arguments(function: Callable[..., Answer], args: tuple[object, ...], kwargs: dict[str, object]) -> Answer:
    model = _model_of(function)
    takes = f"roundsman.{function.__name__} takes {', '.join(model.model_fields)}"
    try:
        return dict(model.model_validate(inspect.signature(function).bind(None, *args, **kwargs).arguments))
    except TypeError as error:
        raise BadInput(f"{error!s:.120}; {takes}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        why = fault["msg"].removeprefix("Value error, ")
        raise BadInput(f"{fault['loc'][0]} cannot be used: {why:.120}; {takes}") from None
