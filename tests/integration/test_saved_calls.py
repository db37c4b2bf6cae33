"""Finished calls in the ledger: who may save them, when Redis has room, and how long they stay."""

import msgspec
import pytest

from roundsman.node.task.saved_calls import MOST_CALLS
from roundsman.store.ledger import claims, saved_calls
from tests.support.deliveries import run_through


@pytest.fixture
def running(store):
    return run_through(store, "d1", None)


def test_only_the_owner_saves_and_an_empty_value_removes(store, running):
    assert saved_calls.save(store, running, {"a": b"1", "b": b"2"}) == "saved"
    assert saved_calls.save(store, running, {"a": b"", "c": b"3"}) == "saved"
    assert saved_calls.save(store, msgspec.structs.replace(running, token="other"), {"d": b"4"}) == "fenced"
    assert saved_calls.read(store, running.id) == {"b": b"2", "c": b"3"}


def test_a_nearly_full_redis_takes_removals_but_no_more_calls(store, running):
    saved_calls.save(store, running, {"a": b"1"})
    store.redis.config_set("maxmemory", int(store.redis.info("memory")["used_memory"] * 1.08))
    store.redis.delete(store.keys.private("room"))

    assert saved_calls.save(store, running, {"a": b"", "b": b"2" * 20_000}) == "no_room"
    assert saved_calls.read(store, running.id) == {}


@pytest.mark.parametrize(("how", "kept"), [("completed", 0), ("failed", MOST_CALLS)])
def test_as_many_as_may_be_saved_go_at_completion_and_count_against_the_budget_otherwise(how, kept, store, running):
    saved_calls.save(store, running, {str(number): b"0123456789" for number in range(MOST_CALLS)})
    # With a second mark the row outlives its completion, and so its calls must be removed one by one.
    store.redis.hset(store.keys.private("ledger", running.id), "mark:another", "1 0")
    claims.leave(store, running, how)

    assert len(saved_calls.read(store, running.id)) == kept
    assert int(store.redis.get(store.keys.private("large", "bytes")) or 0) >= 10 * kept
    assert store.redis.ttl(store.keys.private("ledger", running.id)) > 0
