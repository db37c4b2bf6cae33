"""When much of the fleet is stuck at once, the cause is likely shared, and recovering all of it would only do harm."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roundsman.core.events.records import Gap, Verdict
from roundsman.core.rules.policy import AUTO_TIMEOUT, Policy
from roundsman.core.rules.stuck import nearly_stuck
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import AT_WORK

NEARLY = 0.6
"""An outage catches tasks at different moments, so those that have used this share of their allowance count too."""


class Census(NamedTuple):
    at_work: int
    stuck: int


def applies_to(verdict: Verdict, dispatch: Dispatch) -> bool:
    """A process that is known to be dead gains nothing by being waited for."""
    probe = dispatch.attempt.probe
    silent = verdict.reason == "lost" and not (probe and probe.status == "gone")
    return verdict.action == "requeue" and (silent or verdict.reason in ("inactivity", "loop"))


def take_census(fleet: Iterable[tuple[Dispatch, Policy]], now: float, gaps: Sequence[Gap]) -> Census:
    at_work = stuck = 0
    silent: list[str | None] = []
    for dispatch, policy in fleet:
        attempt = dispatch.attempt
        if attempt.state not in AT_WORK or policy.mode != "recover":
            continue
        at_work += 1
        if attempt.probe and attempt.probe.silent:
            silent.append(attempt.node)
        elif not (attempt.probe and attempt.probe.status == "gone"):
            stuck += nearly_stuck(dispatch, policy, now, gaps, NEARLY)
    # One dead node with many tasks is no shared cause.
    return Census(at_work, stuck + (len(silent) if len(set(silent)) > 1 else 0))


def has_proved_itself(dispatch: Dispatch, policy: Policy, now: float, gaps: Sequence[Gap]) -> bool:
    """Whether a recovery made on trial has worked: it completed, or has outlived the timeout that caught it."""
    attempt = dispatch.attempt
    if attempt.state not in AT_WORK:
        return attempt.state == "completed"
    last = dispatch.verdicts[-1] if dispatch.verdicts else None
    if last is None or last.attempt == attempt.number:
        return False
    lost = last.verdict.reason == "lost"
    proving = policy.heartbeat_timeout if lost else policy.inactivity_timeout or AUTO_TIMEOUT
    working = lost or attempt.clocks.active_at - attempt.running_since >= NEARLY * proving
    return working and now - attempt.running_since >= proving and not nearly_stuck(dispatch, policy, now, gaps, NEARLY)
