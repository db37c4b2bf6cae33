"""One reducer, from stream to stored state, against the floor of the same run: python -m tests.benchmarks.reducer

The floor is XREADGROUP, `json.loads` and XACK over the same entries. Both costs are CPU time, Redis's included, which
is what either takes on a quiet machine. Every event names a dispatch and its session, and they come in turn from all
live sessions, each at two events in 20 s by their own times. The reducer has a process of its own, so its memory shows.
"""

import json
import multiprocessing
import random
import statistics
import time
from contextlib import closing
from itertools import count

import psutil

from roundsman.core.events.calls import describe_call
from roundsman.core.events.intake import export_event
from roundsman.core.events.records import Event, Metrics
from roundsman.settings import Retention, Settings
from roundsman.store.connection import Store
from roundsman.store.fleet.fleet_state import in_batches
from roundsman.store.keys import SHARDS
from roundsman.store.log import streams
from roundsman.supervisor.reducer.process import Reducer
from tests.support.figures import medians, own_redis, redis_cpu, report

ROUNDS = 7
EVENTS_A_ROUND = 80_000
REPEATED, OUT_OF_ORDER = 0.01, 0.02
TURN = [
    *["tool.started", "tool.completed"] * 3,
    *["activity", "file.changed", "tool.started", "tool.completed", "tool.started", "tool.failed", "activity"],
    *["tool.started", "tool.completed", "tool.started", "tool.completed", "activity", "cost.incurred"],
    "dispatch.progressed",
]
"""What each session goes through, again and again: 70% tool calls, 15% activity, and 5% each of the rest."""
TOOLS = [("Read", "file_path"), ("Edit", "file_path"), ("Grep", "pattern"), ("Bash", "command")]


class Fleet:
    def __init__(self, size, start):
        self.size, self.start, self.random, self.numbers = size, start, random.Random(1), count()
        self.calls = [
            (
                tool,
                describe_call(tool, given),
                describe_call(tool, given, f"result {'abcdefg'[n % 7] * n}", finished=True),
            )
            for n, (tool, field) in enumerate(TOOLS * 50)
            for given in [{field: f"src/package/{'xyz'[n % 3] * (n % 11 + 1)}/module_{n}.py"}]
        ]

    def take(self, amount):
        events = [self._event(next(self.numbers)) for _ in range(amount)]
        for index in self.random.sample(range(amount - self.size), int(amount * OUT_OF_ORDER)):
            events[index], events[index + self.size] = events[index + self.size], events[index]
        for index in self.random.sample(range(amount), int(amount * REPEATED)):
            events.insert(index, events[index])
        return events

    def _event(self, number):
        step, member = divmod(number, self.size)
        ts = self.start + 10 * number / self.size
        ids = {"dispatch_id": f"{member:08x}-5b1c-4f0e-9a77-0c3d2e1f4a6b", "session_id": f"session-{member:028x}"}
        common = {"event_id": f"{self.random.getrandbits(128):032x}", "ts": ts, "received_at": ts, **ids}
        if step == 0:
            return Event(**common, kind="dispatch.spawned", ledger=True, task="agents.fix", runtime="celery", node="n1")
        place = step + member
        kind = TURN[place % len(TURN)]
        if kind.startswith("tool."):
            call = place - (kind != "tool.started")
            tool, started, ended = self.calls[(call * 7 + member) % len(self.calls)]
            shown = started if kind == "tool.started" else ended
            return Event(**common, kind=kind, tool_name=tool, tool_use_id=f"call-{call}", call=shown)
        own = {
            "file.changed": {"paths": [f"src/package/module_{place % 9}.py"]},
            "cost.incurred": {"metrics": Metrics(cost_usd=0.02)},
            "dispatch.progressed": {"name": f"step {step}"},
        }
        return Event(**common, kind=kind, **own.get(kind, {}))


def serve(settings, orders):
    """Fold for as long as there is something to fold, and then for the seconds that each order names."""
    reducer = Reducer(lambda: settings)
    while (idle := orders.recv()) is not None:
        began, end = time.process_time(), time.monotonic() + idle
        while reducer.step(0.25 if idle else 0) or time.monotonic() < end:
            pass
        orders.send(time.process_time() - began)
    reducer.close()


def floor(store, keys):
    began, entries = time.process_time() + redis_cpu(store.redis), 0
    for key in keys:
        while reply := store.redis.xreadgroup("floor", "floor", {key: ">"}, count=1000):
            for _, fields in reply[0][1]:
                json.loads(fields[b"data"])
            entries += store.redis.xack(key, "floor", *(entry_id for entry_id, _ in reply[0][1]))
    return (time.process_time() + redis_cpu(store.redis) - began) / entries, entries


class Bench:
    def __init__(self, size, server):
        self.store = Store(Settings(redis_url=server.url, retention=Retention(max_events=10**7)), timeout=60)
        self.fleet = Fleet(size, self.store.now())
        self.orders, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(self.store.settings, theirs))
        self.process.start()

    def fold(self, idle=0):
        began = redis_cpu(self.store.redis)
        self.orders.send(idle)
        own = self.orders.recv()
        return own if idle else own + redis_cpu(self.store.redis) - began

    def feed(self, amount):
        for events in in_batches(self.fleet.take(amount), 5000):
            streams.append(self.store, events)

    def warm_up(self):
        self.feed(EVENTS_A_ROUND)
        self.fold()
        for shard in range(SHARDS):
            self.store.redis.xgroup_create(self.store.keys.events(shard), "floor", "$")

    def round(self):
        """The reducer's speed as a share of the floor's, and its microseconds for one entry."""
        self.feed(EVENTS_A_ROUND)
        least, entries = floor(self.store, map(self.store.keys.events, range(SHARDS)))
        cost = self.fold() / entries
        return least / cost, 1e6 * cost

    def inbox_round(self):
        """As `round`, for raw events, whose input and output the reducer has to redact and fingerprint first."""
        pipe = self.store.redis.pipeline(transaction=False)
        pipe.xgroup_destroy(self.store.keys.inbox, "floor").xgroup_create(self.store.keys.inbox, "floor", "$")
        for number, event in enumerate(self.fleet.take(EVENTS_A_ROUND // 8)):
            raw = export_event(event)
            if raw.pop("call", None):
                raw["input"] = (
                    f"pytest -q tests/test_{number}.py" if event.tool_name == "Bash" else f"src/m_{number}.py"
                )
                raw["output"] = None if event.kind == "tool.started" else f"{number} passed in 1.2s"
            pipe.xadd(self.store.keys.inbox, {"data": json.dumps(raw)})
        pipe.execute()
        least, entries = floor(self.store, [self.store.keys.inbox])
        cost = self.fold() / entries
        return least / cost, 1e6 * cost

    def stored_kilobytes(self):
        """For each dispatch and for each session, besides the streams."""
        client, sizes = self.store.redis, [0, 0]
        for key in client.scan_iter():
            if client.type(key) != b"stream":
                sizes[b"sessions" in key] += client.memory_usage(key, samples=0) / self.fleet.size / 1000
        return sizes

    def close(self):
        self.orders.send(None)
        self.process.join()
        self.store.close()


def measure(small, large):
    small.warm_up()
    large.warm_up()
    rounds = [(small.round(), large.round()) for _ in range(ROUNDS)]
    for bench, results in zip((small, large), zip(*rounds, strict=True), strict=True):
        report_share(f"from a shard, {bench.fleet.size:,} live sessions", results, at_least=0.35)
    slowdown = statistics.median(many[1] / few[1] for few, many in rounds)
    report("slowdown from 1,000 to 10,000 sessions", slowdown, "x", at_most=1.25)
    dispatch, session = small.stored_kilobytes()
    report("Redis, after 100 minutes' events", dispatch, "kB a dispatch", at_most=6, note=f"{session:.1f} kB a session")
    report_share("raw events through the inbox", [small.inbox_round() for _ in range(ROUNDS)], at_least=0.25)
    resident = psutil.Process(large.process.pid).memory_info().rss
    report("reducer with 10,000 live dispatches and sessions", resident / 1e6, "MB", at_most=200)
    large.fold(idle=4)
    report("idle reducer", 100 * large.fold(idle=10) / 10, "% of a core", at_most=0.3)


def report_share(name, rounds, *, at_least):
    share, microseconds = medians(rounds)
    report(name, share, "of the floor", at_least=at_least, note=f"{microseconds:.1f} µs an entry")


def main():
    with (
        own_redis() as one,
        own_redis() as other,
        closing(Bench(1000, one)) as small,
        closing(Bench(10_000, other)) as large,
    ):
        measure(small, large)


if __name__ == "__main__":
    main()
