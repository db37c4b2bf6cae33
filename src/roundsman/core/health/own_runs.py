"""The run that a dispatch's summary stands for."""

from roundsman.core.health.rows import Run, outcome_of
from roundsman.core.state.history import Summary

UNNAMED = "(unnamed)"
"""Stands for the task of a dispatch that has none, such as a watched pane."""


def run_of(summary: Summary) -> Run:
    reason = summary.failure_reason or ""
    limited = summary.outcome == "timeout" or "TimeLimitExceeded" in reason or "max_runtime" in reason
    timed_out = summary.state == "failed" and limited
    outcome = "failed" if timed_out else outcome_of(summary.state, reason)
    return Run(
        id=summary.run_id,
        task=summary.task or UNNAMED,
        outcome=outcome,
        live=outcome == "open",
        queued_at=summary.queued_at,
        started_at=summary.started_at,
        ended_at=summary.ended_at,
        waited=summary.waited,
        reason=reason,
        hit_limit=timed_out,
        outputs=summary.outputs,
        memories=summary.memories,
        verdicts=tuple(summary.verdicts),
        requeues=summary.requeues,
        cost_usd=summary.cost_usd,
    )
