import pytest

from roundsman.errors import RoundsmanError
from roundsman.store.fleet import fleet_state, relatives
from roundsman.store.fleet.views import read_digest
from roundsman.store.keys import shard_of
from roundsman.store.log import shards, streams
from roundsman.supervisor.reducer.rebuild import rebuild
from tests.support.reducers import SteppedReducer, busy_fleet, changes, event, ledger, offline_digest, stored

EVENTS = [*busy_fleet(20, 3), ledger("completed", 9, "d3"), ledger("failed", 9, "d4")]


@pytest.fixture
def reducer(store):
    reducer = SteppedReducer(store)
    reducer.feed(*EVENTS)
    yield reducer
    reducer.close()


def test_all_is_restored_from_the_streams_alone_and_nothing_is_told_again(store, reducer):
    told, counts = changes(store), fleet_state.count_by_state(store)
    store.redis.delete(*(key for key in store.redis.scan_iter() if store.redis.type(key) != b"stream"))
    done = rebuild(store)
    assert (done.dispatches, done.sessions, done.kept) == (20, 20, 0)
    assert (read_digest(store), fleet_state.count_by_state(store)) == (offline_digest(EVENTS), counts)
    reducer.feed(ledger("completed", 10))
    reducer.run_until(lambda: stored(store).ended)
    assert [each["state"] for each in changes(store, "state")[len(told) :]] == ["completed"]


def test_wrong_state_and_wrong_indexes_are_put_right(store, reducer):
    counts = fleet_state.count_by_state(store)
    store.redis.hset(fleet_state.states_key(store.keys, "dispatches", shard_of("d1")), "d1", "{")
    store.redis.hset(fleet_state.states_key(store.keys, "dispatches", shard_of("ghost")), "ghost", "{")
    store.redis.zadd(fleet_state.index_key(store.keys, "queued"), {fleet_state.index_entry(1, "d2"): 0})
    store.redis.zadd(fleet_state.heard_key(store.keys, "live", shard_of("d3")), {"d3": store.now()})
    store.redis.sadd(relatives.key(store.keys, "d1"), "d2")
    rebuild(store)
    assert (read_digest(store), fleet_state.count_by_state(store)) == (offline_digest(EVENTS), counts)
    assert (fleet_state.children_of(store, "d1"), len(fleet_state.live_dispatch_ids(store))) == ([], 18)
    assert not store.redis.hexists(fleet_state.states_key(store.keys, "dispatches", shard_of("ghost")), "ghost")


@pytest.mark.parametrize("left", [0, 1])
def test_a_live_dispatch_whose_first_events_were_trimmed_is_not_forgotten(store, reducer, left):
    store.redis.xtrim(store.keys.events(shard_of("d1")), maxlen=left, approximate=False)
    assert rebuild(store).kept > 0
    assert read_digest(store) == offline_digest(EVENTS)


def test_what_the_reducer_has_not_read_is_left_for_it_to_fold_and_tell_once(store, reducer):
    later = [ledger("completed", 10), event("activity", 0.5, "d2"), EVENTS[0]]
    streams.append(store, later)
    rebuild(store)
    reducer.run_until(lambda: read_digest(store) == offline_digest(EVENTS + later))
    assert [each["state"] for each in changes(store, "state") if each["dispatch_id"] == "d1"] == [
        "running",
        "completed",
    ]


def test_a_second_rebuild_at_once_is_refused_in_one_line(store):
    shards.hold(store, 0, "the-first", 60)
    with pytest.raises(RoundsmanError, match="another rebuild is running"):
        rebuild(store)
