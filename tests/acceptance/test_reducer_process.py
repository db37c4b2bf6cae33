import json
import signal

import pytest

from roundsman.core.events.records import Event
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state
from roundsman.store.fleet.views import read_digest
from roundsman.store.keys import shard_of
from roundsman.store.log import streams
from roundsman.store.log.listening import listening
from roundsman.store.log.rejected import read_rejected
from roundsman.supervisor.reducer.rebuild import rebuild
from tests.support.reducers import (
    busy_fleet,
    changes,
    ledger,
    offline_digest,
    owners,
    post,
    start_reducer_process,
    stored,
    wait_until_folded,
)
from tests.support.servers import RedisServer
from tests.support.waiting import until


@pytest.fixture
def start():
    processes = []

    def start(store):
        processes.append(start_reducer_process(store.settings.redis_url))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def shared_by(store, reducers):
    return until(lambda: None not in owners(store) and len(set(owners(store))) == reducers, f"{reducers} owners")


def test_a_reducer_killed_in_a_backlog_loses_no_event_and_counts_none_twice(store, start):
    events = busy_fleet(200, 100)
    streams.append(store, events)
    first = start(store)
    until(lambda: fleet_state.count_sessions(store), "the first commit")
    first.kill()
    start(store)
    wait_until_folded(store)
    assert read_digest(store) == offline_digest(events)
    assert sorted(each["dispatch_id"] for each in changes(store, "state")) == sorted(f"d{n}" for n in range(200))


def test_while_a_reducer_lags_its_state_is_known_to_be_stale(store, start):
    reducer = start(store)
    until(lambda: listening(store).gap_since is None, "the first pulse")
    reducer.send_signal(signal.SIGSTOP)
    until(lambda: listening(store).gap_since, "an open gap")
    streams.append(store, [ledger("spawned")])
    sent = store.now()
    heard = until(lambda: (state := listening(store)).now > sent + 0.01 and state)
    assert heard.heard_until[shard_of("d1")] <= sent
    reducer.send_signal(signal.SIGCONT)
    until(lambda: stored(store) and listening(store).gap_since is None, "the reducer to catch up")
    assert any(gap.start < sent < gap.end for gap in listening(store).gaps)


def test_a_frozen_reducers_shards_are_taken_over_and_it_spoils_nothing_on_waking(store, start):
    frozen, _ = start(store), start(store)
    shared_by(store, 2)
    events = busy_fleet(40, 6)
    streams.append(store, events[:80])
    wait_until_folded(store)
    frozen.send_signal(signal.SIGSTOP)
    streams.append(store, events[80:160])
    wait_until_folded(store)
    frozen.send_signal(signal.SIGCONT)
    shared_by(store, 2)
    streams.append(store, events[160:])
    rebuild(store)
    wait_until_folded(store)
    assert read_digest(store) == offline_digest(events)
    assert len(changes(store, "state")) == 40


def test_a_reducer_that_is_told_to_stop_gives_its_shards_up(store, start):
    reducer = start(store)
    shared_by(store, 1)
    reducer.terminate()
    assert reducer.wait() == 0
    assert store.redis.zcard(store.keys.private("reducers")) == 0


def test_a_reducer_outlives_a_restart_of_redis(tmp_path, start):
    server = RedisServer(tmp_path, durable=True).start()
    store = Store(Settings(redis_url=server.url))
    try:
        start(store)
        streams.append(store, [ledger("spawned")])
        until(lambda: stored(store) and listening(store).gap_since is None)
        store.close()
        server.kill()
        server.start()
        streams.append(store, [ledger("completed", 1)])
        until(lambda: stored(store).ended, "the reducer to come back")
        assert [each.get("state") for each in changes(store)] == ["running", "completed"]
    finally:
        store.close()
        server.kill()


def test_bad_entries_in_any_stream_are_set_aside_with_their_reasons_and_the_rest_move_on(store, start):
    good = {"event_id": "e", "ts": 1, "kind": "activity", "dispatch_id": "d1"}
    bad = [
        {"data": "not json, password=hunter2"},
        {"data": b"\xff\xfe"},
        {"other": "field"},
        {"data": json.dumps(good | {"v": 2})},
        {"data": json.dumps(good | {"ts": "yesterday"})},
        {"data": json.dumps(good | {"ts": 1e300})},
        {"data": json.dumps(good | {"detail": "x" * 5_000_000})},
        {"data": "[" * 100_000},
    ]
    for stream in (store.keys.inbox, store.keys.events(shard_of("d1"))):
        for fields in bad:
            store.redis.xadd(stream, fields)
    streams.append(store, [Event(event_id="odd", ts=1, kind="no.such.kind", dispatch_id="d2")])
    post(store, kind="dispatch.spawned", dispatch_id="d1")
    reducer = start(store)
    until(lambda: stored(store))
    wait_until_folded(store)
    reasons = [each.reason for each in read_rejected(store)]
    assert len(reasons) == 2 * len(bad) + 1
    assert sum("MiB" in reason for reason in reasons) == sum("version" in reason for reason in reasons) == 2
    assert "hunter2" not in "".join(reasons)
    assert (reducer.poll(), stored(store, "d2"), store.redis.xlen(store.keys.inbox)) == (None, None, 0)
