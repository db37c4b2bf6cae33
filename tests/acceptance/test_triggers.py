"""Steering by hand: from the command line, by `apply_async`, and by name."""

import json
import subprocess
import sys

import pytest

from roundsman import DispatchFailed
from tests.support.fleet import is_running
from tests.support.waiting import until


def by_name(fleet, name, *args, **kwargs):
    return fleet.answer(fleet.app.send_task(f"roundsman.{name}", args, kwargs, queue="roundsman"))


def test_suspend_holds_a_task_at_its_next_call_and_resume_lets_it_go_on(fleet):
    fleet.node()
    sent, worked = fleet.send("working"), fleet.folder / "worked"
    fleet.noted("started")
    assert fleet.site.command("suspend", sent.id).stdout.startswith(f"{sent.id}: suspended")
    fleet.ended(sent, "suspended")
    fleet.outlast(1)
    worked.unlink()
    fleet.outlast(2.5)
    assert not worked.exists()

    assert by_name(fleet, "resume", dispatch_id=sent.id, attempt=1)["done"]
    until(worked.exists)
    fleet.open()
    assert fleet.result(sent) == 1
    assert fleet.ended(sent).verdicts == []


def test_a_task_suspended_before_its_start_takes_no_slot_and_runs_once_resumed(fleet):
    fleet.node(slots=1)
    fleet.noted("started", fleet.send("gated"))
    waiting = fleet.send("next_step", "held")
    fleet.ended(waiting, "queued")
    fleet.client.suspend(waiting.id)
    fleet.open()
    fleet.result(fleet.send("next_step", "behind it"))
    assert not fleet.notes(sent=waiting)

    fleet.client.resume(waiting.id)
    assert fleet.result(waiting) == ["next", "held"]


@pytest.mark.parametrize(("trigger", "state"), [("stop", "stopped"), ("cancel", "cancelled"), ("fail", "failed")])
def test_ending_a_dispatch_tells_its_waiters(fleet, trigger, state):
    fleet.node()
    sent = fleet.send("working" if trigger == "stop" else "gated")
    started = fleet.noted("started")
    answer = json.loads(fleet.site.command(trigger, sent.id, "--reason", "wrong input", "--json").stdout)

    assert (answer["done"], answer["attempt"]) == (True, 1)
    with pytest.raises(DispatchFailed, match="wrong input") as failure:
        fleet.result(sent)
    assert failure.value.reason == fleet.ended(sent, state).state
    until(lambda: fleet.notes("unwound") if trigger == "stop" else not is_running(started["pid"]))
    assert "already" in by_name(fleet, trigger, sent.id)["detail"]


def test_a_requeue_delivered_twice_has_its_effect_once(fleet):
    fleet.node()
    sent = fleet.send("working")
    fleet.noted("started")
    twice = [fleet.app.send_task("roundsman.requeue", [sent.id, 1], queue="roundsman") for _ in range(4)]

    assert sorted(fleet.answer(job)["done"] for job in twice) == [False, False, False, True]
    fleet.open()
    assert fleet.result(sent) == 2
    assert (fleet.ended(sent).requeues, fleet.view(sent).requeues_left) == (1, 5)
    assert by_name(fleet, "requeue", sent.id, 2)["detail"] == "it has completed already"


def test_an_operator_can_requeue_a_settled_failure(fleet):
    fleet.node()
    sent = (fleet.task("raises") | fleet.task("next_step")).apply_async()
    fleet.ended(sent.parent, "failed")
    assert fleet.client.requeue(sent.parent.id, attempt=1)["done"]

    assert fleet.noted("next_step")["value"] == "mended"
    view = fleet.ended(sent.parent)
    assert [attempt.state for attempt in view.attempts] == ["failed", "completed"]
    assert fleet.result(sent.parent) == "mended"


def test_triggers_are_tasks_that_answer_through_apply_async(fleet):
    fleet.node()
    sent = fleet.send("working")
    fleet.ended(sent, "running")
    program = f"""
import json
from roundsman import tasks
sent = [task.apply_async(kwargs={{"dispatch_id": {sent.id!r}}}) for task in (tasks.probe, tasks.check)]
health = tasks.health_report.delay("1h", schedules={{"scout": "15m", "digest": "0 * * * *"}})
print(json.dumps([each.get(timeout=30) for each in (*sent, tasks.check.delay(), health)]))
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=fleet.site.env)
    probe, check, check_all, health = json.loads(output)

    assert (probe["status"], probe["dispatch_id"], probe["attempt"]) == ("progress", sent.id, 1)
    assert check["verdicts"] == []
    assert check_all["checked"] >= 1
    flags = {each["name"]: [flag["code"] for flag in each["flags"]] for each in health["tasks"]}
    assert flags["scout"] == flags["digest"] == ["never_ran"]
    assert json.loads(fleet.site.command("check", sent.id, "--json").stdout)["verdicts"] == []
    assert "has not offered" in fleet.site.command("compact", sent.id).stdout
    assert json.loads(fleet.site.command("probe", sent.id).stdout)["heartbeat_age_seconds"] < 3
    assert "has not offered" in fleet.client.compact_and_resume(sent.id)["detail"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "dispatch_id"),
        ({"dispatch_id": ["a"]}, "dispatch_id cannot be used"),
        ({"dispatch_id": "a", "attempt": "first"}, "attempt cannot be used"),
        ({"dispatch_id": "a", "atempt": 1}, "atempt"),
        ({"dispatch_id": "nobody"}, "no dispatch has the id 'nobody'"),
    ],
)
def test_a_malformed_trigger_gets_one_clear_line(fleet, arguments, cause):
    answer = by_name(fleet, "requeue", **arguments)

    assert answer["done"] is False
    assert cause in answer["detail"]
    assert "\n" not in answer["detail"]


@pytest.mark.parametrize(
    ("command", "variables", "cause"),
    [
        (["requeue", "nobody"], {}, "no dispatch has the id"),
        (["up"], {"ROUNDSMAN_HEARTBEAT_TIMEOUT": "soon"}, "heartbeat_timeout"),
        (["check"], {"ROUNDSMAN_REDIS_URL": "redis://:hunter2@127.0.0.1:{closed}/0"}, "cannot reach Redis"),
        (["check"], {"ROUNDSMAN_BROKER_URL": "amqp://me:hunter2@127.0.0.1:{closed}//"}, "cannot reach the broker"),
        (["up"], {"ROUNDSMAN_BEFORE_REQUEUE": "nowhere:function"}, "cannot be imported"),
        (["check"], {"ROUNDSMAN_NAMESPACE": "unsupervised"}, "roundsman up"),
    ],
)
def test_a_command_that_cannot_work_says_why_in_one_line(fleet, closed_port, command, variables, cause):
    done = fleet.site.command(
        *command, env={name: value.format(closed=closed_port) for name, value in variables.items()}
    )

    assert done.returncode == 1
    assert cause in done.stderr
    assert (done.stderr.count("\n"), "hunter2" in done.stderr) == (1, False)
