"""A verdict and its recovery, in the worker's own log, in Sentry and in OpenTelemetry."""

import pytest

from roundsman import DispatchFailed
from tests.support.waiting import until

pytestmark = pytest.mark.slow

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def observed_node(fleet, where="worker"):
    return fleet.node(app="tests.support.observed_app", env={"FLEET_TOOLS_IN": where})


def events(fleet):
    return [each["event"] for each in fleet.notes("sentry")]


def span(fleet, name):
    return until(lambda: [each for each in fleet.notes("span") if each["name"] == name], f"a span {name}")[0]


@pytest.mark.parametrize("where", ["worker", "pool"])
def test_a_hang_is_told_once_to_each_with_its_stack_wherever_they_were_set_up(fleet, where):
    node = observed_node(fleet, where)
    sent = fleet.task("hangs", "socket").apply_async(headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})

    assert fleet.result(sent) == [{"page": 7}, 2]

    until(lambda: "in read_a_silent_socket" in node.output(), "the stack in the log")
    [warning] = [line for line in node.output().splitlines() if "Roundsman: Task" in line]
    assert "WARNING" in warning
    assert f"hangs[{sent.id}], attempt 1: inactivity, requeue: it showed no activity" in warning
    ours = span(fleet, "roundsman.requeue/hangs")
    assert (ours["status"], ours["trace_id"]) == ("ERROR", TRACE)
    assert "read_a_silent_socket" in ours["events"][0]["exception.stacktrace"]
    assert span(fleet, "run/hangs")["trace_id"] == TRACE
    [event] = until(lambda: events(fleet))
    assert (event["level"], event["fingerprint"]) == ("warning", ["roundsman", "hangs", "inactivity"])
    assert event["threads"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "read_a_silent_socket"


def test_a_failure_for_good_reaches_sentry_without_our_frames(fleet):
    observed_node(fleet)

    with pytest.raises(DispatchFailed):
        fleet.result(fleet.send("spends"))

    [event] = until(lambda: [each for each in events(fleet) if "exception" in each])
    [raised] = event["exception"]["values"]
    assert (raised["type"], "stacktrace" in raised) == ("DispatchFailed", False)
    assert event["fingerprint"][:3] == ["roundsman", "failed", "spends"]


def test_a_compaction_and_a_lost_attempt_are_told_and_an_operators_cancel_is_no_error(fleet):
    node = observed_node(fleet)
    looping, lost, cancelled = fleet.send("loops", "callback"), fleet.send("gated"), fleet.send("gated_once")

    fleet.kill_process_of(lost)
    fleet.result(looping), fleet.result(lost), fleet.noted("started", cancelled)
    fleet.client.cancel(cancelled.id)

    until(lambda: f"[{cancelled.id}], attempt 1: cancelled, cancel" in node.output(), "the cancel in the log")
    assert f"[{looping.id}], attempt 1: loop, compact_and_resume" in node.output()
    assert node.output().count(f"[{lost.id}], attempt 1: lost, requeue") == 1
    assert {each["tags"]["roundsman.reason"] for each in events(fleet) if "message" in each} == {"loop", "lost"}
