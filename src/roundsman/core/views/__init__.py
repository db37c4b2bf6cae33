"""Fleet state as people and programs see it at a given moment. The JSON of these structs is public."""

from roundsman.core.views.base import Answer
from roundsman.core.views.dispatch import (
    AttemptView,
    DispatchView,
    JoinView,
    ProbeView,
    RecoveryView,
    VerdictView,
    dispatch_view,
    probe_view,
    verdict_view,
)
from roundsman.core.views.fleet import FleetView, IssueView, fleet_view
from roundsman.core.views.session import AgentView, SessionView, session_view

__all__ = [
    "AgentView",
    "Answer",
    "AttemptView",
    "DispatchView",
    "FleetView",
    "IssueView",
    "JoinView",
    "ProbeView",
    "RecoveryView",
    "SessionView",
    "VerdictView",
    "dispatch_view",
    "fleet_view",
    "probe_view",
    "session_view",
    "verdict_view",
]
