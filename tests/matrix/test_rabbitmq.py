"""What only RabbitMQ does to a fleet."""

import pytest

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
