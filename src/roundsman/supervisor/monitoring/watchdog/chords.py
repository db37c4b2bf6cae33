"""Finds a chord that polls for a member which will never come."""

from roundsman.errors import Unreachable
from roundsman.runtimes.locating import locate
from roundsman.runtimes.queues import FleetQueues
from roundsman.runtimes.redis_lists import Budget
from roundsman.store.ledger.rows import Row, read_rows
from roundsman.store.nodes import chords
from roundsman.store.nodes.chords import PollingChord
from roundsman.store.supervisor.status import SupervisorStatus
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.watchdog.base import Monitor, Problem, patience_of

MOST_SEARCHED = 5000
"""Of the broker's messages, in one look. With more than that waiting, a member that is not found may be among them."""


class ChordMonitor(Monitor):
    codes = ("chord_stuck",)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._missing_since: dict[str, float] = {}
        self._could_look = True

    def judged(self, *, excused: bool) -> tuple[str, ...]:
        return self.codes if self._could_look else ()

    def problems(self, status: SupervisorStatus) -> list[Problem]:
        polling = self._still_polling()
        members = [member for chord in polling.values() for member in chord.members]
        rows = read_rows(self.store, [each for member in members for each in member])
        unheard = [member for member in members if not any(_is_live(rows.get(each)) for each in member)]
        try:
            missing = self._nowhere(unheard, rows, status.now)
        except Unreachable:
            self._could_look = False
            return []
        self._could_look = True
        self._missing_since = {each: self._missing_since.get(each, status.now) for each in missing}
        found = (self._problem(chord, rows, status.now) for chord in polling.values())
        return [problem for problem in found if problem]

    def _still_polling(self) -> dict[str, PollingChord]:
        reported = chords.read(self.store)
        rows = read_rows(self.store, list(reported))
        chords.forget(self.store, [each for each in reported if not _is_live(rows.get(each))])
        return {each: chord for each, chord in reported.items() if _is_live(rows.get(each))}

    def _nowhere(self, members: list[list[str]], rows: dict[str, Row], now: float) -> list[str]:
        if not members:
            return []
        queues = FleetQueues(self.store, self.context.celery.broker, now)
        search = locate(
            queues, {each for member in members for each in member}, Budget(MOST_SEARCHED), all_or_none=True
        )
        unfound = [member for member in members if not search.found.keys() & member]
        return [member[0] for member in unfound if not search.unread or member[0] in rows]

    def _problem(self, chord: PollingChord, rows: dict[str, Row], now: float) -> Problem | None:
        missing = [member[0] for member in chord.members if member[0] in self._missing_since]
        if not missing:
            return None
        member = min(missing, key=self._missing_since.__getitem__)
        if row := rows.get(member):
            ended = "completed" if row.state == "completed" else f"ended as {row.state}"
            why = f"which has {ended}, but whose result has expired or was never stored"
        else:
            why = "which no queue or worker has: it was lost, or its result has expired"
        message = f"the chord {chord.group_id} (body {chord.body}) waits for its member {member}, {why}"
        fix = "send that task again under the same task_id, or cancel the celery.chord_unlock that polls for it"
        # A member that has only just ended is missing too, so the chord must still be waiting well after that.
        since = self._missing_since[member]
        confirmed = chord.at - since >= patience_of(self.context.settings()) / 2
        return Problem("chord_stuck", chord.group_id, f"{message}; {fix}", since if confirmed else now)


def _is_live(row: Row | None) -> bool:
    return row is not None and row.phase != "settled"
