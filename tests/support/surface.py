"""What the package offers its users, as one line for each promise, so that a later release can add and never take away.

`python -m tests.support.surface NUMBER` records the present code as that release, once and for good.
"""

import base64
import inspect
import json
import pickle
import re
import socket
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import click
import msgspec

import roundsman
from roundsman import tasks, testing
from roundsman.cli.main import roundsman as command_line
from roundsman.core.events.records import Event
from roundsman.core.state.dispatches import Dispatch, apply
from roundsman.core.views import dispatch_view
from roundsman.core.views.base import View
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs import handlers, many, watching
from roundsman.supervisor.monitoring.endpoints import Endpoints
from roundsman.web.app import create_app
from roundsman.web.pages import Pages

FOLDER = Path(__file__).parents[1] / "formats"
_PROTOCOLS = ("__enter__", "__exit__", "__json__")


def _parameters(name, function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name} requires ({', '.join(each.name for each in named if each.default is each.empty)})"
    for position, each in enumerate(parameters, 1):
        if each not in named:
            yield f"{name} takes any {each.kind.description.removeprefix('variadic ')} arguments"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by keyword"
        if isinstance(each.default, str | int | float | tuple | None):
            yield f"{name} has the default {each.name}={each.default!r}"


def _members(name, kind):
    ours = [each for each in kind.__mro__ if each.__module__.startswith("roundsman")]
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1] if issubclass(base, BaseException))
    for member in dict.fromkeys(key for each in ours for key in (*vars(each), *inspect.get_annotations(each))):
        value = getattr(kind, member, None)
        # Users are handed a Run, and never make one.
        made_by_users = member == "__init__" and kind is not roundsman.Run
        if member.startswith("_") and member not in _PROTOCOLS and not made_by_users:
            continue
        yield f"{name}.{member}"
        if inspect.isfunction(value):
            yield from _parameters(f"{name}.{member}", value, skip=1)


def _exports(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield name
        yield from _members(name, value) if inspect.isclass(value) else _parameters(name, value)


def _testing():
    yield from _exports(testing)
    yield from (f"Harness.{name}" for name in vars(testing.Harness(print)) if not name.startswith("_"))


def _tasks():
    yield from tasks.__all__
    for name in tasks.__all__:
        if name != "app":
            yield f"{name} is the task {getattr(tasks, name).name}"
            yield from _parameters(
                name, getattr(handlers, name, None) or getattr(many, name, None) or getattr(watching, name), skip=1
            )


def _commands(command=command_line, path="roundsman"):
    yield path
    yield f"{path} requires ({', '.join(each.opts[0] for each in command.params if each.required)})"
    for position, each in enumerate((each for each in command.params if isinstance(each, click.Argument)), 1):
        yield f"{path} takes {'many arguments' if each.nargs < 0 else 'an argument'} at position {position}"
    for each in command.params:
        if isinstance(each, click.Option):
            for flag in (*each.opts, *each.secondary_opts):
                yield f"{path} {flag}" + ("" if each.is_flag else " VALUE")
                if each.multiple:
                    yield f"{path} {flag} may be repeated"
        yield from (f"{path} {each.opts[-1]} may be {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


@contextmanager
def _settings_with_no_redis():
    """The port is ours and refuses connections, so nothing here can reach a Redis that runs on this machine."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield Settings(redis_url=f"redis://127.0.0.1:{reserved.getsockname()[1]}/0")


def _dashboard_routes():
    with _settings_with_no_redis() as settings, closing(Store(settings)) as store:
        for route in create_app(Pages(store), None)._app.routes:
            yield from (f"{method} {route.path}" for method in sorted(getattr(route, "methods", ["GET"])))


def _listen_routes():
    """Until it has begun, the server answers without Redis. Its 404 page names its routes."""
    with (
        _settings_with_no_redis() as settings,
        App(lambda: settings) as app,
        Endpoints(("127.0.0.1", 0), app, [], list) as server,
    ):

        def ask(method, path):
            with closing(HTTPConnection(*server.server_address, timeout=30)) as connection:
                connection.request(method, path)
                reply = connection.getresponse()
                return reply.status, reply.read().decode()

        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            paths = re.findall(r"/\w+", ask("GET", "/")[1])
            asked = [(method, path) for path in paths for method in ("GET", "HEAD")]
            return [" ".join(each) for each in asked if ask(*each)[0] in (200, 503)]
        finally:
            server.shutdown()


def _views(kind=View):
    """A pickle names a view's module, and gives only the fields that it had then."""
    for view in kind.__subclasses__():
        if view.__module__.startswith(("roundsman.core", "roundsman.client")):
            name, fields = f"{view.__module__}.{view.__name__}", msgspec.structs.fields(view)
            yield f"{name} requires ({', '.join(each.name for each in fields if each.required)})"
            yield from (f"{name}.{each.name}" for each in fields)
        yield from _views(view)


def _fields(table):
    return getattr(type(table), "__struct_fields__", None) or getattr(type(table), "model_fields", ())


def _settings(table=None, prefix=""):
    if table is None:
        table = Settings()
        yield from _settings(table.rulebook.policy(None), "defaults.")
    for name in _fields(table):
        value = getattr(table, name)
        if _fields(value):
            yield from _settings(value, f"{prefix}{name}.")
        elif name != "defaults":
            yield f"{prefix}{name} = {json.dumps('off' if value == float('inf') else value)}"


SECTIONS = {
    "roundsman": lambda: _exports(roundsman),
    "roundsman.tasks": _tasks,
    "roundsman.testing": _testing,
    "commands": _commands,
    "dashboard": _dashboard_routes,
    "--listen": _listen_routes,
    "settings": _settings,
    "views": _views,
}


def _results():
    """What a task may have returned or raised. The harness and the folded events stand in for a fleet."""
    verdicts = []

    def task():
        run = roundsman.current()
        verdicts.append(run.last_verdict)
        run.progress("read", checkpoint=1)

    harness = testing.Harness(task, inactivity_timeout="1m")
    harness.hang(at="read")
    try:
        harness.run()
    except testing.Stopped:
        harness.requeue()
    dispatch = Dispatch(dispatch_id="d1")
    for at, kind in enumerate(("dispatch.running", "dispatch.completed"), 1):
        apply(dispatch, Event(event_id=kind, ts=at, kind=kind, dispatch_id="d1", task="crawl"))
    return {
        "AgentResult": roundsman.AgentResult("done", "s1", {"input_tokens": 3}, 0.25),
        "CommandResult": roundsman.CommandResult(0, "out", "err", True),
        "VerdictInfo": verdicts[-1],
        "DispatchFailed": roundsman.DispatchFailed("it was lost", "lost", "d1"),
        "AgentError": roundsman.AgentError("it hit a limit", "usage_limit", "s1", 1.5),
        "DispatchView": dispatch_view(dispatch, 3),
    }


def fields_of(result):
    return msgspec.to_builtins(vars(result) if isinstance(result, Exception) else result)


def _record(release):
    offered = {name: list(lines()) for name, lines in SECTIONS.items()}
    pickled = {
        name: {"fields": fields_of(result), "pickle": base64.b64encode(pickle.dumps(result, 4)).decode()}
        for name, result in _results().items()
    }
    for name, content in (("surface", offered), ("results", pickled)):
        (FOLDER / f"release-{release}-{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    _record(sys.argv[1])
