"""Reads what each page shows. Every call blocks on Redis, and may come from any thread."""

import threading
import time
from collections.abc import Sequence
from urllib.parse import quote

from roundsman.core.health.columns import columns_of
from roundsman.core.health.rows import Schedule
from roundsman.core.rules.attention import may_be_dismissed
from roundsman.core.times import parse_duration
from roundsman.core.views import DispatchView, SessionView, dispatch_view, pending, wording
from roundsman.core.views.base import moment, span
from roundsman.core.views.report import describe_totals, group_detail
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, lookup, views
from roundsman.store.ledger.rows import read_row, read_rows
from roundsman.store.log.listening import Listening, listening
from roundsman.store.nodes.heartbeats import Node, no_node_running, read_nodes
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.supervisor import details
from roundsman.supervisor.choosing import chosen
from roundsman.supervisor.jobs.offers import offered
from roundsman.supervisor.monitoring.health import report_from_history
from roundsman.supervisor.monitoring.report import read_report
from roundsman.supervisor.monitoring.warnings import not_supervising
from roundsman.supervisor.pending import why_pending
from roundsman.web import fleet_page
from roundsman.web.concerns import concern_of
from roundsman.web.fleet_page import Json, Query
from roundsman.web.row_cache import RowCache

WINDOWS = ("1h", "6h", "24h", "7d", "30d")
REPORT_KEPT_FOR = 15.0
SEARCH_KEPT_FOR = 5.0
MOST_RELATIVES = 100
MOST_ANCESTORS = 10


class Pages:
    def __init__(
        self, store: Store, flower: str | None = None, schedules: Sequence[Schedule] = (), notes: Sequence[str] = ()
    ) -> None:
        """`notes` say what was wrong with the schedules."""
        self.store = store
        self._flower, self._schedules, self._notes = flower, schedules, notes
        self._rows = RowCache(store)
        self._reports: dict[str, tuple[float, Json]] = {}
        self._searches: dict[str, tuple[float, pending.PendingView]] = {}
        self._reporting, self._searching = threading.Lock(), threading.Lock()

    def fleet(self, query: Query) -> Json:
        heard, states, alarms = listening(self.store), fleet_state.count_by_state(self.store), open_alarms(self.store)
        stored = sum(states.values())
        snapshot = self._rows.refresh(heard, stored)
        attention = fleet_page.attention(snapshot, alarms)
        rows = read_rows(self.store, [card["dispatch_id"] for card in attention["concerns"]])
        for card in attention["concerns"]:
            possible = [*offered(self.store, rows.get(card["dispatch_id"])), "dismiss"]
            card["offers"] = [name for name in card["offers"] if name in possible]
        return self._common_fields(heard) | {
            "states": states,
            "unlisted": max(0, stored - len(snapshot.dispatches)),
            "attention": attention,
            "fleet": fleet_page.lanes(snapshot, query, heard.now),
        }

    def selection(self, query: Query) -> Json:
        heard = listening(self.store)
        snapshot = self._rows.refresh(heard, sum(fleet_state.count_by_state(self.store).values()))
        return {"dispatches": fleet_page.selection(snapshot, query, heard.now)}

    def dispatch(self, dispatch_id: str, page: int = 1) -> Json:
        """`page` is of its children, and of its chord's members."""
        heard, dispatch_id = listening(self.store), lookup.resolve(self.store, dispatch_id)
        dispatch = fleet_state.read_dispatches(self.store, [dispatch_id]).get(dispatch_id)
        if dispatch is None:
            raise UnknownDispatch(
                f"no dispatch has the id {dispatch_id!r:.100}; an ended one goes after retention.ended"
            )
        view = dispatch_view(dispatch, heard.now, fleet_state.children_of(self.store, dispatch_id))
        in_flower, members = self._flower and view.runtime == "celery", details.chord_members(self.store, dispatch_id)
        pages = max(1, -(-max(len(view.children), len(members)) // MOST_RELATIVES))
        start = (min(max(page, 1), pages) - 1) * MOST_RELATIVES
        ancestors = self._ancestors(view)
        return self._common_fields(heard) | {
            "dispatch": view,
            "label": wording.state(view),
            "endings": [wording.ending(each) for each in view.attempts],
            "concern": concern_of(dispatch, view),
            "triggers": offered(self.store, read_row(self.store, dispatch_id))
            + ["dismiss"] * may_be_dismissed(dispatch),
            "caution": chosen(dispatch).warning,
            "facts": details.facts(self.store, view),
            "timeline": wording.timeline(view),
            "alarms": [each.message for each in open_alarms(self.store) if each.dispatch_id == dispatch_id],
            "sessions": self._sessions(view.session_ids[::-1]),
            "ancestors": ancestors[-MOST_ANCESTORS:],
            "earlier_ancestor": ancestors[0] if len(ancestors) > MOST_ANCESTORS else None,
            "children": self._relatives(view.children[start:]),
            "members": self._relatives(members[start:]),
            "member_count": len(members),
            "relatives": {"page": start // MOST_RELATIVES + 1, "pages": pages},
            "in_flower": f"{self._flower}/task/{quote(dispatch_id, safe='')}" if in_flower else None,
        }

    def report(self, since: str) -> Json:
        report = read_report(self.store, since)
        groups = {name: getattr(report, name) for name in ("needs_person", "failed", "recovered")}
        said = {name: [group_detail(group) for group in each] for name, each in groups.items()}
        summary = describe_totals(report.totals) or "nothing ran"
        return self._common_fields(listening(self.store)) | {"report": report, "details": said, "summary": summary}

    def pending(self, task_id: str) -> Json:
        """Every open page asks again and again, and a search costs the broker much."""
        with self._searching:
            self._searches = {each: kept for each, kept in self._searches.items() if kept[0] > time.monotonic()}
            if task_id not in self._searches:
                view = why_pending(self.store, task_id)
                self._searches[task_id] = time.monotonic() + SEARCH_KEPT_FOR, view
            view = self._searches[task_id][1]
        on_record = bool(fleet_state.read_dispatches(self.store, [task_id]))
        found = {"pending": view, "facts": pending.facts(view), "on_record": on_record}
        return self._common_fields(listening(self.store)) | found

    def session(self, session_id: str) -> Json:
        heard = listening(self.store)
        if not (found := self._sessions([session_id])):
            raise UnknownDispatch(f"no session has the id {session_id!r:.100}; one goes after retention.sessions")
        return self._common_fields(heard) | {
            "session": found[0],
            "dispatches": self._relatives(found[0].dispatch_ids),
            "children": self._relatives(found[0].children),
        }

    def nodes(self) -> Json:
        heard = listening(self.store)
        # A worker that has restarted shows once, as its latest self.
        latest = {node.name: node for node in sorted(read_nodes(self.store).values(), key=lambda node: node.beat)}
        return self._common_fields(heard) | {"nodes": [self._node(latest[name], heard.now) for name in sorted(latest)]}

    def health(self, window: str) -> Json:
        if window not in WINDOWS:
            raise BadInput(f"{window!r:.40} is not a window of this page; use one of {', '.join(WINDOWS)}")
        with self._reporting:
            if window not in self._reports or self._reports[window][0] < time.monotonic():
                report = self._report(window)
                self._reports[window] = time.monotonic() + REPORT_KEPT_FOR, report
        return self._common_fields(listening(self.store)) | self._reports[window][1]

    def _common_fields(self, heard: Listening) -> Json:
        """What every page shows."""
        return {
            "now": moment(heard.now),
            "namespace": self.store.settings.namespace,
            "flower": self._flower,
            "paused": heard.paused,
            "warning": not_supervising(self.store, heard),
            "no_node": no_node_running(self.store, heard.now),
        }

    def _report(self, window: str) -> Json:
        report = report_from_history(self.store, window=parse_duration(window), schedules=self._schedules)
        report.notes += self._notes
        columns = [
            {"title": column.title, "meaning": column.meaning, "cells": [column.cell(task) for task in report.tasks]}
            for column in columns_of(report)
        ]
        return {"window": window, "windows": WINDOWS, "report": report, "columns": columns}

    def _sessions(self, ids: list[str]) -> list[SessionView]:
        return views.view_sessions(self.store, fleet_state.read_sessions(self.store, ids).values())

    def _ancestors(self, view: DispatchView) -> list[Json]:
        """The eldest first, and one more than is shown. Producers name any parent, so the line may go round."""
        line: list[Json] = []
        seen, parent = {view.dispatch_id}, view.parent
        while parent and parent.dispatch_id and parent.dispatch_id not in seen and len(line) <= MOST_ANCESTORS:
            seen.add(parent.dispatch_id)
            found = self._relatives([parent.dispatch_id])
            line.insert(0, found[0] if found else {"dispatch_id": parent.dispatch_id})
            parent = line[0].get("parent")
        return line

    def _relatives(self, ids: list[str]) -> list[Json]:
        found = views.view_each(self.store, fleet_state.read_dispatches(self.store, ids[:MOST_RELATIVES]).values())
        shown = ("dispatch_id", "task", "state", "attempt", "elapsed_seconds", "parent", "join")
        return [{name: getattr(view, name) for name in shown} for view in found]

    def _node(self, node: Node, now: float) -> Json:
        alive = "frozen" if node.frozen else "draining" if node.draining else "up"
        return {name: getattr(node, name) for name in ("name", "host", "pool", "slots", "busy", "queues")} | {
            "status": "gone" if node.gone else alive if node.heard(now) else "silent",
            "heartbeat_age_seconds": span(min(node.beat, now), now),
            "in_flower": self._flower and f"{self._flower}/worker/{quote(node.name, safe='@')}",
        }
