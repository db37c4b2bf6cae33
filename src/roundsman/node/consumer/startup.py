"""Puts the parts of a node together, as its worker starts."""

import atexit
import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakSet

from celery import bootsteps, signals
from celery.worker.control import inspect_command

from roundsman.core.rules.policy import Options
from roundsman.node import adapters, celery_internals, channel, faults, routes
from roundsman.node.consumer import forks
from roundsman.node.consumer.admission import Admission
from roundsman.node.consumer.requests import FencedRequest
from roundsman.node.consumer.sidecar_thread import SidecarThread
from roundsman.node.consumer.unknown_tasks import UnknownTasks
from roundsman.node.context import NODE_VARIABLE, NodeContext, host_name
from roundsman.node.ledger_client import LedgerAway, LedgerClient
from roundsman.node.messages import transport_of
from roundsman.node.policies import TaskPolicies
from roundsman.node.slots import TICK_EVERY
from roundsman.node.stack_files import new_folder
from roundsman.node.task import child_waits, chord_polls, claim, fence, passive_activity
from roundsman.settings import Settings
from roundsman.store.connection import broker_address
from roundsman.store.nodes.heartbeats import Node, read_rulebook

_MOST_LISTED = 50

log = logging.getLogger("roundsman")

_fenced_apps: WeakSet[Any] = WeakSet()
_admissions: WeakKeyDictionary[Any, Admission] = WeakKeyDictionary()
"""By worker."""


def supervise(worker: Any, settings: Settings, keywords: Options) -> Callable[[], None] | None:
    """Call it before the pool starts, and what it returns once the pool has. None if nothing is to be supervised."""
    app = worker.app
    faults.count_in(settings, worker.hostname)
    policies = TaskPolicies(dict(app.tasks), settings, keywords)
    with suppress(LedgerAway), closing((ledger := LedgerClient(settings)).store):
        policies.follow(ledger.call(read_rulebook))
    wanted = {name for name, each in policies.by_task.items() if each.policy.mode != "off"}
    own_strategies = sorted(name for name in wanted if celery_internals.has_own_strategy(app.tasks[name]))
    for name in own_strategies:
        log.warning("Task %s runs unsupervised, since it has a Strategy of its own", name)
    policies.supervised = wanted.difference(own_strategies)
    if not policies.supervised:
        return None
    pool = worker.pool_cls.__module__.rpartition(".")[2].replace("thread", "threads")
    if pool == "prefork" and getattr(worker, "pool_start_method", "fork") != "fork":
        log.error("Roundsman supervises only forked pool processes, so this worker's tasks run unsupervised")
        return None

    broker = broker_address(app.connection_for_read().as_uri())
    node = Node(token=uuid4().hex[:16], name=worker.hostname, host=host_name(), pool=pool, broker=broker)
    node.pace, node.transport, node.own_strategies = policies.pace, transport_of(app), own_strategies[:_MOST_LISTED]
    node.named_queues = routes.named_by(app)[:_MOST_LISTED]
    if not any(each.policy.frameworks for each in policies.by_task.values()):
        node.unreported_libraries = adapters.imported_libraries()
    near_end, far_end = channel.pair()
    try:
        context = NodeContext(settings, new_folder(), channel.Channel(near_end), pool=pool)
    except OSError as error:
        log.warning("Roundsman cannot make its shared memory (%s), so this worker's tasks run unsupervised", error)
        return None
    admission = _admissions[worker] = Admission(app, context, node, policies)
    sidecar_thread = SidecarThread(worker, context, node, policies, admission, far_end)
    os.environ[NODE_VARIABLE] = node.token
    claim.contexts[node.token] = context
    _fence_in(app, policies.supervised)
    unknown_tasks = UnknownTasks(context, admission, policies)

    def on_unknown_task(sender: Any, **facts: Any) -> None:
        if sender.controller is worker:
            unknown_tasks.keep(sender, **facts)

    def in_pool_process(**_: object) -> None:
        if pool == "prefork":
            context.settle_in()
        passive_activity.listen()

    def start() -> None:
        if pool == "prefork":
            forks.watch()
        passive_activity.listen()
        sidecar_thread.start()
        unknown_tasks.clear_alarms()
        _warn_of_other_broker(settings, node)

    signals.task_unknown.connect(on_unknown_task, weak=False)
    signals.worker_process_init.connect(in_pool_process, weak=False)
    signals.worker_shutting_down.connect(lambda how, **_: sidecar_thread.say_draining(cold=how == "Cold"), weak=False)
    signals.worker_shutdown.connect(lambda **_: sidecar_thread.stop(), sender=worker, weak=False)
    atexit.register(sidecar_thread.stop)
    return start


def _fence_in(app: Any, names: set[str]) -> None:
    if app not in _fenced_apps:
        _fenced_apps.add(app)
        celery_internals.wrap_backends(
            app,
            done=fence.done,
            store=fence.store,
            chord_part=fence.chord_part,
            errbacks=fence.errbacks,
            waiting=child_waits.waiting,
        )
        app.steps["consumer"].add(_Ticking)
        signals.before_task_publish.connect(child_waits.note_queue)
        signals.task_retry.connect(chord_polls.report)
        app.send_task = partial(fence.publish, app.send_task)
    for task in (app.tasks[name] for name in names):
        if not (isinstance(task.Request, type) and issubclass(task.Request, FencedRequest)):
            task.on_replace = partial(fence.replace, task, task.on_replace)
            seams: dict[str, Any] = {
                "trace": claim.claim_and_run,
                "body": fence.body,
                "before_start": fence.before_start,
            }
            celery_internals.wrap_task(task, receive=_receive, request_mixin=FencedRequest, **seams)
    for name in app.tasks.keys() - names:
        celery_internals.watch_messages(app.tasks[name], _pass_by)


class _Ticking(bootsteps.StartStopStep):  # type: ignore[misc]
    """Shows the sidecar that the consumer's timers fire. They stop if it hangs, or a task blocks its process."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _entry: Any = None

    def start(self, consumer: Any) -> None:
        if admission := _admissions.get(consumer.controller):
            tick = claim.contexts[admission.node.token].slots.tick
            tick()
            self._entry = consumer.timer.call_repeatedly(TICK_EVERY, tick)

    def stop(self, consumer: Any) -> None:
        if self._entry:
            self._entry.cancel()


def _receive(task: Any, consumer: Any, handle: Any, *message: Any) -> None:
    if admission := _admissions.get(consumer.controller):
        admission.receive(task, consumer, handle, *message)
    else:
        handle(*message)


def _pass_by(task: Any, consumer: Any, message: Any) -> None:
    """A sender may not know that the task is unsupervised here, and have recorded its message."""
    if (admission := _admissions.get(consumer.controller)) and not admission.supervises(task.name):
        admission.close_record(message)


@inspect_command(visible=False)  # type: ignore[untyped-decorator]
def roundsman_ping(state: Any) -> dict[str, str | None]:
    """Celery's own ping names only the worker, and one that has been started again has the same name."""
    admission = _admissions.get(state.consumer.controller)
    return {"token": admission.node.token if admission else None}


def _warn_of_other_broker(settings: Settings, node: Node) -> None:
    expected = broker_address(settings.broker_url or settings.redis_url)
    if node.broker != expected:
        log.warning(
            "This worker's broker is %s, but Roundsman's settings name %s; "
            "set broker_url to the fleet's broker, or requeued tasks will not arrive",
            node.broker,
            expected,
        )
