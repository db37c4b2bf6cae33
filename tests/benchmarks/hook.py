"""How long the hook holds an agent up: `python -m tests.benchmarks.hook`."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from tests.support.figures import medians, own_redis, report
from tests.support.servers import free_port

TARGET_MS = 60
RUNS = 25


def payload(output):
    call = {"tool_name": "Bash", "tool_input": {"command": "pytest -q"}, "tool_response": {"stdout": output}}
    return json.dumps({"session_id": "s1", "hook_event_name": "PostToolUse", "tool_use_id": "t1", **call}).encode()


def milliseconds(command, given, env):
    """By the clock, and in CPU time, which a busy machine distorts less."""
    start, spent = time.perf_counter(), children_cpu()
    subprocess.run(command, input=given, env=os.environ | env, check=True, stderr=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - start), 1000 * (children_cpu() - spent)


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    hook = [str(Path(sys.executable).with_name("roundsman-hook")), "claude"]
    with own_redis() as server:
        config = server.folder / "roundsman.toml"
        config.write_text(f'redis_url = "{server.url}"\n')
        here, away = {"ROUNDSMAN_REDIS_URL": server.url}, {"ROUNDSMAN_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
        # An installed package has its bytecode; a checkout may not.
        os.environ.update(PYTHONPYCACHEPREFIX=str(server.folder), PYTHONDONTWRITEBYTECODE="")
        small = payload("3 passed in 0.12s")
        cases = {
            "bare Python": ([sys.executable, "-c", "pass"], b"", {}),
            "a tool call": (hook, small, here),
            "settings from a file": ([*hook, "--config", str(config)], small, {}),
            "30 kB of output": (hook, payload("tests/test_x.py::test_y PASSED 0.01s\n" * 800), here),
            "Redis away": (hook, small, away),
        }
        # In turns, so that a busy moment falls on every case alike.
        rounds = [[milliseconds(*case) for case in cases.values()] for _ in range(RUNS)]
        assert server.client.xlen("roundsman:inbox") == 3 * RUNS
    taken = [medians(runs) for runs in zip(*rounds, strict=True)]
    for name, (wall, cpu) in zip(cases, taken, strict=True):
        report(name, wall, "ms", at_most=TARGET_MS, note=f"{cpu:.0f} ms of CPU, {cpu / taken[0][1]:.1f} x bare Python")


if __name__ == "__main__":
    main()
