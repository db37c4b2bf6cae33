"""The supervisor's processes watch one another, so that none can stop in silence."""

from collections.abc import Iterator

from roundsman.store.supervisor.status import BEHIND_AFTER, Vitals
from roundsman.supervisor.monitoring.watchdog.base import Trouble, Watch

STARTING = 10.0
"""Processes that were started together do not come up together."""

STOPPED = {
    "beat": Trouble("beat_stopped", "beat", "beat has stopped or hangs, so nothing is probed or checked"),
    "jobs": Trouble("jobs_stopped", "jobs", "no jobs worker is running, so nothing is recovered"),
    "rounds": Trouble("rounds_stopped", "rounds", "no rounds worker is running, so nothing is probed or checked"),
    "reducer": Trouble("reducer_stopped", "reducer", "the reducer has stopped or hangs, so all verdicts are held"),
}
LAGGING_FIX = "add one with `roundsman up --only reducer`, or give it more CPU"


def how_to_start(part: str) -> str:
    return f"start it with `roundsman up`, or `roundsman up --only {'jobs' if part == 'rounds' else part}`"


class ProcessWatch(Watch):
    codes = (*(trouble.code for trouble in STOPPED.values()), "reducer_lagging")

    def troubles(self, vitals: Vitals) -> Iterator[Trouble]:
        for part, trouble in STOPPED.items():
            # One command runs both workers, so one alarm does for both.
            if not vitals.runs(part) and (part != "rounds" or self._only_rounds_stopped(vitals)):
                message = f"{trouble.message}; {how_to_start(part)}"
                yield trouble._replace(message=message, since=self._silent_since(part, vitals))
        if vitals.runs("reducer") and vitals.lag > BEHIND_AFTER:
            message = f"the reducer is {vitals.lag:.0f} s behind, so all verdicts are held; {LAGGING_FIX}"
            yield Trouble("reducer_lagging", "reducer", message)

    def _only_rounds_stopped(self, vitals: Vitals) -> bool:
        return vitals.runs("jobs") and vitals.last_seen("jobs") - vitals.last_seen("rounds") > BEHIND_AFTER + 1

    def _silent_since(self, part: str, vitals: Vitals) -> float | None:
        seen = vitals.beat if part == "beat" else vitals.last_seen(part)
        if seen < self.began - 1:
            return self.began + STARTING
        return None if part == "reducer" else seen
