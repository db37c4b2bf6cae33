"""`run_command` with real programs and no supervisor."""

import signal
import subprocess
import sys

import pytest

from roundsman import CommandError, run_command
from roundsman.errors import BadInput
from roundsman.node.task.reporter import Superseded
from roundsman.programs import command
from roundsman.programs.workspace import Workspace
from tests.support.links import NotingReporter
from tests.support.stand_in import condition
from tests.support.waiting import until


def python(code, **options):
    return run_command([sys.executable, "-S", "-c", code], **options)


def test_it_gives_the_status_and_both_streams(tmp_path):
    script = 'cat; echo "$GREETING $PWD"; printf "\\377" >&2; exit 3'

    result = run_command(["sh", "-c", script], cwd=tmp_path, env={"GREETING": "hi"}, input="in\n", check=False)

    assert result == command.CommandResult(3, f"in\nhi {tmp_path}\n", "\ufffd")


def test_a_failure_is_an_error_with_its_last_line_and_no_secret():
    with pytest.raises(CommandError, match=r"^sh exited with status 2: no login to redis://:\*\*\*@host$") as caught:
        run_command(["sh", "-c", "echo out; echo first >&2; echo no login to redis://:hunter2@host >&2; exit 2"])

    assert (caught.value.returncode, caught.value.stdout) == (2, "out\n")


@pytest.mark.parametrize(
    ("words", "error", "said"),
    [
        ("ls -l", BadInput, "list of words"),
        (["sleep", 1], BadInput, "list of words"),
        ([], BadInput, "empty"),
        (["no-such-program"], CommandError, "cannot start 'no-such-program'.*PATH"),
    ],
)
def test_a_command_that_cannot_start_says_why(words, error, said):
    with pytest.raises(error, match=said):
        run_command(words)


def test_a_line_of_100_mb_is_cut_to_its_end_and_counts_as_activity():
    with NotingReporter().current() as link:
        result = python("print('x' * 100_000_000, 'end')")

    assert (len(result.stdout), result.stdout[-4:], result.truncated) == (command.LARGEST_OUTPUT, "end\n", True)
    assert link.signs_of_life


def test_input_that_is_never_read_does_not_block():
    assert run_command(["true"], input=b"x" * 10_000_000).returncode == 0


def test_a_program_can_be_interrupted_though_its_worker_cannot():
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert run_command(["sh", "-c", "kill -INT $$"], check=False).returncode == -signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, before)


def test_descendants_end_with_it_wherever_they_went():
    script = "sleep 600 & echo $!; setsid sleep 600 & echo $!; env -i sleep 600 & echo $!"
    with subprocess.Popen(["sleep", "600"]) as bystander:
        pids = run_command(["sh", "-c", script]).stdout.split()

        assert bystander.poll() is None
        bystander.kill()

    assert len(pids) == 3
    until(lambda: {condition(int(pid)) for pid in pids} == {"dead"}, "all three to end")


@pytest.mark.parametrize(
    ("code", "state"),
    [
        ("input('Overwrite it? [y/N] ')", "approval"),
        ("import getpass; getpass.getpass()", "login"),
        ("input('Project name: ')", "question"),
    ],
)
def test_a_prompt_that_it_waits_at_is_a_stall(code, state, monkeypatch):
    monkeypatch.setattr("roundsman.programs.command.STILL_FOR", 1.2)

    def fence(event):
        raise Superseded

    with NotingReporter().current() as link, pytest.raises(Superseded):  # noqa: PT012
        link.on_event = fence
        python(code)

    assert [(event.kind, event.status) for event in link.events] == [("dispatch.waiting_for_input", state)]


def test_a_prompt_that_it_gives_up_on_is_a_stall_no_longer(tmp_path):
    code = "import os, time\nprint('Go on? [y/N] ', end='', flush=True)\nwhile not os.listdir(): time.sleep(0.02)"

    with NotingReporter().current() as link:
        link.on_event = lambda event: (tmp_path / "heard").touch()
        python(code, cwd=tmp_path, watch=False)

    assert [event.kind for event in link.events] == ["dispatch.waiting_for_input", "dispatch.resumed"]


def test_outside_a_task_a_prompt_gets_the_end_of_its_input():
    assert "EOFError" in python("input('Go on? [y/N] ')", check=False).stderr


def test_only_changes_that_git_would_see_count(tmp_path):
    folder = tmp_path / "project"
    for name in (".git/info", "project/build", "project/src", "project/node_modules"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / ".git/info/exclude").write_text("scratch\n")
    (tmp_path / ".gitignore").write_bytes(b"\xef\xbb\xbf*.log\r\nbuild/\r\n")
    (folder / "src/.gitignore").write_text("!kept.log\n")
    workspace, seen = Workspace(folder), set()

    for name in ("a.log", "build/a.o", "node_modules/a.js", "scratch", "src/kept.log", "src/last.py"):
        (folder / name).write_text("x")
    until(lambda: seen.update(workspace.changes()) or "src/last.py" in seen, "the last change")
    workspace.close()

    assert seen == {"src/kept.log", "src/last.py"}
