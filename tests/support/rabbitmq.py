"""A RabbitMQ of the tests' own. Its ports, its epmd, its cookie and all its files are private."""

import os
import shutil
import signal
import subprocess
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import quote
from uuid import uuid4

import psutil

from tests.support.servers import free_port
from tests.support.waiting import until

SETTINGS = """
listeners.tcp.1 = 127.0.0.1:{port}
management.tcp.ip = 127.0.0.1
management.tcp.port = {api_port}
management_agent.disable_metrics_collector = true
default_user = fleet
default_pass = {password}
"""


class RabbitMQ:
    """`celery` is for every app that uses it. `advanced` are settings of the application `rabbit`."""

    def __init__(self, folder, celery=None, **advanced):
        self.celery = celery or {}
        self.folder, self.port, self.password = folder, free_port(), uuid4().hex
        self._api_port, self._processes = free_port(), []
        self._programs = os.environ.get("TEST_RABBITMQ_BIN")
        assert self._programs, "TEST_RABBITMQ_BIN must name a folder with rabbitmq-server, erl and epmd"
        settings = SETTINGS.format(port=self.port, api_port=self._api_port, password=self.password)
        (folder / "rabbitmq.conf").write_text(settings)
        terms = ", ".join(f"{{{name}, {value}}}" for name, value in advanced.items())
        (folder / "advanced.config").write_text(f"[{{rabbit, [{terms}]}}].")
        (folder / "plugins").write_text("[rabbitmq_management].")

    def start(self):
        folder = self.folder
        env = {
            "PATH": f"{self._programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +SDcpu 1 -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "logs"),
        }
        with (folder / "output.log").open("ab") as log:
            options = {"env": env, "cwd": folder, "stdout": log, "stderr": log, "stdin": subprocess.DEVNULL}
            # Finding no epmd, Erlang would start one as a daemon, which nobody would end.
            for name in ("epmd", "rabbitmq-server"):
                program = shutil.which(name, path=self._programs)
                self._processes.append(subprocess.Popen([program], start_new_session=True, **options))
        try:
            until(self._answers, "RabbitMQ to start", 150)
        except BaseException:
            self.kill()
            raise
        return self

    def _answers(self):
        assert all(each.poll() is None for each in self._processes), (self.folder / "output.log").read_text()
        with suppress(OSError):
            return self._api("GET", f"health/checks/port-listener/{self.port}") == 200
        return False

    def new_url(self):
        """That of an empty virtual host."""
        name = uuid4().hex[:8]
        assert self._api("PUT", f"vhosts/{name}") == 201
        return f"amqp://fleet:{self.password}@127.0.0.1:{self.port}/{name}"

    def close_connections_of(self, pid):
        """What the process had not acknowledged goes back to its queue."""
        for each in psutil.Process(pid).net_connections():
            if each.raddr and each.raddr.port == self.port:
                self._api("DELETE", "connections/" + quote(f"127.0.0.1:{each.laddr.port} -> 127.0.0.1:{self.port}"))

    def _api(self, method, path):
        login = b64encode(f"fleet:{self.password}".encode()).decode()
        with closing(HTTPConnection("127.0.0.1", self._api_port, timeout=30)) as api:
            api.request(method, f"/api/{path}", headers={"Authorization": f"Basic {login}"})
            return api.getresponse().status

    def kill(self):
        while self._processes:
            process = self._processes.pop()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
