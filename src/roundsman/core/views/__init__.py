"""Fleet state as people and programs see it at a given moment. The JSON of these structs is public."""

from roundsman.core.views.base import Answer
from roundsman.core.views.dispatch import (
    DispatchView,
    RecoveryView,
    VerdictView,
    dispatch_view,
    probe_view,
    verdict_view,
)
from roundsman.core.views.fleet import FleetView, fleet_view
from roundsman.core.views.session import SessionView, session_view

__all__ = [
    "Answer",
    "DispatchView",
    "FleetView",
    "RecoveryView",
    "SessionView",
    "VerdictView",
    "dispatch_view",
    "fleet_view",
    "probe_view",
    "session_view",
    "verdict_view",
]
