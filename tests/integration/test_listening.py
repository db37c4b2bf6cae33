import pytest

from roundsman.store.keys import SHARDS, shard_of
from roundsman.store.log import shards, streams
from roundsman.store.log.listening import LAPSE, MOST_GAPS, listening, pause, resume
from tests.support.reducers import SteppedReducer, event, post
from tests.support.waiting import until


def pulse(store):
    shards.ReducerConnection(store).pulse("reducer", "group")


def logged_gaps(store):
    return [each.gap for each in streams.LogReader(store).read() if each.gap]


def test_with_no_pulse_yet_nobody_has_ever_listened(store):
    heard = listening(store)
    assert [(gap.start, gap.end) for gap in heard.gaps] == [(0, heard.now)]
    assert (heard.heard_until, heard.paused, heard.reducers) == ([heard.now] * SHARDS, False, 0)


def test_a_shard_is_heard_up_to_its_oldest_unread_entry_and_all_up_to_the_inboxs(store):
    streams.append(store, [event("activity")])
    (arrived,) = (each.received_at for each in streams.LogReader(store).read())
    heard = until(lambda: (state := listening(store)).now > arrived and state)
    assert heard.heard_until == [arrived if shard == shard_of("d1") else heard.now for shard in range(SHARDS)]

    posted = int(post(store, kind="activity", dispatch_id="d1").split(b"-")[0]) / 1000
    assert max(until(lambda: (state := listening(store)).now > posted and state).heard_until) == posted

    reducer = SteppedReducer(store)
    reducer.drain()
    reducer.close()
    assert min(listening(store).heard_until) > posted


def test_a_lapse_is_an_open_gap_until_the_next_pulse_records_it_in_the_log_too(store):
    reducer = SteppedReducer(store)
    reducer.drain()
    began = until(lambda: listening(store).gap_since)
    reducer.run_until(lambda: listening(store).gap_since is None)
    reducer.close()
    gap = next(gap for gap in listening(store).gaps if gap.start == began)
    assert gap.end - gap.start >= LAPSE - 0.001
    assert gap in logged_gaps(store)


def test_a_reducer_that_is_behind_does_not_pulse(store):
    pulse(store)
    until(lambda: pulse(store) or listening(store).gaps[-1].cause == "reducer behind")
    assert listening(store).gap_since is not None


def test_a_pause_is_a_gap_however_short(store):
    pulse(store)
    assert (pause(store), pause(store)) == (True, False)
    pulse(store)
    heard = listening(store)
    assert (heard.paused, heard.gaps[-1].cause, heard.gaps[-1].end) == (True, "paused", heard.now)
    assert (resume(store), resume(store)) == (True, False)
    reducer = SteppedReducer(store)
    shards.leave(store, "reducer")
    reducer.run_until(lambda: "paused" in [gap.cause for gap in logged_gaps(store)])
    reducer.close()
    assert not listening(store).paused


def test_too_many_gaps_merge_where_that_forgives_least(store):
    starts = [1000 * number for number in range(1, MOST_GAPS + 1)]
    starts[50] -= 980
    store.redis.rpush(store.keys.private("gaps"), *(f"{start} {start + 10} not listening" for start in starts))
    store.redis.hset(store.keys.private("listening"), "pulse", 10**6)
    pulse(store)
    gaps = [gap for gap in listening(store).gaps if gap.start <= 10**6]
    assert len(gaps) == MOST_GAPS
    assert (gaps[49].start, gaps[49].end) == pytest.approx((50_000, 50_030))
