"""Turns a trouble that lasts into one alarm, and clears it when the trouble has passed."""

import time
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from roundsman.settings import Settings
from roundsman.store.supervisor.alarms import clear_alarm, open_alarms, raise_alarm
from roundsman.store.supervisor.status import SupervisorStatus, read_status
from roundsman.supervisor.context import Context

LEAST_PATIENCE, MOST_PATIENCE = 5.0, 300.0
SLOWEST_PACE = 10.0
PACE_WITH_PROBLEMS = 1.5
LATE = 3.0
"""A look that comes so much later than planned means that we, or Redis, were away."""
SLOWEST_RETURN = 35.0
"""Celery waits ever longer between its tries to reconnect, up to about this."""


class Problem(NamedTuple):
    code: str
    subject: str
    message: str
    since: float | None = None
    """When it began, if that is known; else it counts from when we first saw it."""


def patience_of(settings: Settings) -> float:
    return min(max(settings.rulebook.policy(None).heartbeat_timeout, LEAST_PATIENCE), MOST_PATIENCE)


class Monitor:
    """Any number may look at the same things: none clears an alarm merely because it has not watched for long."""

    codes: ClassVar[tuple[str, ...]]

    def __init__(self, context: Context) -> None:
        self.context, self.store = context, context.store
        self.began = 0.0
        """When this process took its first look."""
        self._counts_from = self._next_look = 0.0
        self._failed = False
        self._first_seen: dict[tuple[str, str], float] = {}

    def problems(self, status: SupervisorStatus) -> Iterable[Problem]:
        raise NotImplementedError

    def judged(self, *, excused: bool) -> tuple[str, ...]:
        """The codes on which the last look could tell. `excused` holds for a while after an outage."""
        return self.codes

    def __call__(self) -> float:
        """Take one look. Gives the seconds until the next."""
        patience = patience_of(self.context.settings())
        failed, self._failed = self._failed, True
        status, looked = read_status(self.store), time.monotonic()
        if not self.began:
            self.began = self._counts_from = status.now
        elif failed or status.now - self._next_look > LATE:
            self.excuse(status.now, status.now - self._next_look)
        found = {(problem.code, problem.subject): problem for problem in self.problems(status)}
        self._first_seen = {name: self._first_seen.get(name, status.now) for name in found}
        codes = self.judged(excused=status.now < self._counts_from)
        alarmed = {(alarm.code, alarm.subject) for alarm in open_alarms(self.store) if alarm.code in codes}
        for name in alarmed - found.keys():
            clear_alarm(self.store, *name)
        for name in found.keys() - alarmed:
            if status.now - max(found[name].since or self._first_seen[name], self._counts_from) >= patience:
                raise_alarm(self.store, *name, found[name].message)
        pace = PACE_WITH_PROBLEMS if found.keys() - alarmed else min(patience / 2, SLOWEST_PACE)
        self._failed, self._next_look = False, status.now + time.monotonic() - looked + pace
        return pace

    def excuse(self, now: float, outage: float) -> None:
        """An outage that has just ended counts against nobody, and nor does the time that they need to notice."""
        self._counts_from = max(self._counts_from, now + min(max(outage, 0.0), SLOWEST_RETURN))
