import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from roundsman.core.events.records import Event, Kind, Metrics
from roundsman.core.health.rows import Schedule
from roundsman.core.state.history import Summary
from roundsman.store.fleet import history
from roundsman.store.log import streams
from roundsman.supervisor.monitoring.health import report_from_history
from roundsman.supervisor.reducer.process import Reducer
from tests.support.health import HOUR, codes
from tests.support.waiting import until

DAY = 24 * HOUR
APP = """
from celery import Celery

app = Celery(broker="memory://")
app.conf.beat_schedule = {name: {"task": name, "schedule": 3600} for name in ("scout", "digest")}
"""


@pytest.fixture
def remember(store):
    def keep(hours_ago, state="completed", *, task="scout", started=True, **fields):
        at = store.now() - hours_ago * HOUR
        row = Summary(f"{task} {hours_ago}", task, state, at, at if started else None, at + 60, **fields)
        history.keep(SimpleNamespace(store=store, pipe=store.redis), 0, [(at + 60, row)])

    return keep


@pytest.fixture
def happen(store):
    """Puts each dispatch's events through the reducer."""
    reducer = Reducer(lambda: store.settings)

    def fold(**dispatches):
        now = store.now()
        events = [
            Event(event_id=f"{name} {number}", ts=now - hours_ago * HOUR, kind=kind, dispatch_id=name, **fields)
            for name, story in dispatches.items()
            for number, (hours_ago, kind, fields) in enumerate(story)
        ]
        streams.append(store, events)

        def folded():
            reducer.step(0.05)
            return {row.dispatch_id for row in history.read_history(store)} >= dispatches.keys()

        until(folded)

    yield fold
    reducer.close()


def tasks(store, *schedules, window=DAY):
    return {task.name: task for task in report_from_history(store, window=window, schedules=schedules).tasks}


def test_events_become_the_report_and_work_older_than_the_window_shows_while_it_lasts(store, happen):
    scout = {"task": "scout"}
    happen(
        good=[
            (2, "dispatch.spawned", scout),
            (1.9, Kind.RECORDED, {"outputs": 1, "memories": 2, "metrics": Metrics(cost_usd=0.25)}),
            (1.75, "dispatch.completed", {}),
        ],
        cut_off=[(1, "dispatch.spawned", scout), (0.99, "dispatch.failed", {"outcome": "timeout"})],
        hung=[(30, "dispatch.spawned", scout)],
    )
    task = tasks(store)["scout"]
    assert (task.runs, task.running, task.success_rate, task.report_rate) == (3, 1, 0.5, 0.5)
    assert (task.memories, task.cost_usd, codes(task)) == (2, 0.25, ["timeouts"])


def test_dispatches_that_wait_in_a_queue_are_not_runs_that_started(store, happen, remember):
    remember(5)
    happen(one=[(0.1, "dispatch.queued", {"task": "scout"})], two=[(0.1, "dispatch.queued", {"task": "digest"})])
    found = tasks(store, Schedule(task="scout", interval=HOUR), Schedule(task="digest", interval=HOUR))
    assert codes(found["scout"]) == ["dispatching_not_running"]
    assert codes(found["digest"]) == ["never_ran", "none_settled"]


def test_verdicts_and_requeues_are_summed_and_a_nameless_dispatch_is_listed(store, remember):
    remember(1, task=None, verdicts=["lost", "lost"], requeues=2)
    task = tasks(store)["(unnamed)"]
    assert (task.verdicts, task.requeues, task.memories) == ({"lost": 2}, 2, None)


def test_history_from_before_the_window_tells_stale_from_never_ran(store, remember):
    remember(90)
    remember(50)
    remember(40, "cancelled", started=False)
    remember(50, task="retired")
    found = tasks(store, Schedule(task="scout", interval=20 * HOUR), Schedule(task="digest", interval=HOUR))
    assert {name: codes(task) for name, task in found.items()} == {"scout": ["stale"], "digest": ["never_ran"]}
    assert found["scout"].runs == 0


def test_a_window_longer_than_history_is_kept_says_so(store):
    (note,) = report_from_history(store, window=90 * DAY).notes
    assert "only 30d" in note


def test_the_command_joins_history_with_the_beat_schedule(redis_server, remember, tmp_path, monkeypatch):
    for hours_ago in (2.5, 1.5, 0.5):
        remember(hours_ago)
    (tmp_path / "proj.py").write_text(APP)
    monkeypatch.setenv("ROUNDSMAN_REDIS_URL", redis_server.url)
    command = [sys.executable, "-m", "roundsman", "health", "-A", "proj", "--json"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    digest, scout = report["tasks"]
    assert (report["window_seconds"], scout["adherence"], scout["flags"]) == (DAY, 1, [])
    assert digest["flags"][0]["code"] == "never_ran"
