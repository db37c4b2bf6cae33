"""Runs generated canvases on a bare fleet and on an installed one, and fails if bodies or answers differ."""

import argparse
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import celery

from tests.differential.comparison import compare


def parse_arguments():
    parser = argparse.ArgumentParser(prog="ops/test differential", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="a new one by default")
    parser.add_argument("--cases", type=int, default=2000, help="how many to run (default: %(default)s)")
    parser.add_argument("--case", type=int, action="append", help="run only this one; may be repeated")
    parser.add_argument("--bare", action="store_true", help="compare two bare fleets, which checks the test itself")
    parser.add_argument("--oldest", action="store_true", help="on Celery 5.4, redis-py 6.4 and Redis 6.2")
    arguments = parser.parse_args()
    if arguments.cases < 1:
        parser.error("--cases must be at least 1")
    if arguments.oldest and not celery.__version__.startswith("5.4."):
        parser.error(f"this is Celery {celery.__version__}; ops/test makes the environment for --oldest")
    return arguments


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Celery warns of each task that has expired before it is sent.
    logging.getLogger("celery").setLevel(logging.ERROR)
    numbers = sorted(set(arguments.case or range(1, arguments.cases + 1)))
    folder, began = Path(tempfile.mkdtemp(prefix="differential-")), time.monotonic()
    print(
        f"Celery {celery.__version__}, seed {arguments.seed}. A run that fails keeps its logs in {folder}", flush=True
    )

    def progress(done):
        print(f"{done} of {len(numbers)} cases after {time.monotonic() - began:.0f} s", flush=True)

    found = compare(folder, arguments.seed, numbers, installed=not arguments.bare, progress=progress)
    for difference in found.differences:
        print(f"\n{difference}")
    print(f"\nBodies run: {', '.join(f'{count} {side}' for side, count in found.bodies.items())}.")
    print(f"{len(found.differences)} of {len(numbers)} cases differ, with seed {arguments.seed}.")
    for habit, count in Counter(each.case.habit for each in found.differences).most_common():
        print(f"{count:6} {habit}")
    if not found.differences:
        shutil.rmtree(folder)
    return bool(found.differences)


if __name__ == "__main__":
    sys.exit(main())
