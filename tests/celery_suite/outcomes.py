"""What came of a test in one run, and whether its runs on the two sides count as the same."""

from collections import Counter, defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    result: str
    bodies: tuple[tuple[str, int], ...] = ()
    """How often each task's body ran."""

    @property
    def passed(self):
        return self.result == "passed"

    @property
    def total(self):
        return sum(count for _task, count in self.bodies)

    def __str__(self):
        tasks = ", ".join(f"{count} {task.rpartition('.')[2]}" for task, count in self.bodies)
        return f"{self.result}, {self.total} bodies" + (f" ({tasks})" if tasks else "")


def read_outcomes(tests, notes):
    """By test, from the notes of one pytest process."""
    bodies, results, ended, running = defaultdict(Counter), defaultdict(set), set(), None
    for note in notes:
        if note["what"] == "began":
            running = note["test"]
        elif note["what"] == "ran":
            bodies[running][note["task"]] += 1
        elif note["what"] == "report":
            results[note["test"]].add(note["outcome"])
            if note["when"] == "teardown":
                ended.add(note["test"])
                running = None

    def result(test):
        if test not in ended:
            return "unfinished"
        return next(each for each in ("failed", "skipped", "passed") if each in results[test])

    return {test: Outcome(result(test), tuple(sorted(bodies[test].items()))) for test in tests}


def needs_reruns(bare, installed):
    """A test that fails on both sides may have been starved of time on both, and would go unchecked."""
    return bare != installed or bare[0].result not in ("passed", "skipped")


def is_same(bare, installed):
    """Takes all the outcomes of a test on each side, the first run's first.

    Where plain Celery always gives one outcome, every rerun must give it too. Where plain Celery itself varies, one
    outcome in common is enough. A test that never passes bare shows nothing.
    """
    passes = {outcome for outcome in bare if outcome.passed}
    if not passes:
        return True
    if len(set(bare)) > 1:
        return not passes.isdisjoint(installed)
    return set(installed[1:] or installed) == passes
