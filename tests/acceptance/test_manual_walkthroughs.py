"""The manual's walk-throughs, run as a reader would type them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fleet import Process
from tests.support.pages import examples

pytestmark = pytest.mark.slow

DJANGO_SETTINGS = """
import os

INSTALLED_APPS = ["proj"]
CELERY_BROKER_URL = CELERY_RESULT_BACKEND = ROUNDSMAN_REDIS_URL = os.environ["FLEET_BROKER"]
"""
DJANGO_TASKS = """
import time

from celery import shared_task

import roundsman


@shared_task(roundsman={"inactivity_timeout": 1, "rerun": True})
def hangs_once():
    time.sleep(600 if roundsman.current().attempt == 1 else 0)
    return roundsman.current().attempt
"""


class Shell:
    def __init__(self, site, **variables):
        self.site = site
        self.env = {name: value for name, value in site.env.items() if name != "ROUNDSMAN_CONFIG"} | variables
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"

    def start(self, line):
        log = self.site.folder / f"{len(self.site.processes)}.log"
        self.site.processes.append(Process(["sh", "-c", f"exec {line}"], self.env, log))

    def run(self, lines):
        command = ["sh", "-ec", lines]
        return subprocess.run(command, env=self.env, cwd=self.site.folder, capture_output=True, text=True, timeout=90)


def test_the_quickstart(own_fleet):
    site = own_fleet().site
    site.config.unlink()
    shell = Shell(site, ROUNDSMAN_REDIS_URL=site.redis_url)
    (site.folder / "shop.py").write_text(examples("docs/tutorial.md", "python")[0])
    _, start, send, look = examples("docs/tutorial.md", "sh")
    for line in start.splitlines():
        shell.start(line)

    assert [shell.run(send).stdout] == examples("docs/tutorial.md", "text")
    looked = shell.run(look)
    assert "line 19 in ship" in looked.stdout
    assert looked.returncode == 0, looked.stdout


def test_a_django_project(own_fleet):
    site = own_fleet().site
    site.up()
    site.config.rename(site.folder / "supervisor.toml")
    (project := site.folder / "proj").mkdir()
    files = {
        "celery": examples("docs/how-to/adopting.md", "python")[0],
        "settings": DJANGO_SETTINGS,
        "tasks": DJANGO_TASKS,
    }
    for name, text in {"__init__": "from proj.celery import app", **files}.items():
        (project / f"{name}.py").write_text(text)
    shell = Shell(site)
    shell.start("celery -A proj worker -c 1")

    assert shell.run("python -c 'from proj.tasks import hangs_once; print(hangs_once.delay().get())'").stdout == "2\n"


def test_the_three_ways_to_send_a_trigger(fleet):
    fleet.node()
    sent = fleet.send("working")
    fleet.noted("started")
    given = f"from tests.support.tasks import app\ntask_id = {sent.id!r}\n"
    env = fleet.site.env | {"FLEET_FOLDER": str(fleet.folder), "FLEET_CONF": "{}"}
    subprocess.run(
        [sys.executable, "-c", given + examples("docs/reference/triggers.md", "python")[0]], env=env, check=True
    )

    view = fleet.seen(sent, lambda view: view.attempt == 2)
    assert [recovery.action for recovery in view.recoveries] == ["suspend", "resume", "requeue"]
