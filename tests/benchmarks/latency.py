"""How long after a 2 s timeout the next attempt is running, beside Temporal: python -m tests.benchmarks.latency

Each side has two workers, and a task that gives one sign of life and then sleeps. Either that is the hang, or its
whole node is then killed. The delay runs from the last sign of life to the first line of the next attempt, less the
timeout. Temporal is its dev server on loopback, with the shortest retry interval. The sides take turns.
"""

import asyncio
import os
import random
import shutil
import signal
import socket
import time
from contextlib import closing
from importlib.util import find_spec
from statistics import median
from uuid import uuid4

from celery import Celery

from roundsman.store.ledger.rows import read_row
from tests.support.figures import report
from tests.support.fleet import Process
from tests.support.servers import free_port
from tests.support.timed_notes import TIMEOUT, noted
from tests.support.usage import supervised_site
from tests.support.waiting import until

ROUNDS = 7
TARGET = 0.33


class Side:
    """Subclasses say how a worker is started and how work is sent."""

    def __init__(self, site):
        self.site, self._workers = site, {}

    def hung_task(self):
        path, _, heard = self._begin("hangs")
        return noted(path, 2)[1] - heard - TIMEOUT

    def killed_node(self):
        path, group, began = self._begin("is_killed")
        time.sleep(random.uniform(0.3, 0.7))
        self._workers.pop(group).kill()
        heard = self.last_heartbeat(path) or began
        return noted(path, 2)[1] - heard - TIMEOUT

    def last_heartbeat(self, path):
        """None where the task's one sign of life was the last."""

    def _begin(self, task):
        while len(self._workers) < 2:
            worker = self.site.start(f"worker-{uuid4().hex}", *self.worker_command())
            until(lambda worker=worker: " ready." in worker.output(), "a worker to start")
            self._workers[worker.pid] = worker
        # So that no round keeps in step with a timer of the side's own.
        time.sleep(random.uniform(0.5, 1.5))
        path = self.site.folder / uuid4().hex
        self.send(task, path)
        return path, *noted(path, 1)


class Roundsman(Side):
    def worker_command(self):
        options = ["-n", uuid4().hex, "-c", "2", "-l", "INFO", "--without-mingle", "--without-gossip"]
        return "celery", "-A", "tests.support.timed_tasks", "worker", *options

    def send(self, task, path):
        with Celery(broker=self.site.broker_url, set_as_current=False) as app:
            app.send_task(task, [str(path)], task_id=path.name, queue="timed")

    def last_heartbeat(self, path):
        return read_row(self.site.store, path.name).beat

    def killed_worker(self):
        """From the kill, since the sidecar lives to tell of it and no timeout has to pass."""
        path, group, _ = self._begin("is_killed")
        time.sleep(random.uniform(0.3, 0.7))
        worker = self._workers.pop(group)
        worker.family()
        killed = time.time()
        os.killpg(group, signal.SIGKILL)
        return noted(path, 2)[1] - killed


class Temporal(Side):
    def __init__(self, site):
        super().__init__(site)
        port = free_port()
        self._address = f"127.0.0.1:{port}"
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        environment = site.env | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        site.processes.append(Process(command, environment, site.folder / "temporal.log"))
        until(lambda: _listens(port), "Temporal to start")

    def worker_command(self):
        return "tests.support.temporal_peer", self._address

    def send(self, task, path):
        from tests.support import temporal_peer

        asyncio.run(temporal_peer.send(self._address, str(path)))


def _listens(port):
    with closing(socket.socket()) as caller:
        return caller.connect_ex(("127.0.0.1", port)) == 0


def spread(delays):
    return f"{min(delays):.2f} to {max(delays):.2f} s in {len(delays)} rounds"


def main():
    with supervised_site() as site:
        sides = [Roundsman(site)]
        if shutil.which("temporal") and find_spec("temporalio"):
            sides.append(Temporal(site))
        else:
            print(
                "Temporal is skipped: it needs `temporal` on PATH and the temporalio package, which ops/bench installs"
            )
        for name, fault in (("hung task", Side.hung_task), ("killed node", Side.killed_node)):
            ours, *peers = zip(*([fault(side) for side in sides] for _ in range(ROUNDS)), strict=True)
            report(f"{name}, past the timeout", median(ours), "s", note=spread(ours))
            for theirs in peers:
                report("  Temporal", median(theirs), "s", note=spread(theirs))
                report("  ours", median(ours) / median(theirs), "of Temporal's", at_most=TARGET)
        delays = [sides[0].killed_worker() for _ in range(ROUNDS)]
        report("killed worker whose sidecar lives, from the kill", median(delays), "s", note=spread(delays))


if __name__ == "__main__":
    main()
