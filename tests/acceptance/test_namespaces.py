"""Two fleets that share one Redis."""

import pytest

from roundsman import DispatchFailed
from roundsman.store.log.listening import listening
from roundsman.store.nodes.heartbeats import read_nodes
from tests.support.fleet import QUICK
from tests.support.variants import stream


def test_two_namespaces_on_one_redis_do_not_see_each_other(own_fleet, redis_server):
    ours = own_fleet()
    # The results are apart, since Celery itself has one result for each id.
    theirs = own_fleet(f'namespace = "roundsman2"\n{QUICK}', beside=ours, backend_url=redis_server.url)
    for fleet in (ours, theirs):
        fleet.site.up()
        fleet.node()
    twin, _ = (fleet.task("working").apply_async(task_id="one-id") for fleet in (ours, theirs))
    ours.ended(twin, "running"), theirs.ended(twin, "running")

    theirs.client.pause_supervision()
    hung = ours.send("hangs")
    assert ours.result(hung) == [{"page": 7}, 2]
    assert not listening(ours.site.store).paused
    theirs.client.resume_supervision()

    assert ours.client.cancel(twin.id)["done"]
    with pytest.raises(DispatchFailed):
        ours.result(twin)
    theirs.open()
    assert theirs.result(twin) == 1

    assert (ours.ended(twin, "cancelled").attempt, theirs.ended(twin).recoveries) == (1, [])
    assert theirs.view(hung) is None
    assert hung.id not in str(theirs.site.store.redis.xrange(stream("changes", "roundsman2")))
    assert hung.id in str(ours.site.redis.client.xrange(stream("changes")))
    for fleet in (ours, theirs):
        assert [node.name for node in read_nodes(fleet.site.store).values()] == [fleet.nodes[0].name]
