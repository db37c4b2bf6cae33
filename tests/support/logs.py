"""Writes small event logs, with times in seconds from `START`, and reads them back as views and verdicts."""

import json

from roundsman.core.events.intake import read_event
from roundsman.core.rules.policy import Rulebook
from roundsman.core.rules.replay import replay
from roundsman.core.state.fleet import fold
from roundsman.core.times import format_time, parse_time
from roundsman.core.views import fleet_view
from roundsman.settings.validation import check_options

START = parse_time("2026-03-01T10:00:00Z")


def at(seconds):
    return format_time(START + seconds)


def offset(moment):
    return round(moment.timestamp() - START, 3)


class Log:
    """Each call adds an event, a second after the last unless it says when."""

    def __init__(self, **defaults):
        self.rows = []
        self.last = -1
        self.defaults = defaults or {"dispatch_id": "d1", "session_id": "s1"}

    def __call__(self, kind, seconds=None, **fields):
        self.last = self.last + 1 if seconds is None else seconds
        envelope = {"v": 1, "event_id": f"e{len(self.rows):05}", "ts": at(self.last), "kind": kind}
        self.rows.append(envelope | self.defaults | fields)
        return self

    def tool(self, name, given, output="ok", seconds=None, **fields):
        call = {"tool_name": name, "tool_use_id": f"call-{len(self.rows)}", "input": given, **fields}
        return self("tool.started", seconds, **call)("tool.completed", output=output, **call)

    def text(self):
        return "".join(json.dumps(row) + "\n" for row in self.rows)

    def events(self):
        return [read_event(json.dumps(row), trusted=True) for row in self.rows]

    def fleet(self, now=None, stale_after=900):
        state = fold(self.events())
        moment = START + (self.last if now is None else now)
        return fleet_view(state.dispatches.values(), state.sessions.values(), moment, stale_after)

    def dispatch(self, dispatch_id="d1", now=None):
        return next(each for each in self.fleet(now).dispatches if each.dispatch_id == dispatch_id)

    def session(self, now=None):
        (session,) = self.fleet(now).sessions
        return session

    def agent(self, key="main", now=None):
        return next(agent for agent in self.session(now).agents if agent.key == key)

    def replay(self, now=None, **options):
        rulebook = Rulebook(check_options(options, "the test"))
        return replay(self.events(), rulebook, 900, None if now is None else START + now)

    def verdicts(self, now=None, **options):
        """Each as its reason and the second at which it was reached."""
        return [(verdict.reason, offset(verdict.at)) for verdict in self.replay(now, **options).verdicts]
