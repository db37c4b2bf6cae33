"""What only LangChain and LangGraph have: nodes, checkpointers, fallbacks and callbacks."""

import asyncio
import operator
from contextlib import AsyncExitStack
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.agents.structured_output import ProviderStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import roundsman
from roundsman.errors import BadInput
from roundsman.testing import Harness, Stopped
from tests.frameworks import libraries
from tests.frameworks.mock_model import Refuse, Say, in_steps, use
from tests.frameworks.scenes import Work, resumed

THREAD = {"configurable": {"thread_id": "t1"}}


class Answer(BaseModel):
    city: str


class Items(TypedDict):
    done: Annotated[list, operator.add]


def asking(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


def agent_of(model, work, **options):
    return roundsman.durable(create_agent(libraries.chat_model(model.url), [libraries.as_tool(work)], **options))


@pytest.mark.parametrize("dying_prompt", ["One.", "Two."])
@pytest.mark.parametrize("saver", ["memory", "memory that is lost", "sqlite"])
def test_its_own_checkpointer_ends_with_each_message_once(saver, dying_prompt, model, tmp_path):
    def script(request):
        turn = "Two." if "Two." in request.text else "One."
        return in_steps(turn, *["die"] * (turn == dying_prompt))(request)

    async def converse():
        async with AsyncExitStack() as stack:
            sqlite = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(tmp_path / "threads")))
            agent = agent_of(model, work, checkpointer={"sqlite": sqlite, "memory": kept}.get(saver, InMemorySaver()))
            for prompt in ("One.", "Two."):
                if saver == "sqlite":
                    await agent.ainvoke(asking(prompt), THREAD)
                else:
                    agent.invoke(asking(prompt), THREAD)
            return [each.text for each in (await agent.aget_state(THREAD)).values["messages"] if each.text]

    model.script, work, kept = script, Work(), InMemorySaver()
    said = resumed(work.under(converse))

    assert [each for each in said if each != "did die."] == [
        "One.",
        "did One..",
        "all done",
        "Two.",
        "did Two..",
        "all done",
    ]
    assert (said.count("did die."), len(model.requests), len(work.done)) == (1, 5, 4)


def test_a_run_that_resumes_an_interrupt_is_resumed_too(model):
    def approved(step):
        return work(step) if step != "risky" or interrupt("May I?") else "refused"

    model.script, work = in_steps("risky", "die"), Work()
    agent = agent_of(model, approved, checkpointer=InMemorySaver())
    assert "__interrupt__" in agent.invoke(asking("Do it."), THREAD)

    messages = resumed(work.under(lambda: agent.invoke(Command(resume=True), THREAD)))["messages"]

    assert [each.text for each in messages if each.text] == ["Do it.", "did risky.", "did die.", "all done"]
    assert (len(model.requests), work.done) == (3, ["risky", "die", "die"])


def graph_of(*nodes, state=Items):
    return roundsman.durable(StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0]).compile())


def test_plain_nodes_that_had_finished_do_not_run_again():
    work = Work()
    builder = StateGraph(Items).add_node("split", lambda state: {"done": [work("split")]})
    builder.add_node("each", lambda step: {"done": [work(step)]}).add_node(
        "join", lambda state: {"done": [work("die")]}
    )
    builder.add_edge(START, "split").add_conditional_edges("split", lambda state: [Send("each", step) for step in "ab"])
    graph = roundsman.durable(builder.add_edge("each", "join").compile())

    assert resumed(work.under(lambda: graph.invoke({"done": []})))["done"] == [
        "did split.",
        "did a.",
        "did b.",
        "did die.",
    ]
    assert sorted(work.done) == ["a", "b", "die", "die", "split"]


def test_a_node_whose_code_or_input_has_changed_runs_again(caplog):
    def run_graph():
        first = (lambda state: {"done": ["old"]}) if work.harness.attempt == 1 else (lambda state: {"done": ["new"]})
        second = ("second", lambda state: {"done": [state["done"][0].upper()]})
        return graph_of(("first", first), second, ("last", lambda state: {"done": [work("die")]})).invoke({"done": []})

    work = Work()

    assert resumed(work.under(run_graph))["done"] == ["new", "NEW", "did die."]
    assert "2 of its saved calls no longer fit" in caplog.text


def test_a_node_that_names_messages_of_the_state_still_finds_them():
    work = Work()
    graph = graph_of(
        ("reply", lambda state: {"messages": [AIMessage(work("reply"))]}),
        ("trim", lambda state: {"messages": [RemoveMessage(state["messages"][0].id)]}),
        ("whole", lambda state: state),
        ("last", lambda state: {"messages": [AIMessage(work("die"))]}),
        state=MessagesState,
    )
    messages = resumed(work.under(lambda: graph.invoke(asking("Hello."))))["messages"]

    assert ([each.text for each in messages], work.done) == (["did reply.", "did die."], ["reply", "die", "die"])


def test_the_functional_api_resumes():
    work = Work()

    @task
    def step(name):
        return work(name)

    @entrypoint()
    def flow(names):
        return [step(name).result() for name in names]

    assert resumed(work.under(lambda: roundsman.durable(flow).invoke(["a", "die"]))) == ["did a.", "did die."]
    assert work.done == ["a", "die", "die"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_graph_built_by_hand_on_anthropic_resumes(streams, model):
    work = Work()
    do = tool(libraries.as_tool(work))
    chat = ChatAnthropic(model=libraries.CLAUDE, base_url=model.url, api_key=libraries.KEY).bind_tools([do])

    def think(state):
        if not streams:
            return {"messages": [chat.invoke(state["messages"])]}
        first, *rest = chat.stream(state["messages"])
        return {"messages": [first + rest]}

    def act(state):
        return {"messages": [do.invoke(call) for call in state["messages"][-1].tool_calls]}

    builder = StateGraph(MessagesState).add_node(think).add_node(act).add_edge(START, "think").add_edge("act", "think")
    builder.add_conditional_edges("think", lambda state: "act" if state["messages"][-1].tool_calls else END)
    model.script, graph = in_steps("a", "die"), roundsman.durable(builder.compile())
    harness = work.under(lambda: graph.invoke(asking("Do it.")))

    assert resumed(harness)["messages"][-1].text == "all done"
    assert (len(model.requests), work.done, harness.tokens) == (3, ["a", "die", "die"], (3000, 60))


def test_structured_output_comes_back_as_its_class(model):
    model.script, work = lambda request: Say('{"city": "Oslo"}'), Work()
    agent = agent_of(model, work, response_format=ProviderStrategy(Answer))
    harness = work.under(lambda: (agent.invoke(asking("Where?"))["structured_response"], work("die"))[0])

    assert (resumed(harness), len(model.requests)) == (Answer(city="Oslo"), 1)


def test_branches_that_make_the_same_call_are_no_loop():
    rules = tool("read_rules")(libraries.as_tool(lambda step: "the rules"))
    builder = StateGraph(Items).add_node("each", lambda item: {"done": [rules.invoke({"step": "rules"})]})
    graph = builder.add_conditional_edges(START, lambda state: [Send("each", item) for item in range(30)]).compile()
    harness = Harness(lambda: graph.invoke({"done": []}, {"max_concurrency": 1}), frameworks=True)

    assert (len(harness.run()["done"]), len(harness.tools), harness.verdicts) == (30, 30, [])


def test_a_node_that_hangs_is_found_after_tool_timeout():
    graph = graph_of(("stuck", lambda state: harness.sleep("2h")))
    harness = Harness(lambda: graph.invoke({"done": []}))

    with pytest.raises(Stopped, match="agent run LangGraph #1 showed no activity for 1h"):
        harness.run()


@pytest.mark.parametrize("how", ["middleware", "with_fallbacks"])
def test_a_fallback_model_comes_before_parking(how, model):
    main, spare = (
        libraries.chat_model(model.url),
        libraries.chat_model(model.url).model_copy(update={"model_name": "o3"}),
    )
    agent = create_agent(main, [], middleware=[ModelFallbackMiddleware(spare)])
    if how == "with_fallbacks":
        agent = graph_of(
            ("ask", lambda state: {"messages": [main.with_fallbacks([spare]).invoke("?")]}), state=MessagesState
        )
    model.script = lambda request: Say("all done") if request.body["model"] == "o3" else Refuse("limit", 7200)
    harness = Harness(lambda: asyncio.run(agent.ainvoke(asking("Do it."))), frameworks=True, rerun=True)

    assert (harness.run()["messages"][-1].text, harness.verdicts) == ("all done", [])


def test_the_apps_own_callbacks_see_each_call(model):
    model.script, usage = in_steps("a"), UsageMetadataCallbackHandler()
    Harness(lambda: agent_of(model, Work()).invoke(asking("Do it."), {"callbacks": [usage]})).run()

    assert usage.usage_metadata[libraries.MODEL]["output_tokens"] == 40


def test_a_loop_written_around_a_chat_model_is_told(model):
    def ask():
        do = tool(libraries.as_tool(Work()))
        chat, messages = libraries.chat_model(model.url).bind_tools([do]), [HumanMessage("Do it.")]
        while (reply := chat.invoke(messages)).tool_calls:
            messages += [reply, *map(do.invoke, reply.tool_calls)]
        return reply.text

    model.script = lambda request: Say("all done") if "in circles" in request.text else use("again")
    harness = Harness(ask, frameworks=True)

    assert (harness.run(), len(harness.tools), harness.compactions) == ("all done", 5, 1)


def test_a_graph_must_be_compiled():
    with pytest.raises(BadInput, match=r"not StateGraph; call its compile\(\) first"):
        roundsman.durable(StateGraph(Items))
