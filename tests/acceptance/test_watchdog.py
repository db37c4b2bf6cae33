"""What no one dispatch shows: a supervisor with a part missing, and work that nobody takes."""

import signal

import pytest

from roundsman.store.supervisor.status import read_status
from roundsman.supervisor.monitoring.watchdog.processes import STOPPED
from tests.support.fleet import QUICK
from tests.support.listeners import Webhook
from tests.support.waiting import until

pytestmark = pytest.mark.slow

OUTLASTS_PATIENCE = 10


def start_together(fleet, hook, *parts):
    """A slow start may rightly raise alarms, so the webhook is named only once those have passed."""
    site = fleet.site
    started = [site.start(f"up-{only}", "roundsman", "up", "--only", only) for only in parts]
    until(lambda: all(map(read_status(site.store).runs, STOPPED)), "every part to run", 90)
    until(lambda: not fleet.client.alarms(), "the start to be over")
    fleet.outlast(2)
    site.configure(f'{QUICK}[notices]\nwebhooks = ["{hook.url}"]\n')
    until(lambda: all("settings have changed" in each.output() for each in started), "the settings to be read")
    return started


def test_a_beat_that_stops_is_told_of_once_however_many_supervisors_run(own_fleet):
    with Webhook() as hook:
        fleet = own_fleet()
        beat, *_ = start_together(fleet, hook, "beat", "jobs,reducer", "reducer")

        beat.signal(signal.SIGSTOP)
        until(lambda: hook.received, "the notice")
        assert fleet.alarms("beat_stopped")

        beat.signal(signal.SIGCONT)
        until(lambda: not fleet.client.alarms(), "the alarm to clear")
        fleet.outlast(2)
        assert [notice["code"] for notice in hook.received] == ["beat_stopped"]


def test_beat_alone_tells_of_the_parts_that_died(own_fleet):
    with Webhook() as hook:
        fleet = own_fleet()
        start_together(fleet, hook, "beat", "jobs,reducer")[1].kill()
        until(lambda: len(hook.received) >= 2, "the notices")
        assert sorted(notice["code"] for notice in hook.received) == ["jobs_stopped", "reducer_stopped"]


def test_a_queue_whose_only_node_has_gone_raises_one_alarm_and_costs_no_budget(fleet):
    node = fleet.node("solo", 1)
    until(lambda: (beat := fleet.heartbeat(node)) and beat.queues, "the node to name its queue")
    node.signal(signal.SIGTERM)
    node.wait()
    sent = fleet.send("gated_prompt")

    [alarm] = until(lambda: fleet.alarms("no_consumer", fleet.queue), "the alarm")
    assert node.name in alarm.message

    fleet.open()
    fleet.node("solo", 1)
    assert fleet.result(sent) == ["done", 1]
    until(lambda: not fleet.alarms("no_consumer", fleet.queue), "the alarm to clear")
    assert fleet.raised(fleet.queue) == ["no_consumer"]


def test_a_node_that_has_left_its_queue_raises_one_alarm_that_names_both(fleet):
    node = fleet.node("prefork", 1)
    until(lambda: (beat := fleet.heartbeat(node)) and beat.queues, "the node to name its queue")
    fleet.app.control.cancel_consumer(fleet.queue, destination=[node.name])
    until(lambda: not fleet.heartbeat(node).queues, "the node to leave its queue")
    sent = fleet.send("gated_prompt")

    [alarm] = until(lambda: fleet.alarms("not_consuming", node.name), "the alarm")
    assert f"left {fleet.queue}" in alarm.message

    fleet.open()
    fleet.app.control.add_consumer(fleet.queue, destination=[node.name])
    assert fleet.result(sent) == ["done", 1]
    until(lambda: not fleet.alarms("not_consuming", node.name), "the alarm to clear")
    assert fleet.raised(fleet.queue) == ["not_consuming"]


def test_a_node_whose_consumer_hangs_is_named(fleet):
    node = fleet.node("prefork", 1)
    fleet.app.control.broadcast("wedge", destination=[node.name])
    fleet.noted("wedged")
    # A read that the node had begun before it hung may yet take one message off the queue.
    fleet.send("gated_prompt")
    sent = fleet.send("gated_prompt")

    [alarm] = until(lambda: fleet.alarms("not_consuming", node.name), "the alarm")
    assert f"waits in {fleet.queue}" in alarm.message

    fleet.open()
    assert fleet.result(sent) == ["done", 1]
    until(lambda: not fleet.alarms("not_consuming", node.name), "the alarm to clear")
    assert fleet.raised(fleet.queue) == ["not_consuming"]


@pytest.mark.parametrize(("task", "rate"), [("gated", None), ("gated_off", None), ("next_step", "1/h")])
def test_a_long_queue_behind_busy_slots_or_a_rate_limit_is_no_alarm(fleet, task, rate):
    fleet.node("prefork", 1, task_default_rate_limit=rate, worker_prefetch_multiplier=1)
    for _ in range(6):
        fleet.send(task)
    fleet.outlast(OUTLASTS_PATIENCE)
    assert fleet.site.redis.client.llen(fleet.queue) > 0
    assert fleet.raised(fleet.queue) == []
    fleet.site.redis.client.delete(fleet.queue)
