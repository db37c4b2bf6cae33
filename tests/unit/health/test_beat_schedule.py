import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import BaseSchedule, crontab, schedule

from roundsman.cli.fleet_app import load_app
from roundsman.cli.health.beat import read_beat
from roundsman.core.rules.policy import Rulebook
from roundsman.errors import BadInput
from tests.support.health import judged, run_at

APP = """
from celery import Celery

print("loading")
app = Celery(broker="memory://")

@app.on_after_finalize.connect
def add_entries(sender, **_):
    sender.add_periodic_task(60, sender.signature("late"))
"""


def beat(*whens, rulebook=None, zone="Asia/Tokyo"):
    app = Celery(broker="memory://", set_as_current=False)
    app.conf.timezone = zone
    app.conf.beat_schedule = {f"entry {n}": {"task": "scout", "schedule": when} for n, when in enumerate(whens)}
    notes = []
    return SimpleNamespace(schedules=read_beat(app, rulebook, notes.append), notes=notes)


def test_seconds_timedeltas_and_schedule_objects_are_intervals():
    found = beat(30, 0.5, timedelta(hours=1), schedule(timedelta(days=2)))
    assert [entry.interval for entry in found.schedules] == [30, 0.5, 3600, 172800]


def test_a_crontab_with_a_clock_of_its_own_keeps_that_zone():
    lima = ZoneInfo("America/Lima")
    found = beat(crontab(), crontab(nowfun=lambda: datetime.now(lima)))
    assert [entry.zone for entry in found.schedules] == [ZoneInfo("Asia/Tokyo"), lima]


@pytest.mark.parametrize(
    "fields",
    [
        {"minute": 30, "hour": 7, "day_of_week": "fri-mon"},
        {"minute": 0, "hour": 9, "day_of_month": "1-7", "day_of_week": "mon"},
        {"minute": "*/20", "hour": "22-2", "day_of_month": "*/10", "month_of_year": "*/2"},
    ],
)
def test_runs_at_the_times_celery_itself_picks_keep_every_slot(fields):
    app = Celery(broker="memory://", set_as_current=False)
    app.conf.timezone = "Asia/Tokyo"
    moments = [datetime(2026, 1, 1, tzinfo=UTC).astimezone(app.timezone)]
    when = crontab(**fields, app=app, nowfun=lambda: moments[-1])
    for _ in range(20):
        moments.append(moments[-1] + when.remaining_estimate(moments[-1]))
    runs = [run_at(moment) for moment in moments[1:]]
    (entry,) = beat(crontab(**fields)).schedules

    assert judged(runs, entry, now=moments[-1]).adherence == 1
    assert judged(runs[:5] + runs[6:], entry, now=moments[-1]).adherence == 19 / 20


def test_entries_that_cannot_be_judged_are_named_and_the_rest_kept():
    found = beat(BaseSchedule(), "hourly", 0, 60)
    assert [entry.interval for entry in found.schedules] == [60]
    assert [note.split("'")[1] for note in found.notes] == ["entry 0", "entry 1", "entry 2"]


def test_an_unsupervised_task_is_not_expected_in_our_history():
    found = beat(60, rulebook=Rulebook(tasks={"sc*": {"mode": "off"}}))
    assert found.schedules == []
    assert 'mode = "off"' in found.notes[0]


@pytest.mark.parametrize(
    ("name", "cause"), [("no_such_project", "No module named"), ("json:loads", "not a Celery app")]
)
def test_an_app_that_cannot_be_loaded_is_explained(name, cause):
    with pytest.raises(BadInput, match=cause):
        load_app(name)


def test_the_app_is_loaded_as_beat_would_and_its_prints_stay_out_of_the_json(tmp_path):
    (tmp_path / "proj.py").write_text(APP)
    command = [sys.executable, "-m", "roundsman", "health", "-A", "proj", "--runs", "-", "--json"]
    result = subprocess.run(command, cwd=tmp_path, input="[]", capture_output=True, text=True, check=True)
    (task,) = json.loads(result.stdout)["tasks"]
    assert (task["name"], task["flags"][0]["code"]) == ("late", "never_ran")
