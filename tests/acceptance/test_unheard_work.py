"""That the ledger has not heard of a start, or of a node, is no proof that there was none."""

import shutil
import signal

import pytest

from roundsman.errors import DispatchFailed
from roundsman.store.ledger.rows import read_row
from tests.support.proxy import Proxy
from tests.support.waiting import until


def prefetch(fleet, count):
    """Tasks that wait on the only node, behind one that waits for the gate."""
    ahead = fleet.send("waits")
    fleet.noted("started", ahead)
    sent = [fleet.send("prompt", number) for number in range(count)]
    fleet.received(*sent)
    return ahead, sent


def ran(fleet):
    return sorted(note["value"] for note in fleet.notes("ran"))


def await_resend(fleet, sent):
    until(lambda: read_row(fleet.site.store, sent.id).sent_by_us, "it to be sent again")


def test_a_node_that_has_lost_only_the_ledger_keeps_its_work(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    with Proxy(fleet.site.redis) as proxy:
        node = fleet.node(slots=1, env={"ROUNDSMAN_REDIS_URL": proxy.url}, worker_prefetch_multiplier=8)
        ahead, sent = prefetch(fleet, 4)
        proxy.cut()
        until(lambda: fleet.alarms("node_cut_off", node.name))
        fleet.open()
        fleet.node()
        assert [fleet.result(each) for each in sent] == [0, 1, 2, 3]
        fleet.outlast(3)
        proxy.mend()

        assert [fleet.ended(each).attempt for each in (ahead, *sent)] == [1] * 5
        assert ran(fleet) == [0, 1, 2, 3]
        until(lambda: not fleet.alarms("node_cut_off"))


def test_of_a_silent_nodes_work_only_what_it_never_started_is_sent_again(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    with Proxy(fleet.site.redis) as proxy:
        node = fleet.node(slots=1, env={"ROUNDSMAN_REDIS_URL": proxy.url}, worker_prefetch_multiplier=8)
        _, unheard = prefetch(fleet, 3)
        stuck, unstarted = fleet.send("waits", gate="never"), fleet.send("prompt", 3)
        fleet.received(stuck, unstarted)
        proxy.cut()
        fleet.open()
        fleet.noted("started", stuck)
        node.kill()
    fleet.node()

    assert fleet.result(unstarted) == 3
    with pytest.raises(DispatchFailed, match="nothing proves that it never started"):
        fleet.result(stuck)
    for each in unheard:
        fleet.ended(each)
    assert [fleet.result(each) for each in unheard] == ran(fleet)[:3] == [0, 1, 2]
    assert (len(fleet.notes("ran")), len(fleet.notes("started", stuck))) == (4, 1)


@pytest.mark.parametrize("broker_too", [False, True])
def test_work_is_not_run_again_when_redis_goes_back_to_a_snapshot(own_fleet, other_redis, broker_too):
    fleet = own_fleet(backend_url=other_redis.url, **({} if broker_too else {"broker_url": other_redis.url}))
    fleet.site.up()
    fleet.node(slots=1, worker_prefetch_multiplier=8)
    _, sent = prefetch(fleet, 3)
    redis = fleet.site.redis
    redis.client.save()
    shutil.copy(redis.folder / "dump.rdb", redis.folder / "snapshot")
    fleet.open()
    for each in sent:
        fleet.ended(each)
    redis.kill()
    shutil.copy(redis.folder / "snapshot", redis.folder / "dump.rdb")
    redis.start()
    fleet.site.store.close()

    until(lambda: all(read_row(fleet.site.store, each.id).state == "completed" for each in sent))
    assert ran(fleet) == [0, 1, 2]


def test_a_resend_that_a_worker_without_install_takes_runs_once(fleet):
    doomed = fleet.node()
    sent = fleet.send("waits_prompt")
    fleet.noted("started")
    fleet.bare_node()
    doomed.kill()
    fleet.noted("started", count=2)
    fleet.node()

    assert "without roundsman.install" in fleet.ended(sent, "stopped").recoveries[-1].detail
    fleet.open("second")
    assert fleet.result(sent) == "done"
    assert len(fleet.notes("started")) == 2


def test_purged_work_stays_purged_and_its_waiters_are_told(fleet):
    doomed = fleet.node()
    sent = (fleet.task("waits_prompt") | fleet.task("next_step")).apply_async(link_error=fleet.task("errback"))
    fleet.noted("started")
    doomed.signal_group(signal.SIGKILL)
    await_resend(fleet, sent.parent)
    assert fleet.app.control.purge() == 1
    fleet.node()

    with pytest.raises(DispatchFailed, match="removed from the broker"):
        fleet.result(sent)
    assert (len(fleet.notes("started")), fleet.noted("errback")["kind"]) == (1, "DispatchFailed")


def test_a_task_that_a_deploy_removed_is_sent_once(fleet):
    doomed = fleet.node()
    sent = fleet.send("waits_prompt")
    fleet.noted("started")
    doomed.kill()
    node = fleet.node(env={"FLEET_WITHOUT": "waits_prompt"})

    assert fleet.ended(sent, "failed").attempt == 2
    assert node.output().count("Received unregistered task") == 1


def test_prefetched_work_runs_when_workers_are_restarted_with_the_ledger_away(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    node = fleet.node(slots=1, worker_prefetch_multiplier=8)
    _, sent = prefetch(fleet, 5)
    fleet.site.redis.kill()
    node.signal(signal.SIGTERM)
    until(lambda: "Warm shutdown" in node.output() or fleet.app.control.ping([node.name], timeout=0.3) == [])
    fleet.open()
    node.wait()
    left_over = 5 - len(fleet.notes("ran"))
    fleet.node()

    assert [fleet.result(each) for each in sent] == ran(fleet) == [0, 1, 2, 3, 4]
    assert left_over > 0


def test_with_the_ledger_away_a_redelivery_still_waits_for_its_living_twin(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url, durable=True)
    node = fleet.node("prefork", 2, "-l", "DEBUG")
    sent = fleet.send("waits_late")
    fleet.noted("started")
    fleet.site.redis.kill()
    fleet.deliver_again(sent)

    def broadcasts():
        return node.output().count("pidbox received method query_task")

    assert fleet.result(fleet.send("next_step")) == ["next", None]
    before = broadcasts()
    until(lambda: broadcasts() > before + 3, "the node to have asked after it several times")
    fleet.site.redis.start()

    until(lambda: "is a copy of work" in node.output())
    assert len(fleet.notes("started")) == 1


def test_a_worker_that_has_asked_after_a_redelivery_still_replaces_its_pool_processes(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    fleet.site.redis.kill()
    first = fleet.node(slots=1)
    redelivered = fleet.send("waits_late")
    fleet.noted("started")
    first.kill()
    node = fleet.node("prefork", 1, "--max-tasks-per-child", "1")
    fleet.open()
    if not fleet.site.rabbit:
        fleet.deliver_again(redelivered)
    fleet.result(redelivered)

    assert [fleet.result(fleet.send("prompt", number)) for number in range(3)] == [0, 1, 2]
    assert "Timed out waiting for UP message" not in node.output()


def test_a_countdown_task_that_its_worker_dropped_on_reconnecting_still_runs(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    fleet.site.up()
    node = fleet.node()
    sent = fleet.task("prompt", 1).apply_async(countdown=4)
    fleet.received(sent)
    if fleet.site.rabbit:
        fleet.site.rabbit.close_connections_of(node.pid)
    else:
        other_redis.client.client_kill_filter(_type="normal", skipme=True)
    until(lambda: node.output().count("] Connected to") > 1, "the node to connect again")
    fleet.outlast(7)
    if not fleet.site.rabbit:
        fleet.deliver_again(sent)

    assert (fleet.result(sent), ran(fleet)) == (1, [1])
