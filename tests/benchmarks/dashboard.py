"""The dashboard with 10,000 live dispatches, each with a session: python -m tests.benchmarks.dashboard

The baseline is one read of the whole fleet, as `roundsman status --json` makes it. Costs are the CPU time of this
process, which holds both the server and the client that asks it over HTTP. One dispatch in 50 is in trouble.
"""

import statistics
from contextlib import closing

import msgspec

from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.fleet import views
from tests.support.dashboard import serving
from tests.support.figures import cpu_time, own_redis, report
from tests.support.reducers import SteppedReducer
from tests.support.stories import Story

ROUNDS = 5
SMALL, LARGE = 1000, 10_000
BUSY = 500
"""Dispatches that report between two looks."""
TOOLS = [("Read", "a.py"), ("Edit", "a.py"), ("Bash", "pytest -q")]
TARGETS = {"first look": 1.5, f"refresh after {BUSY} reported": 0.2, "search": 0.1, "one dispatch": 0.02}


def story(number):
    ids = f"{number:08x}-5b1c-4f0e-9a77-0c3d2e1f4a6b", f"agents.task_{number % 12}"
    return Story(*ids, session_id=f"session-{number}", issue_ref=f"ISSUE-{number}")


def begun(numbers):
    for number in numbers:
        told = story(number).start().tool(*TOOLS[number % len(TOOLS)])
        yield from told.stall("approval", "Do you want to proceed?") if number % 50 == 0 else told


def one_round(store, reducer):
    baseline = cpu_time(lambda: msgspec.json.encode(views.read_fleet(store)))
    with serving(store) as site:
        first = cpu_time(lambda: site.read("board"))
        reducer.feed(*(event for number in range(0, LARGE, LARGE // BUSY) for event in story(number).tool("Edit")))
        refresh = cpu_time(lambda: site.read("board"))
        search = cpu_time(lambda: site.read("board", q="task_7 issue-12"))
        return baseline, first, refresh, search, cpu_time(lambda: site.read("dispatch", id=story(50).id))


def page_size(store):
    with serving(store) as site:
        return len(site.request("GET", "/api/board").body)


def measure(store, reducer):
    reducer.feed(*begun(range(SMALL)))
    small = page_size(store)
    reducer.feed(*begun(range(SMALL, LARGE)))
    large = page_size(store)
    baselines, *costs = zip(*(one_round(store, reducer) for _ in range(ROUNDS)), strict=True)
    report("baseline", 1000 * statistics.median(baselines), "ms")
    for (name, target), taken in zip(TARGETS.items(), costs, strict=True):
        ratio = statistics.median(each / baseline for each, baseline in zip(taken, baselines, strict=True))
        report(name, ratio, "of the baseline", at_most=target, note=f"{1000 * statistics.median(taken):.0f} ms")
    report("front page's data", large / small, f"x that of {SMALL:,}", at_most=1.5, note=f"{large / 1000:.0f} kB")


def main():
    with own_redis() as server, closing(Store(Settings(redis_url=server.url), timeout=60)) as store:
        measure(store, SteppedReducer(store))


if __name__ == "__main__":
    main()
