"""A cluster moves the namespace's hash slot to another master, under a fleet at work."""

import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.dashboard import serving
from tests.support.waiting import until


def test_a_hang_is_recovered_before_and_after_a_failover_and_a_move(own_fleet):
    fleet = own_fleet()
    site = fleet.site
    site.up()
    fleet.node(slots=4)
    healthy = fleet.send("working")
    fleet.ended(healthy, "running")
    changes = site.client.changes("test", timeout=60)

    with serving(site.store) as dashboard:
        for upset in (lambda: None, site.fail_over, site.redis.move_slot):
            upset()
            hung = fleet.send("hangs")
            assert fleet.result(hung, timeout=90) == [{"page": 7}, 2]
            assert (fleet.ended(hung).requeues, fleet.reasons(hung)) == (1, ["inactivity"])
            assert any(change.dispatch_id == hung.id for change in changes)
            assert hung.id in json.dumps(dashboard.read("dispatch", id=hung.id))
            assert site.client.probe(healthy.id)["dispatch_id"] == healthy.id

    fleet.open()
    assert (fleet.result(healthy), fleet.ended(healthy).verdicts) == (1, [])
    site.redis.client.zadd(stray := f"{site.store.keys.prefix}index:running:stray", {"0" * 20 + "stray": 0})
    for command in ("rebuild", "status", "doctor"):
        ran = site.command(command)
        assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
        assert "s3cret" not in ran.stdout
    assert not site.redis.client.exists(stray)
    assert "s3cret" not in "".join(process.output() for process in site.processes)


def test_short_tasks_run_once_each_through_one_move_after_another(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    fleet.node(slots=4)
    sent = []

    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(lambda: [fleet.site.redis.move_slot() for _ in range(4)])
        while not moving.done():
            sent += [(fleet.task("next_step") | fleet.task("next_step")).apply_async() for _ in range(5)]
            fleet.result(sent[-1])
        moving.result()

    ids = [each.id for chain in sent for each in (chain.parent, chain)]
    assert [fleet.result(chain) for chain in sent] == [["next", ["next", None]]] * len(sent)
    assert [(view.attempt, view.verdicts) for view in map(fleet.ended, ids)] == [(1, [])] * len(ids)
    assert Counter(note["id"] for note in fleet.notes("next_step")) == Counter(ids)
    assert fleet.client.alarms() == []


def test_a_move_that_stalls_half_way_is_an_outage_that_loses_and_repeats_nothing(own_fleet):
    fleet = own_fleet()
    cluster = fleet.site.redis
    fleet.site.up()
    doomed = fleet.node()
    orphan = (fleet.task("gated") | fleet.task("next_step")).apply_async()
    fleet.ended(orphan.parent, "running")
    fleet.app.control.cancel_consumer(fleet.queue, destination=[doomed.name], reply=True)
    fleet.node(slots=4)
    through, finishing = fleet.send("working"), fleet.send("working", "early")
    fleet.ended(through, "running"), fleet.ended(finishing, "running")

    cluster.begin_move()
    cluster.move_keys(*cluster.keys_left()[::2])
    doomed.signal_all(signal.SIGKILL)
    within, beginning = fleet.send("next_step"), fleet.send("working")
    fleet.open("early")
    assert (fleet.result(finishing), fleet.result(within)) == (1, ["next", None])
    fleet.noted("started", beginning)
    fleet.result(fleet.task("next_step").apply_async(countdown=4))
    cluster.finish_move()

    assert fleet.result(orphan, timeout=90) == ["next", ["done", 2]]
    fleet.ended(beginning, "running")
    fleet.outlast(4)
    fleet.open()
    for sent in (through, finishing, within, beginning):
        view = fleet.ended(sent)
        assert (view.attempt, view.verdicts) == (1, [])
    assert (len(fleet.notes("started")), len(fleet.notes("next_step"))) == (5, 3)
    until(lambda: fleet.client.alarms() == [], "the alarms of the outage to clear")
    assert "Traceback" not in fleet.site.supervisor.output()
