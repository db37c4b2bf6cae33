"""How each CLI is started, resumed and compacted, and what counts as proof."""

import json
from pathlib import Path

import pytest

from roundsman.agents import find_agent
from tests.support.recordings import recorded

SESSION = "35002d2f-9dfd-4eb6-8a9b-66a927e5a0df"


def played(agent, records, args=()):
    compaction = find_agent(agent).compaction(SESSION, args, {}, "")
    for record in records:
        list(compaction.read(record))
    return compaction


@pytest.mark.parametrize(
    ("agent", "ours"),
    [
        ("claude", "claude -p --output-format stream-json --verbose --include-partial-messages --resume"),
        ("codex", "codex exec --json resume -"),
        ("gemini", "gemini --output-format stream-json --resume"),
    ],
)
def test_nothing_is_added_to_the_users_arguments_that_could_widen_permissions(agent, ours):
    turn = find_agent(agent).turn("--yolo", ["--model", "m"], SESSION)

    assert sorted(turn.command) == sorted([*ours.split(), "--model", "m", SESSION])
    assert (turn.unsent, turn.env) == ("--yolo", {})


def test_claudes_claim_of_success_is_no_proof_of_compaction():
    assert played("claude", recorded("claude-compact")).proven()
    assert not played("claude", recorded("claude-compact-empty")).proven()


def test_codex_is_asked_to_compact_step_by_step():
    records = recorded("codex-compact")
    compaction = played("codex", records, ["-s", "read-only", "-c", "model_provider=x", "--enable=y"])

    asked = [json.loads(line)["method"] for line in compaction.unsent.splitlines()]
    assert asked == ["initialize", "initialized", "thread/resume", "thread/compact/start"]
    assert compaction.command == ["codex", "app-server", "-c", "model_provider=x", "--enable=y"]
    assert compaction.over
    assert compaction.proven()


def test_a_refusal_by_codex_ends_the_compaction_unproven():
    compaction = played("codex", [{"id": 1, "result": {}}, {"id": 2, "error": {"message": "no rollout found"}}])

    assert compaction.over
    assert not compaction.proven()


def test_gemini_compacts_with_a_copy_of_its_settings_and_is_proven_by_a_new_summary(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    session = home / ".gemini/tmp/project/chats/session-2026-12-25T09-04-35002d2f.jsonl"
    session.parent.mkdir(parents=True)
    scratch.mkdir()
    summary = json.dumps({"text": "Got it. Thanks for the additional context!"})
    session.write_text(summary)
    settings = '// mine\n{"model": {"name": "m"}, "tools": {"exclude": ["web_fetch"]}}'
    (home / ".gemini/settings.json").write_text(settings)

    compaction = find_agent("gemini").compaction(SESSION, [], {"HOME": str(home)}, str(scratch))

    assert [compaction.again(), compaction.again()] == [True, False]
    seen = Path(compaction.env["GEMINI_CLI_HOME"], ".gemini")
    copy = json.loads((seen / "settings.json").read_text())
    assert (copy["tools"], copy["model"]["name"]) == ({"exclude": ["web_fetch"]}, "m")
    assert copy["model"]["compressionThreshold"] < 0.001
    assert (home / ".gemini/settings.json").read_text() == settings
    assert not compaction.proven()
    (seen / session.relative_to(home / ".gemini")).write_text(summary * 2)
    assert compaction.proven()
