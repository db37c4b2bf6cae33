"""What each library reports and how it is steered, under the real rules and in this process."""

import time
from datetime import datetime

import genai_prices
import openai
import pytest

import roundsman
from roundsman.node.task.prices import price
from roundsman.node.task.usage import Usage
from roundsman.testing import Harness, Stopped
from tests.frameworks import libraries
from tests.frameworks.mock_model import INPUT_TOKENS, OUTPUT_TOKENS, Refuse, Say, in_steps, use


def did(step):
    return f"did {step}." + " filler" * 300 * step.startswith("big")


def harness_of(library, model, way="sync", do=did, **policy):
    return Harness(lambda: libraries.make(library, model.url, do, way=way)("Do it."), **{"frameworks": True, **policy})


def findings(harness):
    return [(each.reason, each.action) for each in harness.verdicts]


def test_each_call_is_reported_once_with_its_tokens_and_cost(library, way, model):
    model.script = in_steps("a", ("b", "c"))
    harness = harness_of(library, model, way)

    assert harness.run() == "all done"
    assert (len(harness.models), harness.tools) == (3, ["work"] * 3)
    assert harness.tokens == (3 * INPUT_TOKENS, 3 * OUTPUT_TOKENS)
    assert 0.001 < harness.cost_usd < 0.02
    assert (harness.verdicts, harness.verdict(silent_for="10d")) == ([], None)


def test_nothing_is_reported_without_the_option(library, model):
    harness_of(library, model).run()
    model.script = in_steps("a")
    harness = harness_of(library, model, frameworks=False)

    assert (harness.run(), harness.models, harness.tools) == ("all done", [], [])


def test_a_loop_is_told_and_compacted_before_the_next_model_call(library, way, model):
    model.script = lambda request: in_steps("a", "b")(request) if "in circles" in request.text else use("again")
    harness = harness_of(library, model, way)

    assert harness.run() == "all done"
    assert findings(harness) == [("loop", "compact_and_resume")]
    assert [each.results for each in model.requests] == [0, 1, 2, 3, 4, 1, 2, 3]
    assert "the same call gave the same result 5 times" in model.requests[5].text


def test_a_second_loop_goes_on_down_the_ladder(library, model):
    model.script = lambda request: use("again")
    harness = harness_of(library, model)

    with pytest.raises(Stopped):
        harness.run()
    assert findings(harness) == [("loop", "compact_and_resume"), ("loop", "fail")]


def test_runs_that_each_make_the_same_call_are_no_loop(library, model):
    model.script = in_steps("look up the rules")
    harness = Harness(lambda: [libraries.make(library, model.url, did)("Do it.") for _ in range(7)], frameworks=True)

    assert (harness.run(), harness.verdicts) == (["all done"] * 7, [])


def test_a_full_context_is_compacted_as_often_as_it_fills(library, way, model):
    steps = [f"big {number}" for number in range(9)]
    done = []
    model.script = lambda request: (
        Refuse("overflow") if request.results > 3 else use(steps[len(done)]) if len(done) < 9 else Say("all done")
    )
    harness = harness_of(library, model, way, lambda step: done.append(step) or did(step))

    assert (harness.run(), done) == ("all done", steps)
    assert findings(harness) == [("context_full", "compact_and_resume")]
    assert harness.compactions > 1
    assert all("Do it." in each.text for each in model.requests)
    assert "big 8" in model.requests[-1].text


def test_a_prompt_that_is_too_long_by_itself_fails_as_it_would(library, model):
    model.script = lambda request: Refuse("overflow")
    harness = harness_of(library, model)

    with pytest.raises(Exception, match="too long"):
        harness.run()
    assert (len(model.requests), harness.verdicts) == (1, [])


def test_a_usage_limit_is_waited_out_in_place_without_consent(library, way, model):
    model.script = in_steps("a", "b")
    model.once(Refuse("limit", 7200), lambda request: request.results == 1)
    harness = harness_of(library, model, way)

    assert (harness.run(), harness.tools) == ("all done", ["work"] * 2)
    assert findings(harness) == [("usage_limit", "park")]


@pytest.mark.parametrize("refusal", [Refuse("limit", 7200), Refuse("busy", 20)])
def test_a_limit_parks_a_task_that_may_be_rerun(library, refusal, model):
    model.once(refusal, lambda request: True)
    harness = harness_of(library, model, rerun=True)

    with pytest.raises(Stopped) as stopped:
        harness.run()
    resets_at = datetime.fromisoformat(stopped.value.verdict.resets_at).timestamp()
    assert (stopped.value.verdict.action, round((resets_at - time.time() - refusal.resets_in) / 60)) == ("park", 0)
    assert harness.requeue() == "all done"


def test_a_spent_quota_is_told_of_and_fails_the_call(library, model):
    model.script = lambda request: Refuse("quota")
    harness = harness_of(library, model)

    with pytest.raises(Exception, match="quota"):
        harness.run()
    assert findings(harness) == [("usage_limit", "notify")]


def test_a_task_that_handles_the_limit_of_one_question_is_left_to(model):
    def ask_or_guess():
        client = openai.OpenAI(base_url=f"{model.url}/v1", api_key=libraries.KEY)
        try:
            return client.responses.create(model=libraries.MODEL, input="Well?").output_text
        except openai.RateLimitError:
            return "a guess"

    model.script = lambda request: Refuse("limit", 7200)
    harness = Harness(ask_or_guess, frameworks=True, rerun=True)

    assert (harness.run(), harness.verdicts) == ("a guess", [])


def test_observe_mode_changes_no_request(library, model):
    model.script = lambda request: use("again") if request.results < 8 else Say("all done")
    harness = harness_of(library, model, mode="observe")

    assert harness.run() == "all done"
    assert [each.results for each in model.requests] == list(range(9))
    assert [(each.reason, each.observed) for each in harness.verdicts] == [("loop", True)]


@pytest.mark.parametrize(("at", "summary"), [("gpt-4o", "gpt-4o was silent for 10m"), ("work", "open for over 1h")])
def test_a_silent_call_is_found_by_its_own_timeout(framework, at, summary, model):
    model.script = in_steps("a")
    harness = harness_of(framework, model)
    harness.hang(at=at)

    with pytest.raises(Stopped, match=summary):
        harness.run()


def test_a_tool_may_outlast_its_timeout_while_it_reports_or_waits(framework, model):
    def slowly(step):
        for _ in range(3):
            harness.sleep("50m")
            print("still at it")
            roundsman.current().activity()
        with roundsman.current().waiting("a review", timeout="9h"):
            harness.sleep("8h")
        return did(step)

    model.script = in_steps("a")
    harness = harness_of(framework, model, do=slowly)

    assert (harness.run(), harness.verdicts) == ("all done", [])


def test_calls_that_the_task_reports_itself_count_once(model):
    def declared(step):
        with roundsman.current().tool("work", step) as call:
            call.output = did(step)
        return call.output

    def ask():
        client = openai.OpenAI(base_url=f"{model.url}/v1", api_key=libraries.KEY)
        with roundsman.current().model("mine"):
            client.responses.create(model=libraries.MODEL, input="did a.")
        return libraries.make("openai", model.url, declared)("Do it.")

    model.script = in_steps("a")
    harness = Harness(ask, frameworks=True)
    harness.run()

    assert (harness.models, harness.tools) == (["mine", "gpt-4o", "gpt-4o"], ["work"])
    assert harness.tokens == (3 * INPUT_TOKENS, 3 * OUTPUT_TOKENS)


def test_a_loop_that_the_provider_keeps_the_history_of_is_told_too(model):
    def ask():
        client = openai.OpenAI(base_url=f"{model.url}/v1", api_key=libraries.KEY)
        fixed = {"model": libraries.MODEL, "tools": [{"type": "function", "name": "work", "parameters": {}}]}
        reply = client.responses.create(input="Do it.", **fixed)
        while (call := reply.output[0]).type == "function_call":
            result = {"type": "function_call_output", "call_id": call.call_id, "output": "nothing"}
            reply = client.responses.create(input=[result], previous_response_id=reply.id, **fixed)
        return reply.output_text

    model.script = lambda request: Say("all done") if "in circles" in request.text else use("again")
    harness = Harness(ask, frameworks=True)

    assert (harness.run(), len(model.requests), model.requests[-1].results) == ("all done", 6, 1)


@pytest.mark.parametrize("name", ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"])
@pytest.mark.parametrize("usage", [Usage(1000, 20), Usage(90_000, 500, 60_000, 9000), Usage(300_000, 7, 100)])
def test_a_price_is_the_price_librarys(name, usage):
    theirs = genai_prices.calc_price(genai_prices.Usage(**usage._asdict()), name).total_price

    assert (price(name, usage), price("no such model", usage)) == (pytest.approx(float(theirs)), None)
