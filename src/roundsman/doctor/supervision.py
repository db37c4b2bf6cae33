"""Whether each part of the supervisor is at work."""

from collections.abc import Iterator

from roundsman.core.rules.memory import budget
from roundsman.core.views.wording import duration
from roundsman.doctor.findings import Finding, broken, fine, warning
from roundsman.store.connection import Store
from roundsman.store.fleet import memory
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.store.supervisor.status import BEHIND_AFTER, read_status
from roundsman.supervisor.monitoring.watchdog.base import patience_of
from roundsman.supervisor.monitoring.watchdog.consumers import some_of
from roundsman.supervisor.monitoring.watchdog.processes import LAGGING_FIX, STOPPED, how_to_start


def check_supervisor(store: Store) -> Iterator[Finding]:
    status = read_status(store)
    lag = f"its lag is {status.lag:.1f} s" if status.lag < 60 else f"its lag is {duration(status.lag)}"
    for part, problem in STOPPED.items():
        if not status.runs(part):
            unread = f", and {lag}" if part == "reducer" and status.lag > BEHIND_AFTER else ""
            yield broken(part, problem.message + unread, how_to_start(part))
        elif part != "reducer":
            yield fine(part, "it is running")
        elif status.lag > BEHIND_AFTER:
            say = broken if status.lag > patience_of(store.settings) else warning
            yield say(part, f"{lag}, and verdicts are held until it has caught up", LAGGING_FIX)
        else:
            yield fine(part, f"it is running, and {lag}")
    yield _record(store, status.now)
    if status.listening.paused:
        yield warning("supervision", "it is paused, so all verdicts are held", "run `roundsman supervision resume`")
    if alarms := open_alarms(store):
        codes = some_of({alarm.code for alarm in alarms})
        yield warning("alarms", f"{len(alarms)} open: {codes}", "`roundsman status` tells what each needs")


def _record(store: Store, now: float) -> Finding:
    retention = store.settings.retention
    kept = sum(part.size for part in memory.measure(store, memory.read_spans(store, now)).values())
    most = budget(retention.max_memory, memory.read_redis(store))
    said = f"ended work takes about {kept / 1e6:,.1f} of {most / 1e6:,.1f} MB"
    if reach := memory.read_reach(store).describe(now, retention.ended):
        return warning(
            "record", f"{said}, and {reach}", "to keep more, raise retention.max_memory and Redis's maxmemory"
        )
    return fine("record", f"{said}, and the record reaches back {duration(retention.ended)}, as retention.ended asks")
