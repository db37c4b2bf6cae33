"""What only RabbitMQ does to a fleet."""

import pytest
from kombu import Queue

from roundsman.store.ledger.rows import read_row
from tests.support import variants
from tests.support.rabbitmq import RabbitMQ
from tests.support.waiting import until


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    """It takes back what has gone unacknowledged for five seconds."""
    celery = variants.QUORUM if "quorum" in variants.CHOSEN else {}
    folder = tmp_path_factory.mktemp("rabbitmq")
    server = RabbitMQ(folder, celery, consumer_timeout=5000, channel_tick_interval=500).start()
    yield server
    server.kill()


def test_a_task_that_outlasts_the_consumer_timeout_runs_once(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    first = fleet.node()
    sent = (fleet.task("gated_late") | fleet.task("next_step")).apply_async()
    fleet.noted("started")
    second = fleet.node()

    until(lambda: "is a copy of work" in first.output() + second.output(), "the copy to be refused")
    fleet.outlast(4)
    fleet.open()
    assert fleet.result(sent) == ["next", ["done", 1]]
    assert (len(fleet.notes("started")), len(fleet.notes("next_step"))) == (1, 1)
    assert fleet.ended(sent.parent).verdicts == []


def test_supervision_goes_on_after_the_broker_has_been_killed(own_fleet, rabbit):
    fleet = own_fleet()
    fleet.site.up()
    fleet.node(slots=3)
    healthy = fleet.send("working")
    fleet.ended(healthy, "running")
    # RabbitMQ takes a moment to put a new quorum queue on disk, and one that it is killed before never works again.
    fleet.outlast(6)

    rabbit.kill()
    rabbit.start()
    hung = fleet.send("hangs")
    assert fleet.result(hung, timeout=90) == [{"page": 7}, 2]
    fleet.open()
    assert (fleet.result(healthy), fleet.ended(healthy).verdicts) == (1, [])


def test_a_task_with_a_countdown_is_known_by_its_queue_and_recovered(own_fleet):
    """With quorum queues and a topic exchange it is the broker that holds it, and it arrives by another route."""
    fleet = own_fleet()
    fleet.app.conf.task_default_exchange_type = "topic"
    fleet.site.up()
    fleet.node(task_default_exchange_type="topic")
    sent = fleet.task("hangs").apply_async(countdown=2)
    fleet.noted("started")

    assert read_row(fleet.site.store, sent.id).queue == fleet.queue
    assert fleet.result(sent) == [{"page": 7}, 2]


@pytest.mark.parametrize("queue_timeout", ["off", "1h"])
def test_a_rejected_task_that_comes_back_from_a_dead_letter_queue_runs_again(own_fleet, queue_timeout):
    fleet = own_fleet()
    later = f"{fleet.queue}-later"

    def leading_to(queue):
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}

    with fleet.app.connection_for_write() as connection:
        Queue(later, queue_arguments=leading_to(fleet.queue), message_ttl=2)(connection).declare()
    conf = {"task_queues": {fleet.queue: {"queue_arguments": leading_to(later)}}}
    fleet.app.conf.update(conf)
    fleet.install_in_sender(queue_timeout=queue_timeout)
    node = fleet.node(**conf)
    fleet.send("dead_letters")

    until(lambda: fleet.notes("started")[1:] or "is a copy" in node.output(), "it to come back")
    assert len(fleet.notes("started")) == 2
