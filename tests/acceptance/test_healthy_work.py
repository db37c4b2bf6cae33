"""What must be left alone."""

import json
import signal
import subprocess
import sys

import pytest
from celery import chord, group
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from kombu.common import Broadcast

from tests.support.fleet import ROOT
from tests.support.waiting import until

POOLS = ["prefork", "threads", "gevent", "solo"]


def assert_untouched(fleet, *sent):
    for each in sent:
        view = fleet.ended(each)
        assert (view.attempt, view.verdicts, view.recoveries) == (1, [], [])


@pytest.mark.parametrize("pool", POOLS)
def test_canvases_retries_and_replacements_work_as_they_do_without_us(fleet, pool):
    fleet.node(pool)
    step = fleet.task("next_step")
    canvas = (fleet.task("next_step", 1) | chord(group(step, step, app=fleet.app), step, app=fleet.app)).apply_async()
    retrying, rejecting, calling = fleet.send("retries"), fleet.send("rejects"), fleet.send("calls_others")
    replaced = [(fleet.task("replaces", shape) | step).apply_async() for shape in ("task", "group", "chain")]
    failing = fleet.task("raises").apply_async(link_error=fleet.task("errback"))

    assert fleet.result(canvas) == ["next", [["next", ["next", 1]]] * 2]
    assert [fleet.result(sent) for sent in (retrying, rejecting)] == [[2, 1], 1]
    assert fleet.result(calling) == [["next", "direct"], ["next", "eager"]]
    a, b = ["next", "a"], ["next", "b"]
    assert [fleet.result(sent)[1] for sent in replaced] == [a, [a, b], ["next", a]]
    with pytest.raises(ValueError, match="its own fault"):
        fleet.result(failing)
    assert fleet.noted("errback")["kind"] == "ValueError"
    assert not any("roundsman" in str(note["headers"]) for note in fleet.notes("started", retrying))
    assert_untouched(fleet, canvas, retrying, rejecting, calling, *(sent.parent for sent in replaced))
    assert fleet.ended(failing, "failed").verdicts == []


@pytest.mark.parametrize("pool", POOLS)
def test_a_task_that_holds_the_gil_for_several_heartbeat_timeouts_is_not_lost(fleet, pool):
    fleet.node(pool)
    sent = fleet.send("holds_the_gil", 5)

    assert fleet.result(sent) == 1
    assert_untouched(fleet, sent)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_every_way_of_showing_life_counts(fleet, pool):
    fleet.node(pool, slots=10)
    healthy = [fleet.send("chatty", how) for how in ("log", "print", "state")]
    healthy += [fleet.send("blocks_in", span) for span in ("tool", "wait")]
    healthy += [fleet.send(name) for name in ("quiet", "reports_from_threads", "reports_from_asyncio")]
    fleet.noted("started", count=len(healthy))
    fleet.outlast(4)
    assert fleet.view(healthy[4]).state == "awaiting_input"
    fleet.open()

    assert [fleet.result(sent) for sent in healthy] == [1] * len(healthy)
    assert_untouched(fleet, *healthy)


def test_a_parent_that_waits_on_a_live_child_is_not_stuck(fleet):
    fleet.node()
    parent = fleet.send("parent")
    child = fleet.noted("started")["id"]
    fleet.outlast(3)
    fleet.open()

    assert fleet.result(parent) == [1, 1]
    assert_untouched(fleet, parent)
    view = fleet.seen(child, lambda view: view.join)
    assert view.parent.dispatch_id == parent.id
    assert fleet.view(parent).children == [child]


def test_celerys_own_lineage_keeps_a_waiting_parent_alive(fleet):
    fleet.node()
    parent = fleet.send("plain_parent")
    child = fleet.noted("started")["id"]
    fleet.outlast(3)
    fleet.open()

    assert fleet.result(parent) == [1, 1]
    assert_untouched(fleet, parent)
    assert fleet.view(child).parent.dispatch_id == parent.id


def test_work_inside_nested_steps_counts_for_them_all(fleet):
    fleet.node(slots=3)
    nested = [fleet.send("nested_steps", how) for how in ("reports", "threads", "logs")]
    fleet.noted("started", count=3)
    fleet.outlast(3)
    fleet.open()

    assert [fleet.result(sent) for sent in nested] == [1, 1, 1]
    assert_untouched(fleet, *nested)
    until(lambda: fleet.client.health_report(task="nested_steps")["tasks"][0]["memories"] == 3, "the memories to count")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_task_that_the_broker_delivers_again_runs_once_and_the_copy_writes_nothing(fleet, nodes):
    first = fleet.node(slots=2)
    sent = (fleet.task("gated_late") | fleet.task("next_step")).apply_async()
    started = fleet.noted("started")
    stored = until(lambda: (meta := fleet.app.backend.get_task_meta(sent.parent.id))["result"] and meta)
    receiver = fleet.node() if nodes == 2 else first
    if nodes == 2:
        fleet.app.control.cancel_consumer(fleet.queue, destination=[first.name], reply=True, timeout=10)
    fleet.deliver_again(sent.parent)

    until(lambda: "is a copy of work" in receiver.output(), "the copy to be refused")
    assert fleet.app.backend.get_task_meta(sent.parent.id) == stored
    assert fleet.app.control.inspect([first.name], timeout=10).query_task(started["id"])[first.name]
    fleet.open()
    assert fleet.result(sent) == ["next", ["done", 1]]
    assert (len(fleet.notes("started")), len(fleet.notes("next_step"))) == (1, 1)
    assert_untouched(fleet, sent.parent)


def test_a_warm_shutdown_gives_no_verdict_to_what_finishes_or_is_handed_back(fleet):
    old = fleet.node(slots=1)
    running = fleet.send("gated_no_budget")
    fleet.noted("started")
    prefetched = fleet.send("gated_no_budget")
    fleet.ended(prefetched, "queued")
    old.signal(signal.SIGTERM)
    fleet.node()
    fleet.outlast(3.5)
    fleet.open()

    assert [fleet.result(sent) for sent in (running, prefetched)] == [["done", 1]] * 2
    assert old.wait() == 0
    assert_untouched(fleet, running, prefetched)
    until(lambda: not any(process.is_running() and process.status() != "zombie" for process in old.family()))


def test_work_that_a_cold_shutdown_hands_back_costs_no_budget(fleet):
    old = fleet.node()
    sent = fleet.send("gated_no_budget")
    fleet.noted("started")
    fleet.node()
    old.signal(signal.SIGQUIT)

    assert fleet.result(sent) == ["done", 2]
    assert [recovery.charged for recovery in fleet.ended(sent).recoveries] == [False]
    assert len(fleet.notes("started")) == 2


def test_recycled_and_autoscaled_pool_processes_are_not_lost_tasks(fleet):
    fleet.node("prefork", 1, "--max-tasks-per-child", "1", "--autoscale", "3,1")
    sent = [fleet.send("next_step", number) for number in range(8)]

    assert [fleet.result(each)[1] for each in sent] == list(range(8))
    assert len({note["pid"] for note in fleet.notes()}) == 8
    assert_untouched(fleet, *sent)


def test_a_pool_process_that_is_forked_while_waiters_are_told_inherits_no_held_lock(fleet):
    slow = "import time\nfrom tests.support.tasks.kit import note\nnote('importing')\ntime.sleep(2)\nREADY = True\n"
    (fleet.folder / "slow_to_import.py").write_text(slow)
    fleet.node("prefork", 2, env={"PYTHONPATH": f"{ROOT}:{fleet.folder}"}, worker_max_tasks_per_child=1)
    fleet.task("gated_brief").apply_async(link_error=fleet.task("importing_errback"))
    fleet.noted("importing")

    for recycling in [fleet.send("next_step") for _ in range(4)]:
        fleet.result(recycling)

    assert [fleet.result(sent) for sent in [fleet.send("imports") for _ in range(2)]] == [True, True]


def test_a_future_eta_and_a_second_use_of_an_id_are_no_trouble(fleet):
    fleet.node()
    fleet.open()
    later, timeless = fleet.task("gated_prompt").apply_async(countdown=3), fleet.send("gated_timeless")
    for use in (1, 2):
        fleet.task("next_step").apply_async(task_id=fleet.queue)
        fleet.noted("next_step", count=use)
        fleet.outlast(0)
        fleet.ended(fleet.queue)

    assert fleet.result(later) == ["done", 1]
    assert_untouched(fleet, later, timeless, fleet.queue)


def test_a_broadcast_runs_on_every_node(fleet):
    queue = Broadcast(f"{fleet.queue}-all")
    for _ in range(2):
        fleet.node(env={"FLEET_BROADCAST": queue.alias})
    until(lambda: all(fleet.app.control.ping([node.name], timeout=10) for node in fleet.nodes))
    fleet.task("gated").apply_async(queue=queue, declare=[queue.exchange])

    fleet.noted("started", count=2)
    assert len({note["node"] for note in fleet.notes()}) == 2


def test_celerys_own_endings_stand_and_nothing_is_requeued(fleet):
    fleet.node(slots=3)
    timed_out, revoked = fleet.send("gated_limited"), fleet.send("gated")
    expired = fleet.task("gated").apply_async(countdown=1, expires=0.5)
    fleet.noted("started", revoked)
    fleet.app.control.revoke(revoked.id, terminate=True)

    for sent, error, state in [
        (timed_out, TimeLimitExceeded, "failed"),
        (revoked, TaskRevokedError, "cancelled"),
        (expired, TaskRevokedError, "cancelled"),
    ]:
        with pytest.raises(error):
            fleet.result(sent)
        view = fleet.ended(sent, state)
        assert (view.attempt, view.verdicts) == (1, [])
    assert fleet.view(timed_out).outcome == "timeout"


def test_observe_records_what_it_would_have_done_and_off_records_nothing(fleet):
    fleet.node(slots=3, worker_lost_wait=0.1)
    observed, off, dying = fleet.send("gated_observed"), fleet.send("gated_off"), fleet.send("gated_observed")
    [verdict] = fleet.seen(observed, lambda view: view.verdicts).verdicts
    assert (verdict.reason, verdict.action, verdict.observed) == ("inactivity", "requeue", True)
    assert not fleet.client.cancel(observed.id)["done"]
    fleet.kill_process_of(dying)
    with pytest.raises(WorkerLostError):
        fleet.result(dying)
    fleet.outlast(1)
    fleet.open()

    assert [fleet.result(sent) for sent in (observed, off)] == [["done", 1]] * 2
    assert (len(fleet.ended(observed).verdicts), fleet.view(observed).recoveries) == (1, [])
    assert fleet.view(off) is None


def test_workers_embedded_in_a_users_own_tests_are_supervised_one_after_another(fleet):
    program = """
from celery.contrib.testing.worker import start_worker
from tests.support.tasks import app
from tests.support.tasks.plain import retries

for _ in range(2):
    # On RabbitMQ an idle worker looks only every 10 s whether it is to stop.
    with start_worker(app, perform_ping_check=False, shutdown_timeout=30):
        sent = retries.delay()
        print(sent.id, sent.get(timeout=30)[0], file=open(app.conf.task_default_queue, "a"))
"""
    conf = json.dumps(fleet.site.celery | {"task_default_queue": fleet.queue})
    env = fleet.site.env | {"FLEET_FOLDER": str(fleet.folder), "FLEET_CONF": conf}
    subprocess.run([sys.executable, "-c", program], env=env, cwd=fleet.folder, check=True, timeout=120)

    ran = dict(line.split() for line in (fleet.folder / fleet.queue).read_text().splitlines())
    assert list(ran.values()) == ["2", "2"]
    assert_untouched(fleet, *ran)
