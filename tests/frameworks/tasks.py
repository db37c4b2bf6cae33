"""The test fleet's app, with tasks that each run an agent of `libraries.py`. No task has a line about reporting."""

import asyncio
import time

import agents
import openai
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

import roundsman
from tests.frameworks import libraries
from tests.support.tasks.kit import app, attempt, note, task, wait_for

__all__ = ["app"]

ON = {"frameworks": True}
PATIENCE = 6
"""Of the tasks that are to be found stuck. Their healthy calls take milliseconds."""


def do(step):
    """On the first attempt, a step's name can say what goes wrong in it."""
    note("tool", step=step, id=roundsman.current().dispatch_id)
    if attempt() == 1 and step == "hang":
        hang_in_the_tool()
    return f"did {step}." + " filler" * 300 * step.startswith("big")


def hang_in_the_tool():
    time.sleep(3600)


def ask(library, url, *, durable=False, way="sync"):
    wrap = roundsman.durable if durable else lambda agent: agent
    return libraries.make(library, url, do, wrap, way)("Do the work.")


task("plain")(ask)
task("reported", roundsman=ON)(ask)
task("impatient_with_models", roundsman={"model_timeout": PATIENCE})(ask)
task("impatient_with_tools", roundsman={"tool_timeout": PATIENCE})(ask)
task("unforgiving", roundsman=ON | {"tool_timeout": PATIENCE})(ask)


@task("slow_reader", roundsman=ON | {"model_timeout": PATIENCE, "tool_timeout": PATIENCE})
def slow_reader(url):
    """Leaves one stream half read and one agent behind, and then works in silence."""
    answer = libraries.make("langgraph", url, do)("Do the work.")
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=libraries.KEY)
    messages = [{"role": "user", "content": "did all."}]
    stream = client.chat.completions.create(model=libraries.MODEL, messages=messages, stream=True)
    next(stream)
    note("silent")
    wait_for()
    return [answer, "".join(each.choices[0].delta.content or "" for each in stream if each.choices)]


@task("delegates", roundsman=ON)
def delegates(url):
    def agent(name, **options):
        return agents.Agent(name=name, model=libraries.agents_model(url), **options)

    expert = agent("expert", tools=[agent("helper").as_tool("help", "Helps.")])
    return agents.Runner.run_sync(agent("triage", handoffs=[expert]), "Do the work.").final_output


def claude(cwd, env):
    async def answer():
        options = ClaudeAgentOptions(cwd=cwd, env=env, allowed_tools=["Bash(echo:*)"])
        messages = [each async for each in query(prompt="Do the work.", options=options)]
        return next(each.result for each in messages if isinstance(each, ResultMessage))

    return asyncio.run(answer())


task("claude", roundsman=ON | {"rerun": True})(claude)
task("impatient_claude", roundsman=ON | {"rerun": True, "model_timeout": 2 * PATIENCE})(claude)
