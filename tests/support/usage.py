"""A supervisor with default settings on a Redis of its own, and what the two use."""

import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from tests.support.figures import own_redis, redis_cpu
from tests.support.fleet import Site


class Usage(NamedTuple):
    parts: dict[str, float]
    """Percent of a core, for each of the supervisor's processes."""
    redis: float

    @property
    def ours(self):
        return sum(self.parts.values())

    def by_part(self):
        return ", ".join(f"{name} {share:.2f}" for name, share in sorted(self.parts.items()))


@contextmanager
def supervised_site():
    with own_redis() as server, closing(Site(server.folder, server, settings="")) as site:
        site.up()
        yield site


def usage_over(site, seconds):
    """One of the supervisor's processes that ends meanwhile is an error, since its restart would hide its cost."""
    processes = {_part_of(process): process for process in site.supervisor.family()}

    def used():
        return [*(sum(process.cpu_times()[:2]) for process in processes.values()), redis_cpu(site.store.redis)]

    began, before = time.monotonic(), used()
    time.sleep(seconds)
    *ours, redis = (100 * (new - old) / (time.monotonic() - began) for old, new in zip(before, used(), strict=True))
    return Usage(dict(zip(processes, ours, strict=True)), redis)


def median_usage(site, seconds, rounds):
    return sorted((usage_over(site, seconds) for _ in range(rounds)), key=lambda usage: usage.ours)[rounds // 2]


def resident_megabytes(site):
    """Pages that the processes share count once for each."""
    return sum(process.memory_info().rss for process in site.supervisor.family()) / 1e6


def _part_of(process):
    words = process.cmdline()
    return words[-1] if "--process" in words else "up"
