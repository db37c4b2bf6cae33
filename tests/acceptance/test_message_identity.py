"""A task id that comes again is other work, unless the message is provably a copy."""

import signal
from uuid import uuid4

import pytest
from celery import chord
from kombu import Exchange

from roundsman.errors import DispatchFailed
from roundsman.store.nodes.faults import read_counts
from tests.support.waiting import until


def values(fleet, what, count):
    fleet.noted(what, count=count)
    return sorted(note["value"] for note in fleet.notes(what))


def test_work_that_shares_a_task_id_all_runs(fleet):
    fleet.node(slots=6)
    pipeline = fleet.task("notes") | fleet.task("waits")
    pipeline.freeze()
    for order in range(5):
        pipeline.clone().delay(order)
    assert values(fleet, "started", 5) == [0, 1, 2, 3, 4]
    assert len({note["id"] for note in fleet.notes("started")}) == 1

    fleet.open()
    callback = fleet.task("next_step")
    callback.freeze()
    for order in range(4):
        fleet.task("notes", order).apply_async(link=callback)
    assert values(fleet, "next_step", 4) == [0, 1, 2, 3]


def test_a_use_of_an_id_beside_another_is_a_dispatch_of_its_own_and_is_recovered(fleet):
    fleet.node()
    sent = fleet.send("gated", "first")
    fleet.noted("started")
    fleet.task("hangs").apply_async(task_id=sent.id)

    assert fleet.noted("started", count=3)["attempt"] == 2
    assert fleet.result(sent) == [{"page": 7}, 2]
    assert (fleet.view(sent).state, fleet.view(sent).attempt) == ("running", 1)
    fleet.open()
    fleet.ended(sent)


def test_a_frozen_chord_runs_its_body_each_time_that_it_is_applied(fleet):
    node = fleet.node()
    canvas = chord([fleet.task("notes", 1), fleet.task("notes", 2)], fleet.task("next_step"), app=fleet.app)
    result = canvas.freeze()
    for time in (1, 2):
        # Celery 5.7 does not count a member that ends before the last is sent, if the chord has been run before.
        node.signal_group(signal.SIGSTOP)
        canvas.apply_async()
        node.signal_group(signal.SIGCONT)
        assert fleet.noted("next_step", count=time)["value"] == [1, 2]
        fleet.ended(result)


def test_a_message_that_is_routed_to_two_queues_runs_from_both(fleet):
    topic = f"orders-{uuid4().hex[:8]}"
    fleet.node(env={"FLEET_TOPIC": topic})
    with fleet.app.connection_for_write() as connection:
        message = fleet.app.amqp.as_task_v2(str(uuid4()), "waits", (7,))
        exchange = {"exchange": topic, "routing_key": "order.paid", "declare": [Exchange(topic, "topic")]}
        connection.Producer().publish(message.body, headers=message.headers, **exchange)

    assert values(fleet, "started", 2) == [7, 7]


def test_a_replacement_inherits_neither_the_checkpoint_nor_its_consent(fleet):
    fleet.node()
    sent = fleet.send("saves_then_replaces")

    with pytest.raises(DispatchFailed, match="may not run twice"):
        fleet.result(sent)
    assert [note["checkpoint"] for note in fleet.notes("started")] == [None]


@pytest.mark.parametrize(("task", "observed"), [("waits_late", False), ("waits_observed", True)])
def test_a_drop_is_logged_counted_and_in_the_timeline(fleet, task, observed):
    node = fleet.node()
    before, sent = read_counts(fleet.site.store), fleet.send(task)
    fleet.noted("started")
    fleet.deliver_again(sent)

    drop = fleet.seen(sent, lambda view: view.drops).drops[0]
    assert (drop.node, drop.observed) == (node.name, observed)
    assert "it is running" in drop.detail
    until(lambda: ("would have been dropped" if observed else "and is dropped: it is running") in node.output())
    after = read_counts(fleet.site.store)
    assert (after.dropped - before.dropped, after.would_drop - before.would_drop) == (not observed, observed)
    assert "it is running" in fleet.site.command("show", sent.id).stdout
    fleet.noted("started", count=1 + observed)
    fleet.open()
    fleet.ended(sent)
    assert len(fleet.notes("started")) == 1 + observed
