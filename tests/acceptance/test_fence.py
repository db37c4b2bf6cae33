"""A superseded attempt stores nothing and starts nothing, even when nobody could stop it."""

import json
import signal
from uuid import uuid4

import pytest

from tests.support.variants import stream
from tests.support.waiting import until

ENDINGS = ["return", "retry", "replace", "update_state", "publish", "raise"]
SOON_DROPPED = {"broker_heartbeat": 5}
"""RabbitMQ hands messages to a frozen worker until its heartbeats are missed, which takes a minute by default."""


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_node_that_freezes_is_replaced_and_wakes_changes_nothing(fleet, pool):
    frozen = fleet.node(pool, slots=len(ENDINGS), **SOON_DROPPED)
    chains = [(fleet.task("wakes", then) | fleet.task("next_step")).apply_async() for then in ENDINGS]
    fleet.noted("started", count=len(ENDINGS))
    frozen.signal_all(signal.SIGSTOP)
    fleet.node()
    assert [fleet.result(sent) for sent in chains] == [["next", "second"]] * len(ENDINGS)

    # The sidecar sleeps on, so it is the fence alone that is tried.
    fleet.open()
    frozen.signal_group(signal.SIGCONT)
    fleet.noted("woke", count=len(ENDINGS))
    until(lambda: fleet.app.control.inspect([frozen.name], timeout=10).active() == {frozen.name: []})
    fleet.result(fleet.send("next_step", "behind anything stale"))

    assert [fleet.result(sent.parent) for sent in chains] == ["second"] * len(ENDINGS)
    assert [note["value"] for note in fleet.notes("next_step")] == ["second"] * len(ENDINGS) + ["behind anything stale"]
    assert len(fleet.notes("started")) == 2 * len(ENDINGS)
    assert {fleet.ended(sent.parent).attempt for sent in chains} == {2}


def test_a_superseded_attempts_time_limit_stores_no_failure(fleet):
    frozen = fleet.node(**SOON_DROPPED)
    sent = fleet.task("gated_again").apply_async(time_limit=3, link_error=fleet.task("errback"))
    fleet.noted("started")
    until(lambda: fleet.app.control.inspect([frozen.name], timeout=10).active()[frozen.name])
    frozen.signal_all(signal.SIGSTOP)
    fleet.node()
    fleet.noted("started", count=2)
    frozen.signal_group(signal.SIGCONT)

    def has_met_its_limit():
        # Celery itself can crash if it reconnects to RabbitMQ just after it has killed a process for its limit.
        crashed = frozen.popen.poll() is not None and "file descriptor is None" in frozen.output()
        return crashed or fleet.app.control.inspect([frozen.name], timeout=0.3).active() == {frozen.name: []}

    until(has_met_its_limit)
    fleet.open("second")

    assert fleet.result(sent) == 2
    assert not fleet.notes("errback")


def test_a_late_done_from_the_first_attempt_is_ignored_during_the_second(fleet):
    fleet.node()
    sent = fleet.send("working")
    fleet.noted("started")
    fleet.client.requeue(sent.id)
    fleet.noted("started", count=2)
    for attempt in (1, 2):
        done = {"event_id": uuid4().hex, "ts": fleet.site.store.now(), "kind": "dispatch.completed"}
        data = json.dumps(done | {"dispatch_id": sent.id, "attempt": attempt})
        fleet.site.store.redis.xadd(stream("inbox"), {"data": data})

    view = fleet.seen(sent, lambda view: view.conflicts == 2)
    assert (view.state, view.attempt) == ("running", 2)
    fleet.open()
    assert fleet.result(sent) == 2


def test_an_unsupervised_task_is_not_taken_for_its_fenced_neighbour(fleet):
    fleet.node("threads", slots=3)
    fenced = fleet.send("gated_again")
    fleet.noted("started", fenced)
    fleet.client.cancel(fenced.id)
    fleet.ended(fenced, "cancelled")
    fleet.open("its own")

    assert fleet.result(fleet.send("gated_off", gate="its own")) == ["done", 1]
