"""Small duties that belong to no one dispatch. Every process of the supervisor has a thread for those of its part."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import get_args

import redis

from roundsman.core.events.records import Reason
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger import send_records
from roundsman.store.log.listening import listening
from roundsman.store.nodes import heartbeats, wakeups
from roundsman.store.supervisor import presence
from roundsman.store.supervisor.alarms import clear_alarm, open_alarms, raise_alarm
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs.brake import Brake
from roundsman.supervisor.jobs.probes import has_failed

Duty = Callable[[Context], None]
Routine = Callable[[], float]
"""Work that has its own pace, or may block, and so has its own thread. It gives the seconds until its next turn."""

_OF_LIVE_WORK = {*get_args(Reason), "no_progress", "same_results", "cannot_send", "cannot_steer", "host_gone"}
_SWEEP_EVERY = 10.0
_OVERDUE_EVERY = 1.0
_OVERDUE_AT_ONCE = 100

log = logging.getLogger(__name__)


def keep_up(context: Context, part: str, duties: Sequence[Duty], stop: threading.Event) -> None:
    while True:
        for duty in (lambda context: presence.say_present(context.store, part, context.host), *duties):
            try:
                duty(context)
            except redis.RedisError:
                break
            except Exception:
                log.exception("an upkeep duty failed, and will be tried again")
        if stop.wait(presence.EVERY):
            return


def repeat(routine: Routine, stop: threading.Event) -> None:
    pause = 0.0
    while not stop.wait(pause):
        pause = presence.EVERY
        try:
            pause = routine()
        except redis.RedisError:
            continue
        except Exception:
            log.exception("an upkeep routine failed, and will be tried again")


def share_settings(context: Context) -> None:
    context.settings()
    if heartbeats.publish_settings(context.store):
        now = context.store.now()
        wakeups.call(
            context.store, [token for token, node in heartbeats.read_nodes(context.store).items() if node.heard(now)]
        )
    if context.trouble:
        raise_alarm(context.store, "settings", context.host, f"the last good settings stay in force: {context.trouble}")
    else:
        clear_alarm(context.store, "settings", context.host)


def open_overdue(context: Context) -> float:
    """Nothing is judged during a gap, and a node may yet say that it has started these."""
    if listening(context.store).gap_since is not None:
        return _OVERDUE_EVERY
    return 0.0 if send_records.open_overdue(context.store, _OVERDUE_AT_ONCE) == _OVERDUE_AT_ONCE else _OVERDUE_EVERY


def review_brake(context: Context) -> None:
    Brake(context).review()


def clear_stale_alarms(context: Context) -> float:
    """A dispatch that has ended no longer waits for anyone."""
    store = context.store
    alarms = open_alarms(store)
    about = [each for each in alarms if each.subject == each.dispatch_id and each.code in _OF_LIVE_WORK]
    dispatches = fleet_state.read_dispatches(store, {alarm.subject for alarm in about})
    for alarm in about:
        if alarm.subject in dispatches and dispatches[alarm.subject].ended:
            clear_alarm(store, alarm.code, alarm.subject)
    for alarm in (each for each in alarms if each.code == "unknown" and each.dispatch_id):
        # A check that was under way may have raised it again, just after the probe that cleared it.
        dispatch = fleet_state.read_dispatches(store, [alarm.dispatch_id or ""]).get(alarm.dispatch_id or "")
        if dispatch is None or dispatch.ended or not has_failed(dispatch.attempt.probe):
            clear_alarm(store, alarm.code, alarm.subject)
    return _SWEEP_EVERY
