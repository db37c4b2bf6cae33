"""One prefork worker of two processes on a Redis of its own, and a quick way to fill its queue with no-ops."""

import json
import time
from collections import Counter
from contextlib import closing
from uuid import uuid4

from tests.support.figures import own_redis, redis_cpu
from tests.support.fleet import Fleet, Site
from tests.support.reducers import wait_until_folded

BARE = "bare"


class NoopFleet:
    """`mode` is "bare", "pings", or Roundsman's own. In mode "recover" the supervisor runs too."""

    def __init__(self, stack, mode, *redis_options, results=True, settings=""):
        server = stack.enter_context(own_redis(*redis_options))
        self.site = site = stack.enter_context(closing(Site(server.folder, server, settings)))
        if mode == "recover":
            site.up()
        self.fleet, self.redis = Fleet(site, server.folder), server.client
        conf = {"task_default_queue": self.fleet.queue}
        env = {"BENCH_MODE": mode, "FLEET_CONF": json.dumps(conf), "FLEET_FOLDER": str(server.folder)}
        command = ["celery", "-A", "tests.benchmarks.noop_app", "worker", "-c", "2", "--without-mingle"]
        self.node = site.start("node", *command, env=env)
        self.fleet.result(self.fleet.send("noop"))
        self._with_result, self._usual = self._sample(False), self._sample(not results)

    def _sample(self, ignore_result):
        task_id = self.fleet.task("noop").apply_async(queue="sample", ignore_result=ignore_result).id
        message = self.redis.lpop("sample").replace('"sample"', f'"{self.fleet.queue}"')
        return message, task_id, json.loads(message)["properties"]["delivery_tag"]

    def messages(self, count):
        """And the id of the last, whose result is stored in any case."""
        samples, made = [*[self._usual] * (count - 1), self._with_result], []
        for message, sample_id, tag in samples:
            made.append(message.replace(sample_id, task_id := str(uuid4())).replace(tag, str(uuid4())))
        return made, task_id

    def drain(self, count):
        """Seconds from a full queue to the last result."""
        messages, last = self.messages(count)
        self.redis.lpush("filled", *messages)
        began = time.perf_counter()
        self.redis.rename("filled", self.fleet.queue)
        while not self.redis.exists(f"celery-task-meta-{last}"):
            assert time.perf_counter() - began < 120, "the queue did not drain"
            time.sleep(0.005)
        return time.perf_counter() - began

    def wait_until_folded(self):
        if self.site.supervisor:
            wait_until_folded(self.site.store)

    def cpu_by_part(self):
        used, supervisor = Counter(Redis=redis_cpu(self.redis)), self.site.supervisor
        for process in self.node.family():
            if process.is_running():
                part = "sidecar" if "sidecar" in process.cmdline()[-1] else "pool"
                used["main process" if process.pid == self.node.pid else part] += sum(process.cpu_times()[:2])
        for process in supervisor.family() if supervisor else ():
            used["supervisor"] += sum(process.cpu_times()[:2])
        return used
