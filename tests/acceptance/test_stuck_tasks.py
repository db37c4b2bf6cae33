"""Tasks that hang, loop or overrun."""

import json
import time

import pytest
from celery import chord

from roundsman import DispatchFailed
from tests.support.fleet import is_running
from tests.support.waiting import until


def test_a_hung_task_is_stopped_and_requeued_from_its_checkpoint_with_its_stack_as_evidence(fleet):
    fleet.node(slots=4)
    where = {"sleep": "<lambda>", "socket": "read_a_silent_socket", "gil": "hold_the_gil", "sigstop": "<lambda>"}
    hung = {how: fleet.send("hangs", how) for how in where}

    for how, sent in hung.items():
        assert fleet.result(sent) == [{"page": 7}, 2]
        first, second = fleet.notes("started", sent)
        assert not is_running(first["pid"])
        assert second["verdict"]["reason"] == "inactivity"
        [verdict] = fleet.ended(sent).verdicts
        assert (verdict.reason, verdict.action) == ("inactivity", "requeue")
        assert verdict.inactivity_ms >= 1500
        assert f"in {where[how]}\n" in verdict.evidence
        assert verdict.evidence.endswith("in hangs")
    shown = json.loads(fleet.site.command("show", sent.id, "--json").stdout)
    assert (shown["state"], shown["attempt"], shown["verdicts"][0]["reason"]) == ("completed", 2, "inactivity")


def test_a_hung_greenlet_is_ended(fleet):
    fleet.node("gevent", slots=1)
    sent = fleet.send("hangs")

    assert fleet.result(sent) == [{"page": 7}, 2]
    assert "in hangs" in fleet.ended(sent).verdicts[0].evidence


@pytest.mark.parametrize("pool", ["threads", "solo"])
def test_where_the_pool_cannot_stop_a_task_it_is_fenced_and_an_alarm_says_a_slot_is_held(fleet, pool):
    node = fleet.node(pool, slots=1, worker_prefetch_multiplier=1, task_acks_late=True)
    sent = fleet.send("hangs", "gate")
    fleet.noted("started")
    fleet.node()

    assert fleet.result(sent) == [{"page": 7}, 2]
    until(lambda: fleet.alarms("slot_held", node.name), "the alarm")
    assert "in hangs" in fleet.ended(sent).verdicts[0].evidence
    fleet.open()
    until(lambda: not fleet.alarms("slot_held", node.name), "the slot to be free")
    assert fleet.notes("woke")
    assert fleet.result(sent) == [{"page": 7}, 2]


def test_every_kind_of_task_and_serializer_is_sent_again_as_it_was(fleet):
    fleet.node(slots=5)
    class_based, autoretrying = fleet.send("class_based"), fleet.send("autoretries")
    values = {"json": "é\n", "msgpack": b"\xff\x00", "pickle": {1, 2}}
    echoes = {
        name: fleet.task("echoes", value, key=[1]).apply_async(serializer=name, compression="gzip")
        for name, value in values.items()
    }

    assert fleet.result(class_based) == [class_based.id, 2]
    assert fleet.result(autoretrying) == [1, 2]
    for name, value in values.items():
        assert fleet.result(echoes[name]) == repr(((value,), {"key": [1]}))


def test_a_hopeless_task_fails_for_good_and_every_waiter_hears(fleet):
    fleet.node()
    hopeless = fleet.task("hopeless").set(expires=2)
    hopeless.link_error(fleet.task("errback"))
    alone = hopeless.freeze()
    ending = chord([hopeless, fleet.task("next_step")], app=fleet.app)(fleet.task("next_step"))

    with pytest.raises(DispatchFailed, match=r"inactivity.*budget is spent") as failure:
        fleet.result(alone)
    assert failure.value.reason == "inactivity"
    with pytest.raises(Exception, match="budget is spent"):
        fleet.result(ending)
    assert fleet.noted("errback")["failed"] == alone.id
    view = fleet.ended(alone, "failed")
    assert [verdict.action for verdict in view.verdicts] == ["requeue", "requeue", "fail"]
    assert not any(is_running(note["pid"]) for note in fleet.notes("started"))


def test_only_new_progress_refills_the_budget(fleet):
    fleet.node()
    sent = fleet.send("hopeless", novel_until=3)

    with pytest.raises(DispatchFailed):
        fleet.result(sent)
    assert fleet.ended(sent, "failed").attempt == 3 + 2


@pytest.mark.parametrize("pool", ["threads", "solo"])
def test_waiters_are_told_although_every_slot_is_stuck(fleet, pool):
    fleet.node(pool, slots=1, worker_prefetch_multiplier=1)
    sent = (fleet.task("gated_brief") | fleet.task("next_step")).apply_async()

    with pytest.raises(DispatchFailed, match="max_runtime"):
        fleet.result(sent)
    assert fleet.reasons(sent.parent) == ["overrun"]


def test_cost_counts_over_all_attempts(fleet):
    fleet.node()
    sent = fleet.send("spends")

    with pytest.raises(DispatchFailed, match="max_cost_usd"):
        fleet.result(sent)
    assert fleet.ended(sent, "failed").cost_usd == 2
    assert fleet.reasons(sent) == ["inactivity", "overrun"]


def test_a_loop_is_compacted_and_the_same_attempt_goes_on(fleet):
    fleet.node(slots=3)
    looping = [
        fleet.send("loops", "callback"),
        fleet.send("loops", "polling"),
        fleet.send("loops", "callback", bare=True),
    ]

    for sent in looping:
        assert fleet.result(sent) == 1
        view = fleet.ended(sent)
        assert [(verdict.reason, verdict.action) for verdict in view.verdicts] == [("loop", "compact_and_resume")]
        assert [(each.action, each.done, each.charged) for each in view.recoveries] == [
            ("compact_and_resume", True, False)
        ]
    assert "search" in fleet.noted("compacting", looping[0])["verdict"]["evidence"]
    assert fleet.view(looping[2]).verdicts[0].activity_since_progress >= 60


def test_a_loop_that_compaction_does_not_cure_is_requeued(fleet):
    fleet.node(slots=4)
    looping = {cure: fleet.send("loops", cure) for cure in ("unsupported", "useless", "raises", "ignores")}

    for cure, sent in looping.items():
        assert fleet.result(sent) == 2
        actions = [verdict.action for verdict in fleet.ended(sent).verdicts]
        assert actions == (["requeue"] if cure == "unsupported" else ["compact_and_resume", "requeue"])
        assert set(fleet.reasons(sent)) == {"loop"}


def test_tools_and_waits_are_requeued_past_their_ceiling_and_one_stuck_step_is_seen(fleet):
    fleet.node(slots=3)
    tool, wait, steps = fleet.send("blocks_in", "tool", 2), fleet.send("blocks_in", "wait", 2), fleet.send("steps")

    assert [fleet.result(sent) for sent in (tool, wait, steps)] == [2, 2, "stuck"]
    assert "review stayed open for over 2s" in fleet.ended(wait).verdicts[0].summary


def test_a_task_that_waits_on_a_busy_node_while_another_is_idle_is_sent_again(fleet):
    fleet.node(slots=1, worker_prefetch_multiplier=1)
    fleet.noted("started", fleet.send("gated"))
    waiting = fleet.send("gated_prompt")
    fleet.ended(waiting, "queued")
    fleet.outlast(2)
    assert fleet.reasons(waiting) == []

    fleet.node()
    assert fleet.result(waiting) == ["done", 2]
    fleet.open()
    assert fleet.reasons(waiting) == ["not_started"]
    fleet.result(fleet.send("next_step"))
    assert len(fleet.notes("started", waiting)) == 1


def test_a_usage_limit_parks_one_accounts_work_at_no_charge_and_releases_one_first(fleet):
    fleet.node("gevent", slots=30)
    resets_at, account = time.time() + 15, fleet.queue
    parked = [fleet.send("limited", account, resets_at) for _ in range(19)]
    held = fleet.send("limited_once", account, resets_at)
    other = fleet.send("limited", "another account", 0)
    for sent in (*parked, held):
        fleet.ended(sent, "suspended")
    assert [note["id"] for note in fleet.notes("released")] == [other.id]

    fleet.noted("released", count=21)
    _, scout, second, *_ = fleet.notes("released")
    assert resets_at <= scout["at"] < second["at"] - 2
    fleet.open()
    assert [fleet.result(sent) for sent in (*parked, held, other)] == [2] * 19 + [1, 1]
    assert fleet.ended(parked[0]).attempts[0].state == "stopped"
