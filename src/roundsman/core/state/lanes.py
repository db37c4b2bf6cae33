"""Lanes say what an agent is doing. They inform people, and never start a recovery."""

from collections.abc import Callable
from typing import Literal

from roundsman.core.events.records import Event, Kind

Lane = Literal[
    "unknown",
    "queued",
    "loading_context",
    "planning",
    "working",
    "verifying",
    "awaiting_review",
    "patching",
    "blocked",
    "done",
    "stale_offline",
]

SESSION_STARTED = "session.started"
SESSION_STOPPED = "session.stopped"
STATUS_CHANGED = "status.changed"
VERIFICATION_OBSERVED = "verification.observed"
TEST_COMPLETED = "test.completed"
FILE_CHANGED = "file.changed"
CONTEXT_LOADED = "context.loaded"
PLAN_CREATED = "plan.created"
HANDOFF_CREATED = "handoff.created"
BLOCKER_RAISED = "blocker.raised"
GATE_CHANGED = "gate.changed"
SUBAGENT_STARTED = "subagent.started"
SUBAGENT_STOPPED = "subagent.stopped"

FAILURES = frozenset({"failed", "timeout", "permission_denied"})
"""The outcomes that count against a tool call or a subagent."""

_EARLY = frozenset({"unknown", "queued", "loading_context"})
_BEFORE_WORK = _EARLY | {"planning"}
_KEPT_BY_READING = frozenset({"planning", "working", "verifying", "patching"})
_BY_STATUS: dict[str | None, Lane] = {
    "waiting": "awaiting_review",
    "error": "blocked",
    "blocked": "blocked",
    "working": "working",
    "done": "done",
}

Move = Callable[[Lane, bool, Event], Lane | None]
"""From an agent's lane, whether it was reviewed, and an event, to its next lane. None: the event says nothing of it."""


def _tool_started(lane: Lane, reviewed: bool, event: Event) -> Lane:
    tool_class = event.call.get("tool_class") if event.call else None
    if tool_class == "read":
        return "loading_context" if lane in _EARLY else lane if lane in _KEPT_BY_READING else "working"
    if tool_class == "verify":
        return "verifying"
    if tool_class == "plan" and lane in _BEFORE_WORK:
        return "planning"
    return "patching" if tool_class == "write" and reviewed else "working"


MOVES: dict[str, Move] = {
    SESSION_STARTED: lambda lane, reviewed, event: "queued" if lane == "unknown" else None,
    SESSION_STOPPED: lambda lane, reviewed, event: "done",
    STATUS_CHANGED: lambda lane, reviewed, event: _BY_STATUS.get(event.status),
    Kind.TOOL_STARTED: _tool_started,
    VERIFICATION_OBSERVED: lambda lane, reviewed, event: "verifying",
    TEST_COMPLETED: lambda lane, reviewed, event: "verifying",
    FILE_CHANGED: lambda lane, reviewed, event: "patching" if reviewed else "working",
    CONTEXT_LOADED: lambda lane, reviewed, event: "loading_context" if lane in _EARLY else None,
    PLAN_CREATED: lambda lane, reviewed, event: "planning" if lane in _BEFORE_WORK else None,
    HANDOFF_CREATED: lambda lane, reviewed, event: "awaiting_review",
    BLOCKER_RAISED: lambda lane, reviewed, event: "blocked",
    SUBAGENT_STARTED: lambda lane, reviewed, event: "working",
    SUBAGENT_STOPPED: lambda lane, reviewed, event: "blocked" if event.outcome in FAILURES else "done",
}
