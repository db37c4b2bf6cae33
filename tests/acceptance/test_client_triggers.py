import pytest

from roundsman import Client, DispatchFailed
from roundsman.errors import UnknownDispatch, Unreachable


def test_the_client_steers_a_task_and_follows_what_comes_of_it(fleet, shared_site):
    client = shared_site.client
    changes = client.changes(timeout=40)
    fleet.node()
    sent = fleet.send("gated")
    fleet.noted("started")

    assert client.probe(sent.id)["dispatch_id"] == sent.id
    assert client.requeue(sent.id, attempt=1)["done"]
    assert not client.requeue(sent.id, attempt=1)["done"]
    states = ((each.attempt, each.state) for each in changes if (each.dispatch_id, each.kind) == (sent.id, "state"))
    told = [each for each in iter(lambda: next(states), (2, "completed")) if each[1] != "queued"]
    assert told == [(1, "running"), (1, "cancelled"), (2, "running")]

    unwanted = fleet.send("gated")
    fleet.noted("started", unwanted)
    assert client.cancel(unwanted.id, reason="not needed after all")["done"]
    with pytest.raises(DispatchFailed):
        fleet.result(unwanted)
    with pytest.raises(UnknownDispatch):
        client.fail("no-such-id")


def test_a_trigger_with_no_supervisor_says_how_to_start_one(redis_server):
    with Client(redis_url=redis_server.url) as client, pytest.raises(Unreachable, match="roundsman up"):
        client.check()
