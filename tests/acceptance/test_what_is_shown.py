"""Retries, exceptions, budgets, waits and lineage, as views and `show` give them."""

import signal

import pytest
from celery import chord

from roundsman.core.rules.attention import CHORD_WAS_TOLD
from roundsman.errors import BadInput
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def shown(fleet, sent):
    return " ".join(fleet.site.command("show", getattr(sent, "id", sent), env={"COLUMNS": "400"}).stdout.split())


def health_of(fleet, task):
    return fleet.client.health_report(task=task)["tasks"][0]


def test_each_retry_has_its_cause_and_its_wait_is_no_part_of_the_duration(fleet):
    fleet.node()
    sent = fleet.send("retries_slowly")

    view = fleet.seen(sent, lambda view: view.ended_at and all(leg.cause for leg in view.attempts[0].legs))

    assert ["try 0 timed out" in view.attempts[0].legs[0].cause, view.retries] == [True, 2]
    assert view.elapsed_seconds < (view.ended_at - view.started_at).total_seconds() - 3
    said = shown(fleet, sent)
    assert "TimeoutError: try 1 timed out" in said
    assert said.count("started again after a wait of") == 2


def test_an_exception_shows_its_redacted_message_and_line_and_a_stored_failure_is_one(fleet):
    fleet.node()

    raised, stored = (fleet.ended(fleet.send(name), "failed") for name in ("needs_mending", "stores_failure"))

    assert raised.detail.startswith("ConnectionError: the database refused order 0")
    assert "mornings.py" in raised.detail
    assert "hunter2" not in raised.detail
    assert "no such customer" in stored.detail


def test_a_suspension_is_only_asked_for_until_it_holds(fleet):
    fleet.node()
    deaf, obedient = fleet.send("gated"), fleet.send("working")
    for sent in (deaf, obedient):
        fleet.seen(sent, lambda view: view.started_at)
        fleet.client.suspend(sent.id)

    fleet.seen(obedient, lambda view: view.state == "suspended" and not view.asked_to_suspend)
    assert "State asked to suspend" in shown(fleet, deaf)
    fleet.client.resume(obedient.id)
    fleet.open()
    assert fleet.ended(deaf).needs_person is None


def test_the_budget_is_shown_as_it_is_after_progress(fleet):
    fleet.node()
    sent = fleet.send("advances")
    fleet.seen(sent, lambda view: view.requeues_left == 0 and view.state == "running")

    fleet.open("advance")

    fleet.seen(sent, lambda view: view.requeues_left == 1)
    assert "Budget 1 requeue left" in shown(fleet, sent)
    fleet.open()
    fleet.ended(sent)


def test_an_id_that_is_used_again_is_two_runs(own_fleet):
    fleet = own_fleet()
    fleet.node(wait=False), fleet.site.up()
    fleet.ended(fleet.task("needs_mending").apply_async(task_id="nightly"), "failed")
    fleet.open("mended")

    view = fleet.ended(fleet.task("needs_mending").apply_async(task_id="nightly"))

    assert ([each.state for each in view.attempts], [each.state for each in view.earlier_runs]) == (
        ["completed"],
        ["failed"],
    )
    totals = fleet.client.report().totals
    assert (totals.failed, totals.completed) == (1, 1)
    assert (health_of(fleet, "needs_mending")["runs"], health_of(fleet, "needs_mending")["failed"]) == (2, 1)


def test_a_requeue_says_beforehand_that_the_chords_body_will_not_run(fleet):
    fleet.node()
    body = chord([fleet.task("gated"), fleet.task("next_step")], fleet.task("next_step")).apply_async()
    member = fleet.noted("started")["id"]
    fleet.client.cancel(member)
    assert fleet.ended(member, "cancelled").chord_body == body.id

    assert CHORD_WAS_TOLD in fleet.site.command("requeue", member, "--dry-run").stderr
    assert CHORD_WAS_TOLD in fleet.client.requeue(member)["detail"]
    fleet.ended(member)


def test_a_person_who_has_seen_it_overrides_a_spent_budget_and_the_released_trigger_does_not(fleet):
    fleet.node()
    by_person, by_program = fleet.send("spent"), fleet.send("spent")
    view, _ = (fleet.seen(each, lambda view: view.attempt == 2 and view.started_at) for each in (by_person, by_program))

    assert fleet.client.requeue(by_person.id, seen=view.seen)["action"] == "requeue"
    assert fleet.client.requeue(by_program.id)["action"] == "fail"

    assert fleet.result(by_person) == 3
    fleet.ended(by_program, "failed")


def test_an_action_on_a_view_that_is_out_of_date_is_refused(fleet):
    fleet.node()
    sent = fleet.send("gated")
    view = fleet.seen(sent, lambda view: view.started_at)
    assert fleet.client.cancel(sent.id, seen=view.seen)["done"]

    assert not fleet.client.requeue(sent.id, seen=view.seen)["done"]
    assert fleet.ended(sent, "cancelled").attempt == 1


def test_a_prefix_stands_for_one_generated_id_and_never_for_a_chosen_one(fleet):
    fleet.node()
    first, second = (f"abcd{number}000-0000-4000-8000-000000000000" for number in (1, 2))
    for task_id in (first, second, "deed-10"):
        fleet.ended(fleet.task("raises").apply_async(task_id=task_id), "failed")

    assert fleet.client.dismiss("abcd1")["dispatch_id"] == first
    assert fleet.view("deed-1") is None
    with pytest.raises(BadInput, match="begins several ids"):
        fleet.client.requeue("abcd")


def test_show_names_a_watched_pane_and_its_command(fleet, tmux):
    agent = tmux.agent()
    fleet.client.watch(fleet.queue, tmux=agent.pane, socket=tmux.socket, agent="claude", restart=agent.command)
    fleet.seen(fleet.queue, bool)

    said = shown(fleet, fleet.queue)

    fleet.client.unwatch(fleet.queue)
    assert f"Pane {agent.pane}" in said
    assert "terminal_agent" in said


def test_nothing_says_that_all_is_well_while_a_part_is_frozen_or_supervision_is_paused(own_fleet):
    fleet = own_fleet()
    node, supervisor = fleet.node(), fleet.site.up()
    assert until(lambda: not fleet.client.report().warnings)
    fleet.client.pause_supervision()
    assert "no verdict can be reached" in fleet.client.check()["detail"]
    fleet.client.resume_supervision()

    node.signal_all(signal.SIGSTOP)
    next(each for each in supervisor.family() if "rounds" in each.cmdline()).suspend()

    until(lambda: len(fleet.client.report().warnings) == 2, "both to be warned of")
    for command in ("status", "report"):
        said = fleet.site.command(command).stdout
        assert "rounds is not running" in said
        assert "No node is running" in said
        assert "Nothing needs" not in said
