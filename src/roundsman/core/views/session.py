"""One session and its agents. Staleness is decided here, since it depends on when one looks."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import asdict, replace

from roundsman.core.events.fields import SOURCES
from roundsman.core.events.records import Metrics
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lanes import Lane
from roundsman.core.state.session_agents import MAIN, Agent, StopReport
from roundsman.core.state.sessions import CLOCK_SLACK, Session
from roundsman.core.times import NEVER
from roundsman.core.views.base import View, moment, span

_LAST_REPORTS = 1.0
"""For so long after its task's end, an event of a session may be one from before."""


class StopView(View, kw_only=True):
    at: datetime
    outcome: str | None
    detail: str | None
    metrics: dict[str, Any]


class GateView(View, kw_only=True):
    name: str
    state: str
    commit: str | None
    at: datetime


class AgentView(View, kw_only=True):
    key: str
    role: str | None
    instance_id: str | None
    lane: Lane
    last_lane: Lane
    """What its events last said. It differs from `lane` only once the agent is stale."""
    basis: str
    """What the lane rests on: observed, self_reported, derived or lifecycle_only."""
    attribution: str | None
    since: datetime
    started_at: datetime
    last_event_at: datetime
    elapsed_seconds: float | None
    tool_call_count: int
    tool_failures: int
    last_tool: str | None
    last_test_outcome: str | None
    files_changed: int
    files_overflow: bool
    recent_files: list[str]
    reviewed: bool
    plans: int
    handoffs: int
    blockers: int
    compactions: int
    context_usage_percent: float | None
    context_tokens: int | None
    context_window_size: int | None
    counts_by_source: dict[str, int]
    issue_ref: str | None
    branch: str | None
    worktree_id: str | None
    stop: StopView | None


class SessionView(View, kw_only=True):
    session_id: str
    lane: Lane
    basis: str
    since: datetime | None
    started_at: datetime | None
    last_event_at: datetime | None
    ended_at: datetime | None
    elapsed_seconds: float | None
    outcome: str | None
    tool_call_count: int
    compactions: int
    gates: dict[str, GateView]
    agents: list[AgentView]
    counts_by_source: dict[str, int]
    branch: str | None
    commit: str | None
    worktrees: list[str]
    dispatch_ids: list[str]
    children: list[str]
    """Dispatches that name this session as their parent."""
    unpaired_stops: int
    refused: int


def session_view(
    session: Session,
    now: float,
    stale_after: float,
    children: Iterable[str] = (),
    hosts: Mapping[str, Dispatch] | None = None,
) -> SessionView:
    """`hosts` has, by id, the dispatch that it last ran in."""
    if session.ended_at is None and session.dispatch_ids and (host := (hosts or {}).get(session.dispatch_ids[-1])):
        session = _ended_with(session, host)
    keys = sorted(session.agents, key=lambda key: (key != MAIN, key))
    agents = [_agent(session, key, now, stale_after) for key in keys]
    leading = max(agents, key=lambda agent: (agent.key == MAIN, agent.last_event_at), default=None)
    lane: Lane = "done" if session.ended_at is not None else leading.lane if leading else "unknown"
    sources: Counter[str] = Counter()
    for agent in agents:
        sources.update(agent.counts_by_source)
    return SessionView(
        session_id=session.session_id,
        lane=lane,
        basis=leading.basis if leading else "lifecycle_only",
        since=moment(session.ended_at) or (leading.since if leading else moment(session.started_at)),
        started_at=moment(session.started_at),
        last_event_at=moment(session.last_event_at),
        ended_at=moment(session.ended_at),
        elapsed_seconds=span(session.started_at, now if session.ended_at is None else session.ended_at),
        outcome=session.outcome,
        tool_call_count=sum(agent.tool_call_count for agent in agents),
        compactions=sum(agent.compactions for agent in agents),
        gates={
            name: GateView(name=name, state=gate.state, commit=gate.commit, at=moment(gate.at))
            for name, gate in sorted(session.gates.items())
        },
        agents=agents,
        counts_by_source={source: sources[source] for source in SOURCES},
        branch=session.branch,
        commit=session.commit,
        worktrees=sorted(session.worktrees),
        dispatch_ids=list(session.dispatch_ids),
        children=sorted(children),
        unpaired_stops=session.unpaired_stops,
        refused=session.refused,
    )


def _ended_with(session: Session, host: Dispatch) -> Session:
    """An agent that fails or is killed reports no end. But it cannot outlive the task that ran it."""
    at = host.attempt.ended_at
    if host.runtime != "celery" or at is None or (session.last_event_at or 0.0) > at + _LAST_REPORTS:
        return session
    agents = {
        key: each if each.finished else replace(each, lane="done", lane_since=at)
        for key, each in session.agents.items()
    }
    return replace(session, ended_at=at, outcome=host.attempt.state, agents=agents)


def _agent(session: Session, key: str, now: float, stale_after: float) -> AgentView:
    agent = session.agents[key]
    stale_since = _stale_since(session, agent, now, stale_after)
    return AgentView(
        key=key,
        role=agent.role,
        instance_id=agent.instance_id,
        lane=agent.lane if stale_since is None else "stale_offline",
        last_lane=agent.lane,
        basis="lifecycle_only" if not agent.has_own_events and agent.lane_source == "observed" else agent.lane_source,
        attribution=agent.attribution,
        since=moment(agent.lane_since if stale_since is None else stale_since),
        started_at=moment(agent.started_at),
        last_event_at=moment(agent.last_event_at),
        elapsed_seconds=span(agent.started_at, agent.lane_since if agent.finished else session.ended_at or now),
        tool_call_count=agent.tool_call_count,
        tool_failures=agent.tool_failures,
        last_tool=agent.last_tool,
        last_test_outcome=agent.last_test_outcome,
        files_changed=len(agent.files),
        files_overflow=agent.files_overflow,
        recent_files=list(agent.recent_files),
        reviewed=agent.reviewed,
        plans=agent.plans,
        handoffs=agent.handoffs,
        blockers=agent.blockers,
        compactions=agent.compactions,
        context_usage_percent=agent.context_usage_percent,
        context_tokens=agent.context_tokens,
        context_window_size=agent.context_window_size,
        counts_by_source={source: agent.sources.get(source, 0) for source in SOURCES},
        issue_ref=agent.issue_ref,
        branch=agent.branch,
        worktree_id=agent.worktree_id,
        stop=_stop(agent.stop) if agent.stop else None,
    )


def _stale_since(session: Session, agent: Agent, now: float, stale_after: float) -> float | None:
    """None while the agent is fresh, or has finished and so owes us no more events."""
    if agent.finished or stale_after == NEVER:
        return None
    witness = session if agent.subagent and not agent.has_own_events else agent
    believed = [at for at in (witness.heard_at, witness.heard_before) if at is not None and at <= now + CLOCK_SLACK]
    if not believed:
        return now
    return believed[0] + stale_after if now - believed[0] > stale_after else None


def _stop(report: StopReport) -> StopView:
    metrics = asdict(report.metrics or Metrics())
    return StopView(at=moment(report.at), outcome=report.outcome, detail=report.detail, metrics=metrics)
