"""What is kept of ended work stays within `retention.max_memory`, and leaves the fleet its room."""

from uuid import uuid4

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from roundsman.cli.status import status
from roundsman.core.events.records import Recovery
from roundsman.doctor.supervision import check_supervisor
from roundsman.settings import Retention, Settings
from roundsman.store.connection import QuickStore
from roundsman.store.fleet import fleet_state, memory
from roundsman.store.ledger import claims, recoveries
from roundsman.store.ledger.rows import read_field, read_row
from roundsman.store.nodes.faults import read_counts
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.supervisor.monitoring.health import report_from_history
from roundsman.supervisor.reducer import process, shedding
from roundsman.supervisor.reducer.rebuild import rebuild
from tests.support.deliveries import delivery_of, run_through
from tests.support.reducers import SteppedReducer, stored

MESSAGE = b"m" * 700


@pytest.fixture
def store(redis_server):
    store = QuickStore(Settings(redis_url=redis_server.url))
    yield store
    store.close()


@pytest.fixture
def reducer(store, monkeypatch):
    monkeypatch.setattr(shedding, "YOUNGEST", 0.0)
    monkeypatch.setattr(shedding, "_MEASURE_WHEN_IDLE", 0.0)
    monkeypatch.setattr(process, "REVIEW_WHEN_BUSY", 0.05)
    monkeypatch.setattr(process, "REVIEW_WHEN_IDLE", 0.05)
    reducer = SteppedReducer(store)
    reducer.drain()
    yield reducer
    reducer.close()


def run(store, reducer, count, ending="completed", message=MESSAGE, **facts):
    ids = [str(uuid4()) for _ in range(count)]
    for dispatch_id in ids:
        run_through(store, dispatch_id, ending, message, **facts)
    reducer.drain()
    return ids


def allow(store, size):
    store.settings = replace(store.settings, retention=Retention(max_memory=size))


def estimated(store):
    return sum(part.size for part in memory.measure(store, memory.read_spans(store, store.now())).values())


def taken(store):
    """By Redis's own account, less its buffers."""
    return sum(store.redis.memory_usage(key, samples=0) or 0 for key in store.redis.scan_iter(count=1000))


def counts(store):
    return {state: count for state, count in fleet_state.count_by_state(store).items() if count}


def health(store):
    return {each.name: (each.succeeded, each.failed) for each in report_from_history(store, window=3600).tasks}


@pytest.mark.parametrize(("ending", "announced"), [("completed", False), ("completed", True), ("failed", True)])
def test_the_estimate_is_near_what_redis_reports(store, reducer, ending, announced):
    run(store, reducer, 1500, ending, announced=announced)

    assert 0.95 <= estimated(store) / taken(store) <= 1.5


def test_successes_go_first_and_failures_last_and_the_counts_stay_true(store, reducer, redis_server):
    failed = run(store, reducer, 50, "failed")
    run(store, reducer, 100, announced=True, task="slow")
    quick = run(store, reducer, 3000, task="quick")
    whole = {"t": (0, 50), "slow": (100, 0), "quick": (3000, 0)}

    allow(store, 1_500_000)
    reducer.run_until(lambda: estimated(store) < 1_500_000)
    assert taken(store) < 1_500_000
    assert (stored(store, quick[0]), read_row(store, quick[0]), stored(store, quick[-1]).state) == (
        None,
        None,
        "completed",
    )
    assert (fleet_state.count_by_state(store, "slow")["completed"], counts(store)["failed"]) == (100, 50)
    assert health(store) == whole

    allow(store, 250_000)
    reducer.run_until(lambda: counts(store).get("failed", 0) < 50)
    assert counts(store).keys() == {"failed"}
    assert (stored(store, failed[0]), read_field(store, failed[-1], "message")) == (None, MESSAGE)
    assert health(store) == whole
    kept = counts(store)
    rebuild(store)
    assert (counts(store), health(store)) == (kept, whole)

    shown = CliRunner().invoke(status, env={"ROUNDSMAN_REDIS_URL": redis_server.url}).output
    [finding] = [each for each in check_supervisor(store) if each.check == "record"]
    assert "the record reaches back" in " ".join(shown.split())
    assert (finding.status, "for work that did not complete" in finding.message) == ("warning", True)


def test_the_largest_messages_go_before_any_failure_does(store, reducer):
    small = run(store, reducer, 20, "failed")
    [large], [larger] = (run(store, reducer, 1, "failed", b"m" * size) for size in (1_000_000, 3_000_000))

    allow(store, 2_000_000)
    reducer.run_until(lambda: read_row(store, larger).shed)
    assert taken(store) < 2_000_000
    assert [bool(read_field(store, each, "message")) for each in (small[0], large, larger)] == [True, True, False]
    assert counts(store) == {"failed": 22}


def test_failures_go_in_the_order_in_which_they_ended(store, reducer):
    long = run_through(store, "long", None, announced=True)
    earlier = run(store, reducer, 200, "failed")
    claims.leave(store, long, "failed")

    allow(store, 600_000)
    reducer.run_until(lambda: stored(store, earlier[0]) is None)
    assert stored(store, "long").state == "failed"


def test_what_may_still_be_sent_or_run_stays_fenced_and_does_not_come_back(store, reducer):
    parent = run_through(store, "parent", None, announced=True)
    claims.commit(store, parent, "completed", b"outcome")
    step, zombie = run_through(store, "step", parent="parent"), run_through(store, "zombie", None, announced=True)
    recoveries.end(store, read_row(store, "zombie"), "failed", Recovery(action="fail", done=True, detail="it hung"))
    recoveries.answered(store, read_row(store, "zombie"))
    reducer.drain()

    allow(store, 1000)
    reducer.run_until(lambda: counts(store) == {"running": 1})
    copies = [claims.receive(store, replace(each, token="copy"), MESSAGE).decision for each in (step, zombie)]
    assert (copies, claims.commit(store, zombie, "completed", b"")) == (["refuse"] * 2, False)
    reducer.drain()
    assert counts(store) == {"running": 1}


def test_a_task_that_got_no_row_is_neither_dropped_nor_registered_once_it_has_ended(store):
    of_release_1 = delivery_of("d1", "old token", "old tag")
    claims.receive(store, of_release_1, MESSAGE)
    claims.claim(store, of_release_1)
    claims.leave(store, of_release_1, "completed")
    store.redis.set(store.keys.private("room"), 0)
    delivery = delivery_of("d1", "token", "tag", use="use")
    retry = delivery_of("d2", "retry token", "retry tag", 1, 1, use="use")

    assert [claims.receive(store, each, MESSAGE).decision for each in (delivery, retry)] == ["no_room"] * 2
    delivery.no_room = True
    assert claims.claim(store, delivery).decision == "unknown"
    assert claims.commit(store, delivery, "completed", b"")
    assert claims.leave(store, delivery, "completed")
    assert claims.receive(store, replace(delivery, running=True, names_attempt=True), MESSAGE).decision != "run"


def test_live_work_is_never_shed(store, reducer):
    live = run(store, reducer, 20, None, b"m" * 100_000, announced=True)
    run(store, reducer, 20)

    allow(store, 1000)
    reducer.run_until(lambda: counts(store) == {"running": 20})
    assert all(read_field(store, each, "message") for each in live)


def test_what_release_1_stored_is_kept(store, reducer):
    reducer.close()
    store.redis.set(store.keys.format, 1)
    endings = enumerate(["completed", "failed"] * 5)
    old = [run_through(store, f"old{number}", ending).id for number, ending in endings]
    allow(store, 1000)
    upgraded = SteppedReducer(store)
    upgraded.run_until(lambda: store.redis.get(store.keys.format) == b"2")
    run(store, upgraded, 50)
    run(store, upgraded, 5, "failed")

    upgraded.run_until(lambda: counts(store) == {"completed": 5, "failed": 5})
    upgraded.close()
    assert all(stored(store, each) for each in old)
    assert all(read_field(store, each, "message") for each in old[1::2])


def test_near_its_maxmemory_redis_loses_history_and_then_new_work_goes_unsupervised(store, reducer):
    allow(store, 10**9)
    run(store, reducer, 20, "failed")
    run(store, reducer, 1500)
    most = 40_000_000
    store.redis.config_set("maxmemory", most)

    def fill_to(share):
        while memory.read_redis(store).share < share:
            store.redis.rpush("the fleet's own", b"x" * 200_000)

    fill_to(0.85)
    reducer.run_until(lambda: counts(store).get("completed", 0) < 1000)
    assert (counts(store)["failed"], open_alarms(store)) == (20, [])
    assert run_through(store, "supervised")
    assert run_through(store, "too large", message=b"m" * 3_500_000) is None

    fill_to(0.93)
    reducer.run_until(lambda: not store.redis.exists(store.keys.private("room")))
    assert (run_through(store, "unsupervised"), read_row(store, "unsupervised")) == (None, None)
    reducer.run_until(lambda: [alarm.code for alarm in open_alarms(store)] == ["memory_low"])
    assert read_counts(store).no_room == 2
    assert "errorstat_OOM" not in store.redis.info("errorstats")

    store.redis.delete("the fleet's own")
    reducer.run_until(lambda: not open_alarms(store))
    assert run_through(store, "supervised again")
