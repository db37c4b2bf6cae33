"""Whether an attempt that cannot go on is requeued, within consent and budget, or fails for good.

`decide` is the one place that chooses between requeueing and failing. The check, the jobs, a node that takes over from
a dead one, and `roundsman.testing` all call it.
"""

from msgspec import Struct

from roundsman.core.events.records import Recovery
from roundsman.core.rules.policy import Policy
from roundsman.core.times import format_duration

LONGEST_BACKOFF = 600.0
MOST_FREE_REQUEUES = 50
"""In a row, with no new progress."""
BY_OPERATOR = "operator"
_LOSSES = ("lost", "not_started")


class RecoveryFacts(Struct, frozen=True, kw_only=True):
    """What is known that bears on running a dispatch again."""

    started: bool
    """This attempt has begun to run, or nothing proves that it has not."""
    finished: bool = False
    """Its body has ended, and the ledger has the outcome."""
    removed: bool = False
    """Its message was taken out of the broker, as a purge does."""
    requeues: int = 0
    free_requeues: int = 0
    streak: int = 0
    node_losses: int = 0
    checkpointed: bool = False
    late: bool = False
    node_lost: bool = False
    """Its whole node died, so any of the tasks there may have been the cause."""
    free: bool = False
    """The trouble is not the task's: its node was shutting down, or the whole fleet is stuck."""


class Requeue(Struct, frozen=True, kw_only=True):
    state: str = "cancelled"
    """How the old attempt ends."""
    detail: str
    recovery: Recovery
    requeues: int = 0
    free_requeues: int = 0
    streak: int = 0
    node_losses: int = 0
    delay: float = 0.0
    account: str | None = None
    """The next attempt is parked until this account's limit resets."""
    apart: bool = False
    """The next attempt may not share a node with another that is marked so."""
    keeps_expiry: bool = False
    """The next attempt stands in for the broker's own redelivery, which `expires` would have applied to."""


class Fail(Struct, frozen=True):
    recovery: Recovery


def decide(
    policy: Policy, facts: RecoveryFacts, task: str, reason: str, why: str, jitter: float | None = None
) -> Requeue | Fail:
    """What becomes of an attempt that cannot go on. `jitter` is as for `plan_requeue`."""
    if refused := refusal(policy, facts, reason):
        return plan_failure(task, reason, why, refused)
    return plan_requeue(policy, facts, reason, why, jitter)


def consents(policy: Policy, facts: RecoveryFacts, reason: str) -> bool:
    if not facts.started or reason == BY_OPERATOR:
        return True
    if policy.rerun is None:
        return facts.checkpointed or (facts.late and reason in _LOSSES)
    return policy.rerun


def may_park(policy: Policy, facts: RecoveryFacts) -> bool:
    """Whether it gives up its slot until a usage limit resets. If not, it is held where it is."""
    return consents(policy, facts, "usage_limit") and facts.free_requeues < MOST_FREE_REQUEUES


def refusal(policy: Policy, facts: RecoveryFacts, reason: str) -> str | None:
    """Why the dispatch must fail and not run again, if it must."""
    if facts.finished:
        # Its outcome is replayed, and nothing runs again.
        return None
    if facts.removed:
        return "work that was removed is not sent again"
    if not consents(policy, facts, reason):
        if policy.rerun is None:
            return "it may not run twice: set rerun = true, or save a checkpoint, if that is safe"
        return "it may not run twice, since rerun is false"
    if _charged(facts):
        spent = facts.requeues >= policy.max_requeues
        return f"its budget is spent (max_requeues = {policy.max_requeues})" if spent else None
    if facts.free_requeues >= MOST_FREE_REQUEUES and reason != BY_OPERATOR:
        return f"it has been sent again {MOST_FREE_REQUEUES} times at no charge, which is the limit"
    return None


def failure_message(task: str, reason: str, why: str, refused: str | None = None) -> str:
    """What the waiters read."""
    return f"{task} failed for good ({reason}): {why}" + (f", and {refused}" if refused else "")


def plan_failure(task: str, reason: str, why: str, refused: str | None = None) -> Fail:
    return Fail(Recovery(action="fail", done=True, detail=failure_message(task, reason, why, refused), reason=reason))


def plan_requeue(policy: Policy, facts: RecoveryFacts, reason: str, why: str, jitter: float | None) -> Requeue:
    """`jitter` is a random number from 0 to 1; or None for no backoff, when the next attempt is at hand already."""
    charged = _charged(facts)
    delay = 0.0
    if facts.started and facts.streak and jitter is not None:
        delay = policy.backoff * 2 ** min(facts.streak - 1, 30)
        delay = min(delay, max(policy.backoff, LONGEST_BACKOFF / 1.2)) * (1 + 0.2 * jitter)
    requeues, node_losses = facts.requeues + charged, facts.node_losses + (charged and facts.node_lost)
    # One loss is most often the machine's fault, and to run its tasks one by one would hold them all up.
    apart = node_losses > 1 or (node_losses == 1 and requeues >= policy.max_requeues)
    said = "requeued" if facts.started else "sent again"
    said += " from its checkpoint" if facts.checkpointed else ""
    said += ", to run apart from other work that was lost with its node" if apart else ""
    said += f", to start in {format_duration(delay)}" if delay else ""
    return Requeue(
        detail=why,
        recovery=_done(policy, "requeue", said if charged else f"{said}, at no charge", reason, requeues, charged),
        requeues=requeues,
        free_requeues=facts.free_requeues + (not charged),
        streak=facts.streak + facts.started,
        node_losses=node_losses,
        delay=delay,
        apart=apart,
        keeps_expiry=not facts.started or reason == "not_started" or (facts.late and reason == "lost"),
    )


def plan_park(policy: Policy, facts: RecoveryFacts, why: str, account: str, delay: float) -> Requeue:
    said = f"parked for {format_duration(delay)}, until the limit of {account} resets"
    return Requeue(
        state="stopped",
        detail=why,
        recovery=_done(policy, "park", said, "usage_limit", facts.requeues),
        requeues=facts.requeues,
        free_requeues=facts.free_requeues + 1,
        streak=facts.streak,
        node_losses=facts.node_losses,
        delay=delay,
        account=account,
    )


def plan_revival(policy: Policy) -> Requeue:
    recovery = _done(policy, "requeue", "requeued by an operator, with a full budget", BY_OPERATOR, 0)
    return Requeue(detail=recovery.detail, recovery=recovery)


def _charged(facts: RecoveryFacts) -> bool:
    return facts.started and not facts.free


def _done(policy: Policy, action: str, said: str, reason: str, requeues: int, charged: bool = False) -> Recovery:
    left = max(0, policy.max_requeues - requeues)
    return Recovery(action=action, done=True, detail=said, reason=reason, charged=charged, requeues_left=left)
