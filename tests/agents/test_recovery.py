"""The real CLIs in trouble, sent by `roundsman run` to `roundsman node`, beside a real supervisor."""

import time

import pytest

from tests.agents.mock_model import SUMMARY, Refuse, Say, Shell, Stall


def reasons(view):
    return [verdict.reason for verdict in view.verdicts]


def test_healthy_work_is_left_alone(fleet, model, run):
    model.follow(Shell("echo hello"), Shell("cat notes.txt"), Say("The notes say hello."))

    answer, view = run()

    assert (answer["text"], answer["usage"]["output_tokens"]) == ("The notes say hello.", 60)
    assert "hello from the notes" in model.requests[-1]
    assert (view.attempt, view.verdicts, view.session_ids) == (1, [], [answer["session_id"]])
    assert view.cost_usd == answer["cost_usd"]
    assert fleet.client.session(answer["session_id"]).tool_call_count == 2


def test_a_loop_is_compacted_and_then_succeeds(model, run):
    def script(request):
        if SUMMARY in request:
            return Say("Done another way.")
        # Two spellings in no short cycle, or Gemini's own detector would stop it first.
        return Shell("cat missing.txt" if len(model.requests).bit_count() % 2 else "cat 'missing.txt'")

    model.script = script

    answer, view = run()

    assert answer["text"] == "Done another way."
    assert "This is what kept repeating" in model.requests[-1]
    assert (view.attempt, reasons(view), view.session_ids) == (1, ["loop"], [answer["session_id"]])
    assert [(each.action, each.done) for each in view.recoveries] == [("compact_and_resume", True)]


@pytest.mark.parametrize("agent", ["gemini"])
def test_a_loop_that_gemini_stops_by_itself_is_no_success_until_it_is_resolved(model, run):
    model.script = lambda request: Say("Done another way.") if SUMMARY in request else Shell("cat missing.txt")

    answer, view = run()

    assert (answer["text"], view.attempt) == ("Done another way.", 1)
    assert "going in circles" in model.requests[-1]


@pytest.mark.parametrize("policy", ["inactivity_timeout = 15"])
def test_a_stalled_stream_is_resumed_in_the_same_conversation(model, run, policy):
    model.follow(Shell("cat notes.txt"), Stall(), Say("Done."))

    answer, view = run()

    assert answer["text"] == "Done."
    assert "hello from the notes" in model.requests[-1]
    assert (view.attempt, reasons(view), view.session_ids) == (2, ["inactivity"], [answer["session_id"]])


def test_a_usage_limit_parks_it_and_the_reset_releases_it(model, run):
    resets_at = []

    def script(request):
        if "hello from the notes" not in request and not resets_at:
            return Shell("cat notes.txt")
        if not resets_at:
            resets_at.append(int(time.time()) + 8)
        left = resets_at[0] - int(time.time())
        return Refuse("limit", left) if left > 0 else Say("Done.")

    model.script = script

    answer, view = run()

    assert answer["text"] == "Done."
    assert "PINEAPPLE" in model.requests[-1]
    assert set(reasons(view)) == {"usage_limit"}
    assert "park" in [each.action for each in view.recoveries]
    assert (view.attempts[0].state, view.requeues, view.session_ids) == ("stopped", 0, [answer["session_id"]])


def test_an_overflow_is_compacted_and_the_work_goes_on(agent, model, run):
    calls = [Shell(f"echo {word}") for word in ("one", "two", "three")]
    model.script = lambda request: Say("Done.") if SUMMARY in request else calls.pop() if calls else Refuse("overflow")

    answer, view = run()

    assert (answer["text"], view.attempt) == ("Done.", 1)
    # Claude compacts by itself, and is left to.
    assert reasons(view) == ([] if agent == "claude" else ["context_full"])


def test_an_overflow_that_cannot_be_compacted_is_handed_to_a_fresh_session(model, run):
    calls = [Shell(f"echo {word}") for word in ("one", "two", "three")]
    model.script = lambda request: (
        Say("Done.") if "Hand-off" in request else calls.pop() if calls else Refuse("overflow")
    )
    model.summary = Refuse("overflow")

    answer, view = run()

    assert (answer["text"], view.attempt, len(view.session_ids)) == ("Done.", 2, 2)
    assert "PINEAPPLE" in model.requests[-1]
    assert "echo three" not in model.requests[-1]


@pytest.mark.parametrize("agent", ["codex"])
def test_a_narrow_sandbox_in_the_arguments_outlasts_a_compaction(model, place, run, tmp_path):
    config = tmp_path / "home/.codex/config.toml"
    config.write_text(config.read_text().replace('"read-only"', '"danger-full-access"'))
    before, after = [Shell("echo one")], [Say("Done."), Shell("touch forbidden")]
    model.script = lambda request: after.pop() if SUMMARY in request else before.pop() if before else Refuse("overflow")

    answer, _ = run("--sandbox", "read-only")

    assert answer["text"] == "Done."
    assert not (place.cwd / "forbidden").exists()
