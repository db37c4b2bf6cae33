"""What the benchmarks share: taking a cost, and printing a figure beside its target."""

import os
import platform
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.support.servers import RedisServer


def report(name, figure, unit="", *, at_most=None, at_least=None, note=None):
    line = f"{name}: {_rounded(figure)}{unit if unit.startswith('%') else f' {unit}'}".rstrip()
    if note:
        line += f" ({note})"
    if at_most is not None:
        line += f"; target at most {at_most:g}: {'met' if figure <= at_most else 'MISSED'}"
    if at_least is not None:
        line += f"; target at least {at_least:g}: {'met' if figure >= at_least else 'MISSED'}"
    print(line, flush=True)


def _rounded(figure):
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def cpu_time(work, *, times=1, rounds=1):
    """Seconds of this process's CPU for one run of `work`, as the median of the rounds."""
    samples = []
    for _ in range(rounds):
        began = time.process_time()
        for _ in range(times):
            work()
        samples.append((time.process_time() - began) / times)
    return median(samples)


def redis_cpu(client):
    used = client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def medians(rounds):
    """Of each figure, where every round gives the same ones."""
    return [median(figures) for figures in zip(*rounds, strict=True)]


@contextmanager
def own_redis(*options):
    """A server in a new folder, which the benchmark may use too."""
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder), *options).start()
        try:
            yield server
        finally:
            server.kill()


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{os.cpu_count()} cores of {model}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"


if __name__ == "__main__":
    print(describe_machine())
