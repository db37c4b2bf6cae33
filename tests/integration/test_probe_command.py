"""`roundsman probe` at a terminal, with no Redis."""

import json
import os
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from roundsman.cli.main import roundsman
from tests.support.stand_in_orca import StandInOrca

FIELDS = ["probed_at", "dispatch_id", "attempt", "handle", "status", "stall_reason", "heartbeat_at"]
FIELDS += ["heartbeat_age_seconds", "evidence"]
WORKER = ("--task-id", "task_1", "--terminal", "term_1")


def probe(*arguments, **env):
    result = CliRunner().invoke(roundsman, ["probe", *arguments], env=env, catch_exceptions=False)
    assert result.exit_code == 0
    answer = json.loads(result.stdout)
    assert list(answer) == FIELDS
    return answer


@pytest.fixture
def orca(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return StandInOrca(tmp_path)


def test_a_pane_is_found_as_tmux_would_find_it(tmux):
    asking, shell = tmux.showing("是否继续？ [y/N]"), tmux.shell()

    found = probe("--tmux", "work1:0.0", TMUX_TMPDIR=str(tmux.folder), TMUX=None, LC_ALL="C")

    assert (found["status"], found["stall_reason"], found["handle"]) == ("stall", "approval", asking)
    assert "是否继续" in found["evidence"]
    assert probe("--tmux", shell, "--socket", tmux.socket)["status"] == "not_started"


@pytest.mark.parametrize("name", ["%99", "work", "work:0", "x; kill-server", "work1;"])
def test_a_pane_that_is_not_there_is_gone(tmux, name):
    pane = tmux.shell()

    assert probe("--tmux", name, "--socket", tmux.socket)["status"] == "gone"
    assert tmux.says(pane, "pane_dead") == "0"


def test_a_missing_program_or_socket_is_unknown(tmp_path):
    socket = ("--socket", str(tmp_path / "none"))

    assert probe("--tmux", "%0", *socket)["status"] == "unknown"
    assert "install it" in probe("--tmux", "%0", *socket, PATH=str(tmp_path))["stall_reason"]
    assert "[orca]" in probe(*WORKER, PATH=str(tmp_path))["stall_reason"]


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z"])
def test_both_forms_of_orcas_times_are_utc(orca, form):
    orca.change(dispatch={"last_heartbeat_at": datetime.fromtimestamp(time.time() - 120, UTC).strftime(form)})

    found = probe(*WORKER)

    assert (found["status"], found["dispatch_id"], found["handle"]) == ("progress", "ctx_1", "term_1")
    assert 120 <= found["heartbeat_age_seconds"] < 300
    assert orca.calls == []


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "running"),
        ({"terminal": {"tail": ["Overwrite it? [y/N]"]}}, "stall"),
        ({"terminal": {"tail": []}}, "not_started"),
        ({"terminal": {"status": "exited"}}, "gone"),
        ({"dispatch": {"status": "completed"}}, "gone"),
        ({"terminal": {"status": "unknown"}}, "unknown"),
        ({"terminal": {"tail": 7}}, "unknown"),
        ({"refusal": "runtime_timeout"}, "unknown"),
        ({"noise": "Segmentation fault"}, "unknown"),
    ],
)
def test_what_orca_says_becomes_a_status(orca, change, status):
    orca.change(**change)

    assert probe(*WORKER)["status"] == status


def test_a_task_or_terminal_that_orca_does_not_know_is_unknown(orca):
    assert "no dispatch" in probe("--task-id", "task_9", "--terminal", "term_1")["stall_reason"]
    assert "terminal_handle_stale" in probe("--task-id", "task_1", "--terminal", "term_9")["stall_reason"]


@pytest.mark.parametrize(
    ("support", "stall"),
    [
        ("screen", "approval"),
        *[(why, "login") for why in ("screen-unavailable", "invalid_argument", "incompatible_runtime")],
    ],
)
def test_orca_is_asked_for_the_screen_as_drawn_and_for_its_output_only_if_it_has_none(orca, support, stall):
    orca.change(terminal={"tail": ["Continue? [y/N]"], "output": ["Password:"]}, screen=support)

    assert probe(*WORKER)["stall_reason"] == stall
