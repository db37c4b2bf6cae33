"""The supervisor's processes, and how each is run."""

import gc
import logging
import signal
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from celery import beat
from kombu.exceptions import OperationalError
from redis.exceptions import NoPermissionError, RedisError

from roundsman.settings import Settings
from roundsman.supervisor import upkeep
from roundsman.supervisor.app import host_queue, jobs_queue, rounds_queue
from roundsman.supervisor.context import Context, context_of
from roundsman.supervisor.monitoring.notices.relay import Relay
from roundsman.supervisor.monitoring.notices.schedule import send_report_when_due
from roundsman.supervisor.monitoring.watchdog.chords import ChordMonitor
from roundsman.supervisor.monitoring.watchdog.consumers import ConsumerMonitor
from roundsman.supervisor.monitoring.watchdog.discovery import QueueDiscovery
from roundsman.supervisor.monitoring.watchdog.nodes import NodeMonitor, ping_silent_nodes
from roundsman.supervisor.monitoring.watchdog.processes import ProcessMonitor
from roundsman.supervisor.record_collector import RecordCollector
from roundsman.supervisor.reducer.process import run_reducer
from roundsman.supervisor.scheduler import Scheduler

THREADS = 8
HEARTBEAT = 15
"""Seconds between the events that tell Flower of our workers. At Celery's two, they are much of our idle cost."""

log = logging.getLogger(__name__)


class Part(NamedTuple):
    run: Callable[[Context, threading.Event], None]
    duties: Sequence[upkeep.Duty] = ()
    routines: Sequence[Callable[[Context], upkeep.Routine]] = ()


def run_part(app: Any, name: str) -> None:
    """Until SIGTERM or SIGINT."""
    context, part, stop = context_of(app), PARTS[name], threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=upkeep.keep_up, args=(context, name, part.duties, stop), daemon=True).start()
    for make in part.routines:
        threading.Thread(target=upkeep.repeat, args=(make(context), stop), daemon=True).start()
    # What has been imported lives for good. Searching it for cycles again and again would stop every thread each time.
    gc.freeze()
    part.run(context, stop)


def _beat(context: Context, stop: threading.Event) -> None:
    service = beat.Service(context.app, scheduler_cls=Scheduler)
    threading.Thread(target=lambda: stop.wait() and service.stop(), daemon=True).start()
    service.start()


def _worker(name: str, *queues: Callable[[Settings, str], str]) -> Callable[[Context, threading.Event], None]:
    def run(context: Context, _stop: threading.Event) -> None:
        settings = context.settings()
        hostname = f"{settings.namespace}-{name}@{context.host}"
        if silent := _events_are_forbidden(context.app, hostname):
            log.warning("the broker's ACL gives our user no channels, so these jobs will not show in Flower")
            context.app.conf.worker_send_task_events = False
        worker = context.app.Worker(
            hostname=hostname,
            queues=[queue(settings, context.host) for queue in queues],
            pool_cls="threads",
            concurrency=THREADS,
            quiet=True,
            heartbeat_interval=HEARTBEAT,
            without_heartbeat=silent,
            without_gossip=True,
            without_mingle=True,
        )
        worker.start()

    return run


def _events_are_forbidden(app: Any, hostname: str) -> bool:
    """On a Redis broker, Celery's events go over channels."""
    if not app.broker_url.startswith(("redis", "sentinel")):
        return False
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            app.events.Dispatcher(connection, hostname, buffer_while_offline=False).send("worker-online")
    except NoPermissionError:
        return True
    except (OperationalError, RedisError, OSError) as error:
        # The worker waits for the broker by itself, and says so.
        log.debug("the broker cannot be asked about its channels: %s", error)
    return False


def _sweeper(context: Context) -> upkeep.Routine:
    return partial(upkeep.clear_stale_alarms, context)


def _overdue(context: Context) -> upkeep.Routine:
    return partial(upkeep.open_overdue, context)


def _reporter(context: Context) -> upkeep.Routine:
    return partial(send_report_when_due, context)


def _pinger(context: Context) -> upkeep.Routine:
    return partial(ping_silent_nodes, context)


# Whichever part is the last one left can still raise an alarm about the others, and send it.
_MONITORS = (ProcessMonitor, partial(Relay, standing_by=True))

PARTS = {
    "beat": Part(_beat, (upkeep.share_settings, upkeep.review_brake), (*_MONITORS, _sweeper, _overdue)),
    "jobs": Part(
        _worker("jobs", lambda settings, _: jobs_queue(settings), host_queue),
        (),
        (
            *(ProcessMonitor, ConsumerMonitor, QueueDiscovery, ChordMonitor, NodeMonitor),
            *(RecordCollector, _pinger, Relay, _reporter),
        ),
    ),
    "rounds": Part(_worker("rounds", lambda settings, _: rounds_queue(settings))),
    "reducer": Part(lambda context, stop: run_reducer(context.settings, stop), (), _MONITORS),
    "host": Part(_worker("host", host_queue)),
}
