"""Nodes and pool processes that die."""

import os
import signal

import pytest
from celery import chord

from roundsman import DispatchFailed
from tests.support.fleet import is_running
from tests.support.waiting import until


@pytest.mark.parametrize("task", ["gated", "gated_late"])
@pytest.mark.parametrize("death", ["worker", "machine"])
def test_a_killed_nodes_result_chain_and_chord_complete(fleet, task, death):
    doomed = fleet.node(slots=3)
    alone = fleet.send(task, "alone")
    chained = (fleet.task(task, "link") | fleet.task("next_step")).apply_async()
    chorded = chord([fleet.task(task, "member"), fleet.task("next_step", "other")], app=fleet.app)(
        fleet.task("next_step")
    )
    fleet.noted("started", count=3)
    fleet.node()
    doomed.signal_group(signal.SIGKILL) if death == "worker" else doomed.kill()

    assert fleet.result(alone) == ["alone", 2]
    assert fleet.result(chained) == ["next", ["link", 2]]
    assert fleet.result(chorded) == ["next", [["member", 2], ["next", "other"]]]
    assert len(fleet.notes("next_step")) == 3
    assert fleet.ended(alone).attempt == 2
    assert fleet.reasons(alone) == ["lost"]


@pytest.mark.parametrize("task", ["gated", "gated_late"])
def test_a_dead_pool_process_is_recovered_once_and_no_waiter_sees_a_failure(fleet, task):
    node = fleet.node(slots=1, worker_prefetch_multiplier=1, worker_lost_wait=0.1)
    sent = fleet.task(task).apply_async(link_error=fleet.task("errback"))
    os.kill(fleet.noted("started")["pid"], signal.SIGKILL)

    assert fleet.result(sent) == ["done", 2]
    node.signal(signal.SIGTERM)
    node.wait()
    assert fleet.result(sent) == ["done", 2]
    assert fleet.ended(sent).requeues == 1
    assert not fleet.notes("errback")


def test_a_task_that_kills_its_node_every_time_fails_for_good_and_its_chord_ends(fleet):
    visible = {"broker_transport_options": {"visibility_timeout": 1}}
    node = fleet.node(**visible)
    header = [fleet.task("kills_its_node", gated=True), fleet.task("next_step")]
    ending = chord(header, app=fleet.app)(fleet.task("next_step"))
    fleet.ended(fleet.noted("next_step")["id"])
    fleet.open()
    for _ in range(3):
        node.wait()
        node = fleet.node(wait=False, **visible)

    with pytest.raises(Exception, match="budget is spent"):
        fleet.result(ending)
    assert [note["attempt"] for note in fleet.notes("started")] == [1, 2, 3]


def test_celerys_own_redeliveries_count_against_the_budget_with_no_supervisor(own_fleet):
    fleet = own_fleet()
    fleet.node(worker_lost_wait=0.1)
    sent = fleet.send("kills_its_node", whole=False)

    with pytest.raises(DispatchFailed, match="budget is spent"):
        fleet.result(sent, timeout=90)
    assert [note["attempt"] for note in fleet.notes("started")] == [1, 2, 3]


@pytest.mark.parametrize("death", ["worker", "machine"])
def test_what_a_dead_node_had_prefetched_comes_back_once_and_needs_no_consent(fleet, death):
    doomed = fleet.node(slots=1)
    fleet.noted("started", fleet.send("gated"))
    prefetched = [fleet.send("next_step", number) for number in range(3)]
    for sent in prefetched:
        fleet.ended(sent, "queued")
    doomed.signal_group(signal.SIGKILL) if death == "worker" else doomed.kill()
    # This node also restores the dead one's messages, so each arrives twice.
    fleet.node(broker_transport_options={"visibility_timeout": 1} if death == "machine" else {})

    assert [fleet.result(sent) for sent in prefetched] == [["next", number] for number in range(3)]
    views = [fleet.ended(sent) for sent in prefetched]
    assert len(fleet.notes("next_step")) == 3
    assert not any(recovery.charged for view in views for recovery in view.recoveries)


@pytest.mark.parametrize(
    ("pool", "ending"), [("prefork", "requeue"), ("prefork", "node"), ("prefork", "child"), ("threads", "node")]
)
def test_subprocesses_end_with_their_attempt_also_in_sessions_of_their_own(fleet, pool, ending):
    node = fleet.node(pool)
    sent = fleet.send("spawns")
    started = fleet.noted("started")
    children = [note["child"] for note in fleet.notes("spawned")]
    assert all(map(is_running, children))

    if ending == "requeue":
        fleet.client.requeue(sent.id)
    else:
        os.kill(node.pid if ending == "node" else started["pid"], signal.SIGKILL)
    until(lambda: not any(map(is_running, children)), "the subprocesses to end")


@pytest.mark.parametrize("moment", ["before_publish", "after_publish", "on_success"])
@pytest.mark.parametrize("canvas", ["chain", "chord"])
def test_a_node_that_dies_after_the_return_runs_nothing_twice(fleet, moment, canvas):
    doomed = fleet.node(slots=1)
    dying = fleet.task("dies_telling", moment)
    dying.link(fleet.task("next_step").set(queue=f"{fleet.queue}-later"))
    later = fleet.task("next_step").set(queue=f"{fleet.queue}-later")
    first = dying.freeze()
    canvases = {"chain": dying | later, "chord": chord([dying, later.clone(["other"])], later, app=fleet.app)}
    last = canvases[canvas].apply_async()
    doomed.wait()
    fleet.node("prefork", 2, "-Q", f"{fleet.queue},{fleet.queue}-later")

    value = f"first {fleet.noted('started')['pid']}"
    assert fleet.result(first) == value
    assert fleet.result(last) == ["next", value if canvas == "chain" else [value, ["next", "other"]]]
    fleet.ended(first)
    fleet.result(later.clone(["behind any copies"]).apply_async())
    assert len(fleet.notes("started")) == 1
    assert len(fleet.notes("next_step")) == (3 if canvas == "chain" else 4)


@pytest.mark.parametrize("task", ["gated_once", "gated_never"])
def test_with_no_consent_to_rerun_a_lost_task_fails_and_says_so(fleet, task):
    doomed = fleet.node()
    sent = (fleet.task(task) | fleet.task("next_step")).on_error(fleet.task("errback")).apply_async()
    fleet.noted("started")
    fleet.node()
    doomed.signal_group(signal.SIGKILL)

    for waiter in (sent.parent, sent):
        with pytest.raises(DispatchFailed, match="rerun") as failure:
            fleet.result(waiter)
        assert (failure.value.reason, failure.value.dispatch_id) == ("lost", sent.parent.id)
    assert fleet.noted("errback")["kind"] == "DispatchFailed"
    assert len(fleet.notes("started")) == 1


def test_with_no_node_left_the_answer_is_pending_until_one_comes(fleet):
    doomed = fleet.node()
    sent = fleet.send("gated_once")
    fleet.noted("started")
    doomed.signal_group(signal.SIGKILL)

    until(lambda: fleet.alarms("answer_pending", sent.id), "the alarm")
    assert "pending" in fleet.site.command("show", sent.id).stdout
    fleet.node()
    with pytest.raises(DispatchFailed):
        fleet.result(sent)
    until(lambda: not fleet.alarms("answer_pending", sent.id), "the alarm to clear")


@pytest.mark.parametrize("death", ["worker", "machine"])
def test_a_rollout_that_kills_after_its_grace_period_costs_nothing(fleet, death):
    old = fleet.node()
    sent = fleet.send("gated_no_budget")
    fleet.noted("started")
    old.signal(signal.SIGTERM)
    fleet.node()
    until(lambda: fleet.heartbeat(old).draining, "the node to drain")
    old.signal_group(signal.SIGKILL) if death == "worker" else old.kill()

    assert fleet.result(sent) == ["done", 2]
    assert [recovery.charged for recovery in fleet.ended(sent).recoveries] == [False]
    assert fleet.reasons(sent) == ["lost"]
