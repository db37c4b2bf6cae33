"""The master is replaced under a fleet at work. Behind Sentinel it is also the broker and the result backend."""

import signal

import pytest


@pytest.mark.parametrize("how", ["killed", "frozen", "asked"])
def test_healthy_work_outlives_a_failover_and_stuck_work_is_recovered_after_it(own_fleet, how):
    fleet = own_fleet()
    fleet.site.up()
    fleet.node(slots=4)
    healthy = (fleet.task("working") | fleet.task("next_step")).apply_async()
    fleet.ended(healthy.parent, "running")

    fleet.site.fail_over(how)
    hung = fleet.send("hangs")
    assert fleet.result(hung, timeout=90) == [{"page": 7}, 2]
    fleet.outlast(4)
    fleet.open()

    assert fleet.result(healthy) == ["next", 1]
    assert (fleet.ended(healthy.parent).verdicts, fleet.reasons(hung)) == ([], ["inactivity"])
    assert (len(fleet.notes("started")), len(fleet.notes("next_step"))) == (3, 1)


def test_a_node_that_dies_with_the_master_is_recovered_once(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    doomed = fleet.node()
    sent = (fleet.task("gated") | fleet.task("next_step")).apply_async()
    fleet.ended(sent.parent, "running")
    fleet.node()

    doomed.signal_all(signal.SIGSTOP)
    fleet.site.fail_over()
    doomed.kill()

    assert fleet.result(sent, timeout=90) == ["next", ["done", 2]]
    assert (fleet.ended(sent.parent).requeues, len(fleet.notes("next_step"))) == (1, 1)


def test_an_attempt_that_the_replica_never_heard_of_registers_again(own_fleet):
    fleet = own_fleet()
    redis = fleet.site.redis
    fleet.site.up()
    doomed = fleet.node()
    redis.cut_off_replica()
    sent = fleet.send("gated")
    fleet.ended(sent, "running")

    fleet.site.fail_over(caught_up=False)
    fleet.ended(sent, "running")
    fleet.outlast(4)
    assert fleet.reasons(sent) == []
    fleet.node()
    doomed.signal_group(signal.SIGKILL)

    assert fleet.result(sent, timeout=90) == ["done", 2]
