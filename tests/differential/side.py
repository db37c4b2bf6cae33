"""One of the two fleets that are compared: a Redis, two workers and, if it is installed, `roundsman up`."""

import json
import re
from contextlib import ExitStack, contextmanager

from roundsman.store.nodes.faults import read_counts
from tests.support.fleet import Fleet, Site
from tests.support.servers import RedisServer
from tests.support.waiting import until

LABEL = re.compile(r"'label': '(\d+)\.")
WORKERS, SLOTS = 2, 4
PATIENCE = 120
"""Seconds for a round to end."""
LOOKS = 4
"""How often in a row the workers must be found idle, with nothing received in between. A message that Redis has handed
over is nowhere to be seen until its worker reads the socket. After the first look nothing runs that could send one,
after the second all have been handed over, and a worker reads its sockets by the end of the third."""


class Side:
    def __init__(self, name, fleet, installed):
        self.name, self.fleet, self.installed = name, fleet, installed

    def wait_until_ready(self):
        if self.installed:
            self.fleet.site.up()
        until(self._workloads, f"the {self.name} workers to start", PATIENCE)
        if self.installed:
            until(lambda: all(map(self.fleet.heartbeat, self.fleet.nodes)), "the workers to be supervised")

    def wait_until_idle(self):
        try:
            until(self._is_idle, f"the {self.name} fleet to finish its messages", PATIENCE)
        except AssertionError as error:
            error.add_note(f"Cases with a message that is not acknowledged: {self._unacknowledged_cases()}")
            raise

    def forget_finished_chords(self):
        """Celery 5.7 marks a chord as done for five minutes. A frozen one that is sent again loses the mark only as its
        last member is sent, and a member that has ended by then is never counted."""
        redis = self.fleet.site.redis.client
        for key in redis.keys(self.fleet.app.backend.get_key_for_group("*", ".c")):
            redis.delete(key)

    def check_supervision(self):
        """A task that is left unsupervised shows no difference either, and a fault of ours leaves it so."""
        faults = read_counts(self.fleet.site.store).faults
        # Some generated headers cannot be stored, on purpose. `test_admission_fuzz.py` is for that seam.
        faults.pop("receiving", None)
        assert not faults, f"the {self.name} workers' logs have faults of ours: {faults}"
        if self.installed and self.fleet.notes("ran"):
            until(lambda: self.fleet.client.dispatches(limit=1).dispatches, "the supervisor to know of a task")

    def _unacknowledged_cases(self):
        messages = [json.loads(each)[0] for each in self.fleet.site.redis.client.hvals("unacked")]
        labels = [LABEL.search(message["headers"]["kwargsrepr"]) for message in messages]
        return sorted({int(label[1]) for label in labels if label})

    def _is_idle(self):
        self._check_processes()
        if self.fleet.site.redis.client.exists(self.fleet.queue, "unacked"):
            return False
        first = self._workloads()
        if not first or any(each["unfinished"] for each in first.values()):
            return False
        return all(self._workloads() == first for _ in range(LOOKS - 1))

    def _workloads(self):
        """By worker, or None unless all answer."""
        self._check_processes()
        replies = self.fleet.app.control.broadcast("workload", reply=True, limit=WORKERS, timeout=1)
        workloads = {name: each for reply in replies for name, each in reply.items()}
        assert not any("error" in each for each in workloads.values()), workloads
        return workloads if len(workloads) == WORKERS else None

    def _check_processes(self):
        for process in self.fleet.site.processes:
            status = process.popen.poll()
            assert status is None, f"{process.log} ends with exit status {status}:\n{process.output()[-3000:]}"


@contextmanager
def started(name, folder, *, installed):
    """Its workers are still starting, so that both sides start together."""
    folder.mkdir()
    with ExitStack() as stack:
        redis = RedisServer(folder).start()
        stack.callback(redis.kill)
        site = Site(folder, redis, settings="")
        stack.callback(site.close)
        fleet = Fleet(site, folder)
        stack.callback(fleet.close)
        env = {"FLEET_BARE": "" if installed else "yes"}
        # On a busy machine the default of 3 s could pass while Celery reads the results of a nested header.
        conf = {"result_chord_join_timeout": 30, "worker_prefetch_multiplier": 16}
        for _ in range(WORKERS):
            fleet.node("prefork", SLOTS, app="tests.differential.tasks", env=env, wait=False, **conf)
        yield Side(name, fleet, installed)
