"""A real fleet for a test: Redis, `roundsman up` and Celery workers, each a process of its own."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import psutil
from celery import Celery

import roundsman
from roundsman import Client
from roundsman.errors import UnknownDispatch
from roundsman.node.install import installed
from roundsman.settings import load_settings
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import read_rows
from roundsman.store.log.listening import listening
from roundsman.store.nodes.heartbeats import read_nodes
from roundsman.store.supervisor import presence
from roundsman.supervisor.app import App
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
QUICK = """
[defaults]
heartbeat_timeout = 3
backoff = 0.1
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def never_subscribe(app):
    """Results are polled for. A subscription does not outlive a restart of Redis, and would be left for a finalizer."""
    consumer = getattr(app.backend, "result_consumer", SimpleNamespace())
    consumer.consume_from = consumer.cancel_for = consumer.start = lambda *_, **__: None


def merged(conf, more):
    """Celery's settings, whose tables of options are joined too."""
    return conf | {name: conf.get(name, {}) | each if isinstance(each, dict) else each for name, each in more.items()}


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {as_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


class Process:
    """Leads a process group of its own, which is how a service manager or a container would signal it."""

    def __init__(self, command, env, log):
        self.log = log
        with log.open("ab") as output:
            options = {"stdout": output, "stderr": output, "stdin": subprocess.DEVNULL, "start_new_session": True}
            self.popen = subprocess.Popen(command, env=env, cwd=log.parent, **options)
        self.pid = self.popen.pid
        self._family = set()

    def family(self):
        with suppress(psutil.Error):
            if self.popen.poll() is None:
                self._family |= {psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)}
        return self._family

    def signal(self, number):
        """To the main process alone."""
        self.family()
        self.popen.send_signal(number)

    def signal_group(self, number):
        self.family()
        os.killpg(self.pid, number)

    def signal_all(self, number):
        """To every descendant too, a node's sidecar included: what befalls the whole machine."""
        for process in sorted(self.family(), key=lambda process: -process.pid):
            with suppress(psutil.Error):
                process.send_signal(number)

    def kill(self):
        self.signal_all(signal.SIGSTOP)
        self.signal_all(signal.SIGKILL)
        self.popen.wait()

    def wait(self):
        return self.popen.wait(45)

    def output(self):
        return self.log.read_text(errors="replace")


class Site:
    """One Redis, one settings file, and the supervisor's processes."""

    def __init__(
        self, folder, redis, settings=QUICK, *, broker_url=None, backend_url=None, redis_url=None, rabbit=None
    ):
        """With a `rabbit`, that is the broker, whatever `broker_url` says."""
        self.folder, self.redis, self.rabbit, self.processes = folder, redis, rabbit, []
        broker_url = rabbit.new_url() if rabbit else broker_url
        self.redis_url = redis_url or redis.url
        shared = redis_url if redis_url and redis.fleet_url == redis.url else redis.fleet_url
        self.broker_url, self.backend_url = broker_url or shared, backend_url or shared
        self.celery = merged(redis.celery, rabbit.celery if rabbit else {})
        for use_ssl, url in (("broker_use_ssl", self.broker_url), ("redis_backend_use_ssl", self.backend_url)):
            if not url.startswith("sentinel://"):
                self.celery.pop(use_ssl, None)
        if self.celery:
            # For a `celery` command that is given no app.
            (folder / "celeryconfig.py").write_text(f"globals().update({self.celery!r})")
        self.config = folder / "roundsman.toml"
        self.configure(settings)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ROUNDSMAN_")}
        self.env |= {"ROUNDSMAN_CONFIG": str(self.config), "PYTHONPATH": str(ROOT), "C_FORCE_ROOT": "1"}
        self.env["PYTHONWARNINGS"] = "ignore:You're running the worker"
        self.env |= {"FLEET_BROKER": self.broker_url, "FLEET_BACKEND": self.backend_url}
        self.store = Store(load_settings(self.config))
        self.client = Client(config=self.config)
        self.supervisor = None

    def configure(self, settings):
        fresh = self.config.with_suffix(".new")
        settings = f"celery = {as_toml(self.celery)}\n{settings}" if self.celery else settings
        fresh.write_text(f'redis_url = "{self.redis_url}"\nbroker_url = "{self.broker_url}"\n{settings}')
        fresh.replace(self.config)

    def start(self, name, *command, env=None):
        process = Process([sys.executable, "-m", *command], self.env | (env or {}), self.folder / f"{name}.log")
        self.processes.append(process)
        return process

    def up(self, only="beat,jobs,reducer"):
        began = self.store.now()
        process = self.start(f"up-{len(self.processes)}", "roundsman", "up", "--only", only)
        for part in [*only.split(","), *(["rounds"] if "jobs" in only else [])]:
            until(lambda part=part: self._present_since(part, began), f"{part} to start", 120)
        if "reducer" in only:
            until(lambda: listening(self.store).gap_since is None, "the reducer to listen")
        self.supervisor = process
        return process

    def fail_over(self, *how, **options):
        """For a cluster, or a Redis behind sentinels. The supervisor is left to find the new master by itself."""
        self.redis.fail_over(*how, **options)
        self.store.close()
        began = self.store.now()
        until(lambda: min(listening(self.store).heard_until) > began, "the reducer to listen again")

    def _present_since(self, part, moment):
        members = self.store.redis.zrangebyscore(self.store.keys.private("presence"), moment, "+inf")
        return any(member.startswith(f"{part} ".encode()) for member in members) and presence.hosts_of(self.store, part)

    def command(self, *arguments, env=None):
        command = [sys.executable, "-m", "roundsman", *arguments]
        return subprocess.run(command, env=self.env | (env or {}), capture_output=True, text=True, timeout=60)

    def close(self):
        for process in self.processes:
            process.kill()
        self.client.close()
        self.store.close()


class Fleet:
    """One test's nodes, on a queue of their own. The tasks are in `tests.support.tasks`."""

    def __init__(self, site, folder):
        self.site, self.folder, self.client, self.nodes = site, folder, site.client, []
        self.queue = f"work-{uuid4().hex[:8]}"
        self.app = Celery(broker=site.broker_url, backend=site.backend_url, set_as_current=False)
        self.app.conf.update(task_default_queue=self.queue, accept_content=["json", "pickle", "msgpack"])
        self.app.conf.update(site.celery)
        never_subscribe(self.app)

    def node(self, pool="prefork", slots=2, *options, app="tests.support.tasks", env=None, wait=True, **conf):
        """`conf` goes to the node's Celery app."""
        name = f"node{len(self.nodes) + 1}-{self.queue}@test"
        env = {"FLEET_FOLDER": str(self.folder), "TMPDIR": str(self.folder), **(env or {})}
        if pool == "gevent" and self.site.celery.get("broker_transport_options", {}).get("confirm_publish"):
            # As docs/how-to/connecting.md advises.
            conf.setdefault("broker_heartbeat", 0)
        env["FLEET_CONF"] = json.dumps(merged(self.site.celery, {"task_default_queue": self.queue, **conf}))
        arguments = ["-A", app, "worker", "-n", name, "-P", pool, "-c", str(slots), "-l", "INFO", "-E"]
        node = self.site.start(
            name, "celery", "-q", *arguments, "--without-mingle", "--without-gossip", *options, env=env
        )
        node.name = name
        self.nodes.append(node)
        if wait:
            until(lambda: self._is_ready(node), f"{name} to start")
        return node

    def _is_ready(self, node):
        assert node.popen.poll() is None, node.output()
        return " ready." in node.output()

    def bare_node(self, *arguments, **conf):
        """A worker of the same app without `install`."""
        return self.node(*arguments, env={"FLEET_BARE": "1"}, **conf)

    def add_consumer(self, node, queue):
        """By itself, Celery's command would declare a classic queue."""
        options = {"queue_arguments": self.app.amqp.queues[queue].queue_arguments}
        [reply] = self.app.control.add_consumer(
            queue, options=options, destination=[node.name], reply=True, limit=1, timeout=30
        )
        assert "ok" in reply[node.name], reply

    def received(self, *sent):
        """Wait until the ledger has each as taken by a node."""
        ids = [each.id for each in sent]
        until(lambda: sum(bool(row.node) for row in read_rows(self.site.store, ids).values()) == len(ids), "receipt")

    def heartbeat(self, node):
        return next((each for each in read_nodes(self.site.store).values() if each.name == node.name), None)

    def install_in_sender(self, **settings):
        """Have what the test sends be recorded, as far as these settings ask for it."""
        roundsman.install(self.app, config=self.site.config, **settings)
        installed.clear()

    def raised(self, *names):
        """The code of each alarm that has ever been raised, about any of `names`."""
        changes = self.client.changes(group=f"reader-{uuid4()}", timeout=0)
        alarms = [each for each in changes if each.kind == "alarm" and not each.cleared]
        return [each.code for each in alarms if any(name in each.message.partition(". ")[0] for name in names)]

    def task(self, name, *args, **kwargs):
        return self.app.signature(name, args, kwargs)

    def send(self, name, *args, **kwargs):
        return self.task(name, *args, **kwargs).apply_async()

    def result(self, sent, timeout=30):
        result = self.app.AsyncResult(sent.id)
        until(result.ready, f"the result of {sent.id}", timeout)
        return result.get(timeout=5)

    def answer(self, sent):
        """Of a trigger that the fleet's app sent by name. A cluster is no result backend that it could read."""
        if not self.site.store.clustered:
            return self.result(sent)
        with App(lambda: self.site.store.settings) as app, app.backend.client:
            return app.AsyncResult(sent.id).get(timeout=30)

    def notes(self, what=None, sent=None):
        """What the tasks wrote down of themselves, on disk, where no fault of ours can reach it."""
        path = self.folder / "notes.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        notes = [json.loads(line) for line in lines]
        return [note for note in notes if what in (None, note["what"]) and (sent is None or note["id"] == sent.id)]

    def noted(self, what, sent=None, count=1):
        """Wait for the `count`th such note."""
        return until(lambda: self.notes(what, sent)[count - 1 :], f"{what} to be noted {count} times")[0]

    def open(self, gate="gate"):
        (self.folder / gate).touch()

    def kill_process_of(self, sent):
        os.kill(self.noted("started", sent)["pid"], signal.SIGKILL)

    def gone(self, *pids):
        until(lambda: not any(map(is_running, pids)), "the processes to end")

    def deliver_again(self, sent):
        """Have the broker give out an unacknowledged message anew, as it does when its visibility timeout passes."""
        if self.site.rabbit:
            holder = next(node for node in self.nodes if node.name == self.noted("started", sent)["node"])
            self.site.rabbit.close_connections_of(holder.pid)
            until(lambda: holder.output().count("] Connected to") > 1, "the node to connect again")
            until(lambda: self.app.control.ping([holder.name]), "the node to answer again")
            return
        with self.app.connection_for_write() as connection, connection.channel() as channel:
            for tag, message in channel.client.hgetall("unacked").items():
                if sent.id.encode() in message:
                    channel.qos.restore_by_tag(tag)

    def skewed_clock(self, seconds):
        """A folder for PYTHONPATH, with which a process and its children have the wrong time of day."""
        folder = self.folder / "skew"
        folder.mkdir()
        skew = f"import time\nreal = time.time\ntime.time = lambda: real() + {seconds}\n"
        (folder / "sitecustomize.py").write_text(skew)
        return folder

    def view(self, sent):
        with suppress(UnknownDispatch):
            return self.client.dispatch(getattr(sent, "id", sent))
        return None

    def seen(self, sent, condition, what="fleet state to show it"):
        return until(lambda: (view := self.view(sent)) and condition(view) and view, what)

    def ended(self, sent, state="completed"):
        return self.seen(sent, lambda view: view.state == state, f"it to show as {state}")

    def reasons(self, sent):
        """A gap on a busy machine can have a verdict withdrawn and then reached again. That counts once."""
        view = self.view(sent)
        withdrawn = Counter((each.attempt, each.reason) for each in view.recoveries if "second look" in each.detail)
        found = [(verdict.attempt, verdict.reason) for verdict in view.verdicts]
        for each in withdrawn.elements():
            if found.count(each) > 1:
                found.remove(each)
        return [reason for _, reason in found]

    def alarms(self, code, subject=None):
        return [each for each in self.client.alarms() if each.code == code and subject in (None, each.subject)]

    def outlast(self, seconds):
        """Let the supervisor listen for so long, and then judge everything: what it would do by now, it has."""
        deadline = self.site.store.now() + seconds
        until(lambda: min(listening(self.site.store).heard_until) > deadline, "the time to pass", seconds + 45)
        self.client.check()

    def close(self):
        for node in self.nodes:
            node.kill()
        for note in self.notes("spawned"):
            with suppress(psutil.Error):
                if str(self.folder) in " ".join(psutil.Process(note["child"]).cmdline()):
                    os.kill(note["child"], signal.SIGKILL)
        self.app.close()
