"""Reads the beat schedule of the user's Celery app."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from celery import Celery, schedules

from roundsman.cli.health.files import Note
from roundsman.core.health.rows import Schedule
from roundsman.core.health.timetables import check_cron
from roundsman.core.rules.policy import Declared, Rulebook
from roundsman.errors import BadInput


def read_beat(app: Celery, rulebook: Rulebook | None, note: Note) -> list[Schedule]:
    """With a `rulebook`, tasks that are not supervised are left out: our history could never show them running."""
    entries = []
    for key, entry in (app.conf.beat_schedule or {}).items():
        try:
            schedule = _schedule(entry, app)
            if rulebook is not None and _is_off(schedule.task, app, rulebook):
                raise BadInput('its task has mode = "off", and so no history')
            entries.append(schedule)
        except BadInput as error:
            note(f"The beat entry {key!r} was not judged: {error}.")
    if not app.conf.beat_schedule:
        note("The app's beat_schedule is empty. If beat reads a database, export it for --schedules.")
    return entries


def _is_off(task: str, app: Celery, rulebook: Rulebook) -> bool:
    options = getattr(app.tasks.get(task), "roundsman", None)
    own = {"mode": options["mode"]} if isinstance(options, Mapping) and "mode" in options else {}
    return rulebook.policy(task, Declared(task=own)).mode == "off"


def _schedule(entry: Any, app: Celery) -> Schedule:
    if not isinstance(entry, Mapping) or not isinstance(task := entry.get("task"), str):
        raise BadInput("it names no task")
    when = entry.get("schedule")
    if isinstance(when, schedules.crontab):
        # A crontab with a clock of its own follows that clock's zone.
        zone = (when.nowfun().tzinfo if when.nowfun else None) or app.timezone
        schedule = Schedule(task=task, cron=_expression(when), zone=zone, of_beat=True)
        check_cron(schedule)
        return schedule
    if isinstance(when, schedules.schedule):
        when = when.run_every
    if isinstance(when, timedelta):
        when = when.total_seconds()
    if not isinstance(when, int | float):
        raise BadInput(f"its schedule is a {type(when).__name__}, and only intervals and crontabs are understood")
    if not when > 0:
        raise BadInput("its interval is not above zero")
    return Schedule(task=task, interval=float(when))


def _expression(crontab: schedules.crontab) -> str:
    """From the values that Celery parsed, since its syntax is not quite cron's."""
    fields = (
        (crontab.minute, 60),
        (crontab.hour, 24),
        (crontab.day_of_month, 31),
        (crontab.month_of_year, 12),
        (crontab.day_of_week, 7),
    )
    return " ".join("*" if len(values) == size else ",".join(map(str, sorted(values))) for values, size in fields)
