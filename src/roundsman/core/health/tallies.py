"""Runs of which only counts are left."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from roundsman.core.health.rows import SETTLED, Outcome, Run
from roundsman.core.times import NEVER

VERDICT = "verdict "
"""Begins the name of the measure that counts the verdicts of one reason."""


class Tally(Struct, gc=False):
    """Of one task's runs with one outcome. They are taken to have ended evenly between the first and the last."""

    task: str
    outcome: Outcome
    first_at: float
    last_at: float
    measures: dict[str, float]
    last_start: float = 0.0

    def between(self, name: str, since: float, until: float) -> float:
        """From `since`, up to but not including `until`. Spans that meet add up to the whole."""
        return self._before(name, until) - self._before(name, since)

    def _before(self, name: str, moment: float) -> float:
        whole = self.measures.get(name, 0)
        if moment <= self.first_at or moment > self.last_at:
            return 0 if moment <= self.first_at else whole
        part = whole * (moment - self.first_at) / (self.last_at - self.first_at)
        return part if name == "cost_usd" else round(part)


def measures_of(run: Run) -> Iterator[tuple[str, float]]:
    """What was not measured is left out."""
    yield "runs", 1
    yield "requeues", run.requeues or 0
    if run.is_timeout_shaped(NEVER):
        yield "timeouts", 1
    if run.outputs is not None:
        yield "reported", int(run.outputs > 0 and run.outcome in SETTLED)
    if run.memories is not None:
        yield "memories", run.memories
    if run.cost_usd is not None:
        yield "cost_usd", run.cost_usd
    yield from ((VERDICT + reason, 1) for reason in run.verdicts or ())


def totals(tallies: Iterable[Tally], since: float, until: float) -> dict[str, float]:
    """Each measure that any of the runs in that span has. The runs of each outcome count under its name too."""
    found: dict[str, float] = {}
    for tally in tallies:
        if runs := tally.between("runs", since, until):
            found[tally.outcome] = found.get(tally.outcome, 0) + runs
            for name in tally.measures:
                found[name] = found.get(name, 0) + tally.between(name, since, until)
    return found
