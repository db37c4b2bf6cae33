"""Plans, subagents and background commands of the real CLIs: what is reported, waited for or left unfinished."""

import re

import pytest

from roundsman import run_agent
from tests.agents.mock_model import Say, Shell, Use
from tests.support.links import NotingReporter

PROMPT = "Fix the build, PINEAPPLE."
CLAUDE_STARTS_A_SUBAGENT = Use(
    "Agent", {"description": "look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": True}
)
CODEX_STARTS_A_SUBAGENT = Use("spawn_agent", {"message": "Look."}, "multi_agent_v1")
PLANS = {
    "claude": (
        ["--tools", "TaskCreate,TaskUpdate"],
        Use("TaskCreate", {"subject": "read", "description": "Read the notes"}),
        Use("TaskUpdate", {"taskId": "1", "status": "completed"}),
    ),
    "codex": (
        ["-c", "tools.update_plan.enabled=true"],
        Use("update_plan", {"plan": [{"step": "read", "status": "completed"}, {"step": "fix", "status": "pending"}]}),
    ),
    "gemini": (
        ["--approval-mode", "yolo"],
        Use("write_todos", {"todos": [{"description": "read", "status": "completed"}]}),
    ),
}


def with_a_subagent(model, main, subagent):
    """Each gets its replies in order, and the last for ever. A reply may be a function of the request."""

    def script(request):
        waiting = main if PROMPT in request else subagent
        reply = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return reply(request) if callable(reply) else reply

    model.script = script


def codex_waits(request):
    started = re.findall(r'agent_id\\":\\"([\w-]+)', request)
    return Use("wait_agent", {"targets": started, "timeout_ms": 120_000}, "multi_agent_v1")


def noted(agent, place, **options):
    with NotingReporter().current() as link:
        return run_agent(agent, PROMPT, **{"cwd": place.cwd, "env": place.env, **options}), link


def test_a_step_that_is_ticked_off_a_plan_is_progress(agent, model, place):
    args, *calls = PLANS[agent]
    model.follow(*calls, Say("Done."))

    _, link = noted(agent, place, args=args)

    assert [event.name.split()[-1] for event in link.of_kind("dispatch.progressed")] == ["read"]
    assert (len(link.of_kind("plan.created")), link.of_kind("tool.failed")) == (1, [])


def test_a_subagent_is_reported_from_its_start_to_its_end(agent, model, place):
    main = {
        "claude": [CLAUDE_STARTS_A_SUBAGENT],
        "codex": [CODEX_STARTS_A_SUBAGENT, codex_waits],
        "gemini": [Use("invoke_agent", {"agent_name": "generalist", "prompt": "Look."})],
    }[agent]
    last_word = Use("complete_task", {"result": {"response": "Seen."}}) if agent == "gemini" else Say("Seen.")
    with_a_subagent(model, [*main, Say("Done.")], [Shell("cat notes.txt"), last_word])

    result, link = noted(agent, place, args=["--approval-mode", "yolo"] if agent == "gemini" else [])

    (started,), (stopped,) = link.of_kind("subagent.started"), link.of_kind("subagent.stopped")
    assert (stopped.agent_instance_id, stopped.outcome) == (started.agent_instance_id, "ok")
    assert (result.text, result.unfinished) == ("Done.", ())


@pytest.mark.parametrize("policy", ["inactivity_timeout = 15"])
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_silent_work_in_the_background_gets_no_verdict_and_is_finished(agent, model, run, policy):
    def once_it_has_ended(request):
        return Say("It has ended." if "task-notification" in request or "Slept." in request else "Started.")

    if agent == "claude":
        main = [Use("Bash", {"command": "sleep 20", "run_in_background": True})]
    else:
        main = [CODEX_STARTS_A_SUBAGENT, codex_waits]
    sleep = Use("exec_command", {"cmd": "sleep 20", "login": False, "yield_time_ms": 30_000})
    with_a_subagent(model, [*main, once_it_has_ended], [sleep, Say("Slept.")])

    answer, view = run(prompt=PROMPT)

    assert (answer["text"], list(answer["unfinished"])) == ("It has ended.", [])
    assert (view.attempt, view.verdicts) == (1, [])


def test_a_command_that_does_not_end_is_named_in_the_result(agent, model, place):
    server = {
        "claude": Use("Bash", {"command": "sleep 600", "run_in_background": True}),
        "codex": Use("exec_command", {"cmd": "sleep 600", "login": False, "yield_time_ms": 250}),
        "gemini": Use("run_shell_command", {"command": "sleep 600", "is_background": True}),
    }[agent]
    model.follow(server, Say("It is running."))

    result, _ = noted(agent, place, background_timeout=1)

    assert (result.text, result.unfinished) == ("It is running.", ("sleep 600",))


@pytest.mark.parametrize("agent", ["codex"])
def test_the_command_line_says_what_was_left_unfinished(fleet, model, place, run):
    model.follow(Use("exec_command", {"cmd": "sleep 600", "login": False, "yield_time_ms": 250}), Say("It is running."))

    done = fleet.site.command("run", "--attach", run()[1].dispatch_id)

    assert done.stdout == "It is running.\n"
    assert "ended before it had finished: sleep 600" in done.stderr


def test_a_subagent_that_claude_is_told_to_give_up_on_is_named_in_the_result(model, place):
    with_a_subagent(model, [CLAUDE_STARTS_A_SUBAGENT, Say("Started.")], [Shell("sleep 100")])

    result, _ = noted("claude", place, env=place.env | {"CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": "500"})

    assert (result.text, result.unfinished) == ("Started.", ("subagent general-purpose",))


def test_a_subagent_that_codex_does_not_wait_for_is_named_in_the_result(model, place):
    with_a_subagent(model, [CODEX_STARTS_A_SUBAGENT, Say("Started.")], [Shell("sleep 100")])

    assert noted("codex", place)[0].unfinished == ("subagent",)
