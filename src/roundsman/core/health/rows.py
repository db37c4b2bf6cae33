"""What the report is made from, whether it came from our own history or from exported files."""

import re
from datetime import UTC, tzinfo
from typing import Literal

from msgspec import Struct

Outcome = Literal["open", "completed", "failed", "stopped", "cancelled"]

SETTLED = frozenset({"completed", "failed", "stopped"})

DEFAULT_TIMEOUT = 14 * 60.0

NEAR_THE_LIMIT = 0.9
"""The share of the limit from which a run has lasted about as long as it was allowed to."""

_SAYS_TIMEOUT = re.compile(r"time[d ]?[ _-]?out|time[ _]?limit|deadline", re.IGNORECASE)
# Anchored, because "could not load cancelled orders" and "connection aborted" are real failures.
_SAYS_CANCELLED = re.compile(
    r"""\W*(?:(?:[\w.]*(?:error|exception)): \s*)*(?:
        (?:[\w.]*(?:cancell?ed|cancellation)|[\w.]*TaskRevoked)(?:error|exception|failure)\b
      | (?:(?:the|a|this|task|run|job|work|activity|workflow|execution|operation|request|context|dispatch|agent|
              user|operator|manually|was|is|has|been|got|[^\s_\d]*\d[^\s_]*)[ _]){0,6}
        (?:cancell?ed|cancellation|aborted|revoked)
        (?:\s*$|\s*[.:;,(!-]|[ _](?:by|requested|due|because|before|after|while|during|at|on|via|from|manually)\b)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_LINE = 200


class Run(Struct, kw_only=True, gc=False):
    """One run of a task. None means that nothing was measured."""

    id: str
    task: str
    outcome: Outcome
    live: bool = False
    """Known to be queued or at work still. An old export's open rows may only have been abandoned."""
    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    waited: float = 0.0
    """Between its start and its end, for a retry or a requeue."""
    reason: str = ""
    says_timeout: bool = False
    """Its status calls it a timeout, whatever the reason says."""
    hit_limit: bool = False
    """Known to have been ended by its own time limit, whatever that was."""
    outputs: int | None = None
    memories: int | None = None
    verdicts: tuple[str, ...] | None = None
    requeues: int | None = None
    cost_usd: float | None = None

    @property
    def at(self) -> float | None:
        """Where the run stands on a timeline."""
        return self.started_at or self.queued_at or self.ended_at

    @property
    def duration(self) -> float | None:
        if self.started_at is None or self.ended_at is None or self.ended_at < self.started_at:
            return None
        return self.ended_at - self.started_at - self.waited

    def is_timeout_shaped(self, limit: float) -> bool:
        if self.outcome != "failed":
            return False
        if self.hit_limit:
            return True
        if (self.duration or 0) < limit * NEAR_THE_LIMIT:
            return False
        return self.says_timeout or not self.reason or bool(_SAYS_TIMEOUT.search(self.reason))


class Schedule(Struct, frozen=True, kw_only=True):
    """One entry of a schedule: `cron` if it has one, else `interval`. A task may have several entries."""

    task: str
    interval: float | None = None
    cron: str | None = None
    zone: tzinfo = UTC
    of_beat: bool = False
    """Celery fires when day of month and day of week both match, and cron when either does. They also differ in the
    nights when the clocks change."""
    last_dispatch_at: float | None = None
    enabled: bool = True


def outcome_of(state: str, reason: str) -> Outcome:
    """What a run in that lifecycle state counts as."""
    match state:
        case "failed":
            return "cancelled" if _is_cancellation(reason) else "failed"
        case "completed" | "stopped" | "cancelled":
            return state
    return "open"


def later_copy(one: Run, other: Run) -> Run:
    """Of two rows about one run, the one that knows more. The answer does not depend on their order."""
    return one if one == other else max(one, other, key=_knowledge)


def _knowledge(run: Run) -> tuple[bool, float, float, int, str]:
    return run.outcome != "open", run.ended_at or 0, run.started_at or 0, run.outputs or 0, repr(run)


def _is_cancellation(reason: str) -> bool:
    # A message leads with its cause, and a traceback ends with it.
    lines = reason.partition("\n")[0][:_LONGEST_LINE], reason.rpartition("\n")[2][:_LONGEST_LINE]
    return any(map(_SAYS_CANCELLED.match, lines)) and not any(map(_SAYS_TIMEOUT.search, lines))
