"""The supervisor's own bad days."""

import json
import signal

import pytest

from roundsman import DispatchFailed
from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy
from roundsman.runtimes.broker import queue_length
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import read_row
from roundsman.store.log.listening import listening
from tests.support.fleet import QUICK
from tests.support.proxy import Proxy
from tests.support.variants import stream
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def apart(own_fleet, redis_server):
    """A fleet whose broker and results are not on our Redis, so that it can go on without that."""
    return lambda **options: own_fleet(broker_url=redis_server.url, backend_url=redis_server.url, **options)


def let_time_pass(fleet, seconds):
    """Measured by a task, since Redis may be away."""
    fleet.result(fleet.task("next_step").apply_async(countdown=seconds))


@pytest.mark.parametrize("absence", ["killed", "frozen"])
def test_tasks_go_on_while_redis_is_away_and_get_no_verdict_when_it_is_back(apart, absence):
    fleet = apart(durable=True)
    redis = fleet.site.redis
    fleet.site.up()
    fleet.node(slots=4)
    through, finishing = fleet.send("working"), fleet.send("working", "early")
    fleet.ended(through, "running"), fleet.ended(finishing, "running")

    redis.kill() if absence == "killed" else redis.freeze()
    within, beginning = fleet.send("next_step"), fleet.send("working")
    fleet.open("early")
    assert (fleet.result(finishing), fleet.result(within)) == (1, ["next", None])
    fleet.noted("started", beginning)
    let_time_pass(fleet, 4)
    redis.start() if absence == "killed" else redis.thaw()

    fleet.ended(beginning, "running")
    fleet.outlast(4)
    fleet.open()
    for sent in (through, finishing, within, beginning):
        view = fleet.ended(sent)
        assert (view.attempt, view.verdicts) == (1, [])
    assert len(fleet.notes("started")) == 3


def test_with_the_supervisor_away_healthy_work_gets_no_verdict_and_stuck_work_gets_one_on_its_return(own_fleet):
    fleet = own_fleet()
    fleet.node(slots=3)
    healthy, finishing, hung = fleet.send("working"), fleet.send("working", "early"), fleet.send("hangs")
    fleet.noted("started", count=3)
    fleet.site.up().kill()
    fleet.open("early")
    let_time_pass(fleet, 4)
    fleet.site.up()

    assert fleet.result(hung) == [{"page": 7}, 2]
    fleet.open()
    assert [fleet.ended(sent).verdicts for sent in (healthy, finishing)] == [[], []]


def test_no_verdict_comes_from_the_stale_state_of_a_frozen_reducer(own_fleet):
    fleet = own_fleet()
    fleet.site.up("beat,jobs")
    reducer = fleet.site.up("reducer")
    fleet.node()
    sent = fleet.send("working")
    fleet.seen(sent, lambda view: view.activity and view.activity.activity_since_progress)
    reducer.signal(signal.SIGSTOP)
    let_time_pass(fleet, 4)
    assert fleet.client.check(sent.id)["verdicts"] == []
    reducer.signal(signal.SIGCONT)

    fleet.outlast(1)
    fleet.open()
    assert (fleet.result(sent), fleet.ended(sent).verdicts) == (1, [])


def test_two_supervisors_give_one_verdict_for_each_incident(own_fleet):
    fleet = own_fleet()
    fleet.site.up(), fleet.site.up()
    fleet.node(slots=4)
    hung = [fleet.send("hangs") for _ in range(4)]
    until(lambda: fleet.client.check() and len(fleet.notes("started")) == 8, "the requeues")

    for sent in hung:
        assert fleet.result(sent)[1] == 2
        assert (len(fleet.ended(sent).verdicts), fleet.view(sent).requeues) == (1, 1)


def test_what_a_job_left_half_done_is_finished_by_a_later_one(fleet):
    fleet.node(slots=3)
    store, cut_off = fleet.site.store, [fleet.send("spawns") for _ in range(2)]
    first = [fleet.noted("started", sent) for sent in cut_off]
    requeued, failed = (read_row(store, sent.id) for sent in cut_off)

    # The one step that each job takes in the ledger, with nothing stopped, sent or told after it.
    assert recoveries.requeue(
        store, requeued, requeue_or_fail.plan_requeue(Policy(), requeued.recovery_facts(), "lost", "test", None)
    )
    assert recoveries.end(store, failed, "failed", requeue_or_fail.Recovery(action="fail", done=True, detail="cut off"))

    assert fleet.result(cut_off[0]) == "again"
    with pytest.raises(DispatchFailed, match="cut off"):
        fleet.result(cut_off[1])
    assert fleet.ended(cut_off[0]).requeues == 1
    fleet.gone(*(note["pid"] for note in first))


@pytest.mark.parametrize("meanwhile", ["finishes", "recovers"])
def test_a_job_does_nothing_to_a_task_that_got_better_after_its_verdict(own_fleet, meanwhile):
    fleet = own_fleet()
    fleet.site.up("beat,reducer")
    fleet.site.start("rounds", "roundsman", "up", "--process", "rounds")
    fleet.node()
    sent = fleet.send("stalls")
    fleet.seen(sent, lambda view: view.verdicts)
    fleet.open("recover")
    if meanwhile == "finishes":
        fleet.open()
        fleet.ended(sent)
    fleet.site.up("jobs")
    until(lambda: queue_length(fleet.app, "roundsman") == 0, "the job to be taken")
    fleet.outlast(1)
    fleet.open()

    assert fleet.result(sent) == 1
    assert [recovery.done for recovery in fleet.ended(sent).recoveries] == ([False] if meanwhile == "recovers" else [])


def test_a_dropped_reply_has_no_double_effect(own_fleet):
    proxies = []
    direct = {"broker_url": lambda redis: redis.fleet_url, "backend_url": lambda redis: redis.fleet_url}
    fleet = own_fleet(redis_url=lambda redis: proxies.append(Proxy(redis)) or proxies[0].url, **direct)
    with proxies[0] as proxy:
        fleet.site.up()
        fleet.node()
        proxy.drop_first_reply_to("receive", "claim", "progress", "verdict", "requeue", "sent", "commit", "leave")
        sent = (fleet.task("hangs") | fleet.task("next_step")).apply_async()

        assert fleet.result(sent, timeout=60) == ["next", [{"page": 7}, 2]]
        view = fleet.ended(sent.parent)
        assert (view.requeues, len(view.verdicts), len(fleet.notes("started")), len(fleet.notes("next_step"))) == (
            1,
            1,
            2,
            1,
        )
        assert proxy.waiting == []


def test_tasks_go_on_while_redis_is_full(apart):
    fleet = apart()
    fleet.site.up()
    fleet.node(slots=3)
    running = fleet.send("working")
    fleet.ended(running, "running")
    fleet.site.redis.client.config_set("maxmemory", 1)
    within = fleet.send("next_step")
    let_time_pass(fleet, 4)
    fleet.site.redis.client.config_set("maxmemory", 0)

    fleet.outlast(2)
    fleet.open()
    assert [(fleet.ended(sent).attempt, fleet.reasons(sent)) for sent in (running, within)] == [(1, [])] * 2


def test_when_redis_comes_back_empty_running_attempts_register_again_and_the_loss_is_said(apart):
    fleet = apart()
    fleet.site.up()
    doomed = fleet.node()
    sent = (fleet.task("working") | fleet.task("next_step")).apply_async()
    fleet.ended(sent.parent, "running")
    fleet.site.redis.kill()
    fleet.site.redis.start()

    fleet.ended(sent.parent, "running")
    until(lambda: any("lost" in alarm.message for alarm in fleet.client.alarms()), "the loss to be said")
    fleet.node()
    doomed.signal_group(signal.SIGKILL)
    fleet.noted("started", count=2)
    fleet.open()
    assert fleet.result(sent) == ["next", 2]


def test_a_result_that_the_backend_would_not_take_is_stored_when_it_does(own_fleet, redis_server):
    fleet = own_fleet(backend_url=redis_server.url)
    fleet.site.up()
    fleet.node()
    sent = fleet.send("gated_once")
    fleet.noted("started")
    redis_server.client.config_set("maxmemory", 1)
    fleet.open()
    until(lambda: read_row(fleet.site.store, sent.id).phase == "answering")
    redis_server.client.config_set("maxmemory", 0)

    assert fleet.result(sent) == ["done", 1]
    assert len(fleet.notes("started")) == 1


def test_the_brake_holds_through_an_outage_and_budgets_survive_it(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    fleet.node("gevent", slots=20)
    hung = [fleet.send("calls_provider") for _ in range(12)]
    fleet.noted("started", count=12)
    fleet.open("outage")
    until(lambda: [note for note in fleet.notes("started") if note["attempt"] == 3], "a trial to be stuck twice")

    assert len({note["id"] for note in fleet.notes("started") if note["attempt"] > 1}) == 3
    fleet.open("provider")
    assert all(fleet.result(sent, timeout=60) > 1 for sent in hung)
    changes = [json.loads(fields["data"]) for _, fields in fleet.site.redis.client.xrange(stream("changes"))]
    assert len([each for each in changes if each.get("code") == "brake" and not each["cleared"]]) == 1
    until(lambda: not fleet.alarms("brake"), "the brake to come off")


def test_one_dead_node_with_many_tasks_is_no_reason_to_brake(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    doomed = fleet.node("threads", slots=12)
    sent = [fleet.send("gated") for _ in range(12)]
    fleet.noted("started", count=12)
    fleet.node("threads")
    doomed.kill()

    assert [fleet.result(each) for each in sent] == [["done", 2]] * 12
    assert "brake" not in fleet.site.command("events").stdout


def test_pausing_holds_verdicts_and_settings_change_without_a_restart(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    fleet.node()
    fleet.site.command("supervision", "pause")
    sent = fleet.send("gated")
    fleet.noted("started")
    fleet.site.configure(f'{QUICK}[tasks."gat*"]\ninactivity_timeout = 1\n')
    let_time_pass(fleet, 3)
    assert (listening(fleet.site.store).paused, fleet.reasons(sent)) == (True, [])

    fleet.site.command("supervision", "resume")
    assert fleet.result(sent) == ["done", 2]
    fleet.site.configure("[defaults]\nmode = 'sometimes'\n")
    assert "mode" in until(lambda: fleet.alarms("settings"))[0].message


def test_before_requeue_may_veto_and_cannot_block_by_raising(own_fleet):
    fleet = own_fleet(f'before_requeue = "hooks:may_requeue"\n{QUICK}')
    (fleet.folder / "hooks.py").write_text(
        "def may_requeue(dispatch):\n    return dispatch.task == 'hangs' and 1 / 0\n"
    )
    fleet.site.up()
    fleet.node()
    vetoed, allowed = fleet.send("gated_impatient"), fleet.send("hangs")

    with pytest.raises(DispatchFailed, match="before_requeue"):
        fleet.result(vetoed)
    assert fleet.result(allowed)[1] == 2
    assert [recovery.charged for recovery in fleet.ended(allowed).recoveries] == [True]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_nodes_clock_an_hour_off_gives_the_same_verdicts(fleet, skew):
    fleet.node(slots=3, env={"PYTHONPATH": f"{fleet.skewed_clock(skew)}:{fleet.site.env['PYTHONPATH']}"})
    healthy, hung, looping = fleet.send("working"), fleet.send("hangs"), fleet.send("loops", "callback")

    assert (fleet.result(hung)[1], fleet.result(looping)) == (2, 1)
    assert fleet.noted("started")["at"] - fleet.site.store.now() == pytest.approx(skew, abs=120)
    fleet.open()
    assert [[each.reason for each in fleet.ended(sent).verdicts] for sent in (healthy, hung, looping)] == [
        [],
        ["inactivity"],
        ["loop"],
    ]


def test_a_full_batch_of_exempt_dispatches_does_not_hide_a_stuck_one(own_fleet):
    fleet = own_fleet(f'{QUICK}[tasks."exempt"]\nmode = "off"\n')
    fleet.site.up("jobs,reducer")
    store = fleet.site.store
    pipe = store.redis.pipeline()
    for number in range(1200):
        spawned = {"event_id": "e", "ts": store.now(), "kind": "dispatch.spawned", "task": "exempt"}
        pipe.xadd(stream("inbox"), {"data": json.dumps(spawned | {"dispatch_id": f"exempt-{number}"})})
        pipe.zadd(store.keys.private("due", "check"), {f"exempt-{number}": 1})
    pipe.execute()
    fleet.node()
    sent = fleet.send("hangs")
    fleet.noted("started")
    fleet.site.up("beat")

    assert fleet.result(sent)[1] == 2
    assert fleet.reasons("exempt-0") == []
