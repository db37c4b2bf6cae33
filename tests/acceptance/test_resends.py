"""What a recovery sends, where it arrives, whom it holds up, and what it leaves behind."""

import json
import os
import signal

import pytest
from celery.exceptions import TaskRevokedError

from roundsman.errors import DispatchFailed
from roundsman.store.ledger.rows import read_row, read_rows
from tests.support.waiting import until


def leaving(fleet):
    report = json.loads(fleet.site.command("doctor", "--leaving", "--json").stdout)
    return [finding["message"] for finding in report["findings"] if finding["status"] != "ok"]


def test_work_that_was_lost_together_is_run_apart_and_only_the_culprit_fails(fleet):
    node = fleet.node(slots=3)
    culprit, *neighbours = fleet.send("exhausts_memory"), fleet.send("neighbour"), fleet.send("neighbour")
    for attempt in (1, 2):
        fleet.noted("started", count=3 * attempt)
        fleet.open(f"neighbours-{attempt}")
        node.wait()
        node = fleet.node(slots=3, wait=False)
    node.wait()
    fleet.node(slots=3)

    assert [fleet.result(each) for each in neighbours] == ["done", "done"]
    with pytest.raises(DispatchFailed, match="budget is spent"):
        fleet.result(culprit)
    assert "apart" in fleet.ended(neighbours[0]).recoveries[-1].detail


def test_with_no_supervisor_a_node_answers_for_its_dead_processes_or_recovers_them(own_fleet):
    fleet = own_fleet()
    fleet.node()
    once, consenting = fleet.send("gated_once"), fleet.send("gated")
    for each in (once, consenting):
        fleet.kill_process_of(each)

    assert fleet.result(consenting) == ["done", 2]
    with pytest.raises(DispatchFailed, match="died"):
        fleet.result(once)


def test_running_work_is_recovered_before_the_eta_tasks_of_a_dead_node(own_fleet):
    fleet = own_fleet()
    if fleet.site.rabbit:
        pytest.skip("RabbitMQ puts a dead node's messages back by itself")
    fleet.site.up()
    doomed = fleet.node()
    held = [fleet.task("notes").apply_async(countdown=3600, ignore_result=True) for _ in range(400)]
    fleet.received(*held)
    running = fleet.send("gated")
    fleet.noted("started")
    fleet.node()
    os.killpg(doomed.pid, signal.SIGKILL)

    def resent():
        return sum(row.attempt > 1 for row in read_rows(fleet.site.store, [each.id for each in held]).values())

    assert fleet.result(running) == ["done", 2]
    assert resent() < 300
    until(lambda: resent() == 400, "the eta tasks to follow", timeout=120)


def test_a_resend_arrives_under_the_fleets_own_key_prefix_and_priority_steps(own_fleet):
    fleet = own_fleet()
    if fleet.site.rabbit:
        pytest.skip("these are options of the Redis transport")
    fleet.site.up()
    options = {"global_keyprefix": "shop:", "priority_steps": list(range(10)), "sep": ":"}
    fleet.app.conf.broker_transport_options = fleet.app.conf.broker_transport_options | options
    doomed = fleet.node(slots=1, broker_transport_options=options)
    running = fleet.task("gated").apply_async(priority=4)
    fleet.noted("started")
    unstarted = fleet.task("next_step").apply_async(priority=7)
    fleet.received(unstarted)
    doomed.kill()
    fleet.node(broker_transport_options=options)

    assert (fleet.result(running), fleet.result(unstarted)) == (["done", 2], ["next", None])
    assert "differ from ours in global_keyprefix, priority_steps, sep" in fleet.site.command("doctor", "--json").stdout


def test_a_resend_keeps_its_compression_headers_and_properties(fleet):
    fleet.node()
    options = {"compression": "gzip", "headers": {"tenant": "north"}, "app_id": "shop", "reply_to": "somewhere"}
    sent = fleet.task("tells_its_message").apply_async(**options)
    fleet.kill_process_of(sent)

    assert fleet.result(sent) == ["application/x-gzip", "north", "shop", "somewhere"]


def test_a_late_ack_task_that_has_expired_is_revoked_and_its_chain_is_told(fleet):
    doomed = fleet.node()
    sent = (fleet.task("gated_late").set(expires=2) | fleet.task("next_step")).apply_async()
    began = fleet.noted("started")["at"]
    until(lambda: fleet.site.store.now() > began + 2)
    doomed.kill()
    fleet.node()

    for each in (sent.parent, sent):
        with pytest.raises(TaskRevokedError):
            fleet.result(each)
    assert len(fleet.notes("started")) == 1


def test_doctor_says_when_it_is_safe_to_leave_and_nothing_then_runs_twice(own_fleet):
    fleet = own_fleet()
    if fleet.site.rabbit:
        pytest.skip("RabbitMQ's queues cannot be searched")
    fleet.site.up()
    doomed = fleet.node()
    recovered, copied = fleet.send("gated_late"), fleet.send("gated_late")
    fleet.noted("started", count=2)
    doomed.kill()
    fleet.deliver_again(copied)
    until(lambda: all(read_row(fleet.site.store, each.id).sent_by_us for each in (recovered, copied)))

    unpaused, copies = leaving(fleet)
    assert "may begin a recovery" in unpaused
    assert f"1 old copies, which would run again unfenced: {copied.id}" in copies
    node = fleet.node()
    assert fleet.result(recovered) == fleet.result(copied) == ["done", 2]
    fleet.site.command("supervision", "pause")
    until(lambda: not leaving(fleet))

    node.kill()
    fleet.bare_node()
    fleet.deliver_again(recovered)
    assert fleet.result(fleet.send("next_step")) == ["next", None]
    assert len(fleet.notes("started")) == 4
