"""Faults at the worst moment: the broker is away, or the node dies, just as a task hands its work on."""

import pytest
from celery import chord

from roundsman.runtimes.broker import queue_length
from roundsman.store.supervisor import due
from roundsman.supervisor.scheduler import FEW, MOST_WAITING
from tests.support.servers import RedisServer
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def other_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("other"), durable=True).start()
    yield server
    server.kill()


def test_tasks_that_end_while_broker_and_backend_are_away_hand_on_when_they_are_back(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    node = fleet.node(slots=3)
    chained = (fleet.task("gated_once") | fleet.task("next_step")).apply_async()
    joined = chord([fleet.task("gated_once")], fleet.task("next_step"), app=fleet.app).apply_async()
    replaced = fleet.send("wakes", "replace")
    fleet.noted("started", count=3)
    other_redis.kill()
    fleet.open()
    until(lambda: node.output().count("waits for the broker or the result backend") >= 2)
    other_redis.start()

    assert fleet.result(chained) == ["next", ["done", 1]]
    assert fleet.result(joined) == ["next", [["done", 1]]]
    assert fleet.result(replaced) == ["next", "replaced"]
    assert (len(fleet.notes("started")), len(fleet.notes("next_step"))) == (3, 3)


def test_a_process_that_dies_while_ledger_and_backend_are_away_is_recovered(own_fleet, other_redis):
    # With its broker away too, the worker would not look at its pool until that was back.
    fleet = own_fleet(durable=True, broker_url=other_redis.url)
    node = fleet.node()
    sent = fleet.send("gated")
    fleet.noted("started")
    fleet.site.redis.kill()
    fleet.kill_process_of(sent)
    until(lambda: "is left to the supervisor" in node.output())
    fleet.site.redis.start()
    fleet.site.up()

    assert fleet.result(sent) == ["done", 2]


def test_a_chords_body_is_sent_though_its_last_member_dies_on_the_point_of_sending_it(fleet):
    doomed = fleet.node(slots=1, result_chord_join_timeout=60)
    header = [fleet.task("next_step", "first"), fleet.task("dies_telling", "before_publish")]
    last = chord(header, fleet.task("next_step"), app=fleet.app).apply_async()
    doomed.wait()
    fleet.node()

    assert fleet.result(last) == ["next", [["next", "first"], f"first {fleet.noted('started')['pid']}"]]
    assert len(fleet.notes("next_step")) == 2


def test_beat_piles_up_no_jobs_for_a_worker_that_is_away(own_fleet):
    fleet = own_fleet()
    store = fleet.site.store
    fleet.site.up("beat")

    def last_round():
        return store.redis.get(store.keys.private("beat"))

    for number in range(MOST_WAITING):
        before = last_round()
        due.make_due(store, "check", {f"{number}.{each}": 0.0 for each in range(FEW)})
        until(lambda before=before: last_round() != before, "beat to go on with its rounds")
        if store.redis.zcard(store.keys.private("due", "check")) > 5 * FEW:
            break
    assert MOST_WAITING <= queue_length(fleet.app, "roundsman.rounds") <= MOST_WAITING + FEW

    fleet.site.up("jobs")
    until(lambda: not store.redis.exists(*(store.keys.private(each, "check") for each in ("due", "leased"))))
