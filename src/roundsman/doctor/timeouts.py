"""Timeouts that defeat one another: our own, Celery's time limits, and the broker's."""

from collections.abc import Iterator
from typing import Any

from roundsman.core.rules.policy import Declared, Policy
from roundsman.core.times import NEVER, format_duration
from roundsman.doctor.findings import Finding, fine, refused, warning
from roundsman.doctor.workers import Worker
from roundsman.errors import SettingsError
from roundsman.node.install import installed
from roundsman.runtimes.queues import our_broker
from roundsman.settings import Settings
from roundsman.settings.validation import check_options
from roundsman.supervisor.monitoring.watchdog.consumers import some_of

VISIBILITY_TIMEOUT = 3600.0
CONSUMER_TIMEOUT = 1800.0
"""The defaults of Celery on Redis, and of RabbitMQ."""


def check_timeouts(settings: Settings, app: Any) -> Iterator[Finding]:
    """A contradiction that many tasks inherit is told once, where it first shows."""
    found: dict[tuple[str, str], str] = {}
    try:
        for where, policy, task in _policies(settings, app):
            further = _against_celery(policy, task, app) if task else _slow_heartbeat(policy)
            for contradiction in (*_contradictions(policy), *further) if policy.mode != "off" else ():
                found.setdefault(contradiction, where)
    except SettingsError as error:
        yield refused("timeouts", error)
        return
    for name in ("events", "ended"):
        if (kept := getattr(settings.retention, name)) < settings.lateness:
            message = (
                f"{_say(name, kept)} is less than {_say('lateness', settings.lateness)}, so late events find nothing"
            )
            found[message, f"raise {name}, or lower lateness"] = "[retention]"
    for (message, fix), where in found.items():
        yield warning("timeouts", f"in {where}, {message}", fix)
    if not found:
        yield fine("timeouts", "none contradicts another")


def check_redelivery(settings: Settings, app: Any, workers: list[Worker]) -> Iterator[Finding]:
    """A supervised node refuses a second copy of live work, but only while it can reach the ledger."""
    policies = [settings.rulebook.policy(name) for name in (None, *settings.tasks)]
    longest = max(policy.max_runtime if policy.max_runtime < NEVER else policy.tool_timeout for policy in policies)
    allowed = "any time" if longest == NEVER else format_duration(longest)
    risk = f"while a task may take {allowed}; the copy is refused, but runs if its task is not in recover mode"
    confs = {worker.name: worker.conf for worker in workers if worker.conf}
    if app is not None:
        confs["the app"] = {name: app.conf.get(name) for name in ("broker_transport_options", "task_acks_late")}
    if our_broker(settings).startswith("amqp"):
        late = any(conf.get("task_acks_late") for conf in confs.values())
        late = late or (app is not None and any(task.acks_late for task in app.tasks.values()))
        if late and longest > CONSUMER_TIMEOUT:
            message = (
                f"RabbitMQ's consumer_timeout cannot be read from here; by default it redelivers after 30m, {risk}"
            )
            yield warning("redelivery", message, "set consumer_timeout in rabbitmq.conf above your longest task")
        else:
            yield fine("redelivery", "no task with acks_late is seen to outlast RabbitMQ's default consumer_timeout")
        return
    timeouts = {name: _visibility(conf) for name, conf in confs.items()}
    if not timeouts:
        yield fine("redelivery", "no worker told its visibility_timeout; give -A APP to have the app's checked")
        return
    shortest = min(timeouts.values())
    who = some_of(name for name, timeout in timeouts.items() if timeout == shortest)
    said = f"{_say('visibility_timeout', shortest)} of {who}"
    fix = "set visibility_timeout in broker_transport_options above your longest task or eta, in every app"
    if shortest < longest < NEVER or shortest < VISIBILITY_TIMEOUT <= longest:
        yield warning("redelivery", f"{said} has unacknowledged work delivered again, {risk}", fix)
    elif len(set(timeouts.values())) > 1:
        yield warning("redelivery", f"{said} is the shortest, and so holds for all who share the broker", fix)
    else:
        yield fine("redelivery", _say("visibility_timeout", shortest))


def _visibility(conf: dict[str, Any]) -> float:
    options = conf.get("broker_transport_options") or conf.get("CELERY_BROKER_TRANSPORT_OPTIONS")
    options = options or conf.get("BROKER_TRANSPORT_OPTIONS")
    timeout = options.get("visibility_timeout") if isinstance(options, dict) else None
    return float(timeout) if isinstance(timeout, int | float) else VISIBILITY_TIMEOUT


def _policies(settings: Settings, app: Any) -> Iterator[tuple[str, Policy, Any]]:
    rules = settings.rulebook
    yield "[defaults]", rules.policy(None), None
    for glob, options in settings.tasks.items():
        yield f'[tasks."{glob}"]', rules.policy(None, Declared(task=options)), None
    for name, task in app.tasks.items() if app is not None else ():
        if not name.startswith("celery."):
            own = check_options(getattr(task, "roundsman", None) or {}, f"the roundsman option of task {name}")
            given = installed[0].defaults | installed[0].rulebook.matching(name) if installed else {}
            yield f"task {name}", rules.policy(name, Declared(app=given, task=own)), task


def _contradictions(policy: Policy) -> Iterator[tuple[str, str]]:
    for name, limit in _set_by_hand(policy):
        if policy.max_runtime <= limit:
            message = (
                f"{_say('max_runtime', policy.max_runtime)} fails a task before {_say(name, limit)} can recover it"
            )
            yield message, f"raise max_runtime, or lower {name}"
    quiet = policy.inactivity_timeout or NEVER
    if policy.tool_timeout < quiet < NEVER:
        message = f"{_say('tool_timeout', policy.tool_timeout)} allows a tool call less time than"
        yield f"{message} {_say('inactivity_timeout', quiet)} allows plain silence", "raise tool_timeout above it"


def _slow_heartbeat(policy: Policy) -> Iterator[tuple[str, str]]:
    """Not asked of single tasks, one of which may well be quicker than the heartbeat that it shares."""
    if (quiet := policy.inactivity_timeout or NEVER) < policy.heartbeat_timeout < NEVER:
        message = (
            f"{_say('inactivity_timeout', quiet)} is less than {_say('heartbeat_timeout', policy.heartbeat_timeout)}"
        )
        yield (
            f"{message}, so a lost node is not noticed within it",
            "lower heartbeat_timeout, or raise inactivity_timeout",
        )


def _against_celery(policy: Policy, task: Any, app: Any) -> Iterator[tuple[str, str]]:
    for setting in ("soft_time_limit", "time_limit"):
        celerys = getattr(task, setting) or app.conf.get(f"task_{setting}")
        for name, limit in _set_by_hand(policy):
            if isinstance(celerys, int | float) and 0 < celerys <= limit:
                message = f"Celery's {_say(setting, celerys)} ends a task before {_say(name, limit)} can recover it"
                yield message, f"raise {setting}, or lower {name}"


def _set_by_hand(policy: Policy) -> list[tuple[str, float]]:
    """A short limit on a short task is no mistake merely because a default is longer."""
    names = ("inactivity_timeout", "progress_timeout", "tool_timeout", "compact_timeout", "input_timeout")
    limits = [(name, getattr(policy, name)) for name in names]
    return [(name, limit) for name, limit in limits if limit not in (None, NEVER, getattr(Policy(), name))]


def _say(name: str, seconds: float) -> str:
    return f"{name} ({format_duration(seconds)})"
