"""What the fleet page keeps of each dispatch and session: enough to list, search and count it."""

from msgspec import Struct

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import State
from roundsman.core.state.sessions import Session
from roundsman.core.times import NEVER
from roundsman.core.views import dispatch_view, session_view, wording
from roundsman.supervisor.choosing import Chosen, chosen
from roundsman.web.concerns import Concern, concern_of

LANES = (
    *("blocked", "waiting", "stale_offline", "awaiting_review", "patching", "verifying", "working", "planning"),
    *("loading_context", "running", "unknown", "queued", "done"),
)
"""The agents' lanes in the order shown, with `waiting` and `running` for what the lifecycle alone tells."""

_LANE_OF_STATE = {"queued": "queued", "awaiting_input": "waiting", "suspended": "waiting"}


class DispatchRow(Struct, kw_only=True, gc=False):
    id: str
    task: str | None
    state: State
    attempt: int
    node: str | None
    first_at: float
    ended_at: float | None
    active_at: float | None
    latest: str | None
    concern: Concern | None
    session_id: str | None
    lane: str | None
    """None while it is at work, when its session has the say."""
    words: str
    name: str | None
    label: str
    """Its state in words."""
    dismissed: bool
    since: float
    ran: float | None
    """Up to `ran_at`; from then on it grows while `ticking`."""
    ran_at: float
    ticking: bool
    chosen: Chosen


class SessionRow(Struct, kw_only=True, gc=False):
    id: str
    lane: str
    stale_at: float
    """From when its lane is `stale_offline`, unless more is heard."""
    alone: bool
    """It hosts no dispatch, and so is listed itself."""
    first_at: float
    ended_at: float | None
    active_at: float | None
    latest: str | None
    issue_ref: str | None
    subagents: int
    words: str

    def lane_at(self, now: float) -> str:
        return "stale_offline" if now > self.stale_at else self.lane


def dispatch_row(dispatch: Dispatch, now: float) -> DispatchRow:
    view, attempt = dispatch_view(dispatch, now), dispatch.attempt
    concern = concern_of(dispatch, view)
    hold = view.activity.open[-1] if view.activity and view.activity.open else None
    latest = f"{hold.kind} {hold.name or ''}" if hold else view.detail or view.progress
    about = (concern.title, concern.reason, concern.why) if concern else ()
    return DispatchRow(
        id=view.dispatch_id,
        task=view.task,
        state=view.state,
        attempt=view.attempt,
        node=view.node,
        first_at=dispatch.first_at,
        ended_at=attempt.ended_at,
        active_at=attempt.clocks.active_at if view.activity else None,
        latest=latest and latest[:200],
        concern=concern,
        session_id=view.session_ids[-1] if view.session_ids else None,
        lane="done" if dispatch.ended else _LANE_OF_STATE.get(view.state),
        words=_words(view.dispatch_id, view.name, view.task, view.node, view.state, latest, *about),
        name=view.name,
        label=wording.state(view),
        dismissed=view.dismissed,
        since=attempt.since,
        ran=view.elapsed_seconds,
        ran_at=now,
        ticking=not dispatch.ended and attempt.leg_started_at is not None,
        chosen=chosen(dispatch),
    )


def session_row(session: Session, now: float, stale_after: float) -> SessionRow:
    view = session_view(session, now, stale_after)
    # Seen from far enough ahead, a session says when it will have gone stale.
    later = view if stale_after == NEVER else session_view(session, now + 2 * stale_after + 3600, stale_after)
    issues = [agent.issue_ref for agent in view.agents if agent.issue_ref]
    tool = next((agent.last_tool for agent in view.agents if agent.last_tool), None)
    return SessionRow(
        id=session.session_id,
        lane=view.lane,
        stale_at=later.since.timestamp() if later.lane == "stale_offline" and later.since else NEVER,
        alone=not view.dispatch_ids,
        first_at=session.started_at or 0.0,
        ended_at=session.ended_at,
        active_at=None if session.ended_at else session.heard_at,
        latest=tool and f"last tool {tool}",
        issue_ref=issues[0] if issues else None,
        subagents=sum(agent.key != "main" and agent.lane != "done" for agent in view.agents),
        words=_words(session.session_id, view.branch, *issues),
    )


def _words(*parts: str | None) -> str:
    return " ".join(filter(None, parts)).casefold()
