"""What `queue_timeout` costs a sender, and what looking for queues costs a large Redis.

`python -m tests.benchmarks.publishing [ROUNDS]`. One process sends with each of three apps in turn. The thread that
writes the records runs beside it, and must have written all by the next round.
"""

import sys
import threading
import time
from statistics import median

from celery import Celery

import roundsman
from roundsman.store.supervisor import queues
from roundsman.supervisor.monitoring.watchdog.discovery import QueueDiscovery
from tests.support.contexts import supervisor_context
from tests.support.figures import own_redis, redis_cpu, report

TASKS = 2000
KEYS = 2_000_000
TARGETS = {"install(app)": ({}, 0.97), "with queue_timeout": ({"queue_timeout": "1h"}, 0.8)}


def sender(server, settings, *, results):
    app = Celery(broker=server.url, backend=server.url if results else None, set_as_current=False)
    if settings is not None:
        roundsman.install(app, redis_url=server.url, **settings)

    @app.task(name="work", shared=False)
    def work(order, *, note): ...

    def rate():
        server.client.flushdb()
        began = time.perf_counter()
        for number in range(TASKS):
            work.delay(number, note="an ordinary argument")
        took = time.perf_counter() - began
        for thread in threading.enumerate():
            if thread.name.endswith("records"):
                thread.join()
        assert server.client.zcard("roundsman:1:sent") == (TASKS if settings else 0)
        return TASKS / took

    return rate


def publishing(rounds, *, results):
    print("With a result backend" if results else "With none")
    with own_redis() as server:
        settings = {"bare": None} | {name: given for name, (given, _) in TARGETS.items()}
        senders = {name: sender(server, given, results=results) for name, given in settings.items()}
        rates = [{name: rate() for name, rate in senders.items()} for _ in range(rounds)]
    report("without Roundsman", median(each["bare"] for each in rates), "tasks a second")
    for name, (_, target) in TARGETS.items():
        ratios = [each[name] / each["bare"] for each in rates]
        report(name, median(ratios), "of that", at_least=target, note=f"{min(ratios):.2f} to {max(ratios):.2f}")


def looking():
    with own_redis() as server, supervisor_context(server.url) as context:
        for start in range(0, KEYS, 100_000):
            server.client.eval("for n = ARGV[1], ARGV[1] + 99999 do redis.call('SET', 'cache:' .. n, n) end", 0, start)
        with Celery(broker=server.url, set_as_current=False) as app:
            app.send_task("work", queue="typo")
        turn, turns, before = QueueDiscovery(context), 1, redis_cpu(server.client)
        while turn() == 1.0:
            turns += 1
        assert queues.found(context.store) == ["typo"]
        share = 100 * (redis_cpu(server.client) - before) / turns
    report(f"looking among {KEYS:,} keys", share, "% of a core in Redis", at_most=5, note=f"{turns} s for all of them")


def main(rounds=15):
    publishing(rounds, results=True)
    publishing(rounds, results=False)
    looking()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
