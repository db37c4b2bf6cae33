"""Agents and commands in a real fleet, with stand-ins for the CLIs."""

import os
import signal
import time

import pytest

from roundsman import AgentError, DispatchFailed
from tests.support.stand_in import StandIn, condition
from tests.support.waiting import until

TASKS = "tests.support.program_tasks"
LOOPS = "begin(); tick_off('read the issue'); loop()"
ANSWERS = "begin(); answer('Done.')"
OVERFLOWS = "begin(); say('So far so good.'); fail('Prompt is too long')"


@pytest.fixture
def cli(tmp_path):
    return StandIn(tmp_path / "cli")


def send(fleet, cli, *scripts, task="agent"):
    cli.follow(*scripts)
    return fleet.send(task, "Fix it.", str(cli.workspace), cli.env)


def node(fleet, host="test", pool="prefork"):
    return fleet.node(pool, 1, app=TASKS, env={"ROUNDSMAN_HOST": host})


def at_work(fleet, sent):
    """The session is known to the ledger before the report of a plan step leaves the node."""
    return fleet.seen(sent, lambda view: view.progress_count)


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_loop_is_interrupted_compacted_and_told_what_it_repeated(fleet, cli, pool):
    node(fleet, pool=pool)
    sent = send(fleet, cli, LOOPS, "begin(); compact()", ANSWERS, task="agent_without_consent")

    result = fleet.result(sent)

    looping, compacting, resumed = cli.starts
    assert (result["text"], result["session_id"], result["cost_usd"]) == ("Done.", looping.session, 0.5)
    assert (compacting.prompt, compacting.session, resumed.session) == ("/compact", looping.session, looping.session)
    assert "cat missing.txt" in resumed.prompt
    view = fleet.ended(sent)
    assert (view.attempt, view.cost_usd, view.progress, fleet.reasons(sent)) == (1, 0.5, "read the issue", ["loop"])
    session = until(lambda: (seen := fleet.client.session(looping.session)) and seen.lane == "done" and seen)
    assert session.compactions == 1


def test_an_agent_that_answers_by_itself_while_it_is_asked_to_compact_is_not_said_to_have(fleet, cli):
    node(fleet)
    deaf = "import signal; signal.signal(signal.SIGINT, lambda *_: (answer('Done.'), sys.exit(0))); "
    sent = send(fleet, cli, deaf + LOOPS)

    assert fleet.result(sent)["text"] == "Done."
    view = fleet.ended(sent)
    assert (view.attempt, len(cli.starts)) == (1, 1)
    assert [(each.action, each.done) for each in view.recoveries] == [("compact_and_resume", False)]


@pytest.mark.parametrize(
    "trouble",
    [
        pytest.param([LOOPS, "sys.exit(1)"], id="compaction fails"),
        pytest.param([LOOPS, "begin(); answer('Compacted.')"], id="compaction is only claimed"),
        pytest.param([OVERFLOWS, "begin(); compact()", OVERFLOWS], id="the context refills"),
    ],
)
def test_a_compaction_that_does_not_help_leads_to_a_fresh_session(fleet, cli, trouble):
    node(fleet)
    sent = send(fleet, cli, *trouble, ANSWERS)

    assert fleet.result(sent)["text"] == "Done."

    fresh = cli.starts[-1]
    assert [start.prompt for start in cli.starts].count("/compact") == 1
    assert "--resume" not in fresh.args
    assert fresh.prompt.startswith("Fix it.\n\nHand-off note")
    assert ("- read the issue" if LOOPS in trouble else "So far so good.") in fresh.prompt
    assert fleet.ended(sent).attempt == 2


def test_a_cli_that_answers_and_never_exits_is_a_success(fleet, cli):
    node(fleet)
    sent = send(fleet, cli, f"{ANSWERS}; hang()", task="impatient_agent")

    assert fleet.result(sent)["text"] == "Done."

    assert [condition(start.pid) for start in cli.starts] == ["dead"]
    assert not fleet.ended(sent).verdicts


def test_a_stream_that_stops_is_resumed_in_a_workspace_left_as_it_was(fleet, cli):
    node(fleet)
    (cli.workspace / ".gitignore").write_text("*.log\n")
    stalls = "begin(); Path('draft.py').write_text('half'); keep_writing('build.log'); say('I was about to'); hang()"
    looks = "size = os.path.getsize('build.log'); time.sleep(0.2); answer(str(os.path.getsize('build.log') - size))"
    sent = send(fleet, cli, stalls, looks, task="impatient_agent")

    assert fleet.result(sent)["text"] == "0"

    first, second = cli.starts
    assert second.session == first.session
    assert (condition(first.pid), condition(cli.writer)) == ("dead", "dead")
    assert (cli.workspace / "draft.py").read_text() == "half"
    assert sorted(os.listdir(cli.workspace)) == [".gitignore", "build.log", "draft.py"]  # noqa: PTH208
    fleet.ended(sent)
    assert fleet.reasons(sent) == ["inactivity"]


def test_the_agent_of_a_frozen_node_is_ended_before_another_starts_beside_it(fleet, cli):
    frozen = node(fleet)
    works = "begin(); keep_writing('work.txt'); tick_off('begun'); hang()"
    looks = "size = os.path.getsize('work.txt'); time.sleep(0.2); answer(str(os.path.getsize('work.txt') - size))"
    sent = send(fleet, cli, works, looks)
    at_work(fleet, sent)
    node(fleet)
    frozen.signal_all(signal.SIGSTOP)
    os.killpg(cli.writer, signal.SIGCONT)

    assert fleet.result(sent)["text"] == "0"


def test_a_silent_agent_that_changes_files_is_active(fleet, cli):
    node(fleet)
    script = "begin(); keep_writing('work.txt')\nwhile not Path('enough').exists(): time.sleep(0.05)\nanswer('Done.')"
    sent = send(fleet, cli, script, task="impatient_agent")
    until(lambda: cli.writer, "the agent to start")

    fleet.outlast(5)
    (cli.workspace / "enough").touch()

    assert fleet.result(sent)["text"] == "Done."
    assert not fleet.ended(sent).verdicts


def test_a_task_that_dies_in_its_second_agent_reuses_the_first_and_resumes_the_second(fleet, cli):
    node(fleet)
    builds = "begin(); tick_off('half'); hang()"
    sent = send(fleet, cli, "begin(); answer('A plan.')", builds, ANSWERS, task="plan_and_build")
    at_work(fleet, sent)

    os.kill(fleet.noted("started")["pid"], signal.SIGKILL)

    assert fleet.result(sent) == ["A plan.", "Done."]
    planner, builder, resumed = cli.starts
    assert planner.session != builder.session == resumed.session


def test_with_its_host_gone_it_waits_for_that_host_and_raises_an_alarm(fleet, cli):
    doomed = node(fleet, "first")
    sent = send(fleet, cli, "begin(); tick_off('half'); hang()", ANSWERS)
    at_work(fleet, sent)
    node(fleet, "second")
    doomed.kill()

    until(lambda: fleet.alarms("host_gone", sent.id), "the alarm")
    assert len(cli.starts) == 1
    node(fleet, "first")

    assert fleet.result(sent)["session_id"] == cli.starts[0].session


def test_a_policy_can_let_it_move_to_another_host(fleet, cli):
    doomed = node(fleet, "first")
    sent = send(fleet, cli, "begin(); tick_off('half'); hang()", ANSWERS, task="movable_agent")
    at_work(fleet, sent)
    node(fleet, "second")
    doomed.kill()

    assert fleet.result(sent)["session_id"] != cli.starts[0].session
    assert "another machine" in cli.starts[1].prompt


def test_a_usage_limit_parks_it_until_the_reset_at_no_charge(fleet, cli):
    node(fleet)
    resets_at = int(time.time()) + 5
    refused = f"begin(); fail('Claude AI usage limit reached|{resets_at}')"
    sent = send(fleet, cli, refused, "answer(str(time.time()))", task="limited_agent")

    assert float(fleet.result(sent)["text"]) >= resets_at

    view = fleet.ended(sent)
    assert (view.requeues, [recovery.action for recovery in view.recoveries][0]) == (0, "park")  # noqa: RUF015
    assert cli.starts[1].session == cli.starts[0].session


def test_a_logged_out_cli_fails_once_and_spends_no_budget(fleet, cli):
    node(fleet)
    sent = send(fleet, cli, "begin(); fail('Not logged in · Please run /login')")

    with pytest.raises(AgentError, match="claude is not logged in on test") as caught:
        fleet.result(sent)

    assert caught.value.reason == "logged_out"
    assert (fleet.ended(sent, "failed").attempt, len(cli.starts)) == (1, 1)


def test_suspending_holds_the_cli_and_cancelling_ends_it(fleet, cli):
    node(fleet)
    sent = send(fleet, cli, "begin(); keep_writing('work.txt'); tick_off('begun'); hang()")
    at_work(fleet, sent)
    (start,) = cli.starts

    for order, state in [("suspend", "stopped"), ("resume", "alive"), ("cancel", "dead")]:
        getattr(fleet.client, order)(sent.id)
        until(lambda state=state: condition(start.pid) == state, f"the CLI to be {state}")

    until(lambda: condition(cli.writer) == "dead", "its descendant to end")
    with pytest.raises(DispatchFailed):
        fleet.result(sent)


def test_a_commands_output_is_activity_and_its_prompt_a_stall(fleet):
    fleet.node(app=TASKS)
    chatty = fleet.send("command", f"until [ -e '{fleet.folder}/gate' ]; do echo working; sleep 0.2; done")
    asking = fleet.send("command", "printf 'Delete everything? [y/N] '; read answer")
    fleet.seen(asking, lambda view: view.verdicts)

    fleet.outlast(4)
    fleet.open()

    assert fleet.result(chatty).startswith("working\n")
    assert not fleet.ended(chatty).verdicts
    view = fleet.view(asking)
    assert (view.state, view.attempt, fleet.reasons(asking)) == ("awaiting_input", 1, ["needs_input"])
    assert "Delete everything?" in view.verdicts[0].evidence
    fleet.client.cancel(asking.id)
