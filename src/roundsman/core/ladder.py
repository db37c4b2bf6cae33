"""The recovery ladder: compact, then requeue within consent and budget, then fail."""

from msgspec import Struct

from roundsman.core.events import Recovery
from roundsman.core.policy import Policy
from roundsman.core.times import format_duration

LONGEST_BACKOFF = 600.0
BY_OPERATOR = "operator"


class Standing(Struct, frozen=True, kw_only=True):
    """What the ledger knows that bears on running a dispatch again."""

    started: bool
    """This attempt has begun to run."""
    requeues: int = 0
    streak: int = 0
    checkpointed: bool = False
    late: bool = False
    free: bool = False
    """The trouble is not the task's: its node was shutting down, or the whole fleet is stuck."""


class Requeue(Struct, frozen=True, kw_only=True):
    state: str = "cancelled"
    """How the old attempt ends."""
    detail: str
    recovery: Recovery
    requeues: int
    streak: int
    delay: float = 0.0
    account: str | None = None
    """The next attempt is parked until this account's limit resets."""


def consents(policy: Policy, standing: Standing, reason: str) -> bool:
    if not standing.started or reason == BY_OPERATOR:
        return True
    if policy.rerun is None:
        return standing.checkpointed or (standing.late and reason == "lost")
    return policy.rerun


def refusal(policy: Policy, standing: Standing, reason: str) -> str | None:
    """Why the dispatch must fail and not run again, if it must."""
    if not consents(policy, standing, reason):
        if policy.rerun is None:
            return "it may not run twice: set rerun = true, or save a checkpoint, if that is safe"
        return "it may not run twice, since rerun is false"
    if _charged(standing) and standing.requeues >= policy.max_requeues:
        return f"its budget is spent (max_requeues = {policy.max_requeues})"
    return None


def failure_message(task: str, reason: str, why: str, refused: str | None = None) -> str:
    """What the waiters read."""
    return f"{task} failed for good ({reason}): {why}" + (f", and {refused}" if refused else "")


def plan_requeue(policy: Policy, standing: Standing, reason: str, why: str, jitter: float | None) -> Requeue:
    """`jitter` is a random number from 0 to 1; or None for no backoff, when the next attempt is at hand already."""
    charged = _charged(standing)
    delay = 0.0
    if standing.started and standing.streak and jitter is not None:
        delay = policy.backoff * 2 ** min(standing.streak - 1, 30)
        delay = min(delay, max(policy.backoff, LONGEST_BACKOFF / 1.2)) * (1 + 0.2 * jitter)
    said = "requeued" if standing.started else "sent again"
    said += " from its checkpoint" if standing.checkpointed else ""
    said += f", to start in {format_duration(delay)}" if delay else ""
    requeues = standing.requeues + charged
    return Requeue(
        detail=why,
        recovery=_done(policy, "requeue", said if charged else f"{said}, at no charge", reason, requeues, charged),
        requeues=requeues,
        streak=standing.streak + standing.started,
        delay=delay,
    )


def plan_park(policy: Policy, standing: Standing, why: str, account: str, delay: float) -> Requeue:
    said = f"parked for {format_duration(delay)}, until the limit of {account} resets"
    return Requeue(
        state="stopped",
        detail=why,
        recovery=_done(policy, "park", said, "usage_limit", standing.requeues),
        requeues=standing.requeues,
        streak=standing.streak,
        delay=delay,
        account=account,
    )


def plan_revival(policy: Policy) -> Requeue:
    recovery = _done(policy, "requeue", "requeued by an operator, with a full budget", BY_OPERATOR, 0)
    return Requeue(detail=recovery.detail, recovery=recovery, requeues=0, streak=0)


def _charged(standing: Standing) -> bool:
    return standing.started and not standing.free


def _done(policy: Policy, action: str, said: str, reason: str, requeues: int, charged: bool = False) -> Recovery:
    left = max(0, policy.max_requeues - requeues)
    return Recovery(action=action, done=True, detail=said, reason=reason, charged=charged, requeues_left=left)
