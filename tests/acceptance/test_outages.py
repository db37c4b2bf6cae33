"""Faults at the worst moment: the broker is away, or the node dies, just as a task hands its work on."""

import signal
from pathlib import Path

import pytest
from celery import chord

from roundsman import DispatchFailed
from roundsman.runtimes.broker import queue_length
from roundsman.store.ledger.rows import read_row
from roundsman.store.supervisor import due
from roundsman.supervisor.scheduler import FEW, MOST_WAITING
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_tasks_that_end_while_broker_and_backend_are_away_hand_on_when_they_are_back(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    node = fleet.node(slots=3)
    chained = (fleet.task("gated_once") | fleet.task("next_step")).apply_async()
    joined = chord([fleet.task("gated_once")], fleet.task("next_step"), app=fleet.app).apply_async()
    replaced = fleet.send("wakes", "replace")
    fleet.noted("started", count=3)
    other_redis.kill()
    fleet.open()
    until(lambda: node.output().count("waits for the broker or the result backend") >= 2)
    other_redis.start()

    assert fleet.result(chained) == ["next", ["done", 1]]
    assert fleet.result(joined) == ["next", [["done", 1]]]
    assert fleet.result(replaced) == ["next", "replaced"]
    assert (len(fleet.notes("started")), len(fleet.notes("next_step"))) == (3, 3)


def test_a_process_that_dies_while_ledger_and_backend_are_away_is_recovered(own_fleet, other_redis):
    # With its broker away too, the worker would not look at its pool until that was back.
    fleet = own_fleet(durable=True, broker_url=other_redis.url)
    node = fleet.node()
    sent = fleet.send("gated")
    fleet.noted("started")
    fleet.site.redis.kill()
    fleet.kill_process_of(sent)
    until(lambda: "is left to the supervisor" in node.output())
    fleet.site.redis.start()
    fleet.site.up()

    assert fleet.result(sent) == ["done", 2]


@pytest.mark.parametrize("task", ["gated", "gated_once"])
def test_a_task_that_starts_and_loses_its_worker_while_the_ledger_is_away_is_answered(own_fleet, other_redis, task):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    node = fleet.node()
    fleet.site.redis.kill()
    sent = (fleet.task(task) | fleet.task("next_step")).apply_async()
    started = fleet.noted("started")
    node.signal_group(signal.SIGKILL)
    fleet.gone(node.pid, started["pid"])
    fleet.site.redis.start()
    fleet.site.up()
    fleet.node()

    if task == "gated":
        assert fleet.result(sent) == ["next", ["done", 2]]
    else:
        with pytest.raises(DispatchFailed, match=f"{node.name} died"):
            fleet.result(sent)
    assert (len(fleet.notes("started")), fleet.alarms("conflict")) == (1 + (task == "gated"), [])


def test_what_finished_while_the_ledger_was_away_is_told_though_the_sidecar_is_killed(own_fleet, other_redis):
    fleet = own_fleet(broker_url=other_redis.url, backend_url=other_redis.url)
    node = fleet.node(slots=1)
    fleet.site.redis.kill()
    sent = fleet.send("prompt", 1)
    [sidecar] = [each for each in node.family() if "roundsman.node.sidecar" in each.cmdline()]
    [backup] = [each for each in Path(f"/proc/{sidecar.pid}/fd").iterdir() if "outbox" in str(each.resolve())]
    until(lambda: b'"completed"' in backup.read_bytes(), "the sidecar to have taken its ending")
    sidecar.kill()
    fleet.site.redis.start()

    assert until(lambda: read_row(fleet.site.store, sent.id), "the ledger to hear of it").state == "completed"


def test_a_chords_body_is_sent_though_its_last_member_dies_on_the_point_of_sending_it(fleet):
    doomed = fleet.node(slots=1, result_chord_join_timeout=60)
    header = [fleet.task("next_step", "first"), fleet.task("dies_telling", "before_publish")]
    last = chord(header, fleet.task("next_step"), app=fleet.app).apply_async()
    doomed.wait()
    fleet.node()

    assert fleet.result(last) == ["next", [["next", "first"], f"first {fleet.noted('started')['pid']}"]]
    assert len(fleet.notes("next_step")) == 2


def test_beat_piles_up_no_jobs_for_a_worker_that_is_away(own_fleet):
    fleet = own_fleet()
    store = fleet.site.store
    fleet.site.up("beat")

    def last_round():
        return store.redis.get(store.keys.private("beat"))

    for number in range(MOST_WAITING):
        before = last_round()
        due.make_due(store, "check", {f"{number}.{each}": 0.0 for each in range(FEW)})
        until(lambda before=before: last_round() != before, "beat to go on with its rounds")
        if store.redis.zcard(store.keys.private("due", "check")) > 5 * FEW:
            break
    assert MOST_WAITING <= queue_length(fleet.app, "roundsman.rounds") <= MOST_WAITING + FEW

    fleet.site.up("jobs")
    until(lambda: not store.redis.exists(*(store.keys.private(each, "check") for each in ("due", "leased"))))
