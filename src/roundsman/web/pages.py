"""Reads what each page shows. Every call blocks on Redis, and may come from any thread."""

import threading
import time
from collections.abc import Sequence
from urllib.parse import quote

from roundsman.core.health.columns import columns_of
from roundsman.core.health.rows import Schedule
from roundsman.core.times import parse_duration
from roundsman.core.views import DispatchView, SessionView, dispatch_view, pending, session_view, wording
from roundsman.core.views.base import moment, span
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, views
from roundsman.store.log.listening import Listening, listening, not_listening
from roundsman.store.nodes.heartbeats import Node, no_node_running, read_nodes
from roundsman.store.supervisor import presence
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.supervisor.monitoring.health import report_from_history
from roundsman.supervisor.pending import why_pending
from roundsman.web import fleet_page
from roundsman.web.concerns import concern_of, triggers_for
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
        return self._common_fields(heard) | {
            "states": states,
            "unlisted": max(0, stored - len(snapshot.dispatches)),
            "attention": fleet_page.attention(snapshot, alarms),
            "fleet": fleet_page.lanes(snapshot, query, heard.now),
        }

    def dispatch(self, dispatch_id: str) -> Json:
        heard = listening(self.store)
        dispatch = fleet_state.read_dispatches(self.store, [dispatch_id]).get(dispatch_id)
        if dispatch is None:
            raise UnknownDispatch(
                f"no dispatch has the id {dispatch_id!r:.100}; an ended one goes after retention.ended"
            )
        view = dispatch_view(dispatch, heard.now, fleet_state.children_of(self.store, dispatch_id))
        in_flower = self._flower and view.runtime == "celery"
        return self._common_fields(heard) | {
            "dispatch": view,
            "concern": concern_of(dispatch, view),
            "triggers": triggers_for(view),
            "facts": wording.facts(view),
            "timeline": wording.timeline(view),
            "alarms": [each.message for each in open_alarms(self.store) if each.dispatch_id == dispatch_id],
            "sessions": self._sessions(view.session_ids[::-1], heard.now),
            "ancestors": self._ancestors(view),
            "children": self._relatives(view.children),
            "in_flower": f"{self._flower}/task/{quote(dispatch_id, safe='')}" if in_flower else None,
        }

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
        if not (found := self._sessions([session_id], heard.now)):
            raise UnknownDispatch(f"no session has the id {session_id!r:.100}; one goes after retention.sessions")
        return self._common_fields(heard) | {"session": found[0], "dispatches": self._relatives(found[0].dispatch_ids)}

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
            "warning": not_listening(heard) or self._missing_part(),
            "no_node": no_node_running(self.store, heard.now),
        }

    def _missing_part(self) -> str | None:
        if missing := [part for part in ("beat", "jobs") if not presence.hosts_of(self.store, part)]:
            parts = f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'}"
            return f"The supervisor's {parts} not running, so nothing is recovered. Start it with `roundsman up`."
        return None

    def _report(self, window: str) -> Json:
        report = report_from_history(self.store, window=parse_duration(window), schedules=self._schedules)
        report.notes += self._notes
        columns = [
            {"title": column.title, "meaning": column.meaning, "cells": [column.cell(task) for task in report.tasks]}
            for column in columns_of(report)
        ]
        return {"window": window, "windows": WINDOWS, "report": report, "columns": columns}

    def _sessions(self, ids: list[str], now: float) -> list[SessionView]:
        found = fleet_state.read_sessions(self.store, ids).values()
        return [session_view(each, now, self.store.settings.stale_after) for each in found]

    def _ancestors(self, view: DispatchView) -> list[Json]:
        """The eldest first. Producers name parents as they like, so the line may go round."""
        line: list[Json] = []
        seen, parent = {view.dispatch_id}, view.parent
        while parent and parent.dispatch_id and parent.dispatch_id not in seen and len(line) < MOST_ANCESTORS:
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
