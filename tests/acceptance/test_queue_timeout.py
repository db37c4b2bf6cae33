"""`queue_timeout`: work that does not start in time fails for good, and work that did start is never touched."""

import signal

import pytest
from celery import chord
from celery.exceptions import ChordError

from roundsman import DispatchFailed
from roundsman.runtimes.broker import queue_length
from roundsman.store.ledger import send_records
from tests.support.fleet import QUICK
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def recorded(fleet, sent):
    return send_records.read(fleet.site.store, sent.id)


def test_every_waiter_of_work_that_nobody_takes_is_told_and_an_operator_can_requeue_it(fleet):
    fleet.install_in_sender(queue_timeout=1)
    node, void = fleet.node(), f"{fleet.queue}-void"
    astray = fleet.task("gated", "é").set(queue=void, compression="gzip")
    alone = astray.clone().apply_async(link_error=fleet.task("errback"), serializer="pickle")
    chain = (astray.clone() | fleet.task("next_step")).apply_async()
    joined = chord([astray.clone(), fleet.task("next_step")], fleet.task("next_step")).apply_async()

    for sent in (alone, chain):
        with pytest.raises(DispatchFailed, match=f"queue_timeout of 1s: no node consumes the queue {void}") as failure:
            fleet.result(sent)
        assert failure.value.reason == "not_started"
    with pytest.raises(ChordError):
        fleet.result(joined)
    assert fleet.noted("errback")["failed"] == alone.id

    fleet.add_consumer(node, void)
    fleet.result(fleet.task("next_step").apply_async(queue=void))
    assert fleet.notes("started") == []
    fleet.client.requeue(alone.id)
    fleet.ended(alone)
    assert fleet.result(alone) == ["é", 2]


def test_a_task_that_a_node_holds_past_its_timeout_is_refused_when_its_turn_comes(fleet):
    node = fleet.node("prefork", 1)
    fleet.install_in_sender(tasks={"next_step": {"queue_timeout": 2}})
    fleet.noted("started", fleet.send("gated"))
    sent = fleet.send("next_step")

    with pytest.raises(DispatchFailed, match=f"{node.name} held it"):
        fleet.result(sent)
    fleet.open()
    until(lambda: f"[{sent.id}] is a copy" in node.output(), "the node to drop it")
    assert fleet.notes("next_step") == []


def test_a_message_that_vanished_with_the_brokers_data_is_answered_and_can_be_requeued(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url)
    fleet.install_in_sender(queue_timeout=3)
    sent = fleet.app.send_task("next_step", ["kept"])
    until(lambda: recorded(fleet, sent), "the record")
    with fleet.app.connection_for_write() as connection:
        connection.default_channel.queue_purge(fleet.queue)
    assert "may have been lost" in fleet.client.why_pending(sent.id).summary
    fleet.node()
    fleet.site.up()

    with pytest.raises(DispatchFailed, match="no node received it"):
        fleet.result(sent)
    fleet.client.requeue(sent.id)
    fleet.ended(sent)
    assert fleet.result(sent) == ["next", "kept"]


def test_a_tasks_own_retry_has_the_timeout_too(fleet):
    fleet.node()
    sent = fleet.send("retries_elsewhere", f"{fleet.queue}-void")

    with pytest.raises(DispatchFailed, match="queue_timeout of 2s"):
        fleet.result(sent)
    fleet.node("solo", 1, "-Q", f"{fleet.queue}-void")
    fleet.client.requeue(sent.id)
    fleet.ended(sent)
    assert [note["headers"] and list(note["headers"]) for note in fleet.notes("started")] == [None, None]


def test_work_that_starts_in_time_is_left_alone_wherever_and_however_it_runs(fleet):
    fleet.install_in_sender(queue_timeout=4)
    bare = f"{fleet.queue}-bare"
    fleet.node("prefork", 4)
    fleet.bare_node("prefork", 2, "-Q", bare)
    errback = {"link_error": fleet.task("errback")}
    long = [fleet.task(name).apply_async(**errback) for name in ("gated", "gated_off")]
    long.append(fleet.task("gated").apply_async(queue=bare, **errback))
    later = fleet.task("next_step", "eta").apply_async(countdown=6, **errback)
    silent = [fleet.task("next_step").apply_async(queue=each, ignore_result=True, **errback) for each in (bare, None)]

    assert fleet.result(later) == ["next", "eta"]
    for sent in (long[-1], silent[0]):
        fleet.ended(sent, "stopped")
    fleet.outlast(1)
    fleet.open()
    assert [fleet.result(each) for each in long] == [["done", 1]] * 3
    assert (len(fleet.notes("next_step")), fleet.notes("errback")) == (3, [])
    assert not any(recorded(fleet, each) for each in (*long, later, *silent))


def test_work_that_started_while_the_ledger_was_away_is_left_alone(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url, durable=True)
    fleet.install_in_sender(queue_timeout=1)
    errback = {"link_error": fleet.task("errback")}
    long = fleet.task("gated").apply_async(**errback)
    short = fleet.task("next_step").apply_async(ignore_result=True, **errback)
    off = fleet.task("gated_off", gate="notes.jsonl").apply_async(ignore_result=True)
    until(lambda: recorded(fleet, off), "the records")
    fleet.site.redis.kill()
    node = fleet.node()
    fleet.noted("started", long), fleet.noted("next_step"), fleet.noted("finished", off)
    node.signal_all(signal.SIGSTOP)
    fleet.site.redis.start()
    node.signal_all(signal.SIGCONT)
    fleet.site.up()

    fleet.ended(short)
    fleet.outlast(3)
    fleet.open()
    assert (fleet.result(long), fleet.notes("errback")) == (["done", 1], [])
    assert fleet.view(off) is None


def test_a_step_that_is_sent_and_started_by_a_host_that_dies_while_the_ledger_is_away_is_answered(
    own_fleet, other_redis
):
    fleet = own_fleet(
        f"{QUICK}[tasks.gated_once]\nqueue_timeout = 2\n", broker_url=other_redis.url, backend_url=other_redis.url
    )
    node = fleet.node()
    fleet.site.redis.kill()
    sent = (fleet.task("prompt", 1) | fleet.task("gated_once") | fleet.task("next_step")).apply_async()
    fleet.noted("started")
    until(lambda: queue_length(fleet.app, "roundsman.records"), "the record to be in the broker")
    node.kill()
    fleet.site.redis.start()
    successor = fleet.node()
    until(lambda: fleet.heartbeat(successor), "a node that serves the queue to be known")
    fleet.site.up()

    with pytest.raises(DispatchFailed, match="queue_timeout of 2s"):
        fleet.result(sent)
    assert (len(fleet.notes("started")), queue_length(fleet.app, "roundsman.records")) == (1, 0)


def test_a_record_that_was_lost_leads_to_no_verdict(fleet):
    fleet.node("prefork", 1)
    fleet.noted("started", fleet.send("gated"))
    # In another namespace the record is as good as lost.
    fleet.install_in_sender(queue_timeout=2, namespace=f"lost-{fleet.queue}")
    sent = fleet.send("gated_in_time")
    fleet.received(sent)

    fleet.outlast(5)
    fleet.open()
    assert fleet.result(sent) == ["done", 1]


def test_a_task_that_the_node_does_not_supervise_leaves_no_record_to_fail_it_by(fleet):
    fleet.node(env={"FLEET_BATCHES": "1"})
    fleet.install_in_sender(queue_timeout="1h")
    fleet.open()
    sent = [fleet.send("batched"), fleet.send("gated_off")]
    last = fleet.task("next_step").apply_async(countdown=3600)
    until(lambda: recorded(fleet, last), "the records")
    fleet.noted("finished")

    until(lambda: not any(recorded(fleet, each) for each in sent), "their records to go")


def test_a_retry_on_a_worker_without_install_is_not_taken_for_the_message_that_began_it(fleet):
    fleet.bare_node("prefork", 1, worker_prefetch_multiplier=1)
    fleet.install_in_sender(queue_timeout=4)
    sent = fleet.send("retries_behind")
    fleet.noted("started")

    assert fleet.seen(sent, lambda view: view.state != "queued").state == "stopped"
    fleet.open()
    assert fleet.result(sent) == "retried"


def test_a_task_on_a_worker_that_is_too_busy_to_answer_is_left_alone(fleet):
    bare = f"{fleet.queue}-bare"
    fleet.node()
    fleet.bare_node("solo", 1, "-Q", bare)
    fleet.install_in_sender(queue_timeout=4)
    sent = fleet.task("gated").apply_async(queue=bare, link_error=fleet.task("errback"))
    fleet.noted("started")

    assert fleet.seen(sent, lambda view: view.state != "queued").state == "stopped"
    fleet.open()
    assert (fleet.result(sent), fleet.notes("errback")) == (["done", 1], [])
