"""The watchdog against a real Redis, with the supervisor's signs of life and the time in the test's hands."""

from contextlib import closing

import pytest

from roundsman.runtimes.queues import our_broker
from roundsman.store.log.listening import Listening
from roundsman.store.nodes import heartbeats
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import open_alarms, raise_alarm
from roundsman.store.supervisor.status import SupervisorStatus
from roundsman.supervisor.monitoring.watchdog import base
from roundsman.supervisor.monitoring.watchdog.consumers import ConsumerMonitor
from roundsman.supervisor.monitoring.watchdog.processes import ProcessMonitor
from roundsman.supervisor.upkeep import clear_stale_alarms
from tests.support.contexts import supervisor_context
from tests.support.reducers import SteppedReducer, ledger
from tests.support.servers import RedisServer


class World:
    def __init__(self, context):
        self.context, self.store = context, context.store
        self.now, self.lag, self.reducers, self.beat_hangs = self.store.now(), 0.0, 1, False
        self.running = {"beat", "jobs", "rounds", "reducer"}
        self.present, self.beat, self.nodes = {}, 0.0, []
        self.watches = [ProcessMonitor(context), ConsumerMonitor(context)]

    def status(self, _store):
        return SupervisorStatus(
            Listening(self.now, [self.now - self.lag], [], False, self.reducers), self.present, self.beat
        )

    def node(self, **facts):
        usual = {"pool": "prefork", "broker": our_broker(self.store.settings), "slots": 2, "queues": ["work"]}
        node = Node(token=f"t{len(self.nodes)}", name=f"w{len(self.nodes)}@h", host="h", pace=3600, **usual | facts)
        self.nodes.append(node)
        heartbeats.beat(self.store, node, [])
        return node

    def after(self, seconds, each=lambda: None):
        """The open alarms, once the watches have looked every second for so long."""
        for _ in range(seconds):
            self.now += 1
            self.present |= {(part, "h"): self.now for part in self.running}
            self.beat = self.now if "beat" in self.running and not self.beat_hangs else self.beat
            each()
            for watch in self.watches:
                watch()
        return sorted((alarm.code, alarm.subject) for alarm in open_alarms(self.store))


@pytest.fixture
def make_world(redis_server, monkeypatch):
    def make(context):
        made = World(context)
        monkeypatch.setattr(base, "read_status", made.status)
        assert made.after(1) == []
        return made

    return make


@pytest.fixture
def world(redis_server, make_world):
    with supervisor_context(redis_server.url, heartbeat_timeout=8) as context:
        yield make_world(context)


def test_a_beat_that_is_present_but_hangs_is_alarmed_after_the_heartbeat_timeout(world):
    world.beat_hangs = True
    assert world.after(7) == []
    assert world.after(2) == [("beat_stopped", "beat")]
    world.beat_hangs = False
    assert world.after(1) == []


@pytest.mark.parametrize(("stopped", "part"), [({"jobs", "rounds"}, "jobs"), ({"rounds"}, "rounds")])
def test_missing_workers_raise_one_alarm(world, stopped, part):
    world.running -= stopped
    assert world.after(20) == [(f"{part}_stopped", part)]


def test_a_reducer_is_either_stopped_or_lagging(world):
    world.reducers, world.lag = 0, 100
    assert world.after(10) == [("reducer_stopped", "reducer")]
    world.reducers = 1
    assert world.after(5) == []
    assert world.after(5) == [("reducer_lagging", "reducer")]
    world.lag = 0
    assert world.after(1) == []


def test_our_own_outage_is_held_against_nobody(world, redis_server):
    heartbeats.depart(world.store, world.node(), orderly=True)
    redis_server.client.lpush("work", "message")
    world.running -= {"beat"}
    assert world.after(6) == []
    world.now += 600
    assert world.after(40) == []
    assert world.after(5) == [("beat_stopped", "beat"), ("no_consumer", "work")]


def test_a_watch_that_has_just_started_clears_no_alarm_of_a_trouble_that_lasts(world):
    world.running -= {"beat"}
    assert world.after(10) == [("beat_stopped", "beat")]
    world.watches = [ProcessMonitor(world.context)]
    assert world.after(1) == [("beat_stopped", "beat")]


def test_a_backlog_that_shrinks_has_a_consumer_that_we_cannot_see(world, redis_server):
    heartbeats.depart(world.store, world.node(), orderly=True)
    redis_server.client.lpush("work", *range(100))
    assert world.after(20, lambda: redis_server.client.rpop("work")) == []
    assert world.after(10) == [("no_consumer", "work")]


def test_only_the_node_that_could_take_work_is_blamed(world, redis_server):
    idle, _, _, _ = world.node(), world.node(busy=2), world.node(other_work=True), world.node(pool="gevent", busy=1)
    world.node(draining=True), world.node(slots=0, queues=[])
    with_etas, quick = world.node(), world.node()
    redis_server.client.sadd(world.store.keys.private("held", with_etas.token), "later")
    redis_server.client.lpush("work", "message")

    def receive():
        quick.received += 1
        heartbeats.beat(world.store, quick, [])

    assert world.after(12, receive) == [("not_consuming", idle.name)]


def test_nodes_on_another_broker_share_one_alarm(world):
    strays = [world.node(broker="amqp://elsewhere:5672/") for _ in range(7)]
    assert world.after(10) == [("other_broker", "amqp://elsewhere:5672/")]
    assert "w0@h, w1@h, w2@h, w3@h, w4@h and 2 more" in open_alarms(world.store)[0].message
    for node in strays:
        heartbeats.depart(world.store, node, orderly=True)
    assert world.after(1) == []


def test_a_jobs_worker_that_runs_but_takes_nothing_is_alarmed(world, redis_server):
    redis_server.client.lpush("roundsman", "job")
    assert world.after(10) == [("jobs_behind", "roundsman")]


def test_a_broker_that_is_away_is_blamed_in_place_of_the_nodes(redis_server, make_world, tmp_path):
    broker = RedisServer(tmp_path).start()
    try:
        with supervisor_context(redis_server.url, broker_url=broker.url, heartbeat_timeout=5) as context:
            world = make_world(context)
            broker.kill()
            world.node(queues=[])
            assert world.after(7) == [("broker_unreachable", "broker")]
            broker.start()
            assert world.after(7) == []
    finally:
        broker.kill()


def test_an_alarm_that_asks_for_help_goes_when_its_dispatch_ends(world):
    for code, dispatch_id in [("needs_input", "ended"), ("conflict", "ended"), ("needs_input", "live")]:
        raise_alarm(world.store, code, dispatch_id, "look at it", dispatch_id)
    with closing(SteppedReducer(world.store)) as reducer:
        reducer.feed(ledger("spawned", 0, "live"), ledger("spawned", 0, "ended"), ledger("completed", 1, "ended"))
    clear_stale_alarms(world.context)
    assert world.after(0) == [("conflict", "ended"), ("needs_input", "live")]
