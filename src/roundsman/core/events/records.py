"""The one record that every stream carries, as it is after intake: times are epoch seconds, and no raw text is left."""

from typing import Literal

from msgspec import Struct

from roundsman.core.events.calls import Call
from roundsman.core.rules.policy import Declared

VERSION = 1

Reason = Literal["not_started", "lost", "inactivity", "loop", "context_full", "usage_limit", "needs_input", "overrun"]
Action = Literal["compact_and_resume", "requeue", "fail", "park", "notify"]
ProbeStatus = Literal["gone", "stall", "progress", "running", "not_started", "unknown"]


class Kind:
    """The kinds of event that supervision reads. `core.lifecycle` has the `dispatch.*` kinds, `core.lanes` the rest."""

    ACTIVITY = "activity"
    """A bare sign of work, `count` times over. With `call`, something the agent said."""
    TOOL_STARTED = "tool.started"
    TOOL_COMPLETED = "tool.completed"
    TOOL_FAILED = "tool.failed"
    MODEL_STARTED = "model.started"
    """A call to the model `name`, which may be silent for `timeout`. Said again, it shows that the call is alive."""
    MODEL_ENDED = "model.ended"
    """With its tokens and cost. With no `outcome`, the task has only stopped reading its stream, and may go on."""
    AGENT_STARTED = "agent.started"
    """An agent library works on `agent_run`, until `AGENT_STOPPED`."""
    AGENT_PAUSED = "agent.paused"
    """The library has handed control back to the task's own code."""
    AGENT_STOPPED = "agent.stopped"
    WAIT_STARTED = "wait.started"
    """A declared wait named `name`, under a ceiling of `timeout`. `tool_use_id` pairs it with its end."""
    WAIT_ENDED = "wait.ended"
    STEP_STARTED = "step.started"
    STEP_ENDED = "step.ended"
    COMPACTION_STARTED = "context.compacting"
    COMPACTED = "context.compacted"
    """Proof that a compaction happened."""
    COMPACTION_FAILED = "context.compaction_failed"
    CONTEXT_FULL = "context.full"
    USAGE_LIMIT = "usage.limited"
    """With `account`, and `resets_at` where it is known."""
    COST = "cost.incurred"
    """`metrics.cost_usd` more was spent."""
    REPORTS_LOST = "reports.lost"
    """A node's buffer overflowed, so which calls are open is no longer known."""
    STACK = "stack.taken"
    """`detail` is where a stopped attempt stood. It joins the evidence of its verdict."""
    RECORDED = "output.recorded"
    """`outputs` and `memories`, for the health report."""

    HELD = "suspension.held"
    """A task that was asked to suspend has come to a call of `run`, and waits there."""
    NAMED = "run.named"
    """A person calls the dispatch `name`."""
    ASKED = "run.asked"
    """An agent's run ends needing a person. `status` is `question` or `permission`, and `detail` an excerpt."""

    # Only the supervisor writes these.
    LEG_ENDED = "leg.ended"
    """`detail` is why the task went back to its queue, such as the cause of its own retry."""
    REFILLED = "budget.refilled"
    """It has `count` requeues back."""
    PROBE = "probe.changed"
    VERDICT = "check.verdict"
    RECOVERY = "recovery"
    DROPPED = "message.dropped"
    """`node` did not run a message, since `detail`. With the `outcome` "observed" it did, in observe mode."""
    ALARM = "alarm"
    GAP = "gap"
    ROUND = "round"
    """`count` probes or checks (`name` says which) that found nothing new."""


class Record(Struct, omit_defaults=True, kw_only=True, gc=False):
    """Base of what is stored as JSON. Records form trees, never cycles, so the garbage collector may skip them."""


class Gate(Record):
    name: str
    state: str


class Metrics(Record):
    duration_ms: float | None = None
    tool_call_count: int | None = None
    message_count: int | None = None
    loop_count: int | None = None
    context_usage_percent: float | None = None
    context_tokens: int | None = None
    context_window_size: int | None = None
    cost_usd: float | None = None


class Parent(Record):
    session_id: str | None = None
    dispatch_id: str | None = None
    attempt: int | None = None


class Join(Record):
    wait_started_at: float | None = None
    result_processing_started_at: float | None = None
    result_processing_completed_at: float | None = None


class Probe(Record):
    """What one read-only look at a dispatch saw."""

    probed_at: float
    status: ProbeStatus
    handle: str | None = None
    stall_reason: str | None = None
    """For a stall, the screen's state. For unknown or not started, why."""
    heartbeat_at: float | None = None
    evidence: str | None = None
    screen: str | None = None
    """The screen's state, where the runtime has a screen."""
    resets_at: float | None = None
    silent: bool = False
    """A node's own heartbeat is overdue. That alone, of all that is unknown, can become `lost`."""
    passed_over: bool = False
    """The dispatch waits for a slot although a node that serves its queue has one free."""
    waits_since: float | None = None
    queue_timeout: float | None = None
    """From when that counts, and how long it is, if the sending of its message is on record."""
    time_limit: float | None = None
    """Celery's hard limit, if its node is blocked and so cannot enforce it."""


class Verdict(Record):
    reason: Reason
    action: Action
    at: float
    summary: str
    """One sentence for a person."""
    evidence: str | None = None
    inactivity_ms: int | None = None
    no_progress_ms: int | None = None
    activity_since_progress: int | None = None
    step: str | None = None
    resets_at: float | None = None
    account: str | None = None
    observed: bool = False
    """Reached in observe mode: `action` is what would have been done."""


class Recovery(Record):
    """What a job did, or why it did nothing."""

    action: str
    done: bool
    detail: str
    reason: str | None = None
    charged: bool = False
    requeues_left: int | None = None


class Alarm(Record):
    code: str
    subject: str
    message: str
    cleared: bool = False


class Gap(Record):
    """A time in which we were not listening."""

    start: float
    end: float
    cause: str


class Event(Record, kw_only=True):
    v: int = VERSION
    event_id: str
    ts: float
    kind: str
    received_at: float | None = None
    """By Redis's clock. In a stream it is the entry's id, and is filled in on reading."""

    dispatch_id: str | None = None
    attempt: int = 1
    session_id: str | None = None
    step: str | None = None
    agent_run: str | None = None
    """The run of an agent library that it belongs to. Each has its own open calls, and is searched for loops alone."""

    source: str = "observed"
    attribution: str | None = None
    agent_role: str | None = None
    agent_instance_id: str | None = None
    tool_name: str | None = None
    tool_use_id: str | None = None
    call: Call | None = None
    outcome: str | None = None
    status: str | None = None
    paths: list[str] | None = None
    issue_ref: str | None = None
    worktree_id: str | None = None
    branch: str | None = None
    commit: str | None = None
    gate: Gate | None = None
    metrics: Metrics | None = None
    parent: Parent | None = None
    join: Join | None = None

    name: str | None = None
    """Of the progress made, or of the wait."""
    detail: str | None = None
    """A short redacted explanation: the type of an error, the words of a limit, the prompt on a screen."""
    count: int = 1
    held: float = 0.0
    """How long the producer kept this back to coalesce it. That time was not silence before it, but after it."""
    passive: bool = False
    """A log record, print or state update: it resets the activity clock but promises nothing."""
    timeout: float | None = None
    resets_at: float | None = None
    account: str | None = None
    outputs: int | None = None
    memories: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    ledger: bool = False
    """Written by the ledger, whose word stands against any other."""
    task: str | None = None
    runtime: str | None = None
    node: str | None = None
    policy: Declared | None = None
    not_before: float | None = None
    """A queued or parked attempt is not expected to start sooner."""
    chord_body: str | None = None
    """The task id of the body of the chord that it is in."""

    probe: Probe | None = None
    verdict: Verdict | None = None
    recovery: Recovery | None = None
    alarm: Alarm | None = None
    gap: Gap | None = None

    @property
    def heard_at(self) -> float:
        """The moment from which silence after this event is measured."""
        return self.ts if self.received_at is None else self.received_at - self.held
