"""Where only its result follows from a body, the ledger stores it. Nobody who reads it may be able to tell."""

import json

import pytest
import redis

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
