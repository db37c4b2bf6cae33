"""The report of a night, from fleet state and our own history."""

from roundsman.core.state.lifecycle import STATES
from roundsman.core.times import parse_since
from roundsman.core.views.report import NightReport, night_report
from roundsman.core.views.wording import duration
from roundsman.errors import BadInput
from roundsman.store.connection import Store
from roundsman.store.fleet import selection, views
from roundsman.store.fleet.history import read_history
from roundsman.store.fleet.tallies import read_tallies
from roundsman.store.log.listening import listening
from roundsman.supervisor.monitoring.warnings import warnings

USUAL_SPAN = "12h"


def read_report(store: Store, since: float | str = USUAL_SPAN) -> NightReport:
    heard = listening(store)
    start = max(0.0, parse_since(since, heard.now))
    if start >= heard.now:
        raise BadInput(f"{since!r:.40} is not in the past, so there is nothing to report")
    # In this order, a run that is shed meanwhile is left out of this one report, and never counted twice.
    tallies = read_tallies(store, start, heard.now)
    alarms = [each for each in views.read_alarms(store) if not each.acknowledged_at]
    for_a_person = selection.needing_a_person(store, STATES)
    report = night_report(
        start, heard.now, read_history(store, start), tallies, for_a_person, alarms, warnings(store, heard)
    )
    if heard.now - start > (kept := store.settings.retention.history):
        report.notes.append(f"History is kept for only {duration(kept)}; to see further, raise retention.history.")
    return report
