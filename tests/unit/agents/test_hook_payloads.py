"""Each CLI's hook payloads as events."""

import json

import pytest

from roundsman.agents import find_agent
from tests.support.recordings import recorded


def read(agent, payloads):
    return [report for payload in payloads for report in find_agent(agent).read_hook(payload)]


def cursor(name, **fields):
    return {"conversation_id": "c1", "user_email": "someone@example.com", "hook_event_name": name, **fields}


@pytest.mark.parametrize(("agent", "compactions"), [("claude", 1), ("codex", 1), ("gemini", 0)])
def test_recorded_hooks_give_paired_calls_and_no_raw_text(agent, compactions):
    reports = read(agent, recorded(f"{agent}-hooks"))

    kinds = [report["kind"] for report in reports]
    started = {report["tool_use_id"] for report in reports if report["kind"] == "tool.started"}
    ended = {report["tool_use_id"] for report in reports if report["kind"] in ("tool.completed", "tool.failed")}
    assert ended
    assert ended <= started
    assert (kinds[0], kinds[-1]) == ("session.started", "session.stopped")
    assert kinds.count("context.compacted") == compactions
    for raw in ("Fix the build", "Read the notes", "hello from notes", "No such file", "MOCK-SUMMARY", "Done"):
        assert raw not in json.dumps(reports)


def test_gemini_tells_of_a_failed_command_only_in_words():
    payload = next(each for each in recorded("gemini-hooks") if "Exit Code: 1" in json.dumps(each))
    again = json.loads(json.dumps(payload).replace("PGID: ", "PGID: 7"))

    first, second = read("gemini", [payload, again])

    assert first["kind"] == "tool.failed"
    assert first["call"] == second["call"]


def test_a_subagents_calls_are_its_own():
    inside = {"session_id": "s1", "agent_id": "a1", "agent_type": "Explore", "tool_name": "Read"}
    reports = read("claude", [inside | {"hook_event_name": name} for name in ("SubagentStart", "PreToolUse")])

    assert [(each["kind"], each["agent_role"], each["agent_instance_id"]) for each in reports] == [
        ("subagent.started", "Explore", "a1"),
        ("tool.started", "Explore", "a1"),
    ]


def test_a_cursor_session_counts_a_shell_call_once_and_drops_the_address():
    call = {"tool_name": "Shell", "tool_input": {"command": "make"}, "tool_use_id": "t1"}
    payloads = [
        cursor("sessionStart"),
        cursor("preToolUse", **call),
        cursor("beforeShellExecution", command="make"),
        cursor("afterShellExecution", command="make"),
        cursor("postToolUseFailure", failure_type="timeout", **call),
        cursor("afterFileEdit", file_path="a.py"),
        cursor("preCompact", context_usage_percent=85),
        cursor("subagentStop", subagent_id="a1", subagent_type="explore", status="error"),
        cursor("stop", status="completed"),
        cursor("sessionEnd", reason="aborted"),
    ]

    reports = [report for report in read("cursor", payloads) if report["kind"] != "activity"]

    assert [(report["kind"], report.get("outcome") or report.get("status")) for report in reports] == [
        ("session.started", None),
        ("tool.started", None),
        ("tool.failed", "timeout"),
        ("file.changed", None),
        ("context.compacted", None),
        ("subagent.stopped", "failed"),
        ("status.changed", "waiting"),
        ("session.stopped", "interrupted"),
    ]
    assert reports[4]["metrics"] == {"context_usage_percent": 85}
    assert "someone" not in json.dumps(reports)
    assert read("claude", payloads) == read("cursor", payloads)
