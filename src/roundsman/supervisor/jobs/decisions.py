"""From what the stuck rules propose to what will be done, given consent, budget and what the runtime can do."""

import msgspec

from roundsman.core.events.records import Recovery, Verdict
from roundsman.core.rules import requeue_or_fail
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import Row
from roundsman.store.nodes import heartbeats
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs.facts import DispatchFacts


def choose_action(context: Context, case: DispatchFacts, verdict: Verdict, *, free: bool = False) -> Verdict:
    row, action, summary = case.row, verdict.action, verdict.summary
    if row is None:
        # Known only from reports: there is nothing to steer it by.
        return msgspec.structs.replace(verdict, action="notify")
    runtime = context.runtime(row)
    if action == "compact_and_resume" and runtime.cannot_compact(row):
        action = "requeue"
    if action == "requeue" and row.phase != "finishing":
        if why := runtime.cannot_restart(row):
            action, summary = "notify", f"{summary}, and {why}"
        elif isinstance(decide(context, case, row, verdict.reason, summary, free=free), requeue_or_fail.Fail):
            action = "fail"
    if action == "fail" and row.phase == "finishing":
        # Its body has ended, and an outcome that exists is worth more than a failure.
        action = "requeue"
    return msgspec.structs.replace(verdict, action=action, summary=summary)


def decide(
    context: Context,
    case: DispatchFacts,
    row: Row,
    reason: str,
    why: str,
    *,
    free: bool = False,
    jitter: float | None = None,
) -> requeue_or_fail.Requeue | requeue_or_fail.Fail:
    """Gathers what `requeue_or_fail.decide` needs to know."""
    policy, recovery_facts = case.policy, row.recovery_facts()
    if not context.runtime(row).has_waiters and policy.rerun is None:
        # Whoever gave a watch the means to restart its worker has consented.
        policy = msgspec.structs.replace(policy, rerun=True)
    if reason == "lost" and row.node:
        owner = heartbeats.read_nodes(context.store, [row.node]).get(row.node)
        recovery_facts = heartbeats.facts_after_loss(row, owner, context.store.now())
    if case.message_state == "removed":
        why = "its message was removed from the broker before any node received it"
    elif case.message_state == "unknown" and not recovery_facts.started:
        why = f"{why}, and nothing proves that it never started"
    started = recovery_facts.started or case.message_state == "unknown"
    recovery_facts = msgspec.structs.replace(
        recovery_facts, started=started, removed=case.message_state == "removed", free=free or recovery_facts.free
    )
    return requeue_or_fail.decide(policy, recovery_facts, row.task, reason, why, jitter)


def is_same_finding(owed: Verdict, found: Verdict) -> bool:
    """A hung attempt that has since died, say, still needs what it was owed."""
    return not found.observed and (owed.reason == found.reason or (owed.action, found.action) == ("requeue", "requeue"))


def dismiss(context: Context, row: Row, owed: Verdict) -> Recovery:
    detail = f"nothing was done: on a second look, {owed.reason} no longer holds"
    recovery = Recovery(action=owed.action, done=False, detail=detail, reason=owed.reason)
    recoveries.drop_owed(context.store, row, recovery)
    return recovery
