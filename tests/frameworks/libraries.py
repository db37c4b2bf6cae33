"""One small agent in each library, written as its manual would have it. Each has one tool, `work`."""

import asyncio
import json

import agents
import anthropic
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

KEY = "fake-key-for-offline-tests"
MODEL, CLAUDE = "gpt-4o", "claude-sonnet-4-5"
MOST_STEPS = 1000
FRAMEWORKS = ["langgraph", "pydantic_ai", "openai_agents"]
WAYS = ["sync", "async", "stream"]

agents.set_tracing_disabled(True)


def as_tool(do):
    def work(step: str) -> str:
        """Do one step of the work."""
        return do(step)

    return work


def chat_model(url, **options):
    return ChatOpenAI(model=MODEL, base_url=f"{url}/v1", api_key=KEY, stream_usage=True, **options)


def pydantic_model(url):
    return OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))


def agents_model(url):
    return agents.OpenAIResponsesModel(MODEL, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))


def langgraph(url, do, wrap, way, instructions):
    graph = wrap(create_agent(chat_model(url), [as_tool(do)], system_prompt=instructions))

    def ask(prompt):
        given = {"messages": [{"role": "user", "content": prompt}]}, {"recursion_limit": MOST_STEPS}
        if way == "stream":
            pieces = graph.stream(*given, stream_mode="messages")
            return "".join(piece.text for piece, about in pieces if about["langgraph_node"] == "model")
        return (graph.invoke(*given) if way == "sync" else asyncio.run(graph.ainvoke(*given)))["messages"][-1].text

    return ask


def pydantic(url, do, wrap, way, instructions):
    agent = wrap(pydantic_ai.Agent(pydantic_model(url), tools=[as_tool(do)], instructions=instructions))
    limits = {"usage_limits": pydantic_ai.UsageLimits(request_limit=MOST_STEPS)}

    async def answer(prompt):
        if way == "async":
            return (await agent.run(prompt, **limits)).output
        async with agent.run_stream(prompt, **limits) as result:
            return "".join([text async for text in result.stream_text(delta=True, debounce_by=None)])

    return lambda prompt: agent.run_sync(prompt, **limits).output if way == "sync" else asyncio.run(answer(prompt))


def openai_agents(url, do, wrap, way, instructions):
    tools = [agents.function_tool(as_tool(do))]
    agent = wrap(agents.Agent(name="worker", model=agents_model(url), tools=tools, instructions=instructions))

    async def answer(prompt):
        if way == "async":
            return (await agents.Runner.run(agent, prompt, max_turns=MOST_STEPS)).final_output
        result = agents.Runner.run_streamed(agent, prompt, max_turns=MOST_STEPS)
        raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        return "".join(event.delta for event in raw if event.type == "response.output_text.delta")

    def ask(prompt):
        if way == "sync":
            return agents.Runner.run_sync(agent, prompt, max_turns=MOST_STEPS).final_output
        return asyncio.run(answer(prompt))

    return ask


_SCHEMA = {"type": "object", "properties": {"step": {"type": "string"}}}


def openai_loop(url, do, _wrap, way, _instructions):
    tools = [{"type": "function", "function": {"name": "work", "parameters": _SCHEMA}}]

    async def areply(options):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            return await client.chat.completions.create(**options)

    def reply(**options):
        with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            if way == "stream":
                with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
                    return stream.get_final_completion()
            return client.chat.completions.create(**options) if way == "sync" else asyncio.run(areply(options))

    def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        while (message := reply(model=MODEL, messages=messages, tools=tools).choices[0].message).tool_calls:
            messages.append(message)
            for call in message.tool_calls:
                result = do(json.loads(call.function.arguments)["step"])
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return message.content

    return ask


def anthropic_loop(url, do, _wrap, way, _instructions):
    fixed = {"model": CLAUDE, "max_tokens": 100, "tools": [{"name": "work", "input_schema": _SCHEMA}]}

    async def areply(messages):
        async with (
            anthropic.AsyncAnthropic(base_url=url, api_key=KEY) as client,
            client.messages.stream(messages=messages, **fixed) as stream,
        ):
            return await stream.get_final_message()

    def reply(messages):
        with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
            if way == "stream":
                with client.messages.stream(messages=messages, **fixed) as stream:
                    return stream.get_final_message()
            return (
                client.messages.create(messages=messages, **fixed) if way == "sync" else asyncio.run(areply(messages))
            )

    def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        while (message := reply(messages)).stop_reason == "tool_use":
            results = [
                {"type": "tool_result", "tool_use_id": use.id, "content": do(use.input["step"])}
                for use in message.content
            ]
            messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
        return message.content[0].text

    return ask


_MAKERS = {
    "langgraph": langgraph,
    "pydantic_ai": pydantic,
    "openai_agents": openai_agents,
    "openai": openai_loop,
    "anthropic": anthropic_loop,
}
LIBRARIES = list(_MAKERS)


def make(library, url, do, wrap=lambda agent: agent, way="sync", instructions="Be brief."):
    """A function from a prompt to the answer. `do` is what the tool does, and `wrap` may make the agent durable."""
    return _MAKERS[library](url, do, wrap, way, instructions)
