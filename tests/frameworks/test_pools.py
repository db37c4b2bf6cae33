"""Agents side by side in the other pools, and the Claude Agent SDK with its own copy of Claude Code."""

import pytest

from tests.agents import mock_model as for_the_cli
from tests.agents.homes import make_home, make_workspace
from tests.frameworks.libraries import LIBRARIES
from tests.frameworks.mock_model import OUTPUT_TOKENS, Say, use
from tests.support.waiting import until

LONG = 150


@pytest.mark.parametrize("pool", ["threads", "gevent", "solo"])
def test_each_agent_reports_for_its_own_task(pool, fleet, start):
    def looping(request):
        return Say("all done") if "in circles" in request.text else use("again")

    def healthy(request):
        return use(str(request.results)) if request.results < 8 else Say("all done")

    node = fleet.start_node(pool, 10, "-Q", pool)
    # Greenlets share a thread, and a thread runs one event loop at a time.
    libraries = ["langgraph", "openai", "anthropic"] if pool == "gevent" else LIBRARIES
    agents = [start("reported", script, libraries, queue=pool, durable=True) for script in (looping, healthy)]

    for agent, reasons in [*((each, ["loop"]) for each in agents[0]), *((each, []) for each in agents[1])]:
        assert fleet.result(agent, LONG) == "all done"
        tokens = OUTPUT_TOKENS * len(agent.model.requests)
        fleet.seen(agent, lambda view, tokens=tokens: view.output_tokens == tokens, "its tokens")
        assert fleet.reasons(agent) == reasons
    node.kill()


@pytest.fixture
def claude(fleet, tmp_path):
    model, workspace = for_the_cli.MockModel(), make_workspace(tmp_path / "workspace")
    model.start = lambda task="claude": fleet.send(
        task, str(workspace), make_home(tmp_path / "home", workspace, model.url)
    )
    yield model
    model.close()


def test_claudes_loop_is_told_and_its_cost_counted(fleet, claude):
    claude.script = lambda text: for_the_cli.Say("done") if "in circles" in text else for_the_cli.Shell("echo again")
    sent = claude.start()

    assert fleet.result(sent, LONG) == "done"
    view = fleet.seen(sent, lambda view: view.cost_usd and view.output_tokens == 20 * len(claude.requests), "its cost")
    assert fleet.reasons(sent) == ["loop"]
    assert f"{len(claude.requests) - 1} times" in view.verdicts[-1].summary


def test_claudes_stalled_call_is_found(fleet, claude):
    claude.follow(for_the_cli.Stall(), for_the_cli.Say("done"))
    sent = claude.start("impatient_claude")

    assert fleet.result(sent, LONG) == "done"
    assert "was silent for" in fleet.ended(sent).verdicts[0].summary


def test_claudes_usage_limit_parks_it(fleet, claude):
    claude.follow(for_the_cli.Refuse("limit", 3600))
    sent = claude.start()

    until(lambda: (view := fleet.view(sent)) and view.state == "suspended", "it to be parked", LONG)
    assert (fleet.reasons(sent), fleet.view(sent).attempt) == (["usage_limit"], 2)
