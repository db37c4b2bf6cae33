"""Names, worktrees, transcripts and replies, on a ready node with a stand-in for the CLI."""

import json
import subprocess
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.stand_in import StandIn
from tests.support.waiting import until

pytestmark = pytest.mark.slow

KEY = "sk-ant-api03-" + "k" * 40


@pytest.fixture
def cli(tmp_path):
    return StandIn(tmp_path / "cli")


@pytest.fixture
def node(fleet, cli):
    """On a host of its own, whose files no command can see."""
    env = cli.env | {"ROUNDSMAN_HOST": fleet.queue, "XDG_STATE_HOME": str(cli.folder / "state")}
    node = fleet.site.start(f"ready-{fleet.queue}", "roundsman", "node", "-c", "3", env=env)
    fleet.nodes.append(node)
    until(lambda: " ready." in node.output(), "the node to start")
    return node


@pytest.fixture
def run(fleet, cli, node):
    def start(prompt, *more):
        return fleet.site.command("run", "claude", prompt, "--host", fleet.queue, "--cwd", str(cli.workspace), *more)

    return start


@pytest.fixture
def name():
    return f"fix-{uuid4().hex[:6]}"


def git(folder, *words):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def test_a_run_is_followed_by_name_from_another_host_and_its_words_stay_out_of_redis(fleet, cli, run, name):
    gate = cli.folder / "gate"
    cli.follow(
        f"begin(); say('Reading first.'); call({{'command': 'cat .env'}}, 'TEXT_OF_A_FILE\\nKEY={KEY}\\x1b[2J')\n"
        f"while not os.path.exists({str(gate)!r}): time.sleep(0.02)\n"
        "say('All mended.'); answer('All mended.')"
    )
    run_id = run("Mend it.", "--name", name, "--detach").stdout.strip()
    follower = fleet.site.start(f"logs-{name}", "roundsman", "logs", name, "--follow")

    until(lambda: "TEXT_OF_A_FILE" in follower.output(), "the first call to be shown")
    assert "has not ended; choose another name" in run("Again.", "--name", name).stderr
    assert "has not ended; wait for it" in fleet.site.command("reply", name, "Hurry.").stderr
    gate.touch()

    assert follower.wait() == 0
    shown = [line[9:] for line in follower.output().splitlines()]
    assert shown[1:5] == ["prompt: Mend it.", "agent: Reading first.", "Bash: cat .env", "  result: TEXT_OF_A_FILE"]
    assert shown[6:] == ["agent: All mended."]
    assert KEY not in follower.output()
    assert "\x1b" not in follower.output()
    assert fleet.site.command("logs", run_id[:8]).stdout == follower.output()
    assert fleet.site.command("run", "--attach", name).stdout == "All mended.\n"
    assert (fleet.ended(name).dispatch_id, fleet.view(name).name, fleet.view(name).needs_person) == (run_id, name, None)
    assert "TEXT_OF_A_FILE" not in fleet.site.command("events", "--dispatch", name, "--json").stdout
    assert {oct(each.stat().st_mode)[-3:] for each in cli.folder.glob("state/*/*/transcripts/*")} == {"600"}


def test_a_question_needs_a_person_until_a_reply_goes_on_with_the_conversation(fleet, cli, node, run, name):
    cli.follow("begin(); answer('I found two.\\n\\nWhich one?\\n1. old\\n2. new')", "begin(); answer(os.getcwd())")

    asked = json.loads(run("Drop a table.", "--name", name, "--json", "--", "--model", "m").stdout)

    assert asked["text"].endswith("2. new")
    assert fleet.ended(name).needs_person == "asked a question: Which one? 1. old 2. new"
    assert f"[{name}]: asked a question: Which one?" in fleet.site.command("report").stdout

    replied = json.loads(fleet.site.command("reply", name, "The old one.", "--json").stdout)

    first, second = cli.starts
    assert (replied["text"], second.prompt, second.session) == (str(cli.workspace), "The old one.", first.session)
    assert second.args[-2:] == ["--model", "m"]
    fleet.seen(asked["dispatch_id"], lambda view: not view.needs_person and view.children == [replied["dispatch_id"]])
    assert fleet.view(name).dispatch_id == replied["dispatch_id"]

    node.kill()
    until(lambda: f"{fleet.queue} has no worker running" in fleet.site.command("logs", name).stderr)


def test_a_denied_permission_and_a_logged_out_cli_need_a_person(fleet, cli, run):
    cli.follow("replay('claude-permission-denied')", "begin(); fail('Not logged in')")

    denied = json.loads(run("Write it.", "--json").stdout)
    logged_out = run("Go.", "--detach").stdout.strip()

    assert denied["text"] == "Denied."
    assert fleet.ended(denied["dispatch_id"]).needs_person.startswith("was denied a permission: ")
    assert "permission denied: Output redirection" in fleet.site.command("logs", denied["dispatch_id"]).stdout
    view = fleet.ended(logged_out, "failed")
    assert "not logged in" in view.needs_person
    assert ".py:" not in view.needs_person
    assert "not logged in" in fleet.site.command("logs", logged_out).stdout
    until(lambda: fleet.client.session(view.session_ids[0]).ended_at, "its session to end")


def test_each_run_has_its_own_worktree_and_only_an_untouched_one_is_removed(fleet, cli, run, name):
    (cli.workspace / ".gitignore").write_text("*.log\n")
    git(cli.workspace, "init"), git(cli.workspace, "add", "."), git(cli.workspace, "commit", "-m", "First")
    cli.follow("begin(); os.system(start['prompt']); answer(os.getcwd())")
    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Work"
    work = {"file": "touch new", "ignored": "touch a.log", "commit": commit, "nothing": "true"}

    for what, command in work.items():
        run(command, "--worktree", "--detach", "--name", f"{name}-{what}")
    answers = {
        what: json.loads(fleet.site.command("run", "--attach", f"{name}-{what}", "--json").stdout) for what in work
    }

    assert len({each["text"] for each in answers.values()}) == 4
    assert [what for what, each in answers.items() if Path(each["text"]).exists()] == ["file", "ignored", "commit"]
    branches = git(cli.workspace, "branch", "--list", "--format=%(refname:short)", "roundsman/*").split()
    assert branches == sorted(each["branch"] for each in answers.values() if "branch" in each)
    assert git(cli.workspace, "status", "--porcelain", "--ignored") == ""

    replied = fleet.site.command("reply", f"{name}-nothing", "touch late")

    assert Path(answers["nothing"]["text"], "late").exists()
    assert f"its changes are in {answers['nothing']['text']}, on the branch roundsman/{name}-nothing-" in replied.stderr


def test_what_cannot_be_done_says_why(fleet, cli, run):
    fleet.node()
    plain = fleet.ended(fleet.send("next_step")).dispatch_id

    for done, said in (
        (run("Go.", "--worktree"), "--worktree needs a git repository"),
        (run("Go.", "--name", "../up"), "is not a name"),
        (fleet.site.command("logs", plain), "has no transcript"),
        (fleet.site.command("reply", plain, "Yes."), "has no transcript"),
        (fleet.site.command("reply", plain, " "), "the prompt must be text"),
    ):
        assert (done.returncode, done.stderr.count("\n"), said in done.stderr) == (1, 1, True), done.stderr
    assert not cli.starts


def test_a_file_in_the_folder_of_a_submodule_is_a_change(cli, run):
    git(cli.workspace, "init"), git(cli.workspace, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},a/lib")
    git(cli.workspace, "commit", "-m", "First")
    cli.follow("begin(); os.system(start['prompt']); answer(os.getcwd())")

    changed, untouched = (run(each, "--worktree").stdout.strip() for each in ("touch a/lib/new", "true"))

    assert (Path(changed, "a/lib/new").exists(), Path(untouched).exists()) == (True, False)


def test_a_run_that_has_lost_its_name_is_no_longer_shown_by_it(fleet, cli, run, name):
    cli.follow("begin(); fail('Not logged in')", "begin(); answer('Done.')", "begin(); answer('Which one?')")
    first = run("Go.", "--name", name, "--detach").stdout.strip()
    fleet.ended(first, "failed")

    run("Something else.", "--name", name)

    fleet.seen(first, lambda view: view.name is None, "it to lose its name")
    fleet.client.requeue(first)
    assert fleet.ended(first).name is None
    said = fleet.site.command("dismiss", "--reason", "question", "--node", fleet.view(first).node, "--yes").stdout
    assert said == "Dismissed 1 of 1 dispatch.\n"


def test_a_reply_that_could_not_start_can_be_replied_to(fleet, cli, run, name):
    cli.follow("begin(); answer('Which one?')", "begin(); answer('Done.')")
    run("Go.", "--name", name)
    away = cli.workspace.rename(cli.folder / "away")
    assert "is not a folder" in fleet.site.command("reply", name, "The old one.").stderr
    fleet.ended(name, "failed")
    away.rename(cli.workspace)

    again = fleet.site.command("reply", name, "The old one.")

    assert (again.stdout, cli.starts[-1].session) == ("Done.\n", cli.starts[0].session), again.stderr


def test_a_run_that_was_cancelled_and_requeued_can_be_waited_for(fleet, cli, run, name):
    cli.follow(f"begin()\nwhile not os.path.exists({str(cli.folder / 'gate')!r}): time.sleep(0.02)\nanswer('Done.')")
    run("Go.", "--name", name, "--detach")
    until(lambda: cli.starts, "the agent to start")
    fleet.client.cancel(name)
    assert "was cancelled" in fleet.site.command("run", "--attach", name).stderr
    fleet.client.requeue(name)
    redis = fleet.site.store.redis
    channels = f"*{fleet.view(name).dispatch_id}*"
    until(lambda: not redis.pubsub_channels(channels), "the first waiter to have gone")

    waiter = fleet.site.start(f"attach-{name}", "roundsman", "run", "--attach", name)
    until(lambda: waiter.popen.poll() is not None or redis.pubsub_channels(channels), "it to wait")
    (cli.folder / "gate").touch()

    assert (waiter.wait(), waiter.output()) == (0, "Done.\n")


def test_a_run_that_waits_for_a_node_keeps_its_name_and_is_not_called_unknown(fleet, name):
    words = ("run", "claude", "Go.", "--host", fleet.queue, "--name", name, "--detach")
    fleet.site.command(*words)

    assert "has not ended; choose another name" in fleet.site.command(*words).stderr
    assert "waits for a node" in fleet.site.command("cancel", name).stderr
    assert "never sent" not in fleet.site.command("show", name).stderr


def test_a_change_that_git_was_told_to_overlook_is_a_change(cli, run):
    (cli.workspace / "notes").touch()
    git(cli.workspace, "init"), git(cli.workspace, "add", "."), git(cli.workspace, "commit", "-m", "First")
    cli.follow("begin(); os.system(start['prompt']); answer(os.getcwd())")

    done = run("git update-index --assume-unchanged notes; echo kept > notes", "--worktree")

    assert Path(done.stdout.strip(), "notes").read_text() == "kept\n"


def test_a_requeued_run_waits_for_the_reply_that_has_its_conversation(fleet, cli, run):
    gate = cli.folder / "gate"
    replies = f"begin()\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)\nanswer('Replied.')"
    cli.follow("begin(); fail('Not logged in')", replies, "begin(); answer('Done.')")
    failed = fleet.ended(run("Go.", "--detach").stdout.strip(), "failed").dispatch_id
    fleet.site.command("reply", failed, "Try now.", "--detach")
    until(lambda: len(cli.starts) == 2, "the reply to start")

    fleet.client.requeue(failed)
    fleet.seen(failed, lambda view: view.attempt == 2 and view.started_at)
    fleet.outlast(1)

    assert len(cli.starts) == 2
    gate.touch()
    fleet.ended(failed)
