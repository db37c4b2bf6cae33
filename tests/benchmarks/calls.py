"""The cost of describing calls, redacting text and following loops: python -m tests.benchmarks.calls"""

import json
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from roundsman.core.events.calls import describe_call
from roundsman.core.events.records import Event
from roundsman.core.events.redaction import redact
from roundsman.core.rules.loops import Trail, find_loop, follow
from tests.support.figures import cpu_time, medians, report

ROUNDS = 5
HOSTILE = [
    "a", "A", "A=", "1", "1s", " ", "\n", "'", '"', '\\"', "://", "://a:", "://a:@", "-p ", "-u a", "-u '", "token",
    "token:", "token ", "'token: ", "token: |\n ", "eyJ", "sk-", "aB3", "Bearer ", "-----BEGIN PRIVATE KEY", "/tmp/",
    "pid ", "<<A ", "echo ", "sudo ", "a:", "#",
]  # fmt: skip


cost = partial(cpu_time, rounds=ROUNDS)


def compare(name, seconds, baseline, against, target):
    report(name, seconds / baseline, f"x {against}", at_most=target, note=f"{seconds * 1e6:,.1f} µs")


def filled(piece, size):
    return piece * (size // len(piece))


def following():
    events = []
    for index in range(1000):
        given = {"command": f"sed -n {index}p src/app.py"}
        common = {"event_id": "e", "ts": index, "tool_name": "Bash", "tool_use_id": f"call-{index}"}
        events.append(Event(kind="tool.started", call=describe_call("Bash", given), **common))
        events.append(Event(kind="tool.completed", call=describe_call("Bash", given, "x", finished=True), **common))
    line = json.dumps({**common, "kind": "tool.completed", "call": events[-1].call})
    parsing = cost(lambda: json.loads(line), times=2000)
    trail = Trail()
    each = cost(lambda: [follow(trail, event) for event in events]) / len(events)
    compare("follow", each, parsing, "json.loads of the event", 1)
    compare(
        "find_loop, no loop", cost(lambda: find_loop(trail, 3600), times=2000), parsing, "json.loads of the event", 0.25
    )


def describing():
    given = {"command": "cd app && uv run pytest -q tests/test_api.py"}
    output = "tests/test_api.py::test_get FAILED in 0.12s\n" * 25
    small = cost(lambda: describe_call("Bash", given, output, finished=True), times=50)
    compare(
        "describe_call, 1 KB", small, cost(lambda: json.dumps([given, output]), times=2000), "json.dumps of it", 150
    )
    large, huge = (filled(output, size) for size in (10**6, 10**8))
    baseline = cost(lambda: describe_call("Bash", given, large, finished=True))
    compare(
        "describe_call, 100 MB", cost(lambda: describe_call("Bash", given, huge, finished=True)), baseline, "1 MB", 2
    )


def growth(name, work, size):
    """The hostile text whose cost grows most when it is made four times as long."""
    pairs = {
        piece: [cost(lambda text=filled(piece, each): work(text), rounds=3) for each in (size // 4, size)]  # noqa: B008
        for piece in HOSTILE
    }
    worst = max(pairs, key=lambda piece: pairs[piece][1] / pairs[piece][0])
    compare(f"{name}, {size:,} characters of {worst!r}", pairs[worst][1], pairs[worst][0], "a quarter of it", 8)


def starting():
    """What a hook pays once: importing, and compiling the patterns that an ordinary call needs."""
    script = (
        "from time import process_time as now; import json, typing, roundsman.core; a = now();"
        "from roundsman.core.events.calls import describe_call; b = now();"
        "describe_call('Bash', {'command': 'cd app && pytest -q'}, '1 failed in 3s', finished=True);"
        "print(json.dumps([a, b - a, now() - b]))"
    )
    # An installed package has its bytecode, which the first run writes.
    with TemporaryDirectory() as cache:
        command = [sys.executable, "-I", "-X", f"pycache_prefix={cache}", "-c", script]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(ROUNDS + 1)]
    python, importing, first = medians(runs[1:])
    compare("import", importing, python, "starting Python with json", 0.5)
    compare("first call", first, python, "starting Python with json", 0.5)


if __name__ == "__main__":
    following()
    describing()
    starting()
    growth("redact", redact, 100_000)
    growth("describe_call", lambda text: describe_call("bash", text, text, finished=True), 8000)
