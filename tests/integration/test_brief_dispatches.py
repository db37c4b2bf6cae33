"""A dispatch that is over before it is announced is stored in a way of its own, and must read like any other."""

import pytest
from msgspec.structs import replace

from roundsman.core.events.records import Event
from roundsman.settings import Retention
from roundsman.store.fleet import briefs, fleet_state
from roundsman.store.fleet.heard import heard_since
from roundsman.store.fleet.history import read_history
from roundsman.store.fleet.views import read_digest
from roundsman.store.keys import SHARDS, shard_of
from roundsman.store.ledger import claims
from roundsman.store.ledger.rows import read_row
from roundsman.store.log import streams
from roundsman.supervisor.reducer.rebuild import rebuild
from tests.support.deliveries import delivery_of, run_through
from tests.support.reducers import changes, offline_digest, stored


def told_of(store, dispatch_id):
    return [
        {name: value for name, value in change.items() if name not in ("ts", "dispatch_id")}
        for change in changes(store)
        if change["dispatch_id"] == dispatch_id
    ]


def agrees_with_the_log(store):
    return read_digest(store) == offline_digest(streams.LogReader(store).read())


def test_it_tells_and_shows_the_same_as_one_that_was_announced(store, reducer, client):
    run_through(store, "brief", parent="parent")
    run_through(store, "announced", parent="parent", announced=True)
    reducer.drain()

    assert briefs.count(store) == 1
    assert [change["state"] for change in told_of(store, "brief")] == ["queued", "running", "completed"]
    assert told_of(store, "brief") == told_of(store, "announced")
    one, other = (client.dispatch(each) for each in ("brief", "announced"))
    assert all(getattr(one, name) == getattr(other, name) for name in ("state", "task", "attempt", "runtime", "node"))
    assert fleet_state.children_of(store, "parent") == ["announced", "brief"]
    assert sorted(heard_since(store, "ended", [0.0] * SHARDS)) == ["announced", "brief"]
    assert sorted(fleet_state.ended_dispatch_ids(store)) == ["announced", "brief"]
    assert agrees_with_the_log(store)


@pytest.mark.parametrize("announced", [False, True])
def test_its_row_goes_and_its_copy_is_still_refused_and_shown(store, reducer, announced):
    first = run_through(store, "d1", announced=announced)
    reducer.drain()
    assert not store.redis.exists(store.keys.private("ledger", "d1"))

    copy = replace(first, token="another")
    assert claims.receive(store, copy, b"message").decision == "refuse"
    assert claims.claim(store, copy).decision == "refuse"
    assert not claims.commit(store, copy, "failed", b"")
    assert claims.leave(store, first, "completed")
    reducer.drain()
    assert (stored(store).state, len(stored(store).drops)) == ("completed", 2)
    assert fleet_state.count_by_state(store)["completed"] == 1
    assert agrees_with_the_log(store)


def test_its_id_can_be_used_again(store, reducer):
    run_through(store, "d1")
    reducer.drain()
    again = delivery_of("d1", "second token", "second tag", use="second")
    assert claims.receive(store, again, b"message").decision == "run"
    reducer.drain()

    assert {state: count for state, count in fleet_state.count_by_state(store).items() if count} == {"queued": 1}
    assert not read_row(store, "d1").owns_result


def test_a_report_that_comes_after_it_takes_its_place_in_time(store, reducer):
    run_through(store, "d1")
    reducer.drain()
    before = stored(store).first_at - 1
    reducer.feed(Event(event_id="late", ts=before, kind="output.recorded", dispatch_id="d1", outputs=2))

    assert (stored(store).state, stored(store).outputs, briefs.count(store)) == ("completed", 2, 0)
    assert [change["state"] for change in changes(store, "state")] == ["queued", "running", "completed"]
    assert [row.outputs for row in read_history(store)] == [2]
    assert agrees_with_the_log(store)


def test_one_that_lasts_is_announced_with_its_true_times_and_probed(store, reducer):
    run_through(store, "d1", ending=None)
    row = read_row(store, "d1")
    assert not store.redis.exists(store.keys.events(shard_of("d1")))

    reducer.run_until(lambda: stored(store))
    attempt = stored(store).attempt
    assert (attempt.state, attempt.queued_at, attempt.started_at) == ("running", row.opened, row.entered)
    assert attempt.running_since == pytest.approx(row.entered, abs=0.1)
    assert store.redis.zscore(store.keys.private("due", "probe"), "d1") == pytest.approx(row.opened + 30, abs=0.01)


@pytest.mark.parametrize("task", [None, "t1"])
def test_pages_and_counts_take_in_both_kinds(store, reducer, client, task):
    for number in range(150):
        run_through(store, f"d{number}", task=f"t{number % 2}", announced=number % 5 == 0)
    reducer.drain()

    listed, after = [], None
    while (page := fleet_state.page_of_ids(store, ["completed"], task, 7, after))[0]:
        listed += page[0]
        if (after := page[1]) is None:
            break
    assert sorted(listed) == sorted(f"d{number}" for number in range(150) if not task or number % 2)
    assert listed == fleet_state.page_of_ids(store, ["completed"], task, 500)[0]
    assert client.counts(task=task)["completed"] == len(listed)


def test_a_rebuild_keeps_it_and_restores_it(store, reducer):
    for number in range(20):
        run_through(store, f"d{number}", parent="parent")
    reducer.drain()
    digest = read_digest(store)

    assert rebuild(store).dispatches == 20
    assert (read_digest(store), briefs.count(store), len(fleet_state.children_of(store, "parent"))) == (digest, 20, 20)
    store.redis.delete(*store.redis.keys("*briefs*"))
    assert rebuild(store).dispatches == 20
    assert read_digest(store) == digest


def test_its_summary_outlives_it(store, reducer):
    store.settings = replace(store.settings, retention=Retention(ended=0.2))
    run_through(store, "d1", parent="parent")
    reducer.drain()
    before = list(read_history(store))

    reducer.run_until(lambda: stored(store) is None)
    assert list(read_history(store)) == before != []
    assert (briefs.count(store, "t"), fleet_state.children_of(store, "parent")) == (0, [])
