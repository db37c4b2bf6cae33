"""Finding and installing programs, with stand-ins for the package managers."""

import os
import shutil

import pytest

from ops.provision import provide

_MKDIR, _CP = shutil.which("mkdir"), shutil.which("cp")


class Machine:
    def __init__(self, folder):
        self.bin, self.cache, self._log, self.said = folder / "bin", folder / "cache", folder / "calls", []
        self.bin.mkdir()
        self._log.touch()

    def has(self, name, script=""):
        (self.bin / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"{self._log}"\n{script}\n')
        (self.bin / name).chmod(0o755)

    def calls(self):
        return self._log.read_text().splitlines()

    def redis(self):
        return provide("redis", self.said.append)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("PATH", str(machine.bin))
    monkeypatch.setenv("XDG_CACHE_HOME", str(machine.cache))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return machine


def test_a_server_on_path_is_used_and_nothing_is_installed(machine):
    machine.has("valkey-server")
    machine.has("apt-get")
    assert machine.redis() == str(machine.bin / "valkey-server")
    assert machine.calls() == machine.said == []


def test_conda_forge_installs_into_the_cache_once_and_it_is_said(machine):
    machine.has("micromamba", f'{_MKDIR} -p "$4/bin"; {_CP} "$0" "$4/bin/redis-server"')
    assert machine.redis() == machine.redis() == str(machine.cache / "roundsman/redis/bin/redis-server")
    assert len(machine.calls()) == 1
    assert "installing redis-server from conda-forge" in machine.said[0]


def test_after_a_failure_it_says_why_and_takes_debians_package_that_has_no_service(machine):
    machine.has("conda", "echo 'no network' >&2; exit 1")
    machine.has("apt-get", f'[ "$1" = install ] && {_CP} "$0" "{machine.bin}/redis-check-rdb"')
    assert os.path.realpath(machine.redis()) == os.path.realpath(machine.bin / "redis-check-rdb")
    assert machine.calls()[1:] == ["apt-get update", "apt-get install -y --no-install-recommends redis-tools"]
    assert machine.said[1] == "That failed: no network"


def test_nothing_is_tried_that_would_ask_for_a_password(machine, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    machine.has("apt-get")
    machine.has("sudo", "exit 1")
    assert machine.redis() is None
    assert (machine.calls(), machine.said) == (["sudo -n true"], [])
