"""A large fleet under `roundsman up` with default settings: python -m tests.benchmarks.scale [SIZE...]

The nodes are simulated, and all else is real. Whatever the size, 500 tool calls start and end each second. The fleet is
first given the calls of ten minutes, and its checks are spread over the next ten, as they are in one that has been
running. While the cost is taken, some attempts hang and some die.
"""

import math
import random
import sys
import threading
import time
from contextlib import closing
from statistics import median

import msgspec

from roundsman.core.rules.policy import AUTO_TIMEOUT, Declared, Policy
from roundsman.core.state.changes import Change
from roundsman.store.fleet.fleet_state import in_batches
from roundsman.store.keys import SHARDS
from roundsman.store.log import streams
from roundsman.store.log.listening import listening
from roundsman.store.supervisor import due
from tests.support.figures import report
from tests.support.simulated_nodes import SimulatedFleet
from tests.support.usage import median_usage, resident_megabytes, supervised_site
from tests.support.waiting import until

BASE, LARGE = 10_000, 100_000
CALLS_A_SECOND = 500
SECONDS, ROUNDS = 30, 3
"""Every dispatch is probed about once in a round."""
PLANTED = 10
HUNG_AFTER = 25


def age(fleet, calls):
    for attempts in in_batches(fleet.attempts, max(1, 2000 // calls)):
        fleet.report(attempts, 2 * calls)
        until(lambda: min((heard := listening(fleet.store)).heard_until) > heard.now - 0.3, "the reducer")
        now = fleet.store.now()
        moments = {attempt.delivery.id: now + random.uniform(0, AUTO_TIMEOUT) for attempt in attempts}
        due.make_due(fleet.store, "check", moments)


class Planter(threading.Thread):
    """Has attempts get stuck at random moments, early enough for their deadlines to fall within the rounds."""

    def __init__(self, fleet):
        super().__init__()
        self._fleet, self._hung, self._dead = fleet, {}, []

    def run(self):
        fleet = self._fleet
        for victim in random.sample(fleet.attempts, PLANTED):
            time.sleep(random.uniform(0, 2 * SECONDS / PLANTED))
            victim.alive = False
            self._dead.append(victim)
            declared = Declared(task={"inactivity_timeout": HUNG_AFTER, "rerun": True})
            hung = random.choice(fleet.nodes).start_attempt(declared)
            now = fleet.store.now()
            fleet.report([hung], 2)
            self._hung[hung.delivery.id] = now + HUNG_AFTER

    def deadlines(self):
        return self._hung | {each.delivery.id: each.last_beat + Policy().heartbeat_timeout for each in self._dead}


def verdicts(store):
    """When the first verdict on each dispatch was published."""
    published = {}
    for entry_id, fields in store.redis.xrevrange(store.keys.changes):
        if (change := msgspec.json.decode(fields[b"data"], type=Change)).kind == "verdict":
            published[change.dispatch_id] = streams.time_of(streams.place_of(entry_id))
    return published


def bytes_beside_events(store):
    logs = [store.keys.changes, *map(store.keys.events, range(SHARDS))]
    retained = sum(store.redis.memory_usage(key, samples=0) for key in logs)
    memory = store.redis.info("memory")
    return memory["used_memory"] - memory["used_memory_startup"] - retained


def run(size):
    """Prints what needs no other run beside it. Gives our CPU, Redis's CPU, and our memory."""
    period, times = size / CALLS_A_SECOND, max(1, size / BASE)
    print(f"{size:,} live dispatches, each with a tool call every {period:g} s", flush=True)
    with supervised_site() as site, closing(SimulatedFleet(site.store.settings)) as fleet:
        fleet.grow(size)
        age(fleet, math.ceil(AUTO_TIMEOUT / period))
        fleet.keep_calling(period)
        time.sleep(SECONDS)
        (planter := Planter(fleet)).start()
        began = fleet.store.now()
        usage, memory = median_usage(site, SECONDS, ROUNDS), resident_megabytes(site)
        planter.join()
        deadlines, found, gaps = planter.deadlines(), verdicts(fleet.store), listening(fleet.store).gaps
        stored = bytes_beside_events(fleet.store)
    delays = [found.get(each, float("inf")) - deadline for each, deadline in deadlines.items()]
    deaf = sum(gap.end - max(gap.start, began) for gap in gaps if gap.end > began)
    report("  our processes", usage.ours, "% of a core", at_most=25 * times, note=usage.by_part())
    report("  their memory", memory, "MB", at_most=500 * times)
    report("  Redis", usage.redis, "% of a core")
    report("  Redis's memory, besides retained events", stored / size / 1000, "kB a dispatch", at_most=10)
    note = f"the slowest of {len(delays)}; median {median(delays):.2f} s; not listening for {deaf:.1f} s"
    report("  from a deadline to its published verdict", max(delays), "s", at_most=1, note=note)
    false = len(found.keys() - deadlines.keys()) + sum(delay < 0 for delay in delays)
    report("  false verdicts", false, at_most=0)
    return usage.ours, usage.redis, memory


def main(sizes):
    costs = {size: run(size) for size in sizes}
    if BASE in costs and LARGE in costs:
        for name, base, large in zip(("our CPU", "Redis's CPU", "our memory"), costs[BASE], costs[LARGE], strict=True):
            report(f"{name} at {LARGE:,}", large / base, f"x that at {BASE:,}", at_most=LARGE / BASE)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [BASE, LARGE])
