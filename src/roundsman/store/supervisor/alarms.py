"""Alarms: what needs a person. One stays open, and is not raised again, until it is cleared or has lapsed."""

from collections.abc import Collection
from uuid import uuid4

import msgspec

from roundsman.core.events.records import VERSION, Alarm, Event, Kind, Record
from roundsman.core.events.redaction import redact
from roundsman.core.times import format_time
from roundsman.store.connection import Store
from roundsman.store.scripts import Script

LAPSES_AFTER = 24 * 3600
MOST_OPEN = 1000

OCCURRENCES = frozenset({"conflict", "data_lost", "events_trimmed", "reports_lost", "unknown_task"})
"""These tell of something that happened, and the others of something that lasts."""

_ALARM = Script("supervisor/alarm")


class OpenAlarm(Record):
    code: str
    subject: str
    message: str
    at: float
    dispatch_id: str | None = None
    acknowledged_at: float | None = None


def raise_alarm(store: Store, code: str, subject: str, message: str, dispatch_id: str | None = None) -> bool:
    """Whether it is new. It goes to `changes` from here, since the trouble may be the reducer itself."""
    return _write(store, Alarm(code=code, subject=subject, message=redact(message)[:1000]), dispatch_id)


def clear_alarm(store: Store, code: str, subject: str) -> bool:
    """Whether it was open."""
    stored = store.redis.hget(store.keys.private("alarms"), f"{code} {subject}")
    if stored is None:
        return False
    was = msgspec.json.decode(stored, type=OpenAlarm)
    return _write(store, Alarm(code=code, subject=subject, message=was.message, cleared=True), was.dispatch_id)


def open_alarms(store: Store) -> list[OpenAlarm]:
    """The newest first."""
    stored = [msgspec.json.decode(each, type=OpenAlarm) for each in store.redis.hvals(store.keys.private("alarms"))]
    acknowledged = store.redis.hgetall(store.keys.private("alarms", "acknowledged")) if stored else {}
    for alarm in stored:
        at = acknowledged.get(f"{alarm.code} {alarm.subject}".encode())
        alarm.acknowledged_at = float(at) if at and float(at) >= alarm.at else None
    lapsed = store.now() - LAPSES_AFTER
    return sorted((alarm for alarm in stored if alarm.at > lapsed), key=lambda alarm: -alarm.at)


def acknowledge(store: Store, code: str, subjects: Collection[str] = ()) -> list[OpenAlarm]:
    """Those that were open under that code, or just these of them. Each stays open until it is cleared."""
    found = [each for each in open_alarms(store) if each.code == code and (not subjects or each.subject in subjects)]
    if found:
        key, names = store.keys.private("alarms", "acknowledged"), [f"{each.code} {each.subject}" for each in found]
        store.redis.pipeline().hset(key, mapping=dict.fromkeys(names, store.now())).expire(key, LAPSES_AFTER).execute()
    return found


def _write(store: Store, alarm: Alarm, dispatch_id: str | None) -> bool:
    now = store.now()
    said = msgspec.structs.asdict(alarm)
    kept = OpenAlarm(code=alarm.code, subject=alarm.subject, message=alarm.message, at=now, dispatch_id=dispatch_id)
    event = Event(event_id=uuid4().hex, ts=now, kind=Kind.ALARM, alarm=alarm)
    change = {"v": VERSION, "kind": "alarm", "ts": format_time(now), "dispatch_id": dispatch_id, **said}
    encode = msgspec.json.encode
    limits = (LAPSES_AFTER, MOST_OPEN, store.settings.retention.max_changes)
    texts = (b"" if alarm.cleared else encode(kept), encode(event), encode(change))
    return bool(
        _ALARM(
            store, store.keys.changes, f"{alarm.code} {alarm.subject}", *texts, *limits, int(alarm.code in OCCURRENCES)
        )
    )
