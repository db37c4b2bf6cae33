"""A result backend of any kind that is away for a moment costs no task its answer."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.servers import RedisServer
from tests.support.waiting import until

WAITING = "waits for the broker or the result backend"


@pytest.mark.parametrize("kind", ["sqlalchemy", "django"])
def test_a_success_waits_for_a_database(fleet, kind):
    path = fleet.folder / "results.db"
    if kind == "django":
        env, app = {"FLEET_BACKEND": "django-db", "FLEET_DATABASE": str(path)}, "tests.support.django_app"
        query = "select status from django_celery_results_taskresult where task_id = ?"
    else:
        env, app = {"FLEET_BACKEND": f"db+sqlite:///{path}?timeout=0.1"}, "tests.support.tasks"
        query = "select status from celery_taskmeta where task_id = ?"
    node = fleet.node(app=app, env=env, task_track_started=True)
    sent = fleet.send("waits")
    fleet.noted("started")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("begin exclusive")
        fleet.open()
        until(lambda: WAITING in node.output())
        database.execute("rollback")
        fleet.ended(sent)

        assert database.execute(query, [sent.id]).fetchall() == [("SUCCESS",)]


def test_a_step_that_cannot_be_marked_as_started_waits_and_runs(own_fleet, tmp_path):
    backend = RedisServer(tmp_path, durable=True).start()
    try:
        fleet = own_fleet(backend_url=backend.url)
        node = fleet.node(slots=1, task_track_started=True, worker_prefetch_multiplier=4)
        ahead = fleet.task("waits").apply_async(ignore_result=True)
        fleet.noted("started", ahead)
        sent = (fleet.task("notes", 1) | fleet.task("next_step")).apply_async()
        backend.kill()
        fleet.open()
        until(lambda: WAITING in node.output())
        backend.start()

        assert fleet.result(sent) == ["next", 1]
        assert len(fleet.notes("ran")) == 1
    finally:
        backend.kill()
