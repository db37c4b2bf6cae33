from msgspec.structs import replace

from roundsman.core.events.records import Parent, Verdict
from roundsman.settings import Retention
from roundsman.store.fleet import fleet_state
from roundsman.store.fleet.history import read_history
from roundsman.store.keys import SHARDS, shard_of
from roundsman.store.log import streams
from roundsman.store.log.listening import listening
from roundsman.store.log.rejected import read_counts
from roundsman.store.supervisor.alarms import open_alarms
from tests.support.reducers import T0, changes, event, ledger, stored

BRIEF = {"events": 0.2, "ended": 0.2, "sessions": 0.2}


def keep(store, **retention):
    store.settings = replace(store.settings, retention=Retention(**retention))


def lifetimes(first, count):
    for number in range(first, first + count):
        ids = {"dispatch_id": f"d{number}", "session_id": f"s{number}"}
        yield ledger("spawned", 0, **ids, task=f"task{number}", parent=Parent(dispatch_id=f"p{number}"))
        yield event("tool.started", 1, **ids)
        yield ledger("completed", 2, **ids, task=None)


def items_held(store):
    """Everything but the gaps, of which a busy machine makes more or fewer."""
    sizes = {b"hash": "HLEN", b"zset": "ZCARD", b"set": "SCARD", b"stream": "XLEN"}
    kinds = {key: store.redis.type(key) for key in store.redis.scan_iter()}
    return sum(store.redis.execute_command(sizes[kind], key) for key, kind in kinds.items() if kind in sizes)


def test_redis_levels_off_under_steady_load(store, reducer):
    keep(store, **BRIEF, max_changes=50, max_history=5 * SHARDS)
    store.redis.xgroup_create(store.keys.changes, "never-reads", "0", mkstream=True)
    for wave in range(3):
        reducer.feed(*lifetimes(wave * 200, 200))
        # Changes, two entries for each row of history, and the reducer's own notes on each shard.
        reducer.run_until(lambda: items_held(store) <= 50 + 2 * 5 * SHARDS + 5 * SHARDS, "retention")
    assert len(changes(store)) == 50
    assert len(list(read_history(store))) == 5 * SHARDS
    assert read_counts(store).trimmed_unread == 0


def test_a_summary_outlives_its_dispatch_and_then_goes_too(store, reducer):
    keep(store, **BRIEF)
    verdict = Verdict(reason="loop", action="fail", at=T0 + 3, summary="")
    reducer.feed(
        ledger("queued", 0),
        ledger("spawned", 1),
        event("output.recorded", 2, outputs=2, memories=1),
        event("check.verdict", 3, verdict=verdict),
        ledger("failed", 4, detail="went in circles"),
    )
    reducer.run_until(lambda: stored(store) is None)
    (row,) = read_history(store)
    assert (row.task, row.state, row.failure_reason, row.verdicts) == ("t", "failed", "went in circles", ["loop"])
    assert (row.queued_at, row.started_at, row.ended_at, row.outputs, row.memories) == (T0, T0 + 1, T0 + 4, 2, 1)
    assert [len(list(read_history(store, T0 + a, T0 + b))) for a, b in [(-9, -1), (2, 3), (5, 9)]] == [0, 1, 0]
    keep(store, history=0.2)
    reducer.run_until(lambda: not list(read_history(store)))


def test_history_has_a_live_dispatch_once_though_it_ended_before(store, reducer):
    reducer.feed(ledger("failed"))
    reducer.feed(ledger("spawned", 1, attempt=2))
    assert [row.state for row in read_history(store)] == ["running"]


def test_silent_work_is_dropped_only_if_the_ledger_does_not_have_it(store, reducer):
    keep(store, **BRIEF)
    store.redis.hset(store.keys.private("ledger", "quiet"), "row", "{}")
    reducer.feed(ledger("spawned", 0, "quiet"))
    reducer.feed(event("dispatch.spawned", 0, "forgotten"))
    reducer.run_until(lambda: stored(store, "forgotten") is None)
    assert fleet_state.live_dispatch_ids(store) == ["quiet"]
    assert {row.dispatch_id for row in read_history(store)} == {"quiet", "forgotten"}


def test_events_that_wait_are_not_trimmed_for_their_age(store, reducer):
    keep(store, events=0.001)
    streams.append(store, [ledger("spawned")])
    reducer.run_until(lambda: store.redis.xlen(store.keys.events(shard_of("d1"))) == 0)
    assert stored(store).state == "running"


def test_what_is_trimmed_unread_is_counted_and_leaves_a_gap_and_an_alarm(store, reducer):
    reducer.feed(ledger("spawned"))
    keep(store, max_events=100 * SHARDS)
    streams.append(store, [event("activity", number) for number in range(1, 1001)])
    reducer.run_until(lambda: "events trimmed unread" in [gap.cause for gap in listening(store).gaps])
    lost = 1000 - stored(store).attempt.clocks.activity
    counts_exactly = "entries-added" in store.redis.xinfo_stream(store.keys.events(0))
    assert lost > 0
    assert read_counts(store).trimmed_unread == lost if counts_exactly else read_counts(store).trimmed_unread > 0
    assert [alarm.code for alarm in open_alarms(store)] == ["events_trimmed"]
