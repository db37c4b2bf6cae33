"""Whether each part of the supervisor is at work."""

from collections.abc import Iterator

from roundsman.core.views.wording import duration
from roundsman.doctor.findings import Finding, broken, fine, warning
from roundsman.store.connection import Store
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.store.supervisor.status import BEHIND_AFTER, read_vitals
from roundsman.supervisor.monitoring.watchdog.base import patience_of
from roundsman.supervisor.monitoring.watchdog.consumers import some_of
from roundsman.supervisor.monitoring.watchdog.processes import LAGGING_FIX, STOPPED, how_to_start


def check_supervisor(store: Store) -> Iterator[Finding]:
    vitals = read_vitals(store)
    lag = f"its lag is {vitals.lag:.1f} s" if vitals.lag < 60 else f"its lag is {duration(vitals.lag)}"
    for part, trouble in STOPPED.items():
        if not vitals.runs(part):
            unread = f", and {lag}" if part == "reducer" and vitals.lag > BEHIND_AFTER else ""
            yield broken(part, trouble.message + unread, how_to_start(part))
        elif part != "reducer":
            yield fine(part, "it is running")
        elif vitals.lag > BEHIND_AFTER:
            say = broken if vitals.lag > patience_of(store.settings) else warning
            yield say(part, f"{lag}, and verdicts are held until it has caught up", LAGGING_FIX)
        else:
            yield fine(part, f"it is running, and {lag}")
    if vitals.listening.paused:
        yield warning("supervision", "it is paused, so all verdicts are held", "run `roundsman supervision resume`")
    if alarms := open_alarms(store):
        codes = some_of({alarm.code for alarm in alarms})
        yield warning("alarms", f"{len(alarms)} open: {codes}", "`roundsman status` tells what each needs")
