"""Where only its result follows from a body, the ledger stores it. Nobody who reads it may be able to tell."""

import json

import pytest
import redis

from roundsman.store.ledger.rows import read_rows
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("database", "conf"), [(0, {}), (1, {"result_extended": True, "result_expires": None})], ids=["usual", "other"]
)
def test_the_result_is_stored_and_published_as_celery_would(own_fleet, database, conf):
    fleet = own_fleet(backend_url=lambda server: server.url.replace("/0", f"/{database}"))
    seen = []
    with redis.Redis.from_url(fleet.site.backend_url) as backend, backend.pubsub() as listener:
        listener.subscribe(key := "celery-task-meta-short")
        for start in (fleet.bare_node, fleet.node):
            node = start("solo", 1, **conf)
            backend.config_resetstat()
            fleet.task("next_step", "é").apply_async(task_id="short")
            published = until(lambda: listener.get_message(True, 1), "the result to be published")["data"]
            transactions = backend.info("commandstats").get("cmdstat_setex", {}).get("calls", 0)
            assert published == backend.get(key)
            meta = json.loads(published)
            meta |= {"date_done": bool(meta["date_done"]), "worker": meta.get("worker", node.name) == node.name}
            seen.append((meta, round(backend.ttl(key) / 100), transactions))
            backend.delete(key)
            node.kill()

    (bare, bare_lifetime, _), (installed, lifetime, by_celery) = seen
    assert (installed, lifetime, by_celery) == (bare, bare_lifetime, 0)
    assert not fleet.site.store.redis.exists(fleet.site.store.keys.private("ledger", "short"))


def test_on_a_nearly_full_redis_short_tasks_leave_nothing_and_a_hang_is_still_recovered(own_fleet):
    fleet = own_fleet()
    server = fleet.site.redis.client
    fleet.site.up()
    node = fleet.node()
    server.config_set("maxmemory", most := 150_000_000)
    while server.info("memory")["used_memory"] < 0.92 * most:
        server.rpush("the fleet's own", *["x" * 100_000] * 10)
    until(lambda: fleet.alarms("memory_low"), "the alarm")

    short = [fleet.send("notes", number) for number in range(30)]
    assert [fleet.result(each) for each in short] == list(range(30))
    assert fleet.result(fleet.send("hangs")) == [{"page": 7}, 2]
    # A heartbeat may have met one or two as they ran.
    assert sum(bool(fleet.view(each)) for each in short) < 10
    assert "nearly full" in node.output()
    assert "errorstat_OOM" not in server.info("errorstats")


def test_a_backlog_runs_in_order_around_bad_messages(own_fleet):
    fleet = own_fleet()
    options = {"ignore_result": True}
    for number in range(300):
        fleet.task("notes_off" if number % 20 == 7 else "notes", number).apply_async(**options)
        if number % 50 == 25:
            fleet.task("notes", "never").apply_async(headers={"expires": "no date"}, **options)
    node = fleet.node("prefork", 1, worker_prefetch_multiplier=8)

    fleet.noted("ran", count=300)
    assert [note["value"] for note in fleet.notes("ran")] == list(range(300))
    assert node.output().count("Received invalid task message") == 6


def test_messages_that_wait_for_a_slot_reach_the_ledger_in_one_call(fleet):
    # How many gather within the usual few milliseconds depends on the machine.
    fleet.node("prefork", 1, env={"FLEET_BATCH_WAIT": "3600"}, worker_prefetch_multiplier=9)
    fleet.noted("started", fleet.send("gated"))
    batch = [fleet.send("notes", number) for number in range(3)]
    until(lambda: not fleet.site.redis.client.llen(fleet.queue), "the node to take them")
    assert read_rows(fleet.site.store, [each.id for each in batch]) == {}

    batch.append(fleet.send("notes", 3))
    fleet.received(*batch)
    assert len({row.opened for row in read_rows(fleet.site.store, [each.id for each in batch]).values()}) == 1
    fleet.open()
    assert [fleet.result(each) for each in batch] == [0, 1, 2, 3]
