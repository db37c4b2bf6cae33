"""What reporting and `durable` add to one step of an agent, on a real node: ops/bench frameworks

A step is one model call and one tool call, with 1 KB of output. Each figure is the difference between the quickest of
several runs and the quickest on a node whose adapters are not loaded, since noise only ever adds.
"""

from contextlib import closing

from tests.support.figures import own_redis, report
from tests.support.fleet import Fleet, Site
from tests.support.waiting import until

FRAMEWORKS = ("LangGraph", "Pydantic AI", "OpenAI Agents SDK")
ROUNDS = {20: 15, 200: 2}
"""By the steps of a run."""
WAYS = {
    "bare": ("unreported", "bare", False),
    "reporting": ("reported", "ours", False),
    "durable": ("reported", "ours", True),
}


def quickest(fleet, framework, steps):
    times = {way: [] for way in WAYS}
    for _ in range(ROUNDS[steps]):
        for way, (task, queue, durable) in WAYS.items():
            times[way].append(fleet.result(fleet.task(task, framework, steps, durable).apply_async(queue=queue), 300))
    return {way: [1000 * min(figures) for figures in zip(*each, strict=True)] for way, each in times.items()}


def main():
    with (
        own_redis() as redis,
        closing(Site(redis.folder, redis, "")) as site,
        closing(Fleet(site, redis.folder)) as fleet,
    ):
        app = "tests.benchmarks.frameworks_app"
        nodes = [fleet.node("prefork", 1, "-Q", queue, app=app, wait=False) for queue in ("bare", "ours")]
        until(lambda: all(" ready." in node.output() for node in nodes), "the nodes to start", 180)
        for framework in FRAMEWORKS:
            for steps in ROUNDS:
                took = quickest(fleet, framework, steps)
                for way, target in (("reporting", 1), ("durable", 3)):
                    added, cpu = (ours - bare for ours, bare in zip(took[way], took["bare"], strict=True))
                    note = f"{cpu:.2f} ms of the task's CPU; the library's own step takes {took['bare'][0]:.1f} ms"
                    report(f"{framework}, {steps} steps, {way}", added, "ms", at_most=target, note=note)
        assert "Roundsman" not in nodes[1].output(), nodes[1].output()


if __name__ == "__main__":
    main()
