"""Finding queues and messages in a Redis broker that holds much else."""

import pytest
from celery import Celery

from roundsman import Client
from roundsman.errors import BadInput
from roundsman.runtimes import broker
from roundsman.store.supervisor import queues
from roundsman.supervisor import pending
from roundsman.supervisor.monitoring.watchdog import discovery
from tests.support.contexts import supervisor_context
from tests.support.waiting import until


@pytest.fixture
def send(redis_server, monkeypatch):
    monkeypatch.setattr(broker, "REPLY_WAIT", 0.01)

    def send(queue, *ids, transport=None, **options):
        with Celery(broker=redis_server.url, set_as_current=False) as app:
            app.conf.broker_transport_options = transport or {}
            for task_id in ids:
                app.send_task("work", task_id=task_id, queue=queue, **options)

    return send


@pytest.fixture
def why(redis_server):
    with Client(redis_url=redis_server.url) as client:
        yield client.why_pending


def test_queues_are_found_a_little_at_a_time_and_nothing_else_is(redis_server, send):
    client = redis_server.client
    client.eval("for n = 1, 50000 do redis.call('SET', 'cache:' .. n, n) end", 0)
    client.lpush("log", "text"), client.lpush("numbers", "[1]"), client.lpush("binary", b"\xff")
    send("typo", "a"), send("urgent", "b", priority=9)
    send("of-another-fleet", "c", transport={"global_keyprefix": "theirs:"})

    with supervisor_context(redis_server.url) as context:
        turn, turns = discovery.QueueDiscovery(context), 1
        client.config_resetstat()
        while turn() == 1.0:
            assert client.info("commandstats")["cmdstat_scan"]["calls"] <= 20 * turns
            turns += 1
        assert (turns, sorted(queues.found(context.store))) == (3, ["typo", "urgent"])


def test_those_ahead_are_counted_across_priorities(send, why):
    send("work", "low1", "low2", priority=9)
    send("work", *(f"high{number}" for number in range(40)))
    assert [why(each).ahead for each in ("high0", "high39", "low2")] == [0, 39, 41]


def test_a_queue_that_is_too_long_is_read_at_both_ends_and_the_answer_says_so(send, why, monkeypatch):
    monkeypatch.setattr(pending, "MOST_SEARCHED", 40)
    send("long", *(f"m{number}" for number in range(100)))
    send("short", "alone")

    assert [why(each).ahead for each in ("m0", "m18", "m99", "alone")] == [0, 18, 99, 0]
    unfound = why("m50")
    assert unfound.summary.startswith("It is nowhere to be found, as far as could be searched.")
    assert "long (100 waiting)" in unfound.not_searched[0]


def test_an_id_that_is_nowhere_is_said_to_be(send, why, redis_server):
    send("work", "another")
    redis_server.client.lpush("work", "not a message")
    assert (why("unsent").summary[:26], why("unsent").not_searched) == ("It is nowhere to be found.", [])
    with pytest.raises(BadInput, match="not a task id"):
        why("x" * 256)


@pytest.mark.parametrize("options", [{"headers": {"score": float("nan")}}, {"args": ["caf\udce9.txt"]}])
def test_a_message_that_is_not_strict_json_is_found_in_its_queue_and_on_a_worker(send, why, redis_server, options):
    send("work", "odd", **options)
    assert why("odd").place == "queue"
    redis_server.client.hset("unacked", "tag", f'[{redis_server.client.rpop("work")}, "", "work"]')
    redis_server.client.hset("unacked", "other", "not a message")
    assert (why("odd").place, why("unsent").place) == ("worker", "nowhere")


def test_a_broker_that_is_away_is_among_what_was_not_searched(redis_server, tmp_path):
    with Client(redis_url=redis_server.url, broker_url=f"unix://{tmp_path}/none.sock") as client:
        assert client.why_pending("any").not_searched[0].startswith("the broker: cannot reach")


def test_asking_the_workers_leaves_no_connection_that_waits_for_a_reply(why, redis_server):
    """Every process that the caller forks would wait for that reply too, as it closes kombu's pools."""
    why("any")

    assert "cmdstat_brpop" in redis_server.client.info("commandstats")
    until(lambda: "brpop" not in {each["cmd"] for each in redis_server.client.client_list()}, "it to be closed", 10)
