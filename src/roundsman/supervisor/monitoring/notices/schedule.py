"""Sends the report to the notice targets, when `report` in `[notices]` says so."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim

from roundsman.core.health.rows import Schedule
from roundsman.core.views import report as reports
from roundsman.core.views.base import moment
from roundsman.core.views.wording import printable_line
from roundsman.errors import BadInput, SettingsError
from roundsman.settings import Notices
from roundsman.store.supervisor import notices
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.health import read_schedule
from roundsman.supervisor.monitoring.notices.relay import Queued
from roundsman.supervisor.monitoring.notices.targets import Notice, targets_of
from roundsman.supervisor.monitoring.report import read_report

_LONGEST_PAUSE = 10.0
_LONGEST_LINE = 300


def schedule_of(settings: Notices) -> Schedule | None:
    try:
        zone = ZoneInfo(settings.timezone) if settings.report else None
        return msgspec.structs.replace(read_schedule("report", settings.report), zone=zone) if settings.report else None
    except BadInput as error:
        raise SettingsError(f"report in [notices]: {error}") from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise SettingsError(
            f'timezone in [notices]: {settings.timezone!r:.60} is none; write one like "Europe/Berlin"'
        ) from None


def send_report_when_due(context: Context) -> float:
    """Each report covers the time since the last, so one that is sent late leaves nothing out."""
    store, settings = context.store, context.settings()
    if (schedule := schedule_of(settings.notices)) is None:
        return _LONGEST_PAUSE
    last, now = notices.last_report_at(store), store.now()
    if schedule.cron:
        due = next(CronSim(schedule.cron, datetime.fromtimestamp(last, schedule.zone))).timestamp()
    else:
        due = last + (schedule.interval or 0.0)
    if due > now:
        return min(due - now, _LONGEST_PAUSE)
    report = read_report(store, last)
    title, *rest = (printable_line(line.text)[:_LONGEST_LINE] for line in reports.lines(report))
    notice = Notice(
        id=f"report-{last:.3f}",
        kind="report",
        ts=moment(now),
        namespace=settings.namespace,
        code="report",
        subject="fleet",
        dispatch_id=None,
        title=f"[{settings.namespace}] {title}",
        message="\n".join(rest),
    )
    queued = msgspec.json.encode(Queued(now, notice))
    notices.queue_report(
        store, last, report.now.timestamp(), [(each.key, queued) for each in targets_of(settings.notices)]
    )
    return 0.0
