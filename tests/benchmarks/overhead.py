"""What `install(app)` costs a fleet: `python -m tests.benchmarks.overhead [ROUNDS]`.

One prefork worker of two processes drains a full queue of no-op tasks, with its results stored. The fleets take turns,
each on a Redis of its own, and the supervised one has its supervisor running on the same cores.
"""

import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.fleet import Fleet, Site
from tests.support.servers import RedisServer
from tests.support.waiting import until

TASKS = 3000
MODES = {"": None, "recover": 0.75, "off": 0.98}


def start_fleet(stack, mode):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    redis = RedisServer(folder).start()
    stack.callback(redis.kill)
    site = Site(folder, redis, settings="")
    stack.callback(site.close)
    if mode == "recover":
        site.up()
    fleet = Fleet(site, folder)
    env = {"BENCH_MODE": mode, "FLEET_CONF": json.dumps({"task_default_queue": fleet.queue})}
    site.start("node", "celery", "-A", "tests.benchmarks.noop_app", "worker", "-c", "2", "--without-mingle", env=env)
    fleet.result(fleet.send("noop"))
    return fleet


def drain(fleet):
    """Tasks a second. They are sent to a queue that nobody serves, which is then renamed."""
    redis = fleet.site.redis.client
    for _ in range(TASKS):
        fleet.task("noop").apply_async(queue="filling")
    messages = [message.replace('"filling"', f'"{fleet.queue}"') for message in redis.lrange("filling", 0, -1)]
    redis.delete("filling")
    began = time.perf_counter()
    redis.rpush(fleet.queue, *messages)
    until(lambda: not redis.exists(fleet.queue), "the queue to drain", timeout=120)
    return TASKS / (time.perf_counter() - began)


def main(rounds=7):
    with ExitStack() as stack:
        fleets = {mode: start_fleet(stack, mode) for mode in MODES}
        rates = [{mode: drain(fleet) for mode, fleet in fleets.items()} for _ in range(rounds)]
        supervised = fleets["recover"]
        costs = [supervised.result(supervised.send("activity")) for _ in range(rounds)]
    print(f"without Roundsman: {statistics.median(rate[''] for rate in rates):.0f} tasks a second")
    for mode, target in MODES.items():
        if target:
            ratios = sorted(rate[mode] / rate[""] for rate in rates)
            spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
            print(f'mode "{mode}": {statistics.median(ratios):.2f} of that ({spread}); target at least {target}')
    ratio = statistics.median(ours / xadd for ours, xadd in costs)
    microseconds = 1e6 * statistics.median(ours for ours, _ in costs)
    print(f"run.activity(): {microseconds:.2f} µs, {ratio:.3f} of one XADD round trip; target at most 0.05")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
