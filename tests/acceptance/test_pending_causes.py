"""Each way in which a task stays PENDING gets one alarm that names the cause, and `show` says where the task is."""

import json
import signal

import pytest
from celery import chord
from celery.exceptions import NotRegistered

from roundsman import DispatchFailed
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def shown(fleet, sent):
    done = fleet.site.command("show", sent.id, env={"COLUMNS": "400"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_queue_that_no_worker_has_ever_served_is_named(own_fleet):
    fleet = own_fleet()
    typo = f"{fleet.queue}x"
    options = {"global_keyprefix": "shop:", "sep": ":", "priority_steps": [0, 5]}
    conf = (
        {"task_routes": {"elsewhere": {"queue": typo}}} if fleet.site.rabbit else {"broker_transport_options": options}
    )
    fleet.app.conf.update(conf)
    fleet.site.up()
    node = fleet.node(**conf)
    sent = [fleet.task("next_step", number).apply_async(queue=typo, priority=5) for number in range(3)]

    [alarm] = until(lambda: fleet.alarms("no_consumer", typo), "the alarm")
    assert f"holds 3 waiting. The nodes serve {fleet.queue};" in alarm.message
    if fleet.site.rabbit:
        assert f"the messages in {typo} (3 waiting)" in fleet.site.command("show", sent[2].id).stderr
    else:
        said = shown(fleet, sent[2])
        assert f"It waits in the queue {typo}, behind 2 other messages. No worker consumes that queue" in said
        assert json.loads(fleet.site.command("show", sent[0].id, "--json").stdout)["ahead"] == 0

    fleet.add_consumer(node, typo)
    assert fleet.result(sent[2]) == ["next", 2]
    until(lambda: not fleet.alarms("no_consumer", typo), "the alarm to clear")
    assert fleet.raised(typo) == ["no_consumer"]


def test_a_task_that_the_worker_does_not_know_is_named_and_can_be_requeued_after_a_deploy(fleet):
    old = fleet.node(env={"FLEET_WITHOUT": "gated_timeless"})
    chain = (fleet.task("gated_timeless", "kept") | fleet.task("next_step")).apply_async()
    first, second = chain.parent, fleet.send("gated_timeless")

    with pytest.raises(NotRegistered):
        fleet.result(first)
    assert "NotRegistered" in fleet.ended(first, "failed").detail
    fleet.ended(second, "failed")
    [alarm] = until(lambda: fleet.alarms("unknown_task", "gated_timeless"), "the alarm")
    assert f"{old.name} does not know" in alarm.message
    assert f"roundsman requeue {first.id}" in alarm.message

    old.kill()
    fleet.node()
    assert not fleet.alarms("unknown_task", "gated_timeless")
    assert fleet.client.requeue(first.id)["done"]
    assert fleet.result(chain) == ["next", ["kept", 2]]
    assert fleet.raised(old.name) == ["unknown_task"]


def test_a_task_that_falls_due_on_a_node_that_has_stopped_consuming_runs_elsewhere_once(fleet):
    holder = fleet.node("prefork", 1)
    sent = fleet.task("next_step", "due").apply_async(countdown=8)
    fleet.received(sent)
    assert fleet.client.why_pending(sent.id).summary.startswith(f"{holder.name} holds it until its eta")
    fleet.app.control.broadcast("wedge", destination=[holder.name])
    fleet.noted("wedged")
    # A read that the node had begun before it hung may yet take one message off the queue.
    fleet.send("notes", "bait")
    other = fleet.node("prefork", 1)

    assert fleet.result(sent, 60) == ["next", "due"]
    assert fleet.alarms("not_consuming", holder.name)
    fleet.open()
    until(lambda: f"[{sent.id}] is a copy" in holder.output(), "the first node to drop its copy")
    assert [note["node"] for note in fleet.notes("next_step")] == [other.name]
    until(lambda: not fleet.alarms("not_consuming", holder.name), "the alarm to clear")


@pytest.mark.parametrize("how", ["sleeps", "spins"])
def test_a_task_that_blocks_a_gevent_worker_past_its_time_limit_is_answered(fleet, how):
    node = fleet.node("gevent", 4)
    sent = fleet.task("never_yields", how).apply_async(link_error=fleet.task("errback"))

    with pytest.raises(DispatchFailed, match=f"time_limit of 1s, which {node.name} is too blocked to enforce"):
        fleet.result(sent)
    assert fleet.noted("errback")["failed"] == sent.id
    assert fleet.result(fleet.send("next_step", 1)) == ["next", 1]


def test_a_blocked_node_is_named_and_a_task_with_no_time_limit_is_left_to_finish(fleet):
    node = fleet.node("gevent", 4)
    fleet.noted("started", neighbour := fleet.send("gated"))
    sent = fleet.send("blocks")

    [alarm] = until(lambda: fleet.alarms("node_blocked", node.name), "the alarm")
    assert "does not yield" in alarm.message
    fleet.open()
    assert (fleet.result(sent), fleet.result(neighbour)) == ("done", ["done", 1])
    until(lambda: not fleet.alarms("node_blocked", node.name), "the alarm to clear")
    assert fleet.raised(node.name) == ["node_blocked"]


@pytest.mark.parametrize("prefetch", [1, 4])
def test_parents_that_hold_every_slot_that_their_children_need_raise_one_alarm(fleet, prefetch):
    fleet.node("prefork", 2, worker_prefetch_multiplier=prefetch)
    sent = [fleet.send("gets_child"), fleet.send("gets_child", many=True)]
    fleet.noted("started", count=2)
    fleet.open("send")

    [alarm] = until(lambda: fleet.alarms("deadlock", fleet.queue), "the alarm")
    assert "(gets_child) that waits in get()" in alarm.message
    fleet.node("prefork", 2)
    until(lambda: not fleet.alarms("deadlock", fleet.queue), "the alarm to clear")
    assert fleet.result(sent[0]) == ["next", "child"]
    assert fleet.result(sent[1]) == [["next", "child"]] * 2
    assert (len(fleet.notes("next_step")), fleet.raised(fleet.queue)) == (3, ["deadlock"])


def test_busy_parents_and_another_apps_busy_worker_raise_nothing(fleet):
    other = f"{fleet.queue}-other"
    fleet.node("prefork", 2, worker_prefetch_multiplier=1)
    fleet.bare_node("prefork", 1, "-Q", other, worker_prefetch_multiplier=1)
    for _ in range(4):
        fleet.task("gated").apply_async(queue=other)
    fleet.noted("started")
    fleet.open("send")
    sent = [fleet.send("gets_child", queue=other), fleet.send("sends_and_works")]
    fleet.noted("started", count=3)
    waiting = [fleet.send("next_step") for _ in range(4)]

    fleet.outlast(12)
    assert fleet.raised(fleet.queue) == []
    if not fleet.site.rabbit:
        why = fleet.client.why_pending(waiting[-1].id)
        assert (why.place, why.served_by) == ("queue", [fleet.nodes[0].name])
    fleet.open()
    assert fleet.result(sent[0]) == ["next", "child"]


@pytest.mark.parametrize("fate", ["lost", "expired"])
def test_a_chord_that_polls_for_a_member_that_will_never_come_is_named(own_fleet, tmp_path, fate):
    (results := tmp_path / "results").mkdir()
    fleet = own_fleet(backend_url=f"file://{results}")
    fleet.site.up()
    fleet.node("prefork", 3, result_chord_retry_interval=0.2)
    slow = fleet.task("gated") | fleet.task("next_step")
    member = fleet.task("next_step", 1).set(task_id="the-member", **{"queue": "void"} if fate == "lost" else {})
    answer = chord([slow, member], fleet.task("next_step")).apply_async()
    if fate == "lost":
        with fleet.app.connection_for_write() as connection:
            connection.default_channel.queue_purge("void")
    else:
        fleet.ended("the-member")
        fleet.app.AsyncResult("the-member").forget()

    [alarm] = until(lambda: fleet.alarms("chord_stuck"), "the alarm")
    assert alarm.subject == answer.parent.id
    assert f"member the-member, which {'no queue' if fate == 'lost' else 'has completed'}" in alarm.message

    fleet.task("next_step", 1).apply_async(task_id="the-member")
    until(lambda: not fleet.alarms("chord_stuck"), "the alarm to clear")
    fleet.open()
    assert fleet.result(answer) == ["next", [["next", ["done", 1]], ["next", 1]]]


def test_status_says_when_every_node_is_silent_or_gone(own_fleet):
    fleet = own_fleet()
    node = fleet.node("solo", 1)
    assert "No node" not in fleet.site.command("status").stdout

    node.signal_all(signal.SIGSTOP)
    until(lambda: f"{node.name}, fell silent" in " ".join(fleet.site.command("status").stdout.split()), "the warning")
    node.signal_all(signal.SIGCONT)
    node.signal(signal.SIGTERM)
    node.wait()
    until(lambda: "was shut down" in fleet.site.command("status", "--json").stderr, "the warning")


def test_a_task_that_a_worker_without_install_holds_for_its_eta_is_found(fleet):
    node = fleet.bare_node("solo", 1)
    sent = fleet.task("next_step").apply_async(countdown=3600)
    until(lambda: f"[{sent.id}] received" in node.output(), "the worker to take it")

    assert "holds it until its eta" in shown(fleet, sent)
