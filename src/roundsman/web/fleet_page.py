"""The front page: what needs a person, what is being handled, and the fleet by lane. Its size is bounded."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict

from roundsman.core.events.records import Reason
from roundsman.core.state.lifecycle import State
from roundsman.core.views.base import moment, span
from roundsman.core.views.report import Group, Member, grouped
from roundsman.store.supervisor.alarms import OpenAlarm
from roundsman.supervisor.choosing import Chosen
from roundsman.web.concerns import FOR_A_PERSON, Concern
from roundsman.web.row_cache import Snapshot
from roundsman.web.rows import LANES, DispatchRow, SessionRow

PAGE = 50
MOST_OF_A_LANE = 5
MOST_CONCERNS = 20
MOST_ALARMS = 10
MOST_HANDLED = 4
MOST_TASKS = 500
_FEWEST_TO_GROUP = 3
_ALSO_CONCERNS = {"answer_pending", *get_args(Reason)}

Json = dict[str, Any]

_newest = attrgetter("first_at", "id")


class Query(Struct, frozen=True):
    q: str = ""
    """Words that must all occur."""
    lane: str = ""
    task: str = ""
    node: str = ""
    reason: str = ""
    """What it ended of, or the latest verdict on it."""
    state: State | Literal[""] = ""
    concern: str = ""
    """One kind of concern, `person` for all that need one, or `handled` for the rest."""
    page: int = 1


def attention(snapshot: Snapshot, alarms: list[OpenAlarm]) -> Json:
    """No filter applies to this, so that none can hide trouble."""
    troubled = [(row, row.concern) for row in snapshot.dispatches.values() if row.concern]
    troubled.sort(key=lambda each: (each[1].at, each[0].id), reverse=True)
    urgent = [each for each in troubled if each[1].left]
    urgent.sort(key=lambda each: FOR_A_PERSON.index(each[1].kind))
    handled = [each for each in troubled if not each[1].left]
    handled.sort(key=lambda each: each[1].kind != "recovering")
    acknowledged = [alarm for alarm in alarms if alarm.acknowledged_at]
    alarms = [alarm for alarm in alarms if not alarm.acknowledged_at and not _is_listed(alarm, snapshot)]
    failures = _other_failures(snapshot)
    return {
        "open_alarms": len(alarms),
        "alarms": [asdict(alarm) | {"at": moment(alarm.at)} for alarm in alarms[:MOST_ALARMS]],
        "counts": Counter(concern.kind for _, concern in troubled),
        "for_a_person": len(urgent),
        "concerns": [_card(*each) for each in _grouped(urgent)[:MOST_CONCERNS]],
        "handled": [_card(*each) for each in handled[:MOST_HANDLED]],
        "acknowledged": [f"{alarm.code} {alarm.subject}" for alarm in acknowledged[:MOST_ALARMS]],
        "failures": sum(group.count for group in failures),
        "failure_groups": failures[:MOST_HANDLED],
    }


def selection(snapshot: Snapshot, query: Query, now: float) -> list[Chosen]:
    """All that the list shows for a query, on every page of it. The oldest first."""
    rows = [
        row
        for lane, row in _matching(snapshot, query, now)
        if isinstance(row, DispatchRow) and query.lane in ("", lane)
    ]
    return [row.chosen for row in sorted(rows, key=_newest)]


def _other_failures(snapshot: Snapshot) -> list[Group]:
    """Tasks' own exceptions. An operator who has failed a dispatch knows of it."""
    rows = (row for row in snapshot.dispatches.values() if "dismiss" in row.chosen.actions)
    own = (row for row in rows if not (row.concern and row.concern.left) and row.chosen.reason != "failed")
    members = (Member(row.since, row.id, row.task, row.state, row.chosen.reason, row.latest, row.name) for row in own)
    return sorted(grouped(members), key=lambda group: -group.count)


def lanes(snapshot: Snapshot, query: Query, now: float) -> Json:
    """A few rows of each lane; or a page of them, if the query names a lane or finds only one."""
    by_lane: dict[str, list[DispatchRow | SessionRow]] = defaultdict(list)
    for lane, row in _matching(snapshot, query, now):
        by_lane[lane].append(row)
    counts = {lane: len(by_lane[lane]) for lane in LANES if lane in by_lane}
    shown = [lane for lane in counts if query.lane in ("", lane)]
    total = sum(counts[lane] for lane in shown)
    size = PAGE if len(shown) == 1 or total <= PAGE else MOST_OF_A_LANE
    pages = -(-total // PAGE) if len(shown) == 1 else 1
    page = max(1, min(query.page, pages))
    listed = {lane: heapq.nlargest(page * size, by_lane[lane], _newest)[(page - 1) * size :] for lane in shown}
    return {
        "counts": counts,
        "page": page,
        "pages": pages,
        "lanes": [{"lane": lane, "rows": [_line(row, snapshot, now) for row in rows]} for lane, rows in listed.items()],
        "tasks": sorted({row.task for row in snapshot.dispatches.values() if row.task})[:MOST_TASKS],
    }


def _grouped(urgent: list[tuple[DispatchRow, Concern]]) -> list[tuple[DispatchRow, Concern, int]]:
    """Many with one cause show as the newest of them, and how many more there are."""
    alike = defaultdict(list)
    for row, concern in urgent:
        alike[concern.kind, concern.reason, row.task].append((row, concern))
    return [
        (row, concern, len(group) - 1 if many else 0)
        for group in alike.values()
        for many in [len(group) >= _FEWEST_TO_GROUP]
        for row, concern in group[: 1 if many else None]
    ]


def _card(row: DispatchRow, concern: Concern, more: int = 0) -> Json:
    about = {"dispatch_id": row.id, "task": row.task, "attempt": row.attempt, "node": row.node, "name": row.name}
    shown = {"state": row.state, "seen": row.chosen.seen, "warning": row.chosen.warning}
    return about | shown | {"concern": concern, "offers": concern.offers, "more": more}


def _is_listed(alarm: OpenAlarm, snapshot: Snapshot) -> bool:
    """Whether its dispatch is listed for the same trouble already."""
    row = snapshot.dispatches.get(alarm.dispatch_id or "")
    return bool(alarm.code in _ALSO_CONCERNS and row and row.concern and row.concern.left)


def _matching(snapshot: Snapshot, query: Query, now: float) -> Iterator[tuple[str, DispatchRow | SessionRow]]:
    words = query.q.casefold().split()
    for row in _filtered(snapshot.dispatches.values(), query):
        session = snapshot.sessions.get(row.session_id) if row.session_id else None
        if words and not _has_all(f"{row.words} {session.words}" if session else row.words, words):
            continue
        lane = row.lane or (session.lane_at(now) if session else "running")
        # A session may lag behind the dispatch that it hosts, or end before it.
        yield "running" if not row.lane and lane in ("unknown", "queued", "done") else lane, row
    if not (query.task or query.state or query.concern or query.node or query.reason):
        for session in snapshot.sessions.values():
            if session.alone and _has_all(session.words, words):
                yield session.lane_at(now), session


def _has_all(text: str, words: list[str]) -> bool:
    return all(map(text.__contains__, words))


def _filtered(rows: Iterable[DispatchRow], query: Query) -> Iterable[DispatchRow]:
    if query.task:
        rows = [row for row in rows if row.task == query.task]
    if query.node:
        rows = [row for row in rows if row.node == query.node]
    if query.reason:
        rows = [row for row in rows if row.chosen.reason == query.reason and not row.dismissed]
    if query.state:
        rows = [row for row in rows if row.state == query.state]
    if query.concern:
        kinds = {"person": FOR_A_PERSON, "handled": ("recovering", "recovered")}.get(query.concern, (query.concern,))
        rows = [row for row in rows if row.concern and row.concern.kind in kinds]
    return rows


def _line(row: DispatchRow | SessionRow, snapshot: Snapshot, now: float) -> Json:
    line: Json = {"id": row.id, "quiet_seconds": span(row.active_at, now), "latest": row.latest}
    if isinstance(row, SessionRow):
        session: SessionRow | None = row
        line |= {"subject": "session", "elapsed_seconds": span(row.first_at, row.ended_at or now)}
        line["since"] = moment(row.ended_at or row.first_at)
    else:
        session = snapshot.sessions.get(row.session_id or "")
        ran = None if row.ran is None else round(row.ran + row.ticking * max(0.0, now - row.ran_at), 3)
        line |= {"subject": "dispatch", "elapsed_seconds": ran, "since": moment(row.since), "chosen": row.chosen}
        line |= {"name": row.name, "label": row.label}
        line |= {"task": row.task, "state": row.state, "attempt": row.attempt, "node": row.node}
        line["concern"] = row.concern and {"kind": row.concern.kind, "reason": row.concern.reason}
    if session:
        line |= {"issue_ref": session.issue_ref, "subagents": session.subagents, "latest": row.latest or session.latest}
    return line
