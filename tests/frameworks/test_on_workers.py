"""The real libraries on real workers. Each test runs its agents side by side, one of each framework."""

import json

import pytest

from roundsman import DispatchFailed
from roundsman.store.log.streams import LogReader, encode_event
from tests.frameworks.libraries import LIBRARIES
from tests.frameworks.mock_model import Refuse, Say, Stall, in_steps, use
from tests.support.waiting import until

LONG = 150


def steps_of(fleet, agent):
    return [note["step"] for note in fleet.notes("tool", agent)]


def finished(fleet, agent):
    assert fleet.result(agent, LONG) == "all done", agent.library
    return fleet.ended(agent)


def test_two_hundred_varied_steps_get_no_verdict_and_leave_nothing_behind(fleet, start):
    def script(request):
        return use(f"private-{request.results}") if request.results < 200 else Say("all done")

    for agent in start("reported", script, durable=True):
        view = finished(fleet, agent)
        assert (view.attempt, view.verdicts, len(agent.model.requests)) == (1, [], 201)
        fleet.seen(agent, lambda view: (view.input_tokens, view.output_tokens) == (201_000, 4020), "its tokens")
        assert fleet.view(agent).cost_usd == pytest.approx(201 * 0.0027)
        fields = fleet.site.store.redis.hkeys(fleet.site.store.keys.private("ledger", agent.id))
        assert [name for name in fields if name.startswith(b"call:")] == []
    said = b"".join(map(encode_event, LogReader(fleet.site.store).read()))
    assert b"tool.completed" in said
    assert not any(words in said for words in (b"private-", b"Do the work", b"all done"))


def test_a_loop_is_told_before_the_next_model_call(fleet, start):
    def script(request):
        return Say("all done") if "in circles" in request.text else use("again")

    for agent in start("reported", script, LIBRARIES):
        view = finished(fleet, agent)
        assert (view.attempt, fleet.reasons(agent)) == (1, ["loop"])
        # On a busy machine a late call can pass for backing off, so the verdict says how many there were to be.
        assert f"same result {len(steps_of(fleet, agent))} times" in view.verdicts[-1].summary
        assert agent.model.requests[-1].results == 1


def test_an_agent_that_loops_on_is_answered(fleet, start):
    for agent in start("reported", lambda request: use("again")):
        with pytest.raises(DispatchFailed, match=r"loop.*may not run twice"):
            fleet.result(agent, LONG)


def test_a_durable_agent_that_loops_on_is_requeued_from_before_the_loop(fleet, start):
    def script(request):
        is_resumed = "in circles" in request.text and "were removed" not in request.text
        return Say("all done") if is_resumed else in_steps("a", then=use("again"))(request)

    for agent in start("plain", script, durable=True):
        assert (finished(fleet, agent).attempt, fleet.reasons(agent)) == (2, ["loop", "loop"])
        assert (steps_of(fleet, agent).count("a"), agent.model.requests[-1].results) == (1, 2)


@pytest.mark.parametrize("way", ["sync", "stream"])
def test_a_stalled_model_call_is_found_after_model_timeout(way, fleet, start):
    stall = (Stall(), lambda request: request.results == 1)
    for agent in start("impatient_with_models", in_steps("a", "b"), once=stall, durable=True, way=way):
        assert "gpt-4o was silent for 6s" in finished(fleet, agent).verdicts[0].summary
        assert steps_of(fleet, agent) == ["a", "b"]


def test_a_slow_stream_is_no_stall(fleet, start):
    slowly = Say(" ".join(["word"] * 45), pause=0.2)
    for agent in start("impatient_with_models", lambda request: slowly, durable=True, way="stream"):
        assert fleet.result(agent, LONG) == slowly.text
        assert fleet.ended(agent).verdicts == []


def test_a_hung_tool_is_recovered_and_its_frame_is_shown(fleet, start):
    for agent in start("impatient_with_tools", in_steps("a", "hang"), durable=True, way="async"):
        assert "work stayed open for over 6s" in finished(fleet, agent).verdicts[0].summary
        assert (steps_of(fleet, agent), len(agent.model.requests)) == (["a", "hang", "hang"], 3)
        fleet.seen(agent, lambda view: "in hang_in_the_tool" in (view.verdicts[0].evidence or ""), "the frame")


def test_a_hung_tool_is_answered_without_consent(fleet, start):
    for agent in start("unforgiving", in_steps("hang")):
        with pytest.raises(DispatchFailed, match="work stayed open"):
            fleet.result(agent, LONG)


def test_a_full_context_is_compacted(fleet, start):
    def script(request):
        done = max((number for number in range(5) if f"big {number}" in request.text), default=-1)
        return Refuse("overflow") if request.results > 3 else use(f"big {done + 1}") if done < 4 else Say("all done")

    for agent in start("reported", script, LIBRARIES):
        assert (finished(fleet, agent).attempt, fleet.reasons(agent)) == (1, ["context_full"])
        assert steps_of(fleet, agent) == [f"big {number}" for number in range(5)]


def test_a_usage_limit_parks_the_work_and_frees_the_slot(fleet, start):
    limit = (Refuse("limit", 3600), lambda request: request.results == 1)
    agents = start("plain", in_steps("a", "b"), once=limit, durable=True)
    for agent in agents:
        fleet.seen(agent, lambda view: (view.state, view.attempt) == ("suspended", 2), "it to be parked")
    until(lambda: fleet.heartbeat(fleet.nodes[0]).busy == 0, "the slots to be free")
    for agent in agents:
        assert fleet.site.command("resume", agent.id).returncode == 0
    for agent in agents:
        assert (finished(fleet, agent).requeues, fleet.reasons(agent)) == (0, ["usage_limit"])
        assert (steps_of(fleet, agent), len(agent.model.requests)) == (["a", "b"], 4)


def test_hand_offs_and_subagents_show_in_the_tasks_session(fleet, model):
    replies = iter([use("", tool="transfer_to_expert"), use("Help.", tool="help", argument="input")])
    model.script = lambda request: next(replies, Say("all done"))
    sent = fleet.send("delegates", model.url)
    assert fleet.result(sent, LONG) == "all done"
    [session_id] = fleet.ended(sent).session_ids
    session = until(lambda: (found := fleet.client.session(session_id)).ended_at and found, "its session to end")

    assert {(each.role, each.handoffs, each.tool_call_count) for each in session.agents} == {
        (None, 1, 2),
        ("helper", 0, 0),
    }


def test_silence_outside_an_agents_run_is_healthy(fleet, model):
    model.script = lambda request: Say("all done")
    sent = fleet.send("slow_reader", model.url)
    until(lambda: fleet.notes("silent", sent), "it to fall silent", LONG)
    fleet.outlast(8)
    fleet.open()

    assert (fleet.result(sent), fleet.ended(sent).verdicts) == (["all done", "all done"], [])


def test_a_node_that_is_killed_in_the_fourth_of_six_tool_calls_costs_one_call(fleet, start):
    doomed = fleet.start_node("prefork", 3, "-Q", "doomed")
    agents = start("plain", in_steps("1", "2", "3", "hang", "5", "6"), durable=True, queue="doomed")
    until(lambda: all("hang" in steps_of(fleet, agent) for agent in agents), "the fourth calls", LONG)
    doomed.kill()
    fleet.app.control.add_consumer("doomed", destination=[fleet.nodes[0].name])

    for agent in agents:
        assert (finished(fleet, agent).attempt, fleet.reasons(agent)) == (2, ["lost"])
        assert (len(agent.model.requests), steps_of(fleet, agent)) == (7, ["1", "2", "3", "hang", "hang", "5", "6"])


def test_the_doctor_suggests_the_option(fleet):
    (app := fleet.folder / "unreported.py").write_text(
        "import os, celery, openai, roundsman\n"
        "app = celery.Celery(broker=os.environ['FLEET_BROKER'])\nroundsman.install(app)\n"
    )
    done = fleet.site.command("doctor", "--json", "-A", app.stem, env={"PYTHONPATH": str(fleet.folder)})

    [finding] = [each for each in json.loads(done.stdout)["findings"] if each["check"] == "frameworks"]
    assert ("openai" in finding["message"], "frameworks = true" in finding["fix"]) == (True, True)
