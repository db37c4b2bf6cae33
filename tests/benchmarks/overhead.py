"""What `install(app)` costs a fleet: `python -m tests.benchmarks.overhead [ROUNDS]`.

One prefork worker of two processes drains a full queue of no-op tasks. The fleets take turns, each on a Redis of its
own, and the supervised one has its supervisor running on the same cores. The fleet "pings" has no Roundsman, but sends
a bare PING for each of a task's three calls to the ledger.
"""

import sys
from collections import Counter
from contextlib import ExitStack
from statistics import median

from tests.benchmarks.noop_fleet import BARE, NoopFleet
from tests.support.figures import report

TASKS = 1000
TARGETS = {"recover": 0.8, "off": 0.98, "pings": None}


class Trial(NoopFleet):
    def __init__(self, stack, mode, results):
        super().__init__(stack, mode, results=results)
        self.rates, self.cpu = [], Counter()

    def round(self):
        self.cpu.subtract(self.cpu_by_part())
        self.rates.append(TASKS / self.drain(TASKS))
        self.wait_until_folded()
        self.cpu.update(self.cpu_by_part())

    def profile(self):
        tasks = TASKS * len(self.rates)
        return "µs of CPU a task: " + ", ".join(f"{part} {1e6 * used / tasks:.0f}" for part, used in self.cpu.items())


def compare(rounds, *, results):
    print("With results" if results else "Without results")
    with ExitStack() as stack:
        trials = {mode: Trial(stack, mode, results) for mode in (BARE, *TARGETS)}
        for _ in range(rounds):
            for trial in trials.values():
                trial.round()
        bare, supervised = trials[BARE], trials["recover"]
        costs = [supervised.fleet.result(supervised.fleet.send("activity")) for _ in range(rounds if results else 0)]
    report("without Roundsman", median(bare.rates), "tasks a second", note=bare.profile())
    for mode, target in TARGETS.items():
        ratios = [ours / theirs for ours, theirs in zip(trials[mode].rates, bare.rates, strict=True)]
        note = f"{min(ratios):.2f} to {max(ratios):.2f}; {trials[mode].profile()}"
        report(f'mode "{mode}"', median(ratios), "of that", at_least=target, note=note)
    share = supervised.cpu["supervisor"] / (bare.cpu["main process"] + bare.cpu["pool"])
    report("the supervisor's CPU", share, "of the bare worker's", at_most=0.25)
    if costs:
        note = f"{1e6 * median(ours for ours, _ in costs):.2f} µs"
        report("run.activity()", median(ours / xadd for ours, xadd in costs), "of an XADD", at_most=0.05, note=note)


def main(rounds=20):
    compare(rounds, results=True)
    compare(rounds, results=False)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
