"""Runs Celery's own integration tests bare and installed. Each that passes bare must pass installed, and run the same
task bodies."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import celery

from tests.celery_suite.outcomes import is_same, needs_reruns
from tests.celery_suite.runs import SIDES, SuiteError, collect, run_on_both_sides
from tests.celery_suite.sdist import fetch

RERUNS = 3


def parse_arguments():
    parser = argparse.ArgumentParser(prog="ops/test celery", description=__doc__)
    parser.add_argument("-k", dest="selection", metavar="EXPRESSION", help="only the tests that match, as in pytest")
    parser.add_argument("--workers", type=int, default=4, help="on each side (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    return arguments


def compare(suite, folder, tests, workers):
    """Returns each test's outcomes by side, with those of the reruns if it had any."""
    batches = [tests[start::workers] for start in range(min(workers, len(tests)))]
    outcomes = run_on_both_sides(suite, folder / "first", batches)
    for side in SIDES:
        first = [each[side][0] for each in outcomes.values()]
        results = ", ".join(f"{count} {result}" for result, count in Counter(each.result for each in first).items())
        print(f"{side}: {results}; {sum(each.total for each in first)} bodies", flush=True)
    if doubtful := [test for test in tests if needs_reruns(**outcomes[test])]:
        print(f"Running the {len(doubtful)} that differ or fail {RERUNS} more times on each side", flush=True)
        for test, again in run_on_both_sides(suite, folder / "again", [doubtful] * RERUNS).items():
            for side in SIDES:
                outcomes[test][side] += again[side]
    return outcomes


def report(outcomes):
    """Returns whether all is well."""
    for test, sides in outcomes.items():
        if len(sides["bare"]) > 1:
            print(f"\n{_verdict(**sides)}: {test}")
            for side in SIDES:
                for outcome, count in Counter(sides[side]).items():
                    print(f"    {side}, {count} of {len(sides[side])} runs: {outcome}")
    compared = [sides for sides in outcomes.values() if any(outcome.passed for outcome in sides["bare"])]
    differing = sum(not is_same(**sides) for sides in compared)
    print(f"\n{len(compared)} of {len(outcomes)} tests pass bare, and {differing} of those differ installed.")
    return bool(compared) and not differing


def _verdict(bare, installed):
    if not any(outcome.passed for outcome in bare):
        return "Never passes bare"
    return "The same when run again" if is_same(bare, installed) else "DIFFERS"


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    suite, folder, began = fetch(), Path(tempfile.mkdtemp(prefix="celery-suite-")), time.monotonic()
    try:
        tests = collect(suite, folder, arguments.selection)
        print(
            f"Celery {celery.__version__}, {len(tests)} tests. A run that fails keeps its logs in {folder}", flush=True
        )
        passed = report(compare(suite, folder, tests, arguments.workers))
    except SuiteError as error:
        return f"ops/test celery: {error}"
    print(f"It took {time.monotonic() - began:.0f} s.")
    if passed:
        shutil.rmtree(folder)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
