"""Which workers there are, whether they are supervised, and whether every queue has one."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from roundsman.core.events.redaction import redact
from roundsman.doctor.findings import Finding, broken, cause_and_fix, fine, warning
from roundsman.doctor.setup import broker_of, differing_key_options
from roundsman.errors import Unreachable
from roundsman.node import routes
from roundsman.runtimes.broker import Broker
from roundsman.runtimes.celery import STALLED_NODE
from roundsman.runtimes.queues import MOST_QUEUES, our_broker, scan_for_queues
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.supervisor.app import App
from roundsman.supervisor.monitoring.watchdog.consumers import on_other_brokers, some_of

REPLY_WAIT = 1.5
_MOST_KEYS = 200_000


class Worker(NamedTuple):
    """As it describes itself to Celery's remote control."""

    name: str
    queues: list[str]
    conf: dict[str, Any]


def ask_workers(app: App, fleet_app: Any) -> list[Worker]:
    """The user's app knows how its workers are addressed, so it asks where it can."""
    asker = fleet_app if fleet_app is not None and broker_of(fleet_app) == our_broker(app.settings) else app
    try:
        queues = asker.control.inspect(timeout=REPLY_WAIT).active_queues() or {}
        confs = (queues and asker.control.inspect(list(queues), timeout=REPLY_WAIT).conf()) or {}
    except Exception as error:
        # The user's app may have any transport, and any serializer for its commands.
        raise Unreachable(redact(f"the workers could not be asked ({error})")) from error
    return [
        Worker(name, [queue["name"] for queue in consumed], confs.get(name, {}))
        for name, consumed in queues.items()
        if isinstance(consumed, list)
    ]


def check_stalled(store: Store) -> Iterator[Finding]:
    """One look cannot tell that a worker has stopped consuming, but the watchdog has had time to."""
    for alarm in open_alarms(store):
        if alarm.code in (*STALLED_NODE, "deadlock", "jobs_behind"):
            yield broken("jobs" if alarm.code == "jobs_behind" else "nodes", *cause_and_fix(alarm.message))


def check_nodes(settings: Settings, heard: list[Node], workers: list[Worker] | None) -> Iterator[Finding]:
    """`workers` is None if they could not be asked."""
    names, served = {node.name for node in heard}, {queue for node in heard for queue in node.queues}
    if heard:
        yield fine("nodes", f"{len(heard)} supervised: {some_of(names)}")
    if bare := [worker for worker in workers or () if worker.name not in names]:
        # Beside supervised nodes, such a worker takes their work and runs it with no fence.
        say = broken if not heard or any(served & set(worker.queues) for worker in bare) else warning
        message = f"not supervised, for want of roundsman.install: {some_of(worker.name for worker in bare)}"
        fix = "call roundsman.install(app) in their app, with this redis_url and namespace, and restart them"
        yield say("nodes", message, fix)
    elif not heard and workers is not None:
        yield warning("nodes", "no worker is running", "start one whose app calls roundsman.install(app)")
    if tasks := {name for node in heard for name in node.own_strategies}:
        message = f"not supervised, since they have a Strategy of their own: {some_of(tasks)}"
        yield warning("tasks", message, 'give them roundsman={"mode": "off"} to say that this is meant')
    yield from _check_key_options(settings, heard)
    for problem in on_other_brokers(heard, settings):
        yield broken("nodes", *cause_and_fix(problem.message))


def _check_key_options(settings: Settings, heard: list[Node]) -> Iterator[Finding]:
    theirs = [msgspec.json.decode(transport) for transport in {node.transport for node in heard} if transport]
    if differing := differing_key_options(settings, theirs):
        message = (
            f"the nodes' broker_transport_options differ from ours in {differing}: requeued tasks arrive, "
            "but once no node has run for a day, queues without a consumer go unnoticed"
        )
        yield warning("nodes", message, "repeat the nodes' under [celery.broker_transport_options]")


def check_queues(
    app: App, fleet_app: Any, heard: list[Node], workers: list[Worker], on_record: list[str]
) -> Iterator[Finding]:
    served = {queue for node in heard if not node.draining for queue in node.queues}
    served |= {queue for worker in workers for queue in worker.queues}
    declared = routes.named_by(fleet_app) if fleet_app is not None else []
    brokers = [Broker(app, transport) for transport in {node.transport for node in heard} or {None}]
    try:
        candidates = dict.fromkeys([*declared, *scan_for_queues(brokers, _MOST_KEYS)[0], *on_record, "celery"])
        unserved = islice((queue for queue in candidates if queue not in served), MOST_QUEUES)
        lengths = {queue: max(broker.backlog(queue).messages for broker in brokers) for queue in unserved}
    except Unreachable:
        yield warning("queues", "the broker would not tell the length of its queues", "allow that, or try again")
        return
    findings = [
        broken("queues", f"the queue {queue} has no consumer, and holds {length} waiting", _fix_for(queue))
        if length
        else warning("queues", f"the app's queue {queue} has no consumer", _fix_for(queue))
        for queue, length in lengths.items()
        if length or queue in declared
    ]
    yield from findings or [fine("queues", "no work waits in a queue that has no consumer")]


def _fix_for(queue: str) -> str:
    return f"start a worker with `-Q {queue}`, or purge the queue if it is no longer used"
