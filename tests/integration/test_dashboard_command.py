"""`roundsman dashboard`, from its options to its end."""

import signal
import socket
import sys

import pytest

from roundsman.cli.main import main
from tests.support.dashboard import running

APP = """
from celery import Celery
app = Celery("proj")
app.conf.beat_schedule = {"hourly": {"task": "digest", "schedule": 3600}}
"""


@pytest.fixture
def refusal(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["roundsman", "dashboard", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        (line,) = capsys.readouterr().err.splitlines()
        assert ending.value.code
        return line

    return run


def test_it_prints_its_address_takes_its_options_and_ends_on_an_interrupt(redis_server, tmp_path):
    (tmp_path / "proj.py").write_text(APP)
    variables = {"ROUNDSMAN_REDIS_URL": redis_server.url, "ROUNDSMAN_DASHBOARD_TOKEN": "secret\n"}
    with running("-A", "proj", "--flower", "http://flower.test/", cwd=tmp_path, **variables) as (site, process):
        assert site.url.startswith("http://127.0.0.1:")
        assert site.request("GET", "/api/health").status == 401
        health = site.request("GET", "/api/health", {"Authorization": "Bearer secret"}).json
        assert health["flower"] == "http://flower.test"
        assert [flag["code"] for flag in health["report"]["tasks"][0]["flags"]] == ["never_ran"]
        process.send_signal(signal.SIGINT)
        assert process.wait(45) == 130


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--host", "0.0.0.0"], "ROUNDSMAN_DASHBOARD_TOKEN"),
        (["--host", "::", "--token", " "], "is not loopback"),
        (["--host", ""], "is not loopback"),
        (["--host", "localhost.test"], "is not loopback"),
        (["--token", "two words"], "ASCII with no spaces"),
        (["--flower", "javascript:alert(1)"], "write it like http://"),
        (["--flower", "http://me:hunter2@flower.test"], "with no login"),
        (["--port", "0", "-A", "no_such_app"], "cannot load the Celery app"),
    ],
)
def test_a_bad_option_gets_one_line(refusal, arguments, said):
    line = refusal(*arguments)
    assert said in line
    assert "hunter2" not in line


def test_a_taken_port_gets_one_line(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --host or --port" in refusal("--port", str(taken.getsockname()[1]))


def test_a_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "roundsman[web]" in refusal()
