"""What reporting and `durable` add to one step of an agent, on a real node: ops/bench frameworks

A step is one model call and one tool call, with 1 KB of output. One pool process runs each agent in turn unreported,
reported and durable. A figure is the difference between the quickest runs of two ways, since noise only ever adds.
"""

from contextlib import ExitStack, closing

from tests.support.figures import own_redis, report
from tests.support.fleet import Fleet, Site
from tests.support.waiting import until

FRAMEWORKS = ("LangGraph", "Pydantic AI", "OpenAI Agents SDK")
ROUNDS = {20: 20, 200: 3}
"""By the steps of a run."""
WAYS = {"bare": ("unreported", False), "reporting": ("reported", False), "durable": ("reported", True)}
TARGETS = {"reporting": 1, "durable": 3}


def quickest(fleet, framework, steps):
    """For each way, the milliseconds of a step by the clock and of the task's CPU."""
    times = {way: [] for way in WAYS}
    for _ in range(ROUNDS[steps]):
        for way, (task, durable) in WAYS.items():
            times[way].append(fleet.result(fleet.send(task, framework, steps, durable), 300))
    return {way: [1000 * min(figures) for figures in zip(*each, strict=True)] for way, each in times.items()}


def main():
    with ExitStack() as stack:
        redis = stack.enter_context(own_redis())
        site = stack.enter_context(closing(Site(redis.folder, redis, "")))
        fleet = stack.enter_context(closing(Fleet(site, redis.folder)))
        node = fleet.node("prefork", 1, app="tests.benchmarks.frameworks_app", wait=False)
        until(lambda: " ready." in node.output(), "the node to start", 180)
        for framework in FRAMEWORKS:
            for steps in ROUNDS:
                took = quickest(fleet, framework, steps)
                for way, target in TARGETS.items():
                    added, cpu = (ours - bare for ours, bare in zip(took[way], took["bare"], strict=True))
                    note = f"{cpu:.2f} ms of the task's CPU; the library's own step takes {took['bare'][0]:.1f} ms"
                    report(f"{framework}, {steps} steps, {way}", added, "ms", at_most=target, note=note)
        assert "Roundsman" not in node.output(), node.output()


if __name__ == "__main__":
    main()
