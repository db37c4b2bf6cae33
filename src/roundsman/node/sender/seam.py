"""Stands before an app's publishing. Until a task with a `queue_timeout` is sent, it imports and opens nothing."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from roundsman.core.rules.policy import Options
from roundsman.settings import Settings

if TYPE_CHECKING:
    from roundsman.node.sender.recording import Recorder

_OPTION = "queue_timeout"
_MOST_TASKS = 1000


def record_sendings(app: Any, settings: Settings, keywords: Options) -> None:
    def before_first_message(*args: Any, **kwargs: Any) -> Any:
        # Celery fixes its serializer and more as it makes this function, and the app may be configured after `install`.
        send = app.amqp.send_task_message
        app.amqp.send_task_message = _Sender(app, send.send if isinstance(send, _Sender) else send, settings, keywords)
        vars(app).pop("producer_or_acquire", None)
        return app.producer_or_acquire(*args, **kwargs)

    app.producer_or_acquire = before_first_message


class _Sender:
    """Takes the place of `app.amqp.send_task_message`."""

    def __init__(self, app: Any, send: Callable[..., Any], settings: Settings, keywords: Options) -> None:
        self.send, self._app, self._settings, self._keywords = send, app, settings, keywords
        self._own_options = lru_cache(_MOST_TASKS)(self._find_own_options)
        self._in_settings = any(_OPTION in options for options in (settings.defaults, *settings.tasks.values()))

    def __call__(self, producer: Any, name: Any, message: Any, *args: Any, **options: Any) -> Any:
        try:
            # `app.tasks` would finalize the app, which sending does not.
            own = self._own_options(name, self._app._tasks.get(name))
            if self._in_settings or (isinstance(own, dict) and _OPTION in own):
                producer = self._recorder.around(producer, name, message, own)
        except Exception:
            from roundsman.node.faults import Guard

            with Guard("publishing"):
                raise
        return self.send(producer, name, message, *args, **options)

    @cached_property
    def _recorder(self) -> "Recorder":
        from roundsman.node.sender.recording import Recorder

        return Recorder(self._app, self._settings, self._keywords)

    def _find_own_options(self, name: str, task: Any) -> object:
        if task is not None:
            return getattr(task, "roundsman", None)
        # `@app.task` registers a task only at its first use, and to do so here would change how `send_task` routes it.
        for pending in tuple(self._app._pending):
            if pending.__evaluated__():
                continue
            (function,), given = (object.__getattribute__(pending, f"_Proxy__{each}") for each in ("args", "kwargs"))
            if name == (given.get("name") or self._app.gen_task_name(function.__name__, function.__module__)):
                return given.get("roundsman", getattr(given.get("base") or self._app.Task, "roundsman", None))
        return None
