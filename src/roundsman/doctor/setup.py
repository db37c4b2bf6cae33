"""Whether the settings can be used, and whether the user's app and the supervisor mean the same servers."""

from collections.abc import Iterator
from typing import Any

from roundsman.doctor.findings import Finding, broken, fine, refused, warning
from roundsman.errors import RoundsmanError
from roundsman.node.adapters import imported_libraries
from roundsman.node.install import installed
from roundsman.runtimes.queues import our_broker
from roundsman.settings import Settings, config_path
from roundsman.store.connection import broker_address
from roundsman.store.nodes.heartbeats import Node
from roundsman.supervisor.jobs.veto import load_hook
from roundsman.supervisor.monitoring.notices.schedule import schedule_of
from roundsman.supervisor.monitoring.notices.targets import check_targets, targets_of

TRANSPORT_NAMES = ("global_keyprefix", "priority_steps", "sep")
"""Options of the Redis transport that change what a queue's keys are called."""


def check_settings(settings: Settings) -> Iterator[Finding]:
    yield fine("settings", f"namespace {settings.namespace}, from {config_path() or 'the environment and defaults'}")
    try:
        if settings.before_requeue:
            load_hook(settings.before_requeue)
    except RoundsmanError as error:
        yield refused("settings", error)
    yield from _check_senders(settings)
    try:
        check_targets(settings.notices)
        schedule_of(settings.notices)
    except RoundsmanError as error:
        yield refused("notices", error)
    else:
        names = ", ".join(target.name for target in targets_of(settings.notices))
        yield fine("notices", f"they go to {names}" if names else "none are set up, so alarms wait to be looked at")


def _check_senders(settings: Settings) -> Iterator[Finding]:
    anything = "so whoever can write to the broker can run any command on a supervisor's host"
    if settings.restart_commands is None:
        fix = "list those that `watch --restart` may name, or set restart_commands = []"
        yield warning("commands", f"restart_commands is unset, {anything} that has tmux", fix)
    if "pickle" in str(accepted := settings.celery.get("accept_content")) or "x-python-serialize" in str(accepted):
        yield warning("commands", f"[celery] accepts pickle, {anything}", "take accept_content out of [celery]")


def check_app(app: Any, settings: Settings) -> Iterator[Finding]:
    problems = list(_problems_of(app, settings))
    yield from problems or [fine("app", f"{app.main or 'the app'} has roundsman.install, and the supervisor's servers")]


def check_frameworks(settings: Settings, app: Any, heard: list[Node]) -> Iterator[Finding]:
    """A node names its libraries only if none of its tasks has the option."""
    libraries = [name for node in heard for name in node.unreported_libraries]
    if app is not None and not _any_has_frameworks(app, installed[0] if installed else settings):
        libraries += imported_libraries()
    rules = settings.rulebook
    if libraries and not any(each.get("frameworks") for each in (rules.defaults, *rules.tasks.values())):
        message = f"the app imports {', '.join(dict.fromkeys(libraries))}, whose loops and stalls are not reported"
        yield warning("frameworks", message, "set frameworks = true under [defaults], or for the tasks that run agents")


def _any_has_frameworks(app: Any, settings: Settings) -> bool:
    own = (getattr(task, "roundsman", None) for task in app.tasks.values())
    tables = (settings.defaults, *settings.rulebook.tasks.values(), *own)
    return any(isinstance(options, dict) and options.get("frameworks") for options in tables)


def _problems_of(app: Any, settings: Settings) -> Iterator[Finding]:
    if not any(step.__module__ == "roundsman.node.install" for step in app.steps["worker"]):
        yield broken("app", "the app's workers are not supervised", "call roundsman.install(app) where it is made")
    elif (theirs := _ledger_of(installed[0])) != _ledger_of(settings):
        message = f"the app reports to {theirs}, and the supervisor reads {_ledger_of(settings)}"
        yield broken("app", message, "give both the same redis_url and namespace")
    if (broker := broker_of(app)) != our_broker(settings):
        message = f"the app's broker is {broker} and ours is {our_broker(settings)}, so requeued tasks will not arrive"
        yield broken("app", message, "set broker_url (ROUNDSMAN_BROKER_URL) to the app's")
    if differing := differing_key_options(settings, [app.conf.broker_transport_options or {}]):
        message = f"the app's broker_transport_options differ from ours in {differing}"
        yield broken("app", message, "repeat the app's under [celery.broker_transport_options]")


def differing_key_options(settings: Settings, theirs: list[dict[str, Any]]) -> str:
    ours = settings.celery.get("broker_transport_options", {})
    return ", ".join(name for name in TRANSPORT_NAMES if any(each.get(name) != ours.get(name) for each in theirs))


def broker_of(app: Any) -> str:
    url = app.conf.broker_read_url or app.conf.broker_url or "amqp://localhost"
    return broker_address(url if isinstance(url, str) else url[0])


def _ledger_of(settings: Settings) -> str:
    return f"namespace {settings.namespace} at {broker_address(settings.redis_url)}"
