"""The whole fleet: what only shows when dispatches and sessions are seen together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lanes import Lane
from roundsman.core.state.sessions import Session
from roundsman.core.views.base import View, moment
from roundsman.core.views.dispatch import DispatchView, dispatch_view
from roundsman.core.views.session import AgentView, SessionView, session_view


class IssueAgent(View, kw_only=True):
    session_id: str
    key: str
    lane: Lane


class IssueView(View, kw_only=True):
    """The agents that work on one `issue_ref`. Its lane is that of the one heard from last."""

    issue_ref: str
    lane: Lane
    last_event_at: datetime
    plans: int
    handoffs: int
    blockers: int
    agents: list[IssueAgent]


class FleetView(View, kw_only=True):
    now: datetime
    dispatches: list[DispatchView]
    sessions: list[SessionView]
    issues: list[IssueView]


def fleet_view(
    dispatches: Iterable[Dispatch],
    sessions: Iterable[Session],
    now: float,
    stale_after: float,
    hosts: Mapping[str, Dispatch] | None = None,
) -> FleetView:
    """Each list is in the order of its ids. `hosts` is as for `session_view`, if `dispatches` are not all there are."""
    known = sorted((each for each in dispatches if each.attempts), key=lambda each: each.dispatch_id)
    of_dispatch, of_session = defaultdict(list), defaultdict(list)
    for child in known:
        if child.parent:
            of_dispatch[child.parent.dispatch_id].append(child.dispatch_id)
            of_session[child.parent.session_id].append(child.dispatch_id)
    hosts = hosts or {each.dispatch_id: each for each in known}
    session_views = [
        session_view(session, now, stale_after, of_session.get(session.session_id, ()), hosts)
        for session in sorted(sessions, key=lambda each: each.session_id)
        if session.started_at is not None
    ]
    return FleetView(
        now=moment(now),
        dispatches=[dispatch_view(each, now, of_dispatch.get(each.dispatch_id, ())) for each in known],
        sessions=session_views,
        issues=_issues(session_views),
    )


def _issues(sessions: list[SessionView]) -> list[IssueView]:
    working_on: dict[str, list[tuple[str, AgentView]]] = defaultdict(list)
    for session in sessions:
        for agent in session.agents:
            if agent.issue_ref:
                working_on[agent.issue_ref].append((session.session_id, agent))
    return [_issue(issue_ref, members) for issue_ref, members in sorted(working_on.items())]


def _issue(issue_ref: str, members: list[tuple[str, AgentView]]) -> IssueView:
    agents = [agent for _, agent in members]
    last = max(agents, key=lambda agent: agent.last_event_at)
    return IssueView(
        issue_ref=issue_ref,
        lane=last.lane,
        last_event_at=last.last_event_at,
        plans=sum(agent.plans for agent in agents),
        handoffs=sum(agent.handoffs for agent in agents),
        blockers=sum(agent.blockers for agent in agents),
        agents=[IssueAgent(session_id=session_id, key=agent.key, lane=agent.lane) for session_id, agent in members],
    )
