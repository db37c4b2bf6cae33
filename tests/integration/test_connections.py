"""The connections to Redis: how many there are, and what a failover does to them."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from roundsman.settings import Settings
from roundsman.store.connection import QuickStore
from tests.support.host_name import HostName
from tests.support.servers import RedisServer

WAYS = {
    "script": lambda store: store.execute("EVAL", "return redis.call('INCR', 'n')", 0),
    "command": lambda store: store.redis.incr("n"),
    "transaction": lambda store: store.redis.pipeline().incr("n").execute()[0],
    "blocking read": lambda store: store.redis.blpop(["nothing"], timeout=0.01) or store.redis.incr("n"),
}

BUSY_HUB = """
from gevent import monkey; monkey.patch_all()
import sys, time, gevent
from roundsman.settings import Settings
from roundsman.store.connection import QuickStore

def compute():
    until = time.process_time() + 0.5
    while time.process_time() < until:
        pass

store = QuickStore(Settings(redis_url=sys.argv[1]), timeout=0.3)
for connections in ("opening", "open"):
    calls = [gevent.spawn(store.execute, "INCR", "n") for _ in range(100)]
    gevent.spawn(compute)
    gevent.joinall(calls, raise_error=True)
"""


def at_once(function, times):
    with ThreadPoolExecutor(times) as pool:
        return [pool.submit(function) for _ in range(times)]


@pytest.fixture
def quick(redis_server):
    with closing(QuickStore(Settings(redis_url=redis_server.url), timeout=0.5)) as store:
        yield store


@pytest.mark.parametrize("way", ["execute", "redis"])
def test_threads_share_a_few_connections_and_may_wait_longer_than_the_timeout(redis_server, quick, way):
    run = quick.execute if way == "execute" else quick.redis.execute_command
    calls = at_once(lambda: run("WAIT", 1, 30), 40)

    assert [call.exception() for call in calls] == [None] * 40
    assert redis_server.client.info()["total_connections_received"] <= 12


@pytest.mark.parametrize("way", ["script", "transaction"])
def test_all_who_wait_for_a_silent_redis_give_up_together(redis_server, quick, way):
    WAYS[way](quick)
    redis_server.freeze()
    began = time.monotonic()
    calls = at_once(lambda: WAYS[way](quick), 100)
    took = time.monotonic() - began
    redis_server.thaw()

    assert {type(call.exception()) for call in calls} == {redis.TimeoutError}
    assert took < 2
    assert not any(call.exception() for call in at_once(lambda: WAYS[way](quick), 20))


def test_a_greenlet_that_computes_past_the_timeout_does_not_make_redis_look_silent(redis_server):
    subprocess.run([sys.executable, "-c", BUSY_HUB, redis_server.url], check=True)

    assert redis_server.client.get("n") == "200"


@pytest.mark.parametrize("stale_reads", ["yes", "no"])
@pytest.mark.parametrize("way", WAYS)
def test_one_refusal_by_a_demoted_primary_moves_every_connection(redis_server, tmp_path, way, stale_reads):
    promoted = RedisServer(tmp_path).start()
    try:
        with HostName(redis_server) as name, closing(QuickStore(Settings(redis_url=name.url))) as store:
            at_once(lambda: store.execute("PING"), 4)
            at_once(lambda: store.redis.blpop(["nothing"], 0.01), 4)
            redis_server.client.config_set("replica-serve-stale-data", stale_reads)
            promoted.client.config_set("repl-diskless-sync-delay", 60)
            redis_server.client.replicaof("127.0.0.1", promoted.port)
            name.server = promoted

            with pytest.raises(redis.ConnectionError):
                WAYS[way](store)
            assert [each(store) for each in WAYS.values()] == [1, 2, 3, 4]
    finally:
        promoted.kill()
