"""What finished no-ops leave in Redis: `python -m tests.benchmarks.memory [TASKS]`.

The fleet shares its Redis with Roundsman, and stores no results, so all that stays there is Roundsman's.
"""

import sys
import time
from contextlib import ExitStack

import redis

from roundsman.supervisor.monitoring.health import report_from_history
from tests.benchmarks.noop_fleet import NoopFleet
from tests.support.figures import report

AT_ONCE = 1000


def each_task(tasks=10_000):
    """So few that the `changes` stream still has them all."""
    with ExitStack() as stack:
        noops = NoopFleet(stack, "recover", results=False)
        noops.drain(AT_ONCE)
        noops.wait_until_folded()
        before = noops.redis.info("memory")["used_memory"]
        for _ in range(tasks // AT_ONCE):
            noops.drain(AT_ONCE)
        noops.wait_until_folded()
        used = (noops.redis.info("memory")["used_memory"] - before) / tasks
        changes = noops.redis.memory_usage(noops.site.store.keys.changes, samples=0) / (tasks + AT_ONCE)
    report(
        "Redis for each finished no-op", used / 1000, "kB", at_most=1, note=f"{changes:.0f} bytes of it in `changes`"
    )


def small_redis(tasks):
    with ExitStack() as stack:
        noops = NoopFleet(stack, "recover", "--maxmemory", "100mb", "--maxmemory-policy", "noeviction", results=False)
        refused, peak, hang, began = 0, 0, None, time.monotonic()
        for sent in range(0, tasks, AT_ONCE):
            if hang is None and sent >= 0.9 * tasks:
                hang = noops.fleet.send("hangs_once")
            try:
                noops.drain(AT_ONCE)
            except redis.OutOfMemoryError:
                refused += 1
            peak = max(peak, noops.redis.info("memory")["used_memory"])
        lasted, attempt = time.monotonic() - began, noops.fleet.result(hang)
        noops.wait_until_folded()
        refused += noops.redis.info("errorstats").get("errorstat_OOM", {}).get("count", 0)
        [counted] = report_from_history(noops.site.store, window=86400, task="noop").tasks
    note = f"{tasks:,} no-ops in {lasted:.0f} s; Redis used {peak / 1e6:.0f} MB at most"
    report("commands that a Redis of 100 MB refused", refused, at_most=0, note=note)
    report("attempts of a task that hung near the end", attempt, at_least=2, at_most=2)
    report("no-ops that the health report misses", abs(tasks + 1 - counted.succeeded), at_most=0)


def main(tasks=1_000_000):
    each_task()
    small_redis(tasks)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
