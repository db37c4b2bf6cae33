"""`roundsman demo`: what it shows, what it stays away from, and what it leaves behind."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.demos import running_demo

DEMO = [sys.executable, "-m", "roundsman", "demo"]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def page(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


def test_kept_running_it_passes_serves_its_pages_ignores_the_users_settings_and_ends_on_ctrl_c(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as users_redis:
        url = f"redis://127.0.0.1:{users_redis.getsockname()[1]}/0"
        (tmp_path / "roundsman.toml").write_text("not even TOML")
        theirs = dict.fromkeys(("ROUNDSMAN_REDIS_URL", "CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"), url)
        with running_demo([*DEMO, "--keep"], tmp_path, ROUNDSMAN_MODE="off", **theirs) as demo:
            demo.read_until("Ctrl-C")
            assert len(re.findall("^ok  ", demo.said, re.MULTILINE)) == 6
            assert "Roundsman" in page(re.search(r"Dashboard +(\S+)", demo.said)[1])
            assert "Flower" in page(re.search(r"Flower +(http\S+)", demo.said)[1])
            to_try = re.findall(r"^  ((?:export|roundsman show) .*)", demo.said, re.MULTILINE)
            shown = subprocess.run(["sh", "-ec", "\n".join(to_try)], capture_output=True, text=True, check=True)
            assert "requeued from its checkpoint" in shown.stdout

            os.killpg(demo.popen.pid, signal.SIGINT)
            assert (demo.wait(), demo.errors, demo.leftovers()) == (0, "", [])
            assert len(demo.family) > 20

        users_redis.setblocking(False)
        with pytest.raises(BlockingIOError):
            users_redis.accept()


def test_with_no_server_and_no_installer_it_passes_on_fakeredis_and_says_so(tmp_path):
    with running_demo([*DEMO, "--json"], tmp_path, PATH=str(tmp_path)) as demo:
        assert (demo.wait(), demo.leftovers()) == (0, [])
        demo.read_until()
        report = json.loads(demo.said)

    assert "this runs on fakeredis" in demo.errors
    assert (report["passed"], report["server"]) == (True, "fakeredis")
    assert {scene["name"]: (scene["state"], scene["attempts"], scene["verdicts"]) for scene in report["scenes"]} == {
        "healthy": ("completed", 1, []),
        "hung": ("completed", 2, ["inactivity"]),
        "looping": ("completed", 1, ["loop"]),
        "resumed": ("completed", 2, ["lost"]),
        "killed": ("completed", 2, ["lost"]),
        "hopeless": ("failed", 3, ["inactivity"] * 3),
    }


def test_it_runs_no_installer(tmp_path):
    for name in ("sudo", "apt-get", "micromamba", "brew"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} >>"{tmp_path}/calls"\n')
        (tmp_path / name).chmod(0o755)
    with running_demo(DEMO, tmp_path, PATH=str(tmp_path)) as demo:
        demo.read_until("this runs on fakeredis")
    assert not (tmp_path / "calls").exists()


def test_when_its_reader_goes_away_it_fails_quietly_and_leaves_nothing(tmp_path):
    with running_demo(DEMO, tmp_path) as demo:
        demo.read_until("kill -9")
        demo.popen.stdout.close()
        assert (demo.wait(), demo.errors, demo.leftovers()) == (1, "", [])


def test_sigterm_while_it_starts_leaves_nothing(tmp_path):
    with running_demo(DEMO, tmp_path) as demo:
        demo.read_until("Starting the rest")
        demo.popen.terminate()
        assert (demo.wait(), demo.errors, demo.leftovers()) == (128 + signal.SIGTERM, "", [])


def test_a_server_that_cannot_start_gets_one_line(tmp_path):
    (tmp_path / "redis-server").write_text("#!/bin/sh\necho 'libssl is missing'\nexit 127\n")
    (tmp_path / "redis-server").chmod(0o755)
    with running_demo(DEMO, tmp_path, PATH=str(tmp_path)) as demo:
        assert (demo.wait(), demo.leftovers()) == (1, [])
    assert demo.errors == "roundsman: the demo's redis ended with status 127: libssl is missing\n"
