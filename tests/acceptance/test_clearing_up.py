"""The report of a night, and one action for many dispatches."""

import json
import signal

import pytest

from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm
from tests.support.fleet import QUICK
from tests.support.listeners import Webhook
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def started(own_fleet, settings=QUICK):
    fleet = own_fleet(settings)
    fleet.node(wait=False), fleet.site.up()
    return fleet


def fail_many(fleet, count):
    sent = [fleet.send("needs_mending", number) for number in range(count)]
    until(lambda: fleet.client.counts(task="needs_mending").get("failed") == count, "all to fail", 60 + count / 10)
    return sent


def test_forty_failures_are_one_line_of_the_report_and_one_command(own_fleet):
    fleet = started(own_fleet)
    other, hung = fleet.send("raises"), fleet.send("hangs")
    fail_many(fleet, 40), fleet.ended(other, "failed"), fleet.ended(hung)
    chosen = ["--task", "needs_*", "--reason", "ConnectionError"]

    said = fleet.site.command("report", env={"COLUMNS": "200"}).stdout
    report = json.loads(fleet.site.command("report", "--json").stdout)
    assert "40 of needs_mending, ConnectionError" in said
    assert "1 of hangs, from inactivity" in said
    assert [(each["reason"], each["count"]) for each in report["failed"]] == [
        ("ConnectionError", 40),
        ("ValueError", 1),
    ]

    assert fleet.site.command("requeue", *chosen, "--dry-run").stdout.count("\n") == 40
    unasked = fleet.site.start("unasked", "roundsman", "requeue", *chosen)
    assert (unasked.wait(), "nothing was done" in unasked.output()) == (1, True)
    fleet.open("mended")
    done = fleet.site.command("requeue", *chosen, "--yes")

    assert (done.stderr.splitlines()[0], done.stdout) == (
        "Would requeue 40 dispatches:",
        "Requeued 40 of 40 dispatches.\n",
    )
    until(lambda: fleet.client.report().totals.completed == 41)
    assert sorted(each["number"] for each in fleet.notes("done")) == list(range(40))
    assert fleet.view(other).attempt == 1


def test_a_command_that_is_interrupted_and_run_again_does_each_once(own_fleet):
    fleet = started(own_fleet)
    fail_many(fleet, 300)
    fleet.open("mended")
    first = fleet.site.start("first", "roundsman", "requeue", "--state", "failed", "--yes")
    fleet.noted("done")

    first.signal(signal.SIGINT)
    first.wait()
    fleet.site.command("requeue", "--state", "failed", "--yes")

    assert "It is safe to run it again" in first.output()
    until(lambda: fleet.client.counts().get("completed") == 300, "all to complete", 90)
    assert len(fleet.notes("done")) == 300


def test_only_what_was_shown_is_rerun_and_the_rest_is_explained(own_fleet):
    fleet = started(own_fleet)
    changed, *rest = fail_many(fleet, 3)
    shown = fleet.client.select(task="needs_mending")
    later = fleet.ended(fleet.send("needs_mending"), "failed")
    fleet.client.requeue(changed.id)
    assert "failed again after a requeue" in fleet.seen(changed, lambda view: view.needs_person).needs_person

    answer = fleet.client.requeue_many(shown)

    assert sorted(answer["acted"]) == sorted(each.id for each in rest)
    assert answer["declined"] == [{"dispatch_id": changed.id, "detail": "attempt 1 has been superseded"}]
    assert fleet.view(later.dispatch_id).attempt == 1


def test_what_is_dismissed_or_acknowledged_keeps_its_record_and_comes_back(own_fleet):
    fleet = started(own_fleet)
    first, second = fail_many(fleet, 2)
    raise_alarm(fleet.site.store, "conflict", "one", "It ran twice.")

    assert fleet.site.command("dismiss", first.id[:8], second.id).stdout == "Dismissed 2 of 2 dispatches.\n"
    assert fleet.site.command("dismiss", "--alarm", "conflict").returncode == 0

    report = until(lambda: (report := fleet.client.report()).dismissed == 2 and report)
    assert (report.failed, report.alarms, report.totals.failed, len(fleet.alarms("conflict"))) == ([], [], 2, 1)
    fleet.client.requeue(first.id)
    clear_alarm(fleet.site.store, "conflict", "one")
    raise_alarm(fleet.site.store, "conflict", "one", "It ran twice.")
    report = until(lambda: (report := fleet.client.report()).needs_person and report)
    assert (report.needs_person[0].dispatch_ids, len(report.alarms)) == ([first.id], 1)


def test_the_report_is_sent_on_its_schedule_and_leaves_nothing_out(own_fleet):
    with Webhook() as hook:
        fleet = started(own_fleet, f'{QUICK}[notices]\nwebhooks = ["{hook.url}"]\nreport = "2s"\n')
        until(lambda: hook.received, "a first report")
        fail_many(fleet, 1)

        [told] = until(lambda: [each for each in hook.received if "ConnectionError" in each["message"]])

    assert (told["kind"], "1 failed" in told["title"]) == ("report", True)
