"""`roundsman node` and `roundsman run`, with a stand-in for the CLI."""

import json
import signal

import pytest
from celery import Celery

import roundsman
from roundsman.programs.app import TASK, offer_agents
from tests.support.fleet import is_running
from tests.support.stand_in import StandIn
from tests.support.waiting import until


@pytest.fixture
def cli(tmp_path):
    return StandIn(tmp_path / "cli")


@pytest.fixture
def node(fleet, cli):
    node = fleet.site.start("ready-node", "roundsman", "node", "-c", "1", env=cli.env | {"ROUNDSMAN_HOST": fleet.queue})
    fleet.nodes.append(node)
    return node


def test_run_prints_the_answer_or_one_line_of_error(fleet, cli, node):
    cli.follow("answer(f'{os.getcwd()}\\n{args[-2:]}\\x1b[2J')", "fail('Not logged in')")
    until(lambda: " ready." in node.output(), "the node to start")
    words = ["run", "claude", "A private prompt.", "--host", fleet.queue, "--cwd", str(cli.workspace)]

    done, failed = fleet.site.command(*words, "--", "--model", "m"), fleet.site.command(*words)

    assert (done.returncode, done.stdout) == (0, f"{cli.workspace}\n['--model', 'm']\ufffd[2J\n")
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)
    assert failed.stderr.startswith("roundsman: claude is not logged in")
    assert "private" not in node.output()
    family = node.family()
    assert any("host" in process.cmdline() for process in family)
    node.signal(signal.SIGTERM)
    assert node.wait() == 0
    until(lambda: not any(is_running(process.pid) for process in family), "all that the node started to end")


def test_detached_work_waits_for_a_node_and_its_answer_is_kept(fleet, cli, request):
    cli.follow("answer('Done.')")

    sent = fleet.site.command("run", "claude", "Go.", "--host", fleet.queue, "--detach")
    request.getfixturevalue("node")
    fetched = fleet.site.command("run", "--attach", sent.stdout.strip(), "--json")

    assert f"no node is running on {fleet.queue}" in sent.stderr
    assert json.loads(fetched.stdout) == {
        "dispatch_id": sent.stdout.strip(),
        "text": "Done.",
        "session_id": None,
        "usage": {"input_tokens": 0, "cached_input_tokens": 0, "output_tokens": 10},
        "cost_usd": 0.25,
        "unfinished": [],
    }


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["claude"], "Give either AGENT and PROMPT"),
        (["aider", "Go."], "use one of claude"),
        (["--attach", "mistyped"], "no run of the last week"),
        (["claude", "Go.", "--host", "nowhere"], "no node is running on nowhere"),
    ],
)
def test_a_run_that_cannot_be_made_says_why(shared_site, words, said):
    done = shared_site.command("run", *words)

    assert done.returncode
    assert said in done.stderr
    assert done.stderr.count("\n") == 1


def test_install_alone_offers_no_task_that_runs_commands():
    with Celery(set_as_current=False) as ready, Celery(set_as_current=False) as own:
        offer_agents(ready)
        roundsman.install(own)

        assert TASK in ready.tasks
        assert [name for name in own.tasks if not name.startswith("celery.")] == []
