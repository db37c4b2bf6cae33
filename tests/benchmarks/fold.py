"""The cost of reading, folding and replaying events, with no Redis: python -m tests.benchmarks.fold"""

import json
import statistics

from roundsman.core.events.intake import read_event
from roundsman.core.rules.policy import Rulebook
from roundsman.core.rules.replay import replay
from roundsman.core.state import sessions
from tests.support.figures import cpu_time, report
from tests.support.logs import Log

ROUNDS = 5


def agent_log(turns):
    """One long session, which is the worst case for linearity: per turn two calls, a file change and an activity."""
    log = Log(dispatch_id="d1", session_id="s1", attempt=1)("dispatch.spawned")
    for turn in range(turns):
        path = f"src/module_{turn % 40}.py"
        log.tool("Read", {"file_path": path}, f"def step_{turn}(): ...")("file.changed", paths=[path])
        log.tool("Bash", {"command": f"pytest -q -k case_{turn}"}, f"{turn} passed in 1.2s")("activity")
    return log


def each(work, items):
    return lambda: [work(item) for item in items], len(items)


def ratio(measured, baseline):
    """The median ratio of CPU time per item, and the median microseconds per item of what is measured."""

    def cost(work, count):
        return cpu_time(work) / count

    pairs = [(cost(*measured), cost(*baseline)) for _ in range(ROUNDS)]
    return statistics.median(ours / base for ours, base in pairs), 1e6 * statistics.median(ours for ours, _ in pairs)


def main():
    log = agent_log(4000)
    lines, events = log.text().splitlines(), log.events()
    plain, calls = ([line for line in lines if ('"input"' in line) == wanted] for wanted in (False, True))
    session, quarter = sessions.Session(session_id="s1"), events[: len(events) // 4]

    def replaying(part):
        return lambda: replay(part, Rulebook(), 900), len(part)

    rows = [
        ("read an event with no call", each(read_event, plain), "json.loads", each(json.loads, plain), 4),
        ("read an event with a call", each(read_event, calls), "json.loads", each(json.loads, calls), 30),
        (
            "fold an event into its session",
            each(lambda event: sessions.apply(session, event), events),
            "json.loads",
            each(json.loads, lines),
            1,
        ),
        ("replay an event", replaying(events), "the same in a log a quarter as long", replaying(quarter), 1.25),
    ]
    for name, measured, against, baseline, target in rows:
        times, microseconds = ratio(measured, baseline)
        report(name, times, f"x {against}", at_most=target, note=f"{microseconds:.1f} µs")


if __name__ == "__main__":
    main()
