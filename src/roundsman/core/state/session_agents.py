"""One agent of a session: what is kept of it, and which agent an event speaks of."""

from hashlib import blake2b

from roundsman.core.events.records import Event, Metrics, Record
from roundsman.core.state.lanes import Lane

MAIN = "main"
MOST_FILES = 500
RECENT_FILES = 10

_UNNAMED_ROLE = "agent"


class StopReport(Record):
    """What a subagent's stop said of it."""

    at: float
    outcome: str | None = None
    detail: str | None = None
    metrics: Metrics | None = None


class Agent(Record, kw_only=True):
    role: str | None = None
    instance_id: str | None = None
    attribution: str | None = None
    issue_ref: str | None = None
    worktree_id: str | None = None
    branch: str | None = None

    lane: Lane = "unknown"
    lane_since: float
    lane_source: str = "observed"
    reviewed: bool = False
    has_own_events: bool = False
    """Anything at all besides the start and stop of itself or its session."""
    subagent: bool = False
    stop: StopReport | None = None

    started_at: float
    last_event_at: float
    heard_at: float
    """When it was last observed, or first heard of if it never was. Staleness counts from here."""
    heard_before: float | None = None
    """`heard_at` before its latest long leap, to fall back on should that leap have gone into the future."""

    sources: dict[str, int] = {}
    tool_call_count: int = 0
    tool_failures: int = 0
    last_tool: str | None = None
    last_test_outcome: str | None = None
    plans: int = 0
    handoffs: int = 0
    blockers: int = 0
    compactions: int = 0
    context_usage_percent: float | None = None
    context_tokens: int | None = None
    context_window_size: int | None = None

    files: list[str] = []
    """Short hashes, since only their number is shown and this record is stored again after every event."""
    files_overflow: bool = False
    recent_files: list[str] = []

    @property
    def stopped(self) -> bool:
        """False again for a subagent that took up work after its stop."""
        return self.stop is not None and self.lane in ("done", "blocked")

    @property
    def finished(self) -> bool:
        return self.lane == "done" or self.stopped


def key_of(agents: dict[str, Agent], event: Event) -> str:
    """`role#instance`, `role` or `main`. An instance id without a role means the agent already known by that id."""
    role, instance = event.agent_role, event.agent_instance_id
    if instance is None:
        return role or MAIN
    if role is not None:
        return f"{role}#{instance}"
    return _key_by_instance(agents, instance) or f"{_UNNAMED_ROLE}#{instance}"


def pair_stop(agents: dict[str, Agent], stop: Event) -> Agent | None:
    """The running subagent that a stop belongs to, if there is one."""
    if stop.agent_instance_id is not None:
        named = agents.get(key_of(agents, stop)) or agents.get(_key_by_instance(agents, stop.agent_instance_id) or "")
        return named if named and not named.stopped else None
    running = [
        agent for key, agent in agents.items() if key != MAIN and agent.role == stop.agent_role and not agent.stopped
    ]
    if stop.metrics is None or stop.metrics.duration_ms is None:
        return min(running, key=lambda agent: agent.started_at, default=None)
    began = stop.ts - stop.metrics.duration_ms / 1000
    return min(running, key=lambda agent: (abs(agent.started_at - began), agent.started_at), default=None)


def note_files(agent: Agent, paths: list[str]) -> None:
    for path in paths:
        mark = blake2b(path.encode(errors="replace"), digest_size=6).hexdigest()
        if mark in agent.files:
            continue
        if len(agent.files) == MOST_FILES:
            agent.files_overflow = True
            break
        agent.files.append(mark)
    earlier = [path for path in agent.recent_files if path not in paths]
    agent.recent_files = [*earlier, *dict.fromkeys(paths)][-RECENT_FILES:]


def _key_by_instance(agents: dict[str, Agent], instance: str) -> str | None:
    return next((key for key, agent in agents.items() if agent.instance_id == instance), None)
