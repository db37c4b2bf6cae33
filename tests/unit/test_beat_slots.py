"""In the nights when the clocks change, a schedule's slots are those at which Celery beat really sends."""

from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import crontab

from roundsman.core.health.rows import Schedule
from roundsman.core.health.timetables import _slots

ZONE = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize("evening", [datetime(2026, 3, 28, 22, tzinfo=UTC), datetime(2026, 10, 24, 21, tzinfo=UTC)])
@pytest.mark.parametrize("cron", ["30 2", "0 *", "*/30 *", "30 1,2,3", "0 3", "15 */2", "*/20 2"])
def test_the_slots_are_beats(evening, cron):
    with Celery(set_as_current=False) as app:
        app.conf.timezone = ZONE.key
        now, sent, morning = evening, [evening], evening + timedelta(hours=6)
        beat = crontab(*cron.split(), app=app, nowfun=lambda: now.astimezone(ZONE))
        while (now := now + timedelta(minutes=5)) <= morning:
            sent += [now] * beat.is_due(sent[-1].astimezone(ZONE)).is_due

    slots = _slots(Schedule(task="nightly", cron=f"{cron} * * *", zone=ZONE, of_beat=True), evening.timestamp())

    assert list(takewhile(lambda slot: slot <= morning.timestamp(), slots)) == [each.timestamp() for each in sent[1:]]
