"""`roundsman up` where its servers are late."""

import signal

import pytest

from tests.support.fleet import Site
from tests.support.listeners import get
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import until


@pytest.fixture
def site(redis_server, tmp_path):
    site = Site(tmp_path, redis_server)
    yield site
    site.close()


def test_it_waits_for_redis_and_then_for_the_broker_and_says_each_once(site, tmp_path):
    broker, port = RedisServer(tmp_path), free_port()
    site.redis.kill()
    up = site.start(
        "up", "roundsman", "up", "--only", "beat", "--listen", str(port), env={"ROUNDSMAN_BROKER_URL": broker.url}
    )
    until(lambda: "cannot reach" in up.output(), "it to say so")
    assert (get(port, "/healthz")[0], get(port, "/readyz")[0]) == (200, 503)
    site.redis.start()
    assert up.popen.poll() is None
    until(lambda: site.redis.client.info("commandstats").get("cmdstat_get", {}).get("calls", 0) > 1, "two more tries")
    broker.start()
    try:
        until(lambda: get(port, "/readyz")[0] == 200, "beat to start")
        assert [up.output().count(f"cannot reach {each}") for each in ("Redis", "the broker")] == [1, 1]
    finally:
        broker.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_wait(site, closed_port, number):
    up = site.start(
        "up", "roundsman", "up", env={"ROUNDSMAN_BROKER_URL": f"amqp://me:hunter2@127.0.0.1:{closed_port}//"}
    )
    until(lambda: "cannot reach the broker" in up.output(), "it to say so")
    up.signal(number)

    assert (up.wait(), up.output().count("\n"), "hunter2" in up.output()) == (0, 1, False)


@pytest.mark.parametrize(
    ("redis_url", "broker_url", "said"),
    [
        ("redis://mute:wrong@{open}", "redis://{closed}", "refused the login"),
        ("redis://{closed}", "redis://mute:wrong@{open}", "refused the login"),
        ("redis://{closed}", "pigeon://{closed}", "check broker_url"),
    ],
)
def test_what_waiting_cannot_mend_ends_it_in_one_line(site, closed_port, redis_url, broker_url, said):
    site.redis.client.execute_command("ACL", "SETUSER", "mute", "on", ">hunter2", "~*", "+@all")
    places = {"open": f"127.0.0.1:{site.redis.port}", "closed": f"127.0.0.1:{closed_port}"}
    urls = {"ROUNDSMAN_REDIS_URL": redis_url.format(**places), "ROUNDSMAN_BROKER_URL": broker_url.format(**places)}
    up = site.start("up", "roundsman", "up", env=urls)
    until(lambda: up.popen.poll() is not None or "is up" in up.output(), "it to end")

    assert said in up.output()
    assert (up.wait(), up.output().count("\n"), "hunter2" in up.output()) == (1, 1, False)
