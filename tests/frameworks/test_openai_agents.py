"""What only the OpenAI Agents SDK has: hand-offs, sessions, hooks and its own kinds of tool."""

import agents
from pydantic import BaseModel

import roundsman
from tests.frameworks import libraries
from tests.frameworks.mock_model import Say, in_steps, use
from tests.frameworks.scenes import Work, resumed


class Answer(BaseModel):
    city: str


def agent_of(model, do, name="worker", tools=(), **options):
    tools = [agents.function_tool(libraries.as_tool(do)), *tools]
    return agents.Agent(name=name, model=libraries.agents_model(model.url), tools=tools, **options)


def test_it_resumes_past_a_hand_off_with_structured_output(model):
    def script(request):
        if "transfer_to_expert" not in request.text:
            return use("", tool="transfer_to_expert")
        return in_steps("a", "die", then=Say('{"city": "Oslo"}'))(request)

    model.script, work = script, Work()
    triage = roundsman.durable(agent_of(model, work, handoffs=[agent_of(model, work, "expert", output_type=Answer)]))
    result = resumed(work.under(lambda: agents.Runner.run_sync(triage, "Where?")))

    assert (result.final_output, result.last_agent.name) == (Answer(city="Oslo"), "expert")
    assert (len(model.requests), work.done) == (4, ["a", "die", "die"])


def test_its_session_ends_with_each_item_once(model, tmp_path):
    async def converse():
        session = agents.SQLiteSession("s1", tmp_path / "sessions")
        for prompt in ("One.", "Two."):
            await agents.Runner.run(agent, prompt, session=session)
        items = await session.get_items()
        session.close()
        return [
            each.get("output") or each["content"] for each in items if "output" in each or each.get("role") == "user"
        ]

    model.script = lambda request: in_steps("a", *["die"] * ("Two." in request.text))(request)
    work = Work()
    agent = roundsman.durable(agent_of(model, work))

    assert resumed(work.under(converse)) == ["One.", "did a.", "Two.", "did die."]
    assert (len(model.requests), work.done) == (4, ["a", "die", "die"])


def test_a_shell_call_and_a_failed_call_are_not_made_again(model):
    def fragile(step):
        result = work(step)
        if step == "wrong":
            raise OSError(result)
        return result

    work, replies = Work(), [use("ls", tool="shell"), use("wrong"), use("die"), Say("all done")]
    shell = agents.ShellTool(executor=lambda request: work(request.data.action.commands[0]))
    model.script, agent = lambda request: replies[request.results], agent_of(model, fragile, tools=[shell])
    harness = work.under(lambda: agents.Runner.run_sync(roundsman.durable(agent), "Do it.").final_output)

    assert resumed(harness) == "all done"
    assert (len(model.requests), work.done) == (4, ["ls", "wrong", "die", "die"])
    assert harness.tools == ["shell", "work", "work", "work"]


def test_the_apps_own_hooks_and_clones_hold(model):
    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    model.script, seen, work = in_steps("a"), [], Work()
    agent = roundsman.durable(agent_of(model, work)).clone(instructions="Be brief.")
    work.under(lambda: agents.Runner.run_sync(agent, "Do it.", hooks=Hooks())).run()

    assert (seen, work.harness.tools) == (["did a."], ["work"])
