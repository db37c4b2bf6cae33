"""From release 1 to this one: the supervisor first, and then the workers, with work in flight all the while."""

import signal

import pytest
from celery import chord

from roundsman.store.fleet import briefs
from roundsman.store.log.listening import listening
from tests.support import release_1
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_workers_of_release_1_go_on_under_the_new_supervisor_beside_new_ones(own_fleet, tmp_path):
    fleet, as_release_1 = own_fleet(), release_1.install(tmp_path / "release-1")
    site, store = fleet.site, fleet.site.store
    old_supervisor = site.start("old-up", "roundsman", "up", env=as_release_1)
    old_node = fleet.node("prefork", 4, env=as_release_1, worker_prefetch_multiplier=1)
    until(lambda: listening(store).gap_since is None, "the old reducer to listen")
    assert fleet.heartbeat(old_node).format == 1

    fleet.ended(done := fleet.send("next_step", "before"))
    fleet.ended(failed := fleet.send("raises"), "failed")
    healthy, doomed = (fleet.task("gated", "chained") | fleet.task("next_step")).apply_async(), fleet.send("gated")
    across = fleet.send("gated", "across", "second")
    for sent in (healthy.parent, doomed, across):
        fleet.noted("started", sent)

    old_supervisor.signal(signal.SIGTERM)
    old_supervisor.wait()
    site.up()
    assert fleet.result(fleet.send("hangs")) == [{"page": 7}, 2]

    new_node = fleet.node()
    fleet.kill_process_of(doomed)
    assert fleet.result(doomed) == ["done", 2]
    assert fleet.client.requeue(failed.id)["done"]
    assert fleet.result(fleet.app.AsyncResult(fleet.ended(failed).dispatch_id)) == "mended"
    members = [fleet.task("notes", number) for number in range(40)]
    assert fleet.result(chord(members, fleet.task("next_step")).apply_async()) == ["next", list(range(40))]
    assert {note["node"] for note in fleet.notes("ran")} == {old_node.name, new_node.name}
    fleet.open()
    assert fleet.result(healthy) == ["next", ["chained", 1]]
    assert (store.redis.get(store.keys.format), briefs.count(store), store.redis.keys("*:done:*")) == (b"1", 0, [])

    old_node.signal_group(signal.SIGKILL)
    assert fleet.result(across) == ["across", 2]
    until(lambda: store.redis.get(store.keys.format) == b"2", "the format to change")
    until(lambda: fleet.ended(fleet.send("next_step", "after")) and briefs.count(store), "a brief dispatch")
    assert (fleet.view(done).state, fleet.reasons(healthy.parent)) == ("completed", [])
    assert len(fleet.notes("ran")) == 40

    assert "upgrade Roundsman" in site.command("status", env=as_release_1).stderr
    new_node.signal(signal.SIGTERM)
    new_node.wait()
    fleet.node(env=as_release_1)
    assert fleet.result(fleet.send("hangs")) == [{"page": 7}, 2]
    assert store.redis.exists(store.keys.private("release_1"))
