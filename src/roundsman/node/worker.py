"""Puts the parts of a node together, as its worker starts."""

import atexit
import logging
import os
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from celery import signals

from roundsman.core.policy import Options
from roundsman.node import celery_parts, channel, passive
from roundsman.node.admission import Admission
from roundsman.node.courier import Courier
from roundsman.node.fence import Fence
from roundsman.node.reach import Away, Reach
from roundsman.node.requests import FencedRequest
from roundsman.node.site import NODE_VARIABLE, Site, host_name
from roundsman.node.terms import Terms
from roundsman.settings import Settings
from roundsman.store.connection import broker_address
from roundsman.store.nodes import Node, read_rulebook

log = logging.getLogger("roundsman")


def supervise(worker: Any, settings: Settings, keywords: Options) -> None:
    app = worker.app
    terms = Terms(dict(app.tasks), settings, keywords)
    with suppress(Away):
        terms.follow(Reach(settings).call(read_rulebook))
    terms.supervised = {name for name, each in terms.by_task.items() if each.policy.mode != "off"}
    if not terms.supervised:
        return

    pool = worker.pool_cls.__module__.rpartition(".")[2].replace("thread", "threads")
    broker = broker_address(app.connection_for_read().as_uri())
    node = Node(
        token=uuid4().hex[:16], name=worker.hostname, host=host_name(), pool=pool, broker=broker, pace=terms.pace
    )
    near_end, far_end = channel.pair()
    site = Site(settings, Path(tempfile.mkdtemp(prefix="roundsman-")), channel.Channel(near_end))
    admission = Admission(app, site, node, terms)
    courier = Courier(worker, site, node, terms, admission, far_end)
    os.environ[NODE_VARIABLE] = node.token
    _fence_in(app, terms, Fence(site, one_at_a_time=pool in ("prefork", "solo")), admission)

    def in_pool_process(**_: object) -> None:
        if pool == "prefork":
            site.settle_in()
        passive.listen()

    def ready(**_: object) -> None:
        passive.listen()
        courier.start()
        _mind_the_broker(settings, node)

    signals.worker_process_init.connect(in_pool_process, weak=False)
    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: courier.say_draining(), weak=False)
    signals.worker_shutdown.connect(lambda **_: courier.stop(), weak=False)
    atexit.register(courier.stop)


def _fence_in(app: Any, terms: Terms, fence: Fence, admission: Admission) -> None:
    for name in terms.supervised:
        task = app.tasks[name]
        task.on_replace = partial(fence.replace, task, task.on_replace)
        celery_parts.wrap_task(
            task,
            trace=fence.trace,
            body=fence.body,
            before_start=fence.before_start,
            receive=admission.receive,
            request_mixin=FencedRequest,
        )
    celery_parts.wrap_backends(app, store=fence.store, chord_part=fence.chord_part, errbacks=fence.errbacks)
    app.send_task = partial(fence.publish, app.send_task)


def _mind_the_broker(settings: Settings, node: Node) -> None:
    expected = broker_address(settings.broker_url or settings.redis_url)
    if node.broker != expected:
        log.warning(
            "This worker's broker is %s, but Roundsman's settings name %s; "
            "set broker_url to the fleet's broker, or requeued tasks will not arrive",
            node.broker,
            expected,
        )
