"""The fleet of a chaos run, and all that can be done to it. Every signal goes to a process that descends from ours."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

import psutil
from celery import chain, group, signals
from kombu.exceptions import OperationalError
from redis import RedisError

from roundsman.store.log.listening import listening
from tests.chaos.evidence import stamp
from tests.chaos.plan import BUDGET, HEARTBEAT_TIMEOUT, QUEUE_TIMEOUT
from tests.support.fleet import Fleet, Site, is_running, never_subscribe
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.waiting import until

SLOTS = 8
VISIBILITY_TIMEOUT = 20
SETTINGS = f"""
[defaults]
heartbeat_timeout = {HEARTBEAT_TIMEOUT}
start_timeout = 5
queue_timeout = {QUEUE_TIMEOUT}
compact_timeout = 5
max_requeues = {BUDGET}
backoff = 0.2
[brake]
minimum = 1000  # its trials are free, and the checker could not count the budget
"""
# Redis writes the file before it replies. Waiting for the disk too would matter only if the machine went down.
_APPEND_ONLY = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0")


@dataclass
class Blow:
    """A fault as it happened."""

    target: str
    kind: str
    began: float
    ended: float = float("inf")


class Line(Proxy):
    """One node's way to the ledger, which can be cut."""

    def __init__(self, server):
        super().__init__(server)
        self._open, self._cut = set(), False

    @contextmanager
    def cut(self):
        self._cut = True
        for client in list(self._open):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        yield
        self._cut = False

    def _serve(self, client):
        self._open.add(client)
        client.close() if self._cut else super()._serve(client)
        self._open.discard(client)


class Stage:
    def __init__(self, folder, plan, *, fenced=True, one_redis=False):
        self.folder, self.plan, self.blows = folder, plan, []
        self._fenced, self._running, self._lines, self._serial = fenced, {}, {}, count(1)
        for name in ("runs", "ledger", "broker"):
            (folder / name).mkdir(parents=True)
        self.ledger = RedisServer(folder / "ledger", *_APPEND_ONLY).start()
        self.broker = self.ledger if one_redis else RedisServer(folder / "broker", *_APPEND_ONLY).start()
        self._locks = {name: threading.Lock() for name in (*plan.nodes, *plan.supervisor, self.ledger, self.broker)}
        self.site = Site(folder, self.ledger, SETTINGS, broker_url=self.broker.url, backend_url=self.broker.url)
        self.site.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.site.env["CHAOS_FOLDER"] = str(folder)
        self.fleet = Fleet(self.site, folder)
        self.fleet.install_in_sender()
        signals.before_task_publish.connect(stamp)
        self.queues = (self.fleet.queue, f"{self.fleet.queue}-tame")

    def open(self):
        for name in self.plan.nodes:
            self._lines[name] = Line(self.ledger).__enter__()
        for name in (*self.plan.supervisor, *self.plan.nodes):
            self.start(name)
        until(lambda: all(" ready." in node.output() for node in self.fleet.nodes), "the nodes to start", 120)
        until(lambda: listening(self.site.store).gap_since is None, "the reducer to listen", 120)

    def perform(self):
        """Send the work and deal the faults, each at its time."""
        began = time.monotonic()

        def in_turn(act, items):
            for item in items:
                time.sleep(max(0.0, began + item.at - time.monotonic()))
                act(item)

        with ThreadPoolExecutor(len(self._locks) + 2) as pool:
            jobs = [pool.submit(in_turn, self._send, self.plan.canvases)]
            for target in {fault.target for fault in self.plan.faults}:
                jobs.append(pool.submit(in_turn, self._deal, [f for f in self.plan.faults if f.target == target]))
            while not all(job.done() for job in jobs):
                self.keep_house()
                time.sleep(0.5)
        for job in jobs:
            job.result()

    def keep_house(self):
        """What a service manager does; and what the broker's visibility timeout does, which kombu is slow to apply."""
        for name in list(self._running):
            if self._locks[name].acquire(blocking=False):
                if self._running[name].popen.poll() is not None:
                    self.blows.append(Blow(name, "exited by itself", time.time() - 2, time.time()))
                    self.start(name)
                self._locks[name].release()
        self._redeliver(VISIBILITY_TIMEOUT)

    def shut_down(self, *names):
        """In good order. The names of those that would not go."""
        for name in names:
            self._running[name].signal(signal.SIGTERM)
        with suppress(AssertionError):
            until(lambda: all(self._running[name].popen.poll() is not None for name in names), timeout=30)
        return [name for name in names if self._running.pop(name).popen.poll() is None]

    def processes(self, name=None):
        """All that descend from this stage's, or from those of one name, wherever they have been adopted since."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                ours = variables.get("CHAOS_FOLDER") == str(self.folder) and name in (None, variables.get("CHAOS_NAME"))
                if ours and is_running(process.pid):
                    found.append(process)
        return found

    def close(self):
        self._kill_machine(None)
        for process in self.site.processes:
            process.popen.wait()
        self.fleet.app.close()
        self.site.close()
        for line in self._lines.values():
            line.__exit__()
        for server in {self.ledger, self.broker}:
            server.kill()

    def start(self, name):
        env = {"CHAOS_NAME": name}
        if part := self.plan.supervisor.get(name):
            process = self.site.start(f"{name}-{next(self._serial)}", "roundsman", "up", "--only", part, env=env)
        else:
            env |= {"ROUNDSMAN_REDIS_URL": self._lines[name].url, "CHAOS_UNFENCED": "" if self._fenced else "1"}
            pool = self.plan.nodes[name]
            # A thread can be neither stopped nor killed alone, so that pool gets only work that behaves.
            queues = ",".join(self.queues if pool == "prefork" else self.queues[1:])
            options = ("-Q", queues, "--prefetch-multiplier", "2", "-n", f"{name}-{next(self._serial)}@chaos")
            process = self.fleet.node(pool, SLOTS, *options, app="tests.chaos.app", env=env, wait=False)
        self._running[name] = process

    def _send(self, canvas):
        def signature(dispatch):
            name = dispatch.task + (".quiet" if dispatch.behaviour == "quiet" else "")
            queue = self.queues[0] if dispatch.times else self.queues[1]
            return self.fleet.task(name, **dispatch.script).set(task_id=dispatch.id, queue=queue)

        steps = [group(map(signature, stage)) if stage[1:] else signature(stage[0]) for stage in canvas.stages]
        work = chain(*steps) if steps[1:] else steps[0].on_error(self.fleet.task("errback"))
        never_subscribe(self.fleet.app)  # Each thread has a backend of its own.
        # What could not be sent would have no waiter.
        with self._locks[self.broker]:
            work.apply_async()

    def _deal(self, fault):
        server = {"ledger": self.ledger, "broker": self.broker}.get(fault.target)
        with self._locks[server or fault.target]:
            blow = Blow("ledger" if server is self.ledger else fault.target, fault.kind, time.time())
            self.blows.append(blow)
            with self._server_fault(server, fault.kind) if server else self._process_fault(fault.target, fault.kind):
                time.sleep(fault.seconds)
            blow.ended = time.time()

    @contextmanager
    def _server_fault(self, server, kind):
        harm, heal = (server.kill, server.start) if kind == "kill" else (server.freeze, server.thaw)
        harm()
        yield
        heal()

    @contextmanager
    def _process_fault(self, name, kind):
        if kind == "cut off":
            with self._lines[name].cut():
                yield
            return
        self._harm(name, kind)
        yield
        process = self._running[name]
        if kind == "freeze, sidecar wakes last":
            _signal_group(process, signal.SIGCONT)
            time.sleep(1.5)
        if kind == "freeze and kill":
            self._kill_machine(name)
        elif kind.startswith("freeze"):
            _signal(self.processes(name), signal.SIGCONT)
        elif kind == "restart":
            # As a rollout does, once its grace period is over.
            _signal_group(process, signal.SIGKILL)
        if kind in ("kill", "kill worker", "kill main", "freeze and kill", "restart"):
            process.popen.wait()
            self.start(name)

    def _harm(self, name, kind):
        process = self._running[name]
        match kind:
            case "kill":
                self._kill_machine(name)
            case "kill worker":
                _signal_group(process, signal.SIGKILL)
            case "kill main":
                process.signal(signal.SIGKILL)
            case "kill sidecar":
                _signal(filter(_is_sidecar, self.processes(name)), signal.SIGKILL)
            case "restart":
                process.signal(signal.SIGTERM)
            case "freeze worker":
                _signal_group(process, signal.SIGSTOP)
            case "redeliver":
                self._redeliver(0)
            case _:
                _signal(self.processes(name), signal.SIGSTOP)

    def _kill_machine(self, name):
        while doomed := self.processes(name):
            _signal(doomed, signal.SIGSTOP)
            _signal(doomed, signal.SIGKILL)

    def _redeliver(self, older_than):
        if self._locks[self.broker].acquire(timeout=0.2):
            with suppress(RedisError, OperationalError), self.fleet.app.connection_for_write() as connection:
                for tag in self.broker.client.zrangebyscore("unacked_index", 0, time.time() - older_than):
                    connection.default_channel.qos.restore_by_tag(tag)
            self._locks[self.broker].release()


def _is_sidecar(process):
    with suppress(psutil.Error):
        return "roundsman.node.sidecar" in process.cmdline()
    return False


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _signal_group(process, number):
    if process.popen.poll() is None:
        os.killpg(process.pid, number)
