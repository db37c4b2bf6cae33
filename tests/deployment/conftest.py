"""The services of docker-compose.yml, each run by its own command as a local process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fleet import ROOT, Process
from tests.support.servers import free_port, redis_program
from tests.support.waiting import until


@pytest.fixture(scope="session")
def env():
    places = [Path(sys.executable).parent, ROOT / ".tools" / "bin", Path(redis_program()).parent, os.environ["PATH"]]
    return {"PATH": os.pathsep.join(map(str, places)), "PYTHONPATH": str(ROOT), "HOME": str(Path.home())}


@pytest.fixture(scope="session")
def run(env):
    """A validator's output. It must succeed."""

    def run(*command, given=None):
        ran = subprocess.run(command, cwd=ROOT, env=env, input=given, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    return run


@pytest.fixture(scope="session")
def services(run):
    return json.loads(run("docker-compose", "--env-file", os.devnull, "config", "--format", "json"))["services"]


class Stack:
    """Only what a container would provide is changed: addresses, ports and mounted paths."""

    def __init__(self, services, folder, env):
        self.services, self.folder, self.env, self.processes = services, folder, env, {}
        self.ports = {name: free_port() for name, service in services.items() if "ports" in service}
        self._local = {str(services[name]["ports"][0]["target"]): str(port) for name, port in self.ports.items()}
        self._local |= {"0.0.0.0": "127.0.0.1", "//redis:": "//127.0.0.1:", "$$": "$"}
        for volume in services["redis"]["volumes"]:
            self._local[volume["target"]] = volume["source"] if volume["type"] == "bind" else str(folder)

    def start(self, *names):
        for name in names:
            command = [self._localised(word) for word in self.services[name]["command"]]
            self.processes[name] = Process(command, self._env_of(name), self.folder / f"{name}.log")
        for name in names:
            until(lambda name=name: self.is_healthy(name), f"{name} to be healthy")

    def is_healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        return self.execute(name, *(["sh", "-c"] if kind == "CMD-SHELL" else []), *words).returncode == 0

    def execute(self, name, *words):
        command = [self._localised(word) for word in words]
        return subprocess.run(command, cwd=self.folder, env=self._env_of(name), capture_output=True, text=True)

    def _env_of(self, name):
        own = self.services[name].get("environment", {})
        return self.env | {variable: self._localised(value) for variable, value in own.items()}

    def _localised(self, text):
        return re.sub("|".join(map(re.escape, self._local)), lambda found: self._local[found[0]], text)


@pytest.fixture(scope="session")
def stack(services, env, tmp_path_factory):
    stack = Stack(services, tmp_path_factory.mktemp("stack"), env)
    try:
        stack.start("redis")
        stack.start(*(name for name in services if name != "redis"))
        yield stack
    finally:
        for name, process in stack.processes.items():
            process.kill()
            print(f"--- {name}\n{process.output()[-2000:]}")
