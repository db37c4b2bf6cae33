"""Folds events into a session: its agents and their lanes, its gates, and where it works."""

from collections.abc import Callable

from roundsman.core.events.records import Event, Kind, Record
from roundsman.core.state import lanes, lifecycle
from roundsman.core.state.session_agents import MAIN, Agent, StopReport, key_of, note_files, pair_stop

MOST_AGENTS = 256
MOST_GATES = 64
MOST_WORKTREES = 64
LATEST_DISPATCHES = 20
CLOCK_SLACK = 60.0
"""How far ahead of `now` a time may be and still be believed."""

_LIFECYCLE = frozenset({*lifecycle.STATE_OF_KIND, lifecycle.JOINED})
_STRENGTH: dict[str | None, int] = {"unknown": 0, "inferred": 1, "exact": 2, None: 3}


class GateState(Record):
    state: str
    at: float
    commit: str | None = None


class Session(Record):
    session_id: str
    started_at: float | None = None
    last_event_at: float | None = None
    ended_at: float | None = None
    outcome: str | None = None
    heard_at: float | None = None
    """Like an agent's, for the session as a whole."""
    heard_before: float | None = None

    agents: dict[str, Agent] = {}
    gates: dict[str, GateState] = {}
    branch: str | None = None
    commit: str | None = None
    worktrees: list[str] = []
    dispatch_ids: list[str] = []
    unpaired_stops: int = 0
    refused: int = 0
    """Events that named one agent, gate or worktree more than the limits allow."""


def concerns(event: Event) -> bool:
    """Whether `apply` would do anything with an event. No session should come into being for one that it would not."""
    return event.session_id is not None and event.kind in KINDS


def apply(session: Session, event: Event) -> None:
    """Take in the next event in fold order."""
    kind = event.kind
    if kind not in _EFFECTS:
        # A dispatch's lifecycle tells that the session exists, but nothing of what its agents do.
        if kind in _LIFECYCLE:
            _note_session(session, event)
        return
    _note_session(session, event)
    agent = _find_agent(session, event)
    if agent is None:
        return
    _note_agent(agent, event)
    if effect := _EFFECTS[kind]:
        effect(session, agent, event)
    if (move := lanes.MOVES.get(kind)) and (lane := move(agent.lane, agent.reviewed, event)):
        agent.lane_source = event.source
        if lane != agent.lane:
            agent.lane, agent.lane_since = lane, event.ts
            agent.reviewed |= lane == "awaiting_review"


def _note_session(session: Session, event: Event) -> None:
    if session.started_at is None:
        session.started_at = event.ts
    session.last_event_at = event.ts
    if event.source == "observed" or session.heard_at is None:
        _hear(session, event.heard_at)
    if event.dispatch_id and event.dispatch_id not in session.dispatch_ids:
        session.dispatch_ids = [*session.dispatch_ids, event.dispatch_id][-LATEST_DISPATCHES:]
    if event.branch:
        session.branch = event.branch
    if event.commit:
        session.commit = event.commit
    if event.worktree_id and event.worktree_id not in session.worktrees:
        if len(session.worktrees) < MOST_WORKTREES:
            session.worktrees.append(event.worktree_id)
        else:
            session.refused += 1


def _hear(subject: Session | Agent, moment: float) -> None:
    last = subject.heard_at
    if last is None or moment > last:
        subject.heard_at = moment
        if last is not None and moment - last > CLOCK_SLACK:
            subject.heard_before = last


def _find_agent(session: Session, event: Event) -> Agent | None:
    if event.kind == lanes.SUBAGENT_STOPPED:
        stopped = pair_stop(session.agents, event)
        session.unpaired_stops += stopped is None
        return stopped
    key = key_of(session.agents, event)
    if agent := session.agents.get(key):
        return agent
    if len(session.agents) - (MAIN in session.agents) >= MOST_AGENTS - 1 and key != MAIN:
        session.refused += 1
        return None
    agent = session.agents[key] = Agent(
        role=event.agent_role,
        instance_id=event.agent_instance_id,
        lane_since=event.ts,
        lane_source=event.source,
        started_at=event.ts,
        last_event_at=event.ts,
        heard_at=event.heard_at,
    )
    return agent


def _note_agent(agent: Agent, event: Event) -> None:
    source = event.source
    agent.last_event_at = event.ts
    agent.sources[source] = agent.sources.get(source, 0) + 1
    if source == "observed":
        _hear(agent, event.heard_at)
    if not agent.has_own_events:
        agent.has_own_events = event.kind not in _BOUNDARIES
    if event.attribution and _STRENGTH.get(event.attribution, 0) < _STRENGTH.get(agent.attribution, 0):
        agent.attribution = event.attribution
    if event.issue_ref:
        agent.issue_ref = event.issue_ref
    if event.worktree_id:
        agent.worktree_id = event.worktree_id
    if event.branch:
        agent.branch = event.branch
    if event.metrics:
        for figure in ("context_usage_percent", "context_tokens", "context_window_size"):
            if (value := getattr(event.metrics, figure)) is not None:
                setattr(agent, figure, value)


def _session_started(session: Session, agent: Agent, event: Event) -> None:
    # The `done` that ending the session gave its agent no longer holds.
    if session.ended_at is not None and agent.lane == "done":
        agent.lane = "unknown"
    session.ended_at = session.outcome = None


def _session_stopped(session: Session, agent: Agent, event: Event) -> None:
    session.ended_at, session.outcome = event.ts, event.outcome


def _tool_started(session: Session, agent: Agent, event: Event) -> None:
    agent.tool_call_count += 1
    agent.last_tool = event.tool_name or agent.last_tool


def _tool_ended(session: Session, agent: Agent, event: Event) -> None:
    agent.last_tool = event.tool_name or agent.last_tool
    if event.kind == Kind.TOOL_FAILED or event.outcome in lanes.FAILURES:
        agent.tool_failures += 1


def _verified(session: Session, agent: Agent, event: Event) -> None:
    agent.last_test_outcome = event.outcome or agent.last_test_outcome


def _file_changed(session: Session, agent: Agent, event: Event) -> None:
    note_files(agent, event.paths or [])


def _gate_changed(session: Session, agent: Agent, event: Event) -> None:
    if event.gate is None:
        return
    if event.gate.name in session.gates or len(session.gates) < MOST_GATES:
        session.gates[event.gate.name] = GateState(state=event.gate.state, at=event.ts, commit=event.commit)
    else:
        session.refused += 1


def _subagent_started(session: Session, agent: Agent, event: Event) -> None:
    agent.subagent = agent is not session.agents.get(MAIN)
    if agent.stop is not None:
        agent.stop, agent.started_at = None, event.ts


def _subagent_stopped(session: Session, agent: Agent, event: Event) -> None:
    agent.subagent = True
    agent.stop = StopReport(at=event.ts, outcome=event.outcome, detail=event.detail, metrics=event.metrics)
    note_files(agent, event.paths or [])


_Effect = Callable[[Session, Agent, Event], None]


def _count(counter: str) -> _Effect:
    return lambda session, agent, event: setattr(agent, counter, getattr(agent, counter) + 1)


_BOUNDARIES = frozenset({lanes.SESSION_STARTED, lanes.SESSION_STOPPED, lanes.SUBAGENT_STARTED, lanes.SUBAGENT_STOPPED})

_EFFECTS: dict[str, _Effect | None] = {
    lanes.SESSION_STARTED: _session_started,
    lanes.SESSION_STOPPED: _session_stopped,
    Kind.TOOL_STARTED: _tool_started,
    Kind.TOOL_COMPLETED: _tool_ended,
    Kind.TOOL_FAILED: _tool_ended,
    lanes.VERIFICATION_OBSERVED: _verified,
    lanes.TEST_COMPLETED: _verified,
    lanes.FILE_CHANGED: _file_changed,
    lanes.PLAN_CREATED: _count("plans"),
    lanes.HANDOFF_CREATED: _count("handoffs"),
    lanes.BLOCKER_RAISED: _count("blockers"),
    Kind.COMPACTED: _count("compactions"),
    lanes.GATE_CHANGED: _gate_changed,
    lanes.SUBAGENT_STARTED: _subagent_started,
    lanes.SUBAGENT_STOPPED: _subagent_stopped,
    lanes.STATUS_CHANGED: None,
    lanes.CONTEXT_LOADED: None,
    Kind.ACTIVITY: None,
    Kind.MODEL_STARTED: None,
    Kind.MODEL_ENDED: None,
    Kind.WAIT_STARTED: None,
    Kind.WAIT_ENDED: None,
    Kind.STEP_STARTED: None,
    Kind.STEP_ENDED: None,
    Kind.COMPACTION_STARTED: None,
    Kind.COMPACTION_FAILED: None,
    Kind.CONTEXT_FULL: None,
    Kind.USAGE_LIMIT: None,
    Kind.COST: None,
}
"""Every kind that tells of an agent, with what it does besides keeping that agent fresh and moving its lane."""

KINDS = frozenset(_EFFECTS) | _LIFECYCLE
