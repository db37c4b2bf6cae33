"""`run_agent` with stand-ins for the CLIs and no supervisor: its answers, its errors, and what it remembers."""

import json
import pickle
import time

import kombu.utils.json
import pytest

from roundsman import AgentError, run_agent
from roundsman.agents.base import UNDER_RUN_AGENT
from roundsman.errors import BadInput
from roundsman.node.task.reporter import Superseded
from roundsman.programs import conversation, exchanges
from tests.support.links import NotingReporter
from tests.support.stand_in import StandIn, condition

DIES = "begin(); tick_off('read the issue'); say('Half way.'); hang()"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setattr(conversation, "PAUSES", (0, 0))
    return StandIn(tmp_path / "cli")


def ask(cli, prompt="Fix it.", agent="claude", **options):
    return run_agent(agent, prompt, **{"cwd": cli.workspace, "env": cli.env, **options})


def cut_short(cli, link, prompt="Fix it.", **options):
    """Run an attempt that is fenced once its agent has said something."""

    def fence(event):
        if event.kind == "activity" and event.call:
            raise Superseded

    link.on_event = fence
    with link.current(), pytest.raises(Superseded):
        ask(cli, prompt, **options)


@pytest.mark.parametrize(("agent", "cost"), [("claude", 0.0204), ("codex", None), ("gemini", None)])
def test_outside_a_task_it_gives_text_session_usage_and_cost(cli, agent, cost):
    cli.follow(f"replay('{agent}-healthy')")

    result = ask(cli, "--help\nme", agent, args=["--model", "m"])

    assert (result.text, result.usage["output_tokens"], result.cost_usd) == ("Done: the notes say hello.", 60, cost)
    assert json.loads(kombu.utils.json.dumps(result))["session_id"] == result.session_id
    (start,) = cli.starts
    assert (start.prompt, start.env[UNDER_RUN_AGENT]) == ("--help\nme", "1")
    assert "--model m" in " ".join(start.args)


def test_a_large_prompt_reaches_the_cli_whole(cli):
    cli.follow("answer(str(len(start['prompt'])))")

    assert ask(cli, "é" * 1_000_000).text == "1000000"


@pytest.mark.parametrize(
    ("agent", "recording", "reason"),
    [
        ("claude", "claude-usage-limit-subscription", "usage_limit"),
        ("claude", "claude-context-overflow-compact-fails", "context_full"),
        ("codex", "codex-server-500", "unavailable"),
        ("gemini", "gemini-loop-detector", "loop"),
        ("gemini", "gemini-context-overflow-local", "context_full"),
        ("gemini", "gemini-hang", "failed"),
    ],
)
def test_an_exit_status_of_zero_after_an_error_is_no_success(cli, agent, recording, reason):
    cli.follow(f"replay('{recording}')")

    with pytest.raises(AgentError) as caught:
        ask(cli, agent=agent)

    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.reason, len(copy.session_id), str(copy)) == (reason, 36, str(caught.value))
    assert "\n" not in str(copy)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("fail('Not logged in · Please run /login')", "claude is not logged in on .*ANTHROPIC_API_KEY"),
        ("sys.exit('error: unknown option --nope')", "unknown option --nope"),
        ("sys.exit('cannot use redis://:hunter2@host')", r"redis://:\*\*\*@host"),
        ("begin(); sys.stdout.buffer.write(b'\\xff\\x1b[2J{oops')", "not JSON"),
        ("begin(); print('[' * 100_000)", "not JSON"),
        ("begin(); print('x' * 100_000_000); hang()", "a line of over 32 MiB"),
    ],
)
def test_what_no_retry_can_mend_is_one_clear_error_and_one_start(cli, monkeypatch, script, said):
    monkeypatch.setattr(exchanges, "TIME_TO_RECOVER", 0.2)
    cli.follow(script)

    with NotingReporter().current(), pytest.raises(AgentError, match=said) as caught:
        ask(cli)

    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 700
    assert [condition(start.pid) for start in cli.starts] == ["dead"]


def test_lines_that_cannot_be_read_do_not_spoil_an_answer_that_can(cli):
    cli.follow("print('Welcome!'); begin(); call({}, 'x' * 40_000_000); answer('Done \\ud83d')")

    with NotingReporter().current() as link:
        assert ask(cli).text == "Done ?"

    assert len(link.of_kind("tool.started")) == len(link.of_kind("tool.failed")) == 1


def test_a_missing_cli_names_its_package(cli):
    with pytest.raises(AgentError, match=r"codex cannot be started on .*npm install -g @openai/codex") as caught:
        ask(cli, agent="codex", env={"PATH": str(cli.workspace)})

    assert caught.value.reason == "missing"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"agent": "aider"}, "use one of"),
        ({"agent": "cursor"}, "hooks install cursor"),
        ({"prompt": " "}, "prompt must be text"),
        ({"prompt": None}, "prompt must be text"),
        ({"args": "--model m"}, "list of words"),
        ({"args": ["--output-format=text"]}, "leave --output-format out"),
        ({"cwd": "/no/such/folder"}, "not a folder"),
        ({"env": {"N": 1}}, "env must map"),
        ({"background_timeout": "soon"}, "not a duration"),
    ],
)
def test_a_mistaken_call_starts_nothing(cli, options, said):
    with pytest.raises(BadInput, match=said):
        ask(cli, **options)

    assert cli.starts == []


def test_a_cli_that_crashes_is_resumed_a_few_times_and_no_more(cli):
    cli.follow("begin(); os.kill(os.getpid(), 9)")

    with NotingReporter().current(), pytest.raises(AgentError, match="signal 9"):
        ask(cli)

    assert len(cli.starts) == 3
    assert len({start.session for start in cli.starts}) == 1


def test_a_limit_with_no_reset_is_reported_and_tried_again_later(cli, monkeypatch):
    monkeypatch.setattr(conversation, "PAUSES_AT_A_LIMIT", (0,))
    cli.follow("begin(); fail('Credit balance is too low')", "begin(); answer('Done.')")

    with NotingReporter().current() as link:
        assert ask(cli).text == "Done."

    assert [(event.account, event.resets_at) for event in link.of_kind("usage.limited")] == [("claude", None)]


def test_a_reset_in_words_is_read_in_the_time_zone_of_the_cli(cli):
    cli.follow("fail('5-hour limit reached ∙ resets 2am')")

    with pytest.raises(AgentError) as caught:
        ask(cli, env=cli.env | {"TZ": "Asia/Dhaka"})

    assert time.gmtime(caught.value.resets_at).tm_hour == 20


def test_usage_that_a_cli_counts_from_the_start_of_its_session_is_counted_once(cli):
    cli.follow(
        "emit(type='thread.started', thread_id='t'); emit(type='turn.completed', usage={'output_tokens': 60})",
    )
    link = NotingReporter()
    with link.current():
        ask(cli, agent="codex")
    for name, saved in link.slots.items():
        link.slots[name] = saved.replace(b'"answer":""', b'"answer":null')

    with link.next_attempt().current():
        assert ask(cli, agent="codex").usage["output_tokens"] == 60

    assert len(cli.starts) == 2


def test_a_task_that_skips_to_its_checkpoint_is_not_handed_the_answer_to_another_prompt(cli):
    cli.follow("begin(); answer('A plan.')", DIES, "begin(); answer('Built.')")
    link = NotingReporter()
    with link.current():
        ask(cli, "Plan it.")
    cut_short(cli, link, "Build it.")

    with link.next_attempt().current():
        assert ask(cli, "Build it.").text == "Built."

    assert cli.starts[2].session == cli.starts[1].session


def test_the_same_prompt_twice_is_two_calls_and_both_are_remembered(cli):
    cli.follow("answer('One.')", "answer('Two.')")
    first = NotingReporter()

    for link in (first, first.next_attempt()):
        with link.current():
            assert [ask(cli).text, ask(cli).text] == ["One.", "Two."]

    assert len(cli.starts) == 2


def test_a_key_names_a_call_whatever_its_prompt(cli):
    cli.follow("answer('One.')", "answer('Two.')")
    link = NotingReporter()
    with link.current():
        ask(cli, "At noon.", key="plan")

    with link.next_attempt().current():
        assert [ask(cli, "At one.", key="other").text, ask(cli, "At one.", key="plan").text] == ["Two.", "One."]


def test_a_prompt_that_is_worded_anew_resumes_by_its_order(cli):
    cli.follow(DIES, "answer('Done.')")
    cut_short(cli, link := NotingReporter(), "Fix it, try 1.")

    with link.next_attempt().current():
        ask(cli, "Fix it, try 2.")

    assert cli.starts[1].session == cli.starts[0].session
    assert "Fix it, try 2." in cli.starts[1].prompt


def test_on_another_host_it_starts_afresh_with_a_hand_off_note(cli, monkeypatch):
    cli.follow(DIES, "answer('Done.')")
    cut_short(cli, link := NotingReporter())
    monkeypatch.setenv("ROUNDSMAN_HOST", "elsewhere")

    with link.next_attempt().current():
        ask(cli)

    assert "--resume" not in cli.starts[1].args
    assert all(words in cli.starts[1].prompt for words in ("Fix it.", "another machine", "- read the issue"))


def test_a_session_that_the_cli_has_lost_is_replaced(cli):
    cli.follow(DIES, "replay('claude-resume-unknown')", "answer('Done.')")
    cut_short(cli, link := NotingReporter())

    with link.next_attempt().current():
        assert ask(cli).text == "Done."

    assert ["--resume" in start.args for start in cli.starts] == [False, True, False]


def test_a_conversation_that_is_requeued_twice_for_looping_is_given_up(cli):
    cli.follow(DIES)
    link = NotingReporter()
    for _ in range(3):
        cut_short(cli, link)
        link = link.next_attempt("loop")

    assert ["--resume" in start.args for start in cli.starts] == [False, True, False]


REFUSED = "begin(); fail('API Error: 400 messages.2: tool_use ids were found without tool_result blocks')"
IN_THE_BACKGROUND = (
    "begin(); task = dict(type='system', task_id='b1', description='make test', task_type='local_bash');"
    "emit(subtype='task_started', is_backgrounded=True, **task); answer('Started.');"
)


@pytest.mark.parametrize(
    ("scripts", "resumed"),
    [
        ([REFUSED], [False]),
        ([f"say('So far so good.'); {REFUSED}", REFUSED], [False, True, False]),
    ],
    ids=["from the first request", "in a fresh session too"],
)
def test_a_refusal_that_no_fresh_session_mends_is_raised(cli, scripts, resumed):
    cli.follow(*scripts)

    with NotingReporter().current(), pytest.raises(AgentError, match="API Error: 400") as caught:
        ask(cli)

    assert (caught.value.reason, ["--resume" in start.args for start in cli.starts]) == ("failed", resumed)


@pytest.mark.parametrize("resuming", [REFUSED, "sys.exit('SyntaxError: the transcript ends in mid-line')"])
def test_a_conversation_that_cannot_be_resumed_is_started_afresh_with_a_hand_off_note(cli, resuming):
    cli.follow(DIES, resuming, "answer('Done.')")
    cut_short(cli, link := NotingReporter())

    with link.next_attempt().current():
        assert ask(cli).text == "Done."

    assert ["--resume" in start.args for start in cli.starts] == [False, True, False]
    assert all(words in cli.starts[2].prompt for words in ("Fix it.", "Hand-off note", "- read the issue"))


def test_an_answer_waits_for_the_command_that_was_left_running(cli, monkeypatch):
    monkeypatch.setattr(exchanges, "TIME_TO_EXIT", 0.1)
    ends = "time.sleep(0.5); emit(subtype='task_notification', status='completed', **task); begin();"
    cli.follow(f"{IN_THE_BACKGROUND} {ends} time.sleep(0.3); answer('It passed.')")

    with NotingReporter().current() as link:
        result = ask(cli)

    assert (result.text, result.unfinished) == ("It passed.", ())
    assert link.of_kind("wait.started")[0].tool_use_id == link.of_kind("wait.ended")[0].tool_use_id
    assert cli.starts[0].env["CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS"] == "0"


def test_a_command_that_outlasts_its_time_is_named_to_this_attempt_and_the_next(cli, monkeypatch, caplog):
    monkeypatch.setattr(exchanges, "TIME_TO_EXIT", 0.1)
    cli.follow(f"{IN_THE_BACKGROUND} hang()")
    first = NotingReporter()

    for link in (first, first.next_attempt()):
        with link.current():
            result = ask(cli, background_timeout=0.2)
        assert (result.text, result.unfinished) == ("Started.", ("make test",))

    assert [condition(start.pid) for start in cli.starts] == ["dead"]
    assert "left work unfinished: make test" in caplog.text


def test_a_process_that_the_cli_never_knew_of_is_named_too(cli):
    cli.follow("subprocess.Popen(['sleep', '600'], start_new_session=True); answer('Started.')")

    assert ask(cli).unfinished == ("process sleep",)


def gemini_ends(tokens, words=""):
    said = f"emit(type='message', role='assistant', content={words!r});" if words else ""
    ends = f"emit(type='result', status='success', stats={{'input_tokens': {tokens}}})"
    return f"emit(type='init', session_id='g'); {said} {ends}"


def test_an_empty_reply_is_asked_for_again_and_is_no_full_context(cli):
    cli.follow(gemini_ends(900), gemini_ends(950, "Done."))

    with NotingReporter().current() as link:
        assert ask(cli, agent="gemini").text == "Done."

    assert link.of_kind("context.full") == []


def test_a_hook_that_stops_gemini_before_each_further_request_is_no_full_context(cli):
    cli.follow(gemini_ends(900), gemini_ends(0))

    with NotingReporter().current(), pytest.raises(AgentError) as caught:
        ask(cli, agent="gemini")

    assert caught.value.reason == "hook"
