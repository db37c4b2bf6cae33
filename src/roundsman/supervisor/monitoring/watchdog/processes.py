"""The supervisor's processes watch one another, so that none can stop in silence."""

from collections.abc import Iterator

from roundsman.store.supervisor.status import BEHIND_AFTER, SupervisorStatus
from roundsman.supervisor.monitoring.watchdog.base import Monitor, Problem

STARTING = 10.0
"""Processes that were started together do not come up together."""

STOPPED = {
    "beat": Problem("beat_stopped", "beat", "beat has stopped or hangs, so nothing is probed or checked"),
    "jobs": Problem("jobs_stopped", "jobs", "no jobs worker is running, so nothing is recovered"),
    "rounds": Problem("rounds_stopped", "rounds", "no rounds worker is running, so nothing is probed or checked"),
    "reducer": Problem("reducer_stopped", "reducer", "the reducer has stopped or hangs, so all verdicts are held"),
}
LAGGING_FIX = "add one with `roundsman up --only reducer`, or give it more CPU"


def how_to_start(part: str) -> str:
    return f"start it with `roundsman up`, or `roundsman up --only {'jobs' if part == 'rounds' else part}`"


class ProcessMonitor(Monitor):
    codes = (*(problem.code for problem in STOPPED.values()), "reducer_lagging")

    def problems(self, status: SupervisorStatus) -> Iterator[Problem]:
        for part, problem in STOPPED.items():
            # One command runs both workers, so one alarm does for both.
            if not status.runs(part) and (part != "rounds" or self._only_rounds_stopped(status)):
                message = f"{problem.message}; {how_to_start(part)}"
                yield problem._replace(message=message, since=self._silent_since(part, status))
        if status.runs("reducer") and status.lag > BEHIND_AFTER:
            message = f"the reducer is {status.lag:.0f} s behind, so all verdicts are held; {LAGGING_FIX}"
            yield Problem("reducer_lagging", "reducer", message)

    def _only_rounds_stopped(self, status: SupervisorStatus) -> bool:
        return status.runs("jobs") and status.last_seen("jobs") - status.last_seen("rounds") > BEHIND_AFTER + 1

    def _silent_since(self, part: str, status: SupervisorStatus) -> float | None:
        seen = status.beat if part == "beat" else status.last_seen(part)
        if seen < self.began - 1:
            return self.began + STARTING
        return None if part == "reducer" else seen
