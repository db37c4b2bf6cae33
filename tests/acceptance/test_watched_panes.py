"""Agents in real tmux panes, under a real supervisor."""

import json
import os
import shlex
import signal
import subprocess
import sys
from uuid import uuid4

import pytest

from roundsman.errors import BadInput, Unreachable
from tests.support.fleet import is_running
from tests.support.waiting import until


@pytest.fixture
def watch(fleet, tmux):
    ids = []

    def begin(agent, *, restart=True, host=None, **policy):
        ids.append(f"pane-{uuid4().hex[:8]}")
        where = {"tmux": agent.pane, "socket": tmux.socket, "host": host}
        command = agent.command if restart is True else restart
        assert fleet.client.watch(ids[-1], **where, agent="claude", restart=command, policy=policy)["done"]
        return ids[-1]

    yield begin
    for each in ids:
        fleet.client.unwatch(each)


def recovered(fleet, watched, action):
    view = fleet.seen(watched, lambda view: any(each.action == action for each in view.recoveries), action)
    return next(each for each in view.recoveries if each.action == action)


def fire_hook(fleet, tmux, agent, event, call, server=None):
    payload = {"session_id": agent.folder.parent.name, "hook_event_name": event, "tool_use_id": call}
    payload |= {"tool_name": "Bash", "tool_input": {"command": "make flaky"}, "tool_response": "2 failed"}
    inside = {"TMUX_PANE": agent.pane, "TMUX": f"{tmux.socket},{server or tmux.says(agent.pane, 'pid')},0"}
    command = [sys.executable, "-m", "roundsman.hook", "claude"]
    subprocess.run(command, input=json.dumps(payload), text=True, env=fleet.site.env | inside, check=True)


def test_the_commands_watch_a_pane_by_name_and_leave_it_running(fleet, tmux):
    agent, name, env = tmux.agent(), uuid4().hex, {"TMUX_TMPDIR": str(tmux.folder), "TMUX": ""}
    options = ["--agent", "claude", "--restart", shlex.join(agent.command), "--set", "inactivity_timeout=5m"]

    began = fleet.site.command("watch", name, "--tmux", "work1", *options, env=env)
    probed = json.loads(fleet.site.command("probe", name).stdout)
    again = fleet.client.watch(name, tmux=agent.pane, socket=tmux.socket)
    ended = fleet.site.command("unwatch", name, "--json")

    assert f"watching pane {agent.pane}" in began.stdout, began.stderr
    assert (probed["status"], probed["handle"], probed["attempt"]) == ("running", agent.pane, 1)
    assert not again["done"]
    assert json.loads(ended.stdout)["done"]
    fleet.ended(name, "stopped")
    assert is_running(agent.started(1)["pid"])
    assert not fleet.site.store.redis.keys(f"*:pane:*:{tmux.says(agent.pane, 'pid')}")


def test_a_watch_that_cannot_work_is_refused_with_its_cause(fleet, tmux, watch):
    agent = tmux.agent()
    watch(agent)
    free = tmux.shell()
    for arguments, cause in [
        ({"tmux": "%99"}, "can't find pane"),
        ({"tmux": "wor"}, "can't find|no session"),
        ({"tmux": agent.pane}, "watched as pane-"),
        ({"tmux": free, "agent": "clippy"}, "not an agent"),
        ({"tmux": free, "restart": "no-such-program --go"}, "not a program"),
        ({"tmux": free, "restart": "echo 'open"}, "quotes"),
        ({"tmux": free, "restart": "x" * 9000}, "script"),
        ({"tmux": free, "policy": {"inactivty_timeout": 5}}, "did you mean"),
        ({"tmux": free, "task_id": "task_1"}, "either"),
    ]:
        with pytest.raises(BadInput, match=cause):
            fleet.client.watch("refused", socket=tmux.socket, **arguments)
    with pytest.raises(Unreachable, match="roundsman node"):
        fleet.client.watch("refused", tmux=free, host="nowhere")
    assert fleet.view("refused") is None


def test_thinking_writing_and_a_finished_turn_are_left_alone(fleet, tmux, watch):
    thinking, writing, finished = agents = [tmux.agent() for _ in range(3)]
    writing.switch("writing")
    finished.switch("idle")
    ids = [
        watch(thinking),
        watch(writing, inactivity_timeout=2),
        watch(finished, inactivity_timeout=1, start_timeout=1),
    ]

    fleet.outlast(4)

    assert [fleet.view(each).state for each in ids] == ["running", "running", "awaiting_input"]
    assert [fleet.reasons(each) for each in ids] == [[], [], []]
    assert [(len(each.noted("starts")), each.noted("keys")) for each in agents] == [(1, [])] * 3


def test_a_spinner_that_only_ticks_is_restarted_with_nothing_left_over(fleet, tmux, watch, tmp_path):
    workspace = tmp_path / "a #(touch pwned) folder;"
    workspace.mkdir()
    agent = tmux.agent(cwd=str(workspace).replace(";", r"\;"))
    words = ["a;", "kill-server", ";", "$(touch pwned)", "#{pid}", r"b\;", "", "two words"]
    watched = watch(agent, restart=[*agent.command, *words], inactivity_timeout=2)

    second = agent.started(2)

    first = agent.started(1)
    assert not is_running(first["pid"])
    assert not is_running(first["stray"])
    assert (second["args"], second["cwd"]) == (words, str(workspace))
    assert int(tmux.says(agent.pane, "pane_pid")) == second["pid"]
    fleet.seen(watched, lambda view: (view.attempt, view.state) == (2, "running"))
    assert fleet.reasons(watched) == ["inactivity"]


def test_an_approval_gets_one_notice_and_no_keystroke(fleet, tmux, watch):
    agent = tmux.agent()
    watched = watch(agent, tool_timeout=3)
    agent.switch("approval")
    fire_hook(fleet, tmux, agent, "PreToolUse", "call-1")
    until(lambda: fleet.alarms("needs_input", watched), "the notice")

    refused = fleet.client.compact_and_resume(watched)
    fleet.outlast(3.5)

    assert not refused["done"]
    assert "dialog" in refused["detail"]
    assert "Do you want to proceed?" in fleet.view(watched).verdicts[0].evidence
    agent.switch("thinking")
    until(lambda: not fleet.alarms("needs_input", watched), "the alarm to clear")
    fleet.client.check(watched)
    assert fleet.reasons(watched) == ["needs_input"]
    assert agent.noted("keys") == []


def test_a_loop_that_the_hooks_report_is_compacted_and_told_what_it_repeated(fleet, tmux, watch):
    agent = tmux.agent()
    watched = watch(agent)
    fire_hook(fleet, tmux, agent, "PostToolUse", "in-another-server", server=1)
    assert fleet.client.probe(watched)["status"] == "running"
    tmux("copy-mode", "-t", agent.pane)

    for call in range(5):
        fire_hook(fleet, tmux, agent, "PostToolUse", f"call-{call}")

    assert recovered(fleet, watched, "compact_and_resume").done
    command, note = until(lambda: len(sent := agent.noted("messages")) > 1 and sent)
    assert command == "/compact"
    assert "make flaky" in note
    assert fleet.client.probe(watched)["status"] == "progress"
    assert (fleet.reasons(watched), fleet.view(watched).attempt) == (["loop"], 1)


def test_old_proof_of_a_compaction_does_not_count(fleet, tmux, watch):
    agent = tmux.agent()
    (agent.folder / "cannot-compact").touch()
    watched = watch(agent, compact_timeout=4)

    agent.switch("full")

    agent.started(2)
    assert agent.noted("messages") == ["/compact"]
    assert not [each for each in fleet.view(watched).recoveries if each.action == "compact_and_resume" and each.done]


def test_a_dialog_that_opens_during_a_compaction_withdraws_it(fleet, tmux, watch):
    agent = tmux.agent()
    (agent.folder / "cannot-compact").touch()
    watched = watch(agent)
    fleet.client.compact_and_resume(watched)
    until(lambda: agent.noted("messages"))

    agent.switch("approval")

    assert "withdrawn" in recovered(fleet, watched, "compact_and_resume").detail
    until(lambda: fleet.alarms("needs_input", watched))
    agent.switch("thinking")
    fleet.outlast(1)
    assert (fleet.reasons(watched), agent.noted("messages")) == (["needs_input"], ["/compact"])


def test_a_usage_limit_parks_it_until_the_first_reset_seen(fleet, tmux, watch):
    agent = tmux.agent()
    watched = watch(agent, account=uuid4().hex)

    agent.switch("limit")

    assert recovered(fleet, watched, "resume").done
    assert until(lambda: agent.noted("messages")) == ["The usage limit has reset. Go on with the task."]
    fleet.outlast(1)
    assert (fleet.reasons(watched), fleet.view(watched).state) == (["usage_limit"], "running")


@pytest.mark.parametrize("loss", ["exit to a shell", "pane closed", "server ended", "id reused"])
def test_a_lost_agent_is_started_again(fleet, tmux, watch, loss):
    agent = tmux.agent(in_shell=loss == "exit to a shell")
    bystander = tmux.shell()
    watched = watch(agent, heartbeat_timeout=12 if loss == "id reused" else 3)

    if loss == "exit to a shell":
        agent.switch("exit")
    elif loss == "pane closed":
        tmux("kill-pane", "-t", agent.pane)
    else:
        tmux.kill()
    if loss == "id reused":
        bystander = tmux.showing("someone else's work")

    agent.started(2)
    fleet.seen(watched, lambda view: (view.attempt, view.state) == (2, "running"))
    assert fleet.reasons(watched) == ["lost"]
    assert not is_running(agent.started(1)["stray"])
    until(lambda: fleet.client.probe(watched)["status"] == "running")
    if loss != "server ended":
        assert "terminal_agent" not in tmux.says(bystander, "pane_start_command")


def test_with_no_restart_command_there_is_only_an_alarm(fleet, tmux, watch):
    stuck, lost = tmux.agent(), tmux.agent()
    ids = watch(stuck, restart=None, inactivity_timeout=1), watch(lost, restart=None)

    tmux("kill-pane", "-t", lost.pane)

    until(lambda: fleet.alarms("inactivity", ids[0]) and fleet.alarms("lost", ids[1]), "both alarms")
    assert "--restart" in fleet.client.requeue(ids[0])["detail"]
    assert is_running(stuck.started(1)["pid"])
    assert [(fleet.view(each).attempt, len(fleet.reasons(each))) for each in ids] == [(1, 1), (1, 1)]


def test_suspending_says_that_the_agent_goes_on_and_cancelling_ends_it(fleet, tmux, watch):
    agent = tmux.agent()
    watched = watch(agent)

    assert "cannot be paused" in fleet.client.suspend(watched)["detail"]
    assert fleet.client.resume(watched)["done"]
    assert agent.noted("keys") == []
    assert fleet.client.cancel(watched)["done"]

    fleet.ended(watched, "cancelled")
    fleet.gone(agent.started(1)["pid"], agent.started(1)["stray"])


def test_probes_that_all_time_out_raise_one_alarm_and_kill_nothing(fleet, tmux, watch):
    agents = [tmux.agent() for _ in range(3)]
    for agent in agents:
        agent.switch("writing")
    ids = [watch(agent, heartbeat_timeout=0.5, inactivity_timeout=2) for agent in agents]
    server = int(tmux.says(agents[0].pane, "pid"))

    os.kill(server, signal.SIGSTOP)
    try:
        until(lambda: fleet.alarms("unknown"), "the alarm")
        assert fleet.client.probe(ids[0])["status"] == "unknown"
        assert len(fleet.alarms("unknown")) == 1
    finally:
        os.kill(server, signal.SIGCONT)

    until(lambda: not fleet.alarms("unknown"), "the alarm to clear")
    fleet.outlast(1)
    assert [fleet.reasons(each) for each in ids] == [[], [], []]
    assert [len(agent.noted("starts")) for agent in agents] == [1, 1, 1]


def test_a_pane_on_another_host_is_judged_and_restarted_there(fleet, tmux, watch):
    site, agent = fleet.site, tmux.agent()
    there = site.start("far", "roundsman", "up", "--only", "host", env={"ROUNDSMAN_HOST": "far"})
    presence = site.store.keys.private("presence")
    until(lambda: site.store.redis.zscore(presence, "host far"), "the host's worker to start")
    watched = watch(agent, host="far", inactivity_timeout=2)

    agent.started(2)
    fleet.seen(watched, lambda view: (view.attempt, view.state) == (2, "running"))
    assert fleet.client.probe(watched)["status"] == "running"
    assert fleet.client.compact_and_resume(watched)["done"]
    assert recovered(fleet, watched, "compact_and_resume").done
    agent.switch("idle")
    fleet.ended(watched, "awaiting_input")

    there.kill()
    site.store.redis.zrem(presence, "host far")

    assert "nothing of Roundsman's runs on far" in fleet.client.probe(watched)["stall_reason"]
    with pytest.raises(Unreachable, match="far"):
        fleet.client.requeue(watched)
    assert len(agent.noted("starts")) == 2
