"""The client's filters and pages, with 100,000 dispatches on record against 1,000: python -m tests.benchmarks.paging

One dispatch in a hundred is live, and they are of ten tasks. Costs are CPU time, Redis's included.
"""

from contextlib import closing

from roundsman import Client
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.fleet.fleet_state import in_batches
from tests.support.figures import cpu_time, own_redis, redis_cpu, report
from tests.support.reducers import SteppedReducer, ledger

SMALL, LARGE, PAGE, TIMES = 1000, 100_000, 10, 200


def story(number):
    verbs = ("spawned", "completed") if number % 100 else ("spawned",)
    return [ledger(verb, second, f"d{number}", task=f"task{number // 100 % 10}") for second, verb in enumerate(verbs)]


def costs(client, store):
    halfway = None
    for _ in range(sum(client.counts().values()) // 1000):
        halfway = client.dispatches(limit=500, after=halfway).next
    requests = {
        "the first page": lambda: client.dispatches(limit=PAGE),
        "a page halfway down": lambda: client.dispatches(limit=PAGE, after=halfway),
        "the live ones": lambda: client.dispatches(state="live", limit=PAGE),
        "one task's": lambda: client.dispatches(task="task3", state="completed", limit=PAGE),
        "counts": client.counts,
    }
    for name, request in requests.items():
        began = redis_cpu(store.redis)
        yield name, cpu_time(request, times=TIMES) + (redis_cpu(store.redis) - began) / TIMES


def main():
    with own_redis() as server, closing(Store(Settings(redis_url=server.url), timeout=60)) as store:
        reducer, measured = SteppedReducer(store), []
        with Client(redis_url=server.url) as client:
            for numbers in (range(SMALL), range(SMALL, LARGE)):
                for batch in in_batches(list(numbers), 5000):
                    reducer.feed(*(event for number in batch for event in story(number)))
                measured.append(dict(costs(client, store)))
    for name, cost in measured[1].items():
        report(name, cost / measured[0][name], f"x that with {SMALL:,}", at_most=2, note=f"{1000 * cost:.1f} ms")


if __name__ == "__main__":
    main()
