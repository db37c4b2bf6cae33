"""What `install(app)` costs a fleet: `python -m tests.benchmarks.overhead [ROUNDS]`.

One prefork worker of two processes drains a full queue of no-op tasks, with its results stored. The fleets take turns,
each on a Redis of its own, and the supervised one has its supervisor running on the same cores. The fleet "pings"
has no Roundsman, but sends a bare PING for each of a task's four calls to the ledger.
"""

import json
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from statistics import median
from uuid import uuid4

from tests.support.figures import own_redis, redis_cpu, report
from tests.support.fleet import Fleet, Site

TASKS = 1000
BARE, TARGETS = "", {"recover": 0.75, "off": 0.98, "pings": None}


class Trial:
    def __init__(self, stack, mode):
        server = stack.enter_context(own_redis())
        site = stack.enter_context(closing(Site(server.folder, server, settings="")))
        if mode == "recover":
            site.up()
        self.fleet, self._redis, self.rates, self.cpu = Fleet(site, server.folder), server.client, [], Counter()
        env = {"BENCH_MODE": mode, "FLEET_CONF": json.dumps({"task_default_queue": self.fleet.queue})}
        command = ["celery", "-A", "tests.benchmarks.noop_app", "worker", "-c", "2", "--without-mingle"]
        self._node = site.start("node", *command, env=env)
        self.fleet.result(self.fleet.send("noop"))
        self._sample = self.fleet.task("noop").apply_async(queue="sample").id
        self._message = self._redis.lpop("sample").replace('"sample"', f'"{self.fleet.queue}"')

    def drain(self):
        tag = json.loads(self._message)["properties"]["delivery_tag"]
        ids = [str(uuid4()) for _ in range(TASKS)]
        self._redis.lpush("filled", *(self._message.replace(self._sample, each).replace(tag, each) for each in ids))
        self.cpu.subtract(self._cpu_by_part())
        began = time.perf_counter()
        self._redis.rename("filled", self.fleet.queue)
        while not self._redis.exists(f"celery-task-meta-{ids[-1]}"):
            assert time.perf_counter() - began < 120, "the queue did not drain"
            time.sleep(0.005)
        self.rates.append(TASKS / (time.perf_counter() - began))
        self.cpu.update(self._cpu_by_part())

    def profile(self):
        tasks = TASKS * len(self.rates)
        return "µs of CPU a task: " + ", ".join(f"{part} {1e6 * used / tasks:.0f}" for part, used in self.cpu.items())

    def _cpu_by_part(self):
        used, supervisor = Counter(Redis=redis_cpu(self._redis)), self.fleet.site.supervisor
        for process in self._node.family():
            part = "sidecar" if "sidecar" in process.cmdline()[-1] else "pool"
            used["main process" if process.pid == self._node.pid else part] += sum(process.cpu_times()[:2])
        for process in supervisor.family() if supervisor else ():
            used["supervisor"] += sum(process.cpu_times()[:2])
        return used


def main(rounds=25):
    with ExitStack() as stack:
        trials = {mode: Trial(stack, mode) for mode in (BARE, *TARGETS)}
        for _ in range(rounds):
            for trial in trials.values():
                trial.drain()
        supervised = trials["recover"].fleet
        costs = [supervised.result(supervised.send("activity")) for _ in range(rounds)]
    report("without Roundsman", median(trials[BARE].rates), "tasks a second", note=trials[BARE].profile())
    for mode, target in TARGETS.items():
        ratios = [ours / bare for ours, bare in zip(trials[mode].rates, trials[BARE].rates, strict=True)]
        note = f"{min(ratios):.2f} to {max(ratios):.2f}; {trials[mode].profile()}"
        report(f'mode "{mode}"', median(ratios), "of that", at_least=target, note=note)
    note = f"{1e6 * median(ours for ours, _ in costs):.2f} µs"
    report("run.activity()", median(ours / xadd for ours, xadd in costs), "of an XADD", at_most=0.05, note=note)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
