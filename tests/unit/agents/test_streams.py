"""Each CLI's stream as events, and how a turn is judged to have ended."""

import json
from datetime import UTC

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roundsman.agents import find_agent, known_agents
from roundsman.agents.endings import how_it_ended
from roundsman.core.events.records import Event
from roundsman.core.times import parse_time
from roundsman.errors import BadInput
from tests.support.recordings import FOLDER, recorded

NOW = parse_time("2026-12-25T09:03:00Z")
AGENTS = ["claude", "codex", "gemini"]


def play(agent, records):
    turn = find_agent(agent).turn("Go.", [], None)
    reports = [report for record in records for report in turn.read(record)] + list(turn.close())
    return turn, [msgspec.convert(report | {"event_id": "e", "ts": NOW}, Event) for report in reports]


def replay(name):
    return play(name.partition("-")[0], recorded(name))


def of_kind(events, prefix):
    return [event for event in events if event.kind.startswith(prefix)]


def claude_calls(name, given, call_id="t1", **fields):
    block = {"type": "tool_use", "id": call_id, "name": name, "input": given}
    return {"type": "assistant", "message": {"content": [block]}, **fields}


def claude_hears(call_id="t1", **fields):
    return {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": call_id}]}, **fields}


CLAUDE_RESULT = {"type": "result", "subtype": "success", "result": "Done."}


@pytest.mark.parametrize(("agent", "input_tokens"), [("claude", 4800), ("codex", 5600), ("gemini", 4500)])
def test_a_healthy_turn_gives_its_calls_answer_and_usage(agent, input_tokens):
    turn, events = replay(f"{agent}-healthy")

    calls = of_kind(events, "tool.")
    assert [call.kind for call in calls] == ["tool.started", "tool.completed"] * 2
    assert calls[0].tool_use_id == calls[1].tool_use_id != calls[2].tool_use_id
    assert calls[1].call["output"] != calls[3].call["output"]
    assert turn.text == "Done: the notes say hello."
    assert len(turn.session_id) == 36
    assert turn.usage == {"input_tokens": input_tokens, "cached_input_tokens": 0, "output_tokens": 60}
    assert how_it_ended(turn, 0, "", NOW, UTC) is None
    assert b"hello from notes" not in msgspec.json.encode(events)
    assert b"look around" not in msgspec.json.encode(events)


@pytest.mark.parametrize(
    ("name", "status", "trouble", "resets_at"),
    [
        ("claude-usage-limit-subscription", 1, "usage_limit", "2026-12-25T11:03:20Z"),
        ("claude-credit-low", 1, "usage_limit", None),
        ("claude-rate-limit", 1, "unavailable", None),
        ("claude-context-overflow-compact-fails", 1, "context_full", None),
        ("claude-resume-unknown", 1, "no_session", None),
        ("claude-tool-sigkill", -9, "crashed", None),
        ("claude-tool-sigkill", 0, "failed", None),
        ("codex-usage-limit", 1, "usage_limit", "2026-12-25T11:03:00Z"),
        ("codex-quota", 1, "usage_limit", None),
        ("codex-server-500", 1, "unavailable", None),
        ("codex-context-overflow-midrun", 1, "context_full", None),
        ("gemini-usage-limit", 173, "usage_limit", None),
        ("gemini-context-overflow", 144, "context_full", None),
        ("gemini-context-overflow-local", 0, "context_full", None),
        ("gemini-loop-detector", 0, "loop", None),
        ("gemini-hang", -9, "crashed", None),
    ],
)
def test_a_turn_that_went_wrong_is_no_success_whatever_it_claims(name, status, trouble, resets_at):
    ending = how_it_ended(replay(name)[0], status, "", NOW, UTC)

    assert (ending.trouble, ending.resets_at) == (trouble, resets_at and parse_time(resets_at))


@pytest.mark.parametrize(
    ("name", "trouble", "words"),
    [
        ("codex-resume-unknown", "no_session", "Error: thread/resume"),
        ("gemini-resume-unknown", "no_session", "Error resuming session"),
        ("gemini-untrusted", "failed", "Gemini CLI is not running in a trusted directory"),
    ],
)
def test_with_no_stream_standard_error_tells_why(name, trouble, words):
    turn, _ = play(name.partition("-")[0], [])

    ending = how_it_ended(turn, 1, (FOLDER / f"{name}.stderr.txt").read_text(), NOW, UTC)

    assert ending.trouble == trouble
    assert ending.words.startswith(words)


def test_an_answer_about_limits_is_only_an_answer():
    turn, _ = play("claude", [CLAUDE_RESULT | {"result": "You've hit your limit · resets 2am. Please run /login"}])

    assert how_it_ended(turn, 0, "usage limit reached", NOW, UTC) is None


def test_a_limit_that_extra_usage_covers_does_not_colour_a_later_failure():
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": NOW + 60}}
    turn, _ = play("claude", [limit, {"type": "result", "subtype": "error_max_turns", "is_error": True}])

    assert how_it_ended(turn, 1, "", NOW, UTC) == ("failed", "error_max_turns", None)


def test_a_resumed_session_is_not_charged_for_its_past():
    (cost,) = of_kind(replay("claude-compact")[1], "cost.")

    assert cost.metrics.cost_usd == pytest.approx(0.0312)


def test_a_denied_call_fails_once():
    assert [event.outcome for event in of_kind(replay("claude-permission-denied")[1], "tool.failed")] == [
        "permission_denied"
    ]


@pytest.mark.parametrize("name", ["claude-tool-sigkill", "codex-tool-yield"])
def test_a_call_left_open_ends_with_its_process(name):
    started, *_, ended = of_kind(replay(name)[1], "tool.")

    assert (ended.tool_use_id, ended.outcome) == (started.tool_use_id, "interrupted")
    assert "output" not in ended.call


def test_a_command_that_codex_works_beside_gets_its_time_anew():
    started, renewed = of_kind(replay("codex-tool-yield")[1], "tool.started")

    assert (renewed.tool_use_id, renewed.call) == (started.tool_use_id, None)


def test_call_ids_differ_between_processes_that_both_count_from_zero():
    first, second = (of_kind(replay("codex-healthy")[1], "tool.")[0] for _ in range(2))

    assert first.tool_use_id != second.tool_use_id


def test_codex_edits_of_one_file_do_not_look_like_one_edit_repeated():
    change = {"type": "file_change", "status": "completed", "changes": [{"path": "a.py", "kind": "update"}]}
    _, events = play("codex", [{"type": "item.completed", "item": change | {"id": f"item_{n}"}} for n in range(3)])

    assert len({event.call["input"] for event in of_kind(events, "tool.completed")}) == 3
    assert {tuple(event.paths) for event in of_kind(events, "file.")} == {("a.py",)}


def plan_record(agent, done, call_id):
    steps = [(title, title in done) for title in ("read", "fix")]
    if agent == "codex":
        items = [{"text": title, "completed": ticked} for title, ticked in steps]
        return {"type": "item.updated", "item": {"type": "todo_list", "items": items}}
    field = "content" if agent == "claude" else "description"
    todos = {"todos": [{field: title, "status": "completed" if ticked else "pending"} for title, ticked in steps]}
    if agent == "claude":
        return claude_calls("TodoWrite", todos, call_id)
    return {"type": "tool_use", "tool_name": "write_todos", "tool_id": call_id, "parameters": todos}


@pytest.mark.parametrize("agent", AGENTS)
def test_each_step_of_a_plan_is_progress_once(agent):
    ticks = [[], ["read"], [], ["read"], ["read", "fix"]]
    _, events = play(agent, [plan_record(agent, done, f"t{n}") for n, done in enumerate(ticks)])

    assert len(of_kind(events, "plan.created")) == 1
    assert [event.name for event in of_kind(events, "dispatch.progressed")] == ["read", "fix"]


def test_a_subagent_has_its_own_calls_and_is_no_open_tool():
    inside = {"parent_tool_use_id": "a1"}
    records = [
        claude_calls("Agent", {"subagent_type": "Explore", "prompt": "Look."}, "a1"),
        claude_calls("Read", {"file_path": "a.py"}, **inside),
        claude_hears(**inside),
        claude_hears("a1"),
    ]

    _, events = play("claude", records)

    assert [event.kind for event in events] == [
        "subagent.started",
        "tool.started",
        "tool.completed",
        "subagent.stopped",
    ]
    assert {(event.agent_role, event.agent_instance_id) for event in events} == {("Explore", "a1")}


def test_a_result_is_not_the_last_word_while_a_subagent_works_in_the_background():
    launch = [claude_calls("Agent", {}, "a1"), claude_hears("a1", tool_use_result={"status": "async_launched"})]
    ended = {"type": "system", "subtype": "task_notification", "tool_use_id": "a1", "status": "completed"}

    assert not play("claude", [*launch, CLAUDE_RESULT])[0].over
    assert play("claude", [*launch, CLAUDE_RESULT, ended, CLAUDE_RESULT])[0].over


def test_a_compaction_of_its_own_is_reported():
    events = of_kind(replay("claude-context-overflow-compact-fails")[1], "context.")

    assert [event.kind for event in events] == ["context.compacting", "context.compaction_failed"]


def damaged(value, data):
    """The same record with one part, at any depth, replaced by a value of any type."""
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 4)):
        place = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[place] = damaged(value[place], data)
        return copy
    return data.draw(st.sampled_from([None, True, -1, 1e400, "", "x", [], [1], {}, {"type": []}]))


@given(st.sampled_from(sorted(file.stem for file in FOLDER.glob("*.jsonl"))), st.data())
def test_no_shape_of_record_breaks_a_reader(name, data):
    agent = name.partition("-")[0]
    records = [record for whole in recorded(name) if isinstance(record := damaged(whole, data), dict)]

    turn, _ = play(agent, records)

    assert isinstance(turn.text, str)
    assert json.dumps([find_agent(agent).read_hook(record) for record in records], allow_nan=False)


def test_an_agent_is_a_module_of_the_package():
    assert list(known_agents()) == ["claude", "codex", "cursor", "gemini"]
    for name in ("aider", "base", "../x", "", None):
        with pytest.raises(BadInput, match="use one of claude, codex, cursor, gemini"):
            find_agent(name)
