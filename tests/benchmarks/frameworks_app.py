"""An agent of each framework whose model and tool answer at once, so that all of a step's time is the library's."""

import asyncio
import json
import time

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai.models.function import FunctionModel

import roundsman
from tests.support.tasks.kit import app, task

__all__ = ["app"]

MODEL = "gpt-4o"
agents.set_tracing_disabled(True)


def work(step: int) -> str:
    """Do one step of the work."""
    return f"Step {step} found these words. " * 30


class ChatModel(BaseChatModel):
    model_name: str = MODEL
    steps: int
    _llm_type = "instant"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        done = len(messages) // 2
        calls = [{"id": f"call_{done}", "name": "work", "args": {"step": done}}] * (done < self.steps)
        usage = {"input_tokens": 1000, "output_tokens": 20, "total_tokens": 1020}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls, usage_metadata=usage))])


def langgraph(steps, wrap):
    graph = wrap(create_agent(ChatModel(steps=steps), [work]))
    return lambda: graph.invoke({"messages": [("user", "Work.")]}, {"recursion_limit": 3 * steps})


def pydantic(steps, wrap):
    async def reply(messages, _):
        done = len(messages) // 2
        call = pydantic_ai.ToolCallPart("work", {"step": done})
        usage = pydantic_ai.RequestUsage(input_tokens=1000, output_tokens=20)
        return pydantic_ai.ModelResponse([call if done < steps else pydantic_ai.TextPart("Done.")], usage=usage)

    agent = wrap(pydantic_ai.Agent(FunctionModel(reply, model_name=MODEL), tools=[work]))
    return lambda: asyncio.run(agent.run("Work.", usage_limits=pydantic_ai.UsageLimits(request_limit=None)))


def openai_agents(steps, wrap):
    class Model(agents.Model):
        model, stream_response = MODEL, None

        async def get_response(self, input, **_):
            done = len(input) // 2
            given = {"name": "work", "call_id": f"call_{done}", "arguments": json.dumps({"step": done})}
            text = [ResponseOutputText(type="output_text", text="Done.", annotations=[])]
            last = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=text)
            item = ResponseFunctionToolCall(type="function_call", **given) if done < steps else last
            return agents.ModelResponse([item], agents.Usage(requests=1, input_tokens=1000, output_tokens=20), None)

    agent = wrap(agents.Agent(name="worker", model=Model(), tools=[agents.function_tool(work)]))
    return lambda: asyncio.run(agents.Runner.run(agent, "Work.", max_turns=steps + 1))


MAKERS = {"LangGraph": langgraph, "Pydantic AI": pydantic, "OpenAI Agents SDK": openai_agents}


def seconds_a_step(framework, steps, durable=False):
    run = MAKERS[framework](steps, roundsman.durable if durable else lambda agent: agent)
    began, cpu = time.perf_counter(), time.process_time()
    run()
    return (time.perf_counter() - began) / steps, (time.process_time() - cpu) / steps


task("unreported")(seconds_a_step)
task("reported", roundsman={"frameworks": True})(seconds_a_step)
