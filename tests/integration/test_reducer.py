import pytest
import redis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from roundsman.core.events.records import Probe, Recovery, Verdict
from roundsman.core.rules.policy import Declared
from roundsman.core.state import dispatches
from roundsman.errors import Unreachable
from roundsman.store.fleet import fleet_state, journals
from roundsman.store.fleet.views import read_digest
from roundsman.store.keys import shard_of
from roundsman.store.log import shards, streams
from roundsman.store.log.listening import listening
from roundsman.store.log.rejected import MOST_KEPT, read_counts, read_rejected
from roundsman.store.supervisor.alarms import open_alarms
from tests.support.reducers import T0, SteppedReducer, changes, event, ledger, offline_digest, owners, post, stored


def due_check(store, dispatch_id="d1"):
    return store.redis.zscore(store.keys.private("due", "check"), dispatch_id)


KINDS = [
    *(f"dispatch.{verb}" for verb in ("queued", "spawned", "progressed", "suspended", "completed", "failed")),
    *("tool.started", "tool.completed", "activity", "handoff.created", "subagent.started", "subagent.stopped"),
]
EVENTS = st.builds(
    event,
    st.sampled_from(KINDS),
    st.sampled_from([0, 0.001, 1, 2, 3, 400, 899]),
    st.sampled_from(["d1", "d2", None]),
    session_id=st.sampled_from(["s1", "s2"]),
    event_id=st.integers(0, 25).map(str),
    attempt=st.integers(1, 2),
    agent_role=st.sampled_from([None, "explore"]),
)
FATES = st.sampled_from(["lives", "lives", "dies before its commit", "dies after its commit"])


@settings(max_examples=30, phases=[Phase.generate])
@given(batches=st.lists(st.tuples(st.lists(EVENTS, min_size=1, max_size=8), FATES), min_size=3, max_size=6))
def test_live_state_equals_the_offline_fold_whatever_the_order_batches_and_deaths(store, batches):
    store.redis.flushall()
    run, reducer = shards.Commit.run, SteppedReducer(store)
    reducer.drain()
    for events, fate in batches:

        def die(commit, fate=fate):
            if fate == "dies after its commit":
                run(commit)
            raise SystemExit

        streams.append(store, events)
        if fate != "lives":
            with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
                patch.setattr(shards.Commit, "run", die)
                reducer.drain()
            reducer.close()
            reducer = SteppedReducer(store)
        reducer.drain()
    reducer.close()

    assert read_digest(store) == offline_digest([each for events, _ in batches for each in events])
    told = {change["dispatch_id"]: (change["attempt"], change["state"]) for change in changes(store, "state")}
    assert told == {each.dispatch_id: (each.attempt.number, each.state) for each in fleet_state.find_dispatches(store)}
    assert sum(fleet_state.count_by_state(store).values()) == len(told)


def test_every_change_in_one_batch_is_published_once_in_the_order_of_the_log(store, reducer):
    verdict = Verdict(reason="lost", action="requeue", at=T0 + 2, summary="gone", evidence="exit 9")
    story = [
        ledger("spawned", 0),
        event("probe.changed", 1, probe=Probe(probed_at=T0 + 1, status="gone")),
        event("check.verdict", 2, verdict=verdict),
        ledger("cancelled", 3),
        event("recovery", 4, recovery=Recovery(action="requeue", done=True, detail="sent again", requeues_left=5)),
        ledger("queued", 5, attempt=2),
        ledger("spawned", 6, attempt=2),
        ledger("completed", 7, attempt=2),
    ]
    reducer.feed(*story, *story)
    reducer.feed(*story)
    told = changes(store)
    assert [each.get("state", each["kind"]) for each in told] == [
        *("running", "probe", "verdict", "cancelled", "recovery", "queued", "running", "completed")
    ]
    envelope = {"v": 1, "kind": "verdict", "ts": "2026-03-01T10:00:02Z", "dispatch_id": "d1", "attempt": 1, "task": "t"}
    found = {"reason": "lost", "action": "requeue", "summary": "gone", "evidence": "exit 9", "observed": False}
    assert told[2] == envelope | found


def test_an_event_of_a_dispatch_and_a_session_in_two_shards_counts_once_for_each(store, reducer):
    assert shard_of("d1") != shard_of("s2")
    reducer.feed(event("tool.started", session_id="s2"))
    assert stored(store).attempt.clocks.activity == 1
    assert fleet_state.read_sessions(store, ["s2"])["s2"].agents["main"].tool_call_count == 1
    assert [each.kind for each in streams.LogReader(store).read() if each.dispatch_id] == ["tool.started"]


def test_a_check_falls_due_by_the_policy_and_at_once_when_the_rules_change(store, reducer):
    reducer.feed(ledger("spawned", policy=Declared(task={"inactivity_timeout": 500})))
    assert due_check(store) == pytest.approx(stored(store).attempt.running_since + 500)
    store.settings = replace(store.settings, defaults={"max_runtime": 1})
    reducer.drain()
    assert due_check(store) <= store.now() + 0.1


def test_rules_that_changed_while_no_reducer_ran_make_checks_due_too(store, reducer):
    reducer.feed(ledger("spawned"))
    reducer.close()
    assert due_check(store) is None
    store.settings = replace(store.settings, defaults={"max_runtime": 1})
    successor = SteppedReducer(store)
    successor.drain()
    successor.close()
    assert due_check(store) is not None


def test_children_are_listed_under_their_parent(store, reducer):
    post(store, kind="dispatch.spawned", dispatch_id="child", parent={"dispatch_id": "d1"})
    reducer.drain()
    assert fleet_state.children_of(store, "d1") == ["child"]
    assert fleet_state.live_dispatch_ids(store) == ["child"]


def test_the_inbox_is_emptied_keeps_its_time_of_receipt_and_passes_on_no_raw_text(store, reducer):
    command = "deploy --password hunter2hunter2"
    entry = post(
        store, kind="tool.completed", dispatch_id="d1", tool_name="bash", input=command, output="private words"
    )
    reducer.drain()
    (routed,) = streams.LogReader(store, "d1").read()
    assert routed.received_at == int(entry.split(b"-")[0]) / 1000
    assert store.redis.xlen(store.keys.inbox) == 0
    everything = repr(store.redis.xrange(store.keys.events(shard_of("d1")))) + repr(stored(store))
    assert "hunter2" not in everything
    assert "private words" not in everything


def test_an_inbox_id_that_the_producer_chose_is_not_taken_for_a_time(store, reducer):
    store.redis.xadd(store.keys.inbox, {"data": '{"event_id":"a","ts":1,"kind":"activity","dispatch_id":"d1"}'}, "1-1")
    reducer.drain()
    assert stored(store).attempt.clocks.active_at == pytest.approx(store.now(), abs=30)


def test_an_inbox_that_is_deleted_or_is_no_stream_stops_nothing(store, reducer):
    reducer.drain()
    store.redis.set(store.keys.inbox, "oops")
    with pytest.raises(Unreachable, match="WRONGTYPE"):
        reducer.drain()
    reducer.feed(ledger("spawned"))
    assert stored(store)
    assert [alarm.code for alarm in open_alarms(store)] == ["inbox_unusable"]
    store.redis.delete(store.keys.inbox)
    post(store, kind="activity", dispatch_id="d2")
    reducer.run_until(lambda: stored(store, "d2"))
    assert not open_alarms(store)


def test_what_is_set_aside_is_bounded_but_all_counted(store, reducer):
    pipe = store.redis.pipeline()
    for _ in range(MOST_KEPT + 50):
        pipe.xadd(store.keys.inbox, {"data": "{"})
    pipe.execute()
    reducer.drain()
    assert (len(read_rejected(store)), read_counts(store).rejected) == (MOST_KEPT, MOST_KEPT + 50)


def test_an_event_that_the_rules_fail_on_is_set_aside_alone(store, reducer, monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    reducer.feed(ledger("spawned"), event("activity", 1))
    monkeypatch.setitem(dispatches._NOTES, "dispatch.joined", fail)
    reducer.feed(event("activity", 2), event("dispatch.joined", 3), event("activity", 4))
    assert stored(store).attempt.clocks.activity == 3
    assert ["ZeroDivisionError" in each.reason for each in read_rejected(store)] == [True]


def test_stored_state_that_cannot_be_read_stops_nothing(store, reducer):
    reducer.feed(ledger("completed"))
    store.redis.hset(journals.journal_keys(store.keys, journals.DISPATCHES, shard_of("d1"))[0], "d1", "{")
    assert stored(store) is None
    reducer.feed(ledger("spawned", 1, attempt=2))
    assert stored(store).state == "running"


def test_two_reducers_share_the_shards_and_one_takes_all_when_the_other_leaves(store, reducer):
    other = SteppedReducer(store)
    reducer.run_until(lambda: other.drain() or (len(set(owners(store))) == 2 and None not in owners(store)))
    other.close()
    assert listening(store).reducers == 1
    reducer.run_until(lambda: len(set(owners(store))) == 1)


def test_a_reducer_that_lost_its_shard_in_the_middle_of_a_batch_writes_nothing(store, reducer, monkeypatch):
    reducer.feed(ledger("spawned"))
    successor, save = SteppedReducer(store), journals.save_dispatches

    def stall(*args):
        monkeypatch.undo()
        shards.leave(store, reducer.name)
        successor.feed(ledger("completed", 2))
        save(*args)

    monkeypatch.setattr(journals, "save_dispatches", stall)
    reducer.feed(event("dispatch.progressed", 1))
    successor.close()
    assert stored(store).state == "completed"
    assert [each["state"] for each in changes(store)] == ["running", "progressed", "completed"]


@pytest.mark.parametrize(("owner", "method"), [(shards.ReducerConnection, "read_new"), (shards.Commit, "run")])
def test_a_dropped_reply_loses_nothing_and_repeats_nothing(store, reducer, monkeypatch, owner, method):
    reducer.feed(ledger("spawned"))
    post(store, kind="activity", dispatch_id="d1", ts=T0 + 1)
    streams.append(store, [event("dispatch.progressed", 0.5)])
    call, lost = getattr(owner, method), []

    def lose_reply(*args):
        result = call(*args)
        if len(lost) < 2 and (method == "run" or result):
            lost.append(result)
            raise redis.TimeoutError
        return result

    monkeypatch.setattr(owner, method, lose_reply)
    while len(lost) < 2:
        with pytest.raises(Unreachable):
            reducer.drain()
    reducer.drain()
    assert [each.kind for each in streams.LogReader(store, "d1").read()].count("activity") == 1
    assert stored(store).attempt.clocks.activity == 1
    assert [each["state"] for each in changes(store)] == ["running", "progressed"]


def test_a_redis_that_comes_back_empty_raises_an_alarm_and_gets_no_stale_memory(store, reducer):
    reducer.feed(ledger("spawned"), event("activity", 1), event("activity", 2))
    store.redis.flushall()
    reducer.feed(event("activity", 3))
    assert stored(store).attempt.clocks.activity == 1
    assert [(alarm.code, "empty" in alarm.message) for alarm in open_alarms(store)] == [("data_lost", True)]
    assert listening(store).gaps[0].start == 0
    assert store.redis.get(store.keys.format)


def test_a_failover_to_a_replica_that_was_behind_raises_an_alarm_and_folds_from_what_it_has(store, reducer):
    reducer.feed(ledger("spawned"), event("activity", 1))
    replica = {key: store.redis.dump(key) for key in store.redis.scan_iter()}
    reducer.feed(event("activity", 2), event("activity", 3))
    store.redis.flushall()
    for key, value in replica.items():
        store.redis.restore(key, 0, value)
    reducer.feed(event("activity", 4))
    assert stored(store).attempt.clocks.activity == 2
    assert [(alarm.code, "latest writes" in alarm.message) for alarm in open_alarms(store)] == [("data_lost", True)]


def test_a_full_redis_is_a_gap_in_which_folding_goes_on(store, reducer):
    reducer.drain()
    streams.append(store, [ledger("spawned")])
    store.redis.config_set("maxmemory", 1)
    reducer.run_until(lambda: listening(store).gaps[-1].cause == "Redis full")
    assert stored(store).state == "running"
    store.redis.config_set("maxmemory", 0)
    reducer.run_until(lambda: listening(store).gap_since is None)
    assert listening(store).gaps[-1].cause == "Redis full"
