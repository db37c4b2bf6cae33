"""What only Pydantic AI has: typed results, retries, delegation and capabilities."""

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai.capabilities import AbstractCapability, ModelFallback
from pydantic_ai.models.test import TestModel as StandInModel

import roundsman
from tests.frameworks import libraries
from tests.frameworks.mock_model import Refuse, Say, in_steps, use
from tests.frameworks.scenes import Work, resumed


class Answer(BaseModel):
    city: str


def agent_of(model, do, **options):
    tools = [libraries.as_tool(do)]
    return roundsman.durable(pydantic_ai.Agent(libraries.pydantic_model(model.url), tools=tools, **options))


def test_structured_output_and_typed_tool_results_come_back_as_their_classes(model):
    def task():
        result = agent.run_sync("Where?")
        work("die")
        return result.output, result.all_messages()[2].parts[0].content, result.usage.requests

    work = Work()
    agent = agent_of(model, lambda step: Answer(city=work(step)), output_type=Answer)
    model.script = in_steps("a", then=use("Oslo", tool="final_result", argument="city"))

    assert resumed(work.under(task)) == (Answer(city="Oslo"), Answer(city="did a."), 2)
    assert (len(model.requests), work.done) == (2, ["a", "die", "die"])


def test_a_call_that_asked_for_a_retry_is_not_made_again(model):
    def picky(step):
        if step == "wrong":
            raise pydantic_ai.ModelRetry(work(step))
        return work(step)

    model.script, work = in_steps("wrong", "die"), Work()

    assert resumed(work.under(lambda: agent_of(model, picky).run_sync("Do it.").output)) == "all done"
    assert (len(model.requests), work.done) == (3, ["wrong", "die", "die"])


def test_a_subagent_resumes_inside_its_tool_call(model, caplog):
    work = Work()
    helper = pydantic_ai.Agent(libraries.pydantic_model(model.url), tools=[libraries.as_tool(work)])
    agent = roundsman.durable(pydantic_ai.Agent(libraries.pydantic_model(model.url)))

    @agent.tool_plain(name="work")
    async def delegate(step: str) -> str:
        return f"did {step}. " + (await helper.run(f"Help with {step}")).output

    def script(request):
        steps = ["a"] if "Help with x" in request.text else ["b", "die"] if "Help" in request.text else ["x", "y"]
        return in_steps(*steps)(request)

    model.script = script

    assert resumed(work.under(lambda: agent.run_sync("Do it.").output)) == "all done"
    assert (len(model.requests), work.done, caplog.messages) == (8, ["a", "b", "die", "die"], [])


def test_a_result_that_cannot_be_saved_is_said_and_its_call_made_again(model, caplog):
    model.script, work = in_steps("a", "die"), Work()
    agent = agent_of(model, lambda step: pydantic_ai.ToolReturn(work(step), metadata=object()))

    assert resumed(work.under(lambda: agent.run_sync("Do it.").output)) == "all done"
    assert (len(model.requests), work.done) == (3, ["a", "die", "a", "die"])
    assert "cannot save the result of work, since 'object' is neither" in caplog.text


def test_the_apps_own_capabilities_and_overrides_hold(model):
    class Counting(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            seen.append(response.model_name)
            return response

    seen, work = [], Work()
    agent = agent_of(model, work)
    with agent.override(model=StandInModel()):
        work.under(lambda: agent.run_sync("Do it.", capabilities=[Counting()])).run()

    assert (seen, model.requests, work.harness.models) == (["test", "test"], [], ["test", "test"])


def test_a_fallback_model_comes_before_parking(model):
    model.script, work = lambda request: Refuse("limit", 7200), Work()
    agent = agent_of(model, work, capabilities=[ModelFallback(StandInModel(call_tools=[], custom_output_text="spare"))])
    harness = work.under(lambda: agent.run_sync("Do it.").output)

    assert (harness.run(), harness.verdicts) == ("spare", [])


def test_a_reply_is_saved_as_soon_as_its_stream_ends(model):
    async def task():
        async with agent_of(model, work).run_stream("Do it.") as result:
            answer = await result.get_output()
            work("die")
        return answer

    model.script, work = lambda request: Say("all done"), Work()

    assert (resumed(work.under(task)), len(model.requests)) == ("all done", 1)
