"""The real CLIs when their provider refuses them, cannot be reached or never stops, and when a hook stops them."""

import json
from pathlib import Path

import pytest

from roundsman import AgentError, DispatchFailed, run_agent
from tests.agents.mock_model import SUMMARY, Ramble, Refuse, Say, Shell
from tests.support.links import NotingReporter


def steered(agent, place):
    with NotingReporter().current() as link:
        return run_agent(agent, "Remember PINEAPPLE.", cwd=place.cwd, env=place.env), link


def test_a_model_at_capacity_is_tried_again(model, place):
    model.script = lambda request: Say("Done.") if "The work was interrupted" in request else Refuse("capacity")

    result, link = steered("codex", place)

    assert (result.text, len(link.of_kind("session.started"))) == ("Done.", 1)
    assert "at capacity" in model.requests[-1]


def test_a_conversation_that_the_provider_always_refuses_is_handed_to_a_fresh_session(agent, model, place):
    def script(request):
        if "Hand-off note" in request:
            return Say("Done.")
        return Refuse("invalid") if len(model.requests) > 1 else Shell("cat notes.txt")

    model.script = script

    result, link = steered(agent, place)

    assert (result.text, len({event.session_id for event in link.of_kind("session.started")})) == ("Done.", 2)
    assert "PINEAPPLE" in model.requests[-1]
    assert "hello from the notes" not in model.requests[-1]


@pytest.mark.parametrize("policy", ["inactivity_timeout = 12\nmax_requeues = 0"])
@pytest.mark.parametrize("agent", ["codex"])
def test_reconnecting_for_ever_is_no_activity(model, run, policy):
    model.close()

    with pytest.raises(DispatchFailed) as caught:
        run()

    assert caught.value.reason == "inactivity"


@pytest.mark.parametrize("agent", ["claude"])
def test_a_sentence_that_is_streamed_for_ever_is_a_loop(model, run):
    replies = [Ramble("Let me look at that again. "), Shell("cat notes.txt")]
    model.script = lambda request: Say("Done.") if SUMMARY in request else replies.pop()

    answer, view = run()

    assert (answer["text"], view.attempt) == ("Done.", 1)
    assert [verdict.reason for verdict in view.verdicts] == ["loop"]


@pytest.mark.parametrize(
    ("agent", "hook"), [("gemini", "AfterTool"), ("gemini", "BeforeAgent"), ("claude", "PostToolUse")]
)
def test_a_hook_that_stops_the_agent_is_the_reason_given(agent, hook, model, place):
    file = Path(place.env["HOME"], f".{agent}", "settings.json")
    stop = {"type": "command", "command": """echo '{"continue": false, "stopReason": "not today"}'"""}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hooks": {hook: [{"hooks": [stop]}]}}))
    model.follow(Shell("echo one"), Say("Done."))

    with pytest.raises(AgentError, match="was stopped by one of its hooks") as caught:
        steered(agent, place)

    assert (caught.value.reason, model.summaries) == ("hook", 0)
