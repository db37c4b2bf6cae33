"""Orca workers under a real supervisor, with a stand-in for Orca's CLI."""

import json
from uuid import uuid4

import pytest

from roundsman.errors import BadInput
from tests.support.fleet import QUICK, Fleet, Site
from tests.support.servers import RedisServer
from tests.support.stand_in_orca import StandInOrca
from tests.support.waiting import until

STOP = ["worker-stop", "--dispatch", "ctx_1"]
RETRY = ["worker-start", "--task", "task_1", "--retry-of", "ctx_1", "--agent", "claude", "--worktree", "id:r::/w"]
RETRY += ["--from", "term_boss"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orca")
    redis = RedisServer(folder).start()
    site = Site(folder, redis, f'{QUICK}[orca]\nexecutable = "{folder}/orca"\ncoordinator = "term_boss"\n')
    try:
        site.up()
        yield site
    finally:
        site.close()
        redis.kill()


@pytest.fixture
def fleet(site, tmp_path):
    fleet = Fleet(site, tmp_path)
    yield fleet
    fleet.close()
    print(site.supervisor.output()[-2500:])


@pytest.fixture
def orca(site):
    return StandInOrca(site.folder)


@pytest.fixture
def watch(fleet, orca):
    name = uuid4().hex

    def begin(agent="claude", **policy):
        assert fleet.client.watch(name, task_id="task_1", terminal="term_1", agent=agent, policy=policy)["done"]
        return name

    yield begin
    fleet.client.unwatch(name)


def on_attempt(fleet, watched, number):
    return fleet.seen(watched, lambda view: (view.attempt, view.state) == (number, "awaiting_input"))


def test_the_command_watches_a_task_that_orca_knows(fleet, orca):
    began = fleet.site.command("watch", "by-hand", "--task-id", "task_1", "--terminal", "term_1", "--json")

    assert "no --agent" in json.loads(began.stdout)["detail"]
    assert fleet.client.unwatch("by-hand")["done"]
    with pytest.raises(BadInput, match="no dispatch for task"):
        fleet.client.watch("other", task_id="task_9", terminal="term_1")
    with pytest.raises(BadInput, match="in terminal term_1"):
        fleet.client.watch("other", task_id="task_1", terminal="term_9")


def test_missing_heartbeats_and_a_silent_orca_kill_nothing(fleet, orca, watch):
    orca.change(dispatch={"last_heartbeat_at": "2026-01-01 00:00:00"})
    watched = watch(heartbeat_timeout=0.5)
    fleet.outlast(2.5)
    assert fleet.client.probe(watched)["stall_reason"] == "stale_heartbeat"

    orca.change(refusal="runtime_unavailable")

    until(lambda: fleet.alarms("unknown", "orca"), "the alarm")
    assert (fleet.reasons(watched), orca.calls) == ([], [])


def test_a_stuck_worker_is_stopped_and_retried_in_its_worktree(fleet, orca, watch):
    watched = watch(inactivity_timeout=2)

    on_attempt(fleet, watched, 2)

    assert orca.calls == [STOP, RETRY]
    assert fleet.client.probe(watched)["handle"] == "term_2"


def test_a_failed_dispatch_has_its_terminal_closed_before_the_retry(fleet, orca, watch):
    watched = watch()

    orca.change(dispatch={"status": "failed", "last_failure": "agent_prompt_stalled"})

    on_attempt(fleet, watched, 2)
    assert orca.calls == [STOP, ["close", "--terminal", "term_1"], RETRY]
    assert fleet.reasons(watched) == ["lost"]


def test_nothing_is_retried_while_the_old_terminal_may_live(fleet, orca, watch):
    watched = watch()
    orca.change(stop_is_unsure=True)

    fleet.client.requeue(watched)

    assert "cannot confirm" in until(lambda: fleet.alarms("cannot_steer", watched))[0].message
    assert RETRY not in orca.calls
    orca.change(stop_is_unsure=False)
    on_attempt(fleet, watched, 2)
    assert orca.calls.count(RETRY) == 1
    assert not fleet.alarms("cannot_steer", watched)


@pytest.mark.parametrize(
    ("dispatch", "state"),
    [
        ({"status": "completed"}, "completed"),
        ({"status": "circuit_broken"}, "failed"),
        ({"status": "failed", "last_failure": "stopped"}, "stopped"),
    ],
)
def test_work_that_orca_has_settled_is_not_retried(fleet, orca, watch, dispatch, state):
    watched = watch()

    orca.change(dispatch=dispatch, terminal={"status": "exited"})

    fleet.ended(watched, state)
    until(lambda: f"{state} already" in fleet.client.suspend(watched)["detail"], "the ledger to settle it")
    assert (fleet.reasons(watched), orca.calls) == ([], [])


def test_a_retry_by_someone_else_is_followed(fleet, orca, watch):
    watched = watch()

    orca.retry_by_hand()

    assert fleet.client.probe(watched)["handle"] == "term_2"
    fleet.client.cancel(watched)
    assert (fleet.reasons(watched), orca.calls) == ([], [["worker-stop", "--dispatch", "ctx_2"]])


def test_a_retry_with_no_terminal_yet_is_not_lost(fleet, orca, watch):
    watched = watch()

    orca.change(terminal={"status": "exited"}, dispatch={"id": "ctx_2", "status": "pending", "assignee_handle": None})

    assert [fleet.client.probe(watched)["status"] for _ in range(2)] == ["unknown", "unknown"]
    assert orca.calls == []


def test_a_plain_dispatch_only_raises_an_alarm(fleet, orca, watch):
    orca.change(worker="unsupervised")
    watched = watch(inactivity_timeout=1)

    assert "plain dispatch" in until(lambda: fleet.alarms("inactivity", watched))[0].message
    assert orca.calls == []


def test_compaction_interrupts_and_types_in_separate_calls(fleet, orca, watch):
    watched = watch()

    fleet.client.compact_and_resume(watched)

    fleet.seen(watched, lambda view: any(each.done for each in view.recoveries))
    interrupt, command, note = [call[3:] for call in orca.calls]
    assert (interrupt, command) == (["--interrupt"], ["--text", "/compact", "--enter"])
    assert "has been compacted" in note[1]
