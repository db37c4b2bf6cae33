import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from roundsman.cli.main import roundsman
from roundsman.core.events.calls import describe_call
from roundsman.core.events.records import Probe, Recovery, Verdict
from roundsman.store.fleet.views import read_digest
from roundsman.store.log import streams
from roundsman.store.supervisor.alarms import raise_alarm
from tests.support.reducers import T0, SteppedReducer, event, ledger, post

HOSTILE = "[bold red]x[/] \x1b[2J :smile:"


@pytest.fixture
def reducer(store, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_REDIS_URL", store.settings.redis_url)
    reducer = SteppedReducer(store)
    verdict = Verdict(
        reason="inactivity",
        action="requeue",
        at=T0 + 601,
        summary="it showed no activity for 10m",
        evidence=f'File "tasks.py", line 7, in research\n{HOSTILE}',
        inactivity_ms=600_000,
        no_progress_ms=600_500,
    )
    requeued = Recovery(action="requeue", done=True, detail="sent again", charged=True, requeues_left=5)
    reducer.feed(
        ledger("spawned", 0, node="w1@host", task="research"),
        event(
            "tool.started",
            1,
            session_id="s1",
            tool_name="Read",
            call=describe_call("Read", "a.py"),
            issue_ref="#7",
            branch=HOSTILE,
        ),
        event("check.verdict", 601, verdict=verdict),
        event("recovery", 602, recovery=Recovery(action="requeue", done=False, detail="the brake holds it")),
        ledger("cancelled", 700, task="research"),
        event("recovery", 700, recovery=requeued),
        ledger("queued", 700, attempt=2, task="research"),
        ledger("spawned", 701, attempt=2, task="research"),
        ledger("spawned", 0, "pane", runtime="tmux", task=HOSTILE),
        event("probe.changed", 1, "pane", probe=Probe(probed_at=T0 + 1, status="stall", stall_reason="approval")),
        ledger("completed", 0, "finished"),
    )
    yield reducer
    reducer.close()


def run(*arguments):
    result = CliRunner().invoke(roundsman, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def spawn(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "roundsman", *arguments], text=True, **pipes)


def test_status_as_json_is_the_fleet_view_and_takes_filters(reducer):
    view = json.loads(run("status", "--json"))
    assert [each["dispatch_id"] for each in view["dispatches"]] == ["d1", "finished", "pane"]
    assert (view["sessions"][0]["agents"][0]["key"], view["issues"][0]["issue_ref"]) == ("main", "#7")
    for options, found in [(["--state", "done"], ["finished"]), (["--task", "research", "--state", "live"], ["d1"])]:
        assert [each["dispatch_id"] for each in json.loads(run("status", "--json", *options))["dispatches"]] == found


def test_status_puts_what_needs_a_person_first_and_shows_hostile_text_as_text(store, reducer):
    raise_alarm(store, "no_consumer", "reports", "queue reports has no consumer")
    text = run("status")
    assert text.index("queue reports has no consumer") < text.index("waits for a person") < text.index("3 dispatches")
    assert text.count("[bold red]x[/] \ufffd[2J :smile:") == 2
    assert "and 2 more" in run("status", "--limit", "1")


def test_status_warns_while_supervision_is_paused_or_absent(store, reducer):
    assert "paused" in run("supervision", "pause")
    assert json.loads(run("supervision", "pause", "--json")) == {"paused": True, "changed": False}
    assert "`roundsman supervision resume`" in run("status")
    assert "resumed" in run("supervision", "resume")
    reducer.close()
    assert "No supervisor is listening" in run("status")


def test_show_explains_the_verdict_the_wait_and_the_budget_in_order(reducer):
    timeline = run("show", "d1").partition("TIME (UTC)")[2]
    told = ["started on w1@host", "no activity for 10m", "line 7, in research", "no requeue: the brake holds it"]
    places = [timeline.index(each) for each in [*told, "cancelled", "charged, 5 requeues left", "queued"]]
    assert places == sorted(places)
    assert "\x1b" not in timeline
    shown = json.loads(run("show", "d1", "--json"))
    assert (shown["state"], shown["attempt"], shown["verdicts"][0]["reason"]) == ("running", 2, "inactivity")


def test_an_unknown_id_is_one_line(reducer):
    with spawn("show", "nope") as child:
        output, error = child.communicate()
    assert (child.returncode, output, error.count("\n")) == (1, "", 1)
    assert "no dispatch has the id 'nope'" in error


def test_the_exported_log_replays_to_the_live_digest(store, reducer, tmp_path):
    post(store, kind="tool.completed", session_id="s1", tool_name="bash", input="pytest -q", output="1 failed")
    reducer.drain()
    (log := tmp_path / "log.jsonl").write_text(run("events", "--json"), encoding="utf-8")
    assert json.loads(run("replay", str(log), "--json"))["digest"] == read_digest(store)
    assert json.loads(run("rebuild", "--json"))["dispatches"] == 3
    assert json.loads(run("replay", str(log), "--json"))["digest"] == read_digest(store)


def test_events_can_be_narrowed_and_those_set_aside_are_listed(store, reducer):
    assert len(run("events", "pane").splitlines()) == len(run("events", "pane", "--since", "1h").splitlines()) == 2
    assert "tool.started  Read" in run("events", "--session", "s1")
    assert run("events", "--since", "2999-01-01") == ""
    post(store, kind="activity")
    reducer.drain()
    assert "both missing" in run("events", "--rejected")
    assert json.loads(run("events", "--rejected", "--json"))["stream"] == "roundsman:inbox"


def test_following_prints_what_arrives(store, reducer):
    with spawn("events", "finished", "--follow", "--json") as log, spawn("status", "--follow") as status:
        try:
            assert json.loads(log.stdout.readline())["kind"] == "dispatch.completed"
            assert any("3 dispatches" in line for line in status.stdout)
            streams.append(store, [event("dispatch.joined", 5, "finished"), ledger("spawned", 0, "fourth")])
            reducer.drain()
            assert json.loads(log.stdout.readline())["kind"] == "dispatch.joined"
            assert any("4 dispatches" in line for line in status.stdout)
        finally:
            log.kill()
            status.kill()
