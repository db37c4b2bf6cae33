"""Neither a backlog nor an error of its own keeps a sidecar from its heartbeats."""

import pytest

from roundsman.store.ledger.rows import read_row
from tests.support.slow_link import SlowLink
from tests.support.waiting import until

APP = "tests.support.tasks.backlog"


@pytest.fixture
def link(fleet):
    if fleet.site.redis.url.startswith("sentinel"):
        pytest.skip("a link stands before one server")
    with SlowLink(fleet.site.redis) as link:
        yield link


def test_heartbeats_go_on_while_a_backlog_of_reports_is_sent(fleet, link):
    fleet.node(app=APP, env={"ROUNDSMAN_REDIS_URL": link.url})
    sent = fleet.send("floods", 1500)
    fleet.ended(sent, "running")
    link.cut = True
    fleet.open("flood")
    fleet.noted("flooded")
    link.bytes_per_second, link.cut = 200_000, False

    fleet.seen(sent, lambda view: view.state != "running", "the last report to arrive")
    assert fleet.reasons(sent) == []
    fleet.open()
    assert fleet.result(sent) == 1


def test_finished_work_is_not_lost_while_its_ending_waits_behind_others(fleet, link):
    fleet.node(slots=3, app=APP, env={"ROUNDSMAN_REDIS_URL": link.url})
    finished, running = fleet.send("waits_at", "finish"), fleet.send("waits_at", "gate")
    fleet.ended(finished, "running")
    fleet.ended(running, "running")
    link.cut = True
    for _ in range(40):
        fleet.send("brief")
    fleet.noted("brief", count=40)
    fleet.open("finish")
    assert fleet.result(finished) == 1
    link.delay, link.cut = 0.1, False

    until(lambda: read_row(fleet.site.store, finished.id).ended, "its ending to arrive")
    link.delay = 0.0
    assert (read_row(fleet.site.store, finished.id).state, fleet.reasons(finished)) == ("completed", [])
    fleet.open()
    assert (fleet.result(running), fleet.reasons(running)) == (1, [])


def test_an_error_in_a_step_of_the_sidecar_is_logged_once_and_heartbeats_go_on(fleet):
    (folder := fleet.folder / "faulty").mkdir()
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'roundsman.node.sidecar' in sys.orig_argv:\n"
        "    from roundsman.node.sidecar.local_attempts import LocalAttempts\n"
        "    LocalAttempts.note_lineage = lambda self: 1 / 0\n"
    )
    node = fleet.node(app=APP, env={"PYTHONPATH": f"{folder}:{fleet.site.env['PYTHONPATH']}"})
    sent = fleet.send("waits_at", "gate")
    fleet.ended(sent, "running")
    began = fleet.site.store.now()

    until(lambda: read_row(fleet.site.store, sent.id).beat > began + 1, "further heartbeats", 10)
    assert node.output().count("ZeroDivisionError") == 1
    assert "in _look" in node.output()
    assert "started again" not in node.output()
