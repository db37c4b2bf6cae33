"""The checks of `roundsman doctor`. They look at a set-up, and change nothing in it."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from roundsman.doctor import leaving, redis_setup, setup, supervision, timeouts, workers
from roundsman.doctor.findings import Finding, fine, refused, warning
from roundsman.errors import RoundsmanError, Unreachable
from roundsman.runtimes.queues import known_queues, our_broker
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.nodes.heartbeats import Node, read_nodes
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs.triggers import require_broker

_REDIS_TIMEOUT = 3.0


def diagnose(settings: Settings, fleet_app: Any = None) -> Iterator[Finding]:
    """What cannot be reached is a finding, and the checks that need it are left out."""
    yield from setup.check_settings(settings)
    if fleet_app is not None:
        yield from setup.check_app(fleet_app, settings)
    yield from timeouts.check_timeouts(settings, fleet_app)
    try:
        with closing(Store(settings, timeout=_REDIS_TIMEOUT)) as store, store.explained():
            store.redis.ping()
            yield from redis_setup.check_redis(store)
            store.check_format()
            yield from supervision.check_supervisor(store)
            yield from workers.check_stalled(store)
            now = store.now()
            known = known_queues(store, now)
            heard = [node for node in read_nodes(store).values() if node.heard(now)]
    except RoundsmanError as error:
        yield refused("redis", error)
        yield from _check_fleet(settings, fleet_app, None, [])
    else:
        yield from _check_fleet(settings, fleet_app, heard, known)


def diagnose_leaving(settings: Settings) -> Iterator[Finding]:
    try:
        with closing(Store(settings, timeout=_REDIS_TIMEOUT)) as store, store.explained(), App(lambda: settings) as app:
            store.check_format()
            yield from leaving.check_leaving(store, app)
    except RoundsmanError as error:
        yield refused("leaving", error)


def _check_fleet(settings: Settings, fleet_app: Any, heard: list[Node] | None, known: list[str]) -> Iterator[Finding]:
    yield from setup.check_frameworks(settings, fleet_app, heard or [])
    with App(lambda: settings) as app:
        try:
            require_broker(app)
        except RoundsmanError as error:
            yield refused("broker", error)
            return
        yield fine("broker", f"the broker at {our_broker(settings)} answers")
        try:
            seen = workers.ask_workers(app, fleet_app)
        except Unreachable as error:
            seen, fix = None, "let the broker's user use Celery's remote control"
            yield warning("nodes", f"{error}, so one without roundsman.install would go unnoticed", fix)
        yield from timeouts.check_redelivery(settings, fleet_app, seen or [])
        if heard is not None:
            yield from workers.check_nodes(settings, heard, seen)
            yield from workers.check_queues(app, fleet_app, heard, seen or [], known)
