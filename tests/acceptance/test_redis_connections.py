"""A node's connections under a crowd of greenlets."""

from tests.support.waiting import until

CROWD = 300


def test_greenlets_that_end_together_share_a_few_connections_and_stay_fenced(own_fleet, redis_server):
    apart = {"broker_url": lambda redis: redis.url, "backend_url": lambda redis: redis.url}
    fleet = own_fleet("", redis_url=redis_server.url, **apart)
    for _ in range(CROWD):
        fleet.send("gathers", CROWD)
    node = fleet.node("gevent", CROWD, app="tests.support.crowd_app", env={"FLEET_BACKEND": ""})
    until(lambda: node.output().count("succeeded") == CROWD, "all to end")

    assert redis_server.client.info()["total_connections_received"] < 30
    assert "unfenced" not in node.output()
