"""The stuck rules. Each names a moment from which it counts and how long it allows; `judge` takes the first one due."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from roundsman.core.events.records import Action, Alarm, Gap, Probe, Reason, Verdict
from roundsman.core.rules.loops import find_loop, find_suspicion
from roundsman.core.rules.policy import AUTO_TIMEOUT, Policy
from roundsman.core.state import gaps as listening
from roundsman.core.state.attempts import COMPACTION, Attempt
from roundsman.core.state.clocks import Clocks, Hold
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import AT_WORK
from roundsman.core.times import NEVER, format_duration

BUSY_WITHOUT_PROGRESS = 60
"""So many activities with no progress are a loop, where they have no fingerprints to judge them by."""
PROGRESS_IN_A_LOOP = 10
"""So many progress reports in a row, with only the same calls between them, raise an alarm."""
UNKNOWN_FOR = 4
"""A probe that fails for so many heartbeat timeouts raises an alarm."""


class Judgement(Struct, frozen=True):
    verdict: Verdict | None = None
    incident: str = ""
    """The same for as long as the same trouble lasts, so that it gets one verdict."""
    alarm: Alarm | None = None
    next_at: float = NEVER
    """The first moment at which the judgement could change with no new event."""


class _Rule(NamedTuple):
    reason: Reason
    action: Action | None
    """None only raises an alarm, whose code is `step`."""
    since: float
    allowance: float
    summary: str
    """`{}` stands for the allowance."""
    evidence: str | None = None
    step: str | None = None
    resets_at: float | None = None


def judge(
    dispatch: Dispatch, policy: Policy, now: float, gaps: Sequence[Gap] = (), children_until: float = 0.0
) -> Judgement:
    """`children_until` is the last moment at which a child of the dispatch was live: `now`, if one still is."""
    alarm, next_at = None, NEVER
    for rule in _rules(dispatch, policy, children_until):
        due = listening.deadline(rule.since, rule.allowance, gaps) if rule.allowance else min(rule.since, now)
        if due > now:
            next_at = min(next_at, due)
        elif rule.action is None:
            subject = (dispatch.runtime if rule.step == "unknown" else None) or dispatch.dispatch_id
            alarm = Alarm(code=rule.step or "", subject=subject, message=f"{dispatch.dispatch_id}: {_say(rule)}")
        else:
            # A loop has no beginning that stays put as it goes on.
            began = dispatch.attempt.progress_count if rule.reason == "loop" else round(rule.since, 3)
            incident = f"{dispatch.attempt.number} {rule.reason} {rule.action} {began} {dispatch.attempt.compactions}"
            return Judgement(_verdict(dispatch, policy, rule, rule.action, now, gaps), incident, alarm, next_at)
    return Judgement(alarm=alarm, next_at=next_at)


def next_check(dispatch: Dispatch, policy: Policy) -> float:
    """No verdict or alarm can fall due sooner than this, unless an event comes."""
    first = NEVER
    for rule in _rules(dispatch, policy, 0.0):
        due = rule.since + rule.allowance
        if due < first:
            first = due
    return first


def nearly_stuck(dispatch: Dispatch, policy: Policy, now: float, gaps: Sequence[Gap], share: float) -> bool:
    """Whether it has used up that share of what some rule allows it."""
    return any(
        rule.action in ("requeue", "compact_and_resume")
        and listening.listened(rule.since, now, gaps) >= share * rule.allowance
        for rule in _rules(dispatch, policy, 0.0)
    )


def _rules(dispatch: Dispatch, policy: Policy, children_until: float) -> Iterator[_Rule]:
    """In order of precedence. What explains a silence comes before the rules on silence, and in place of them."""
    attempt = dispatch.attempt
    if policy.mode == "off" or dispatch.ended:
        return
    probe = attempt.probe
    if probe and (probe.waits_since or probe.time_limit):
        yield from _past_its_own_limit(attempt, probe)
    if probe and (probe.status == "gone" or probe.silent):
        yield _lost(attempt, policy)
    elif probe and probe.status == "unknown" and probe.screen is None:
        summary = "its probe has failed for {}: " + _literal(probe.stall_reason)
        yield _Rule("lost", None, probe.probed_at, UNKNOWN_FOR * policy.heartbeat_timeout, summary, step="unknown")
    elif attempt.state == "queued":
        if probe.passed_over if probe else attempt.node:
            since = max(attempt.entered_at, attempt.not_before or 0.0)
            yield _Rule("not_started", "requeue", since, policy.start_timeout, "it did not start within {}")
    elif attempt.state in AT_WORK:
        if policy.max_runtime < NEVER or policy.max_cost_usd < NEVER:
            yield from _overrun(dispatch, policy)
        if probe or attempt.limit or attempt.prompt or attempt.context_full or attempt.compacting_for:
            explained = _explained(attempt, policy)
            if explained is not None:
                yield from explained
                return
        yield from _at_work(attempt, policy, children_until)


def _past_its_own_limit(attempt: Attempt, probe: Probe) -> Iterator[_Rule]:
    if probe.waits_since and probe.queue_timeout and attempt.state == "queued":
        why = f": {_literal(probe.stall_reason)}" if probe.stall_reason and not probe.silent else ""
        summary = "it did not start within its queue_timeout of {}" + why
        yield _Rule("not_started", "fail", probe.waits_since, probe.queue_timeout, summary)
    if probe.time_limit and attempt.state in AT_WORK:
        summary = f"it ran past its time_limit of {{}}, which {_literal(attempt.node)} is too blocked to enforce"
        yield _Rule("overrun", "fail", attempt.running_since, probe.time_limit, summary)


def _lost(attempt: Attempt, policy: Policy) -> _Rule:
    probe = attempt.probe
    assert probe is not None
    reason: Reason = "lost" if attempt.running_since else "not_started"
    if probe.status == "gone":
        return _Rule(reason, "requeue", attempt.entered_at, 0, _literal(probe.evidence or "its process has ended"))
    since = max(probe.heartbeat_at or 0.0, attempt.running_since or attempt.entered_at)
    summary = f"no heartbeat came from {_literal(attempt.node or 'its node')} for {{}}"
    return _Rule(reason, "requeue", since, policy.heartbeat_timeout, summary, probe.evidence)


def _overrun(dispatch: Dispatch, policy: Policy) -> Iterator[_Rule]:
    since = dispatch.attempt.running_since
    if (dispatch.cost_usd or 0.0) > policy.max_cost_usd:
        summary = f"it has cost ${dispatch.cost_usd:.2f}, past its max_cost_usd of ${policy.max_cost_usd:.2f}"
        yield _Rule("overrun", "fail", since, 0, summary)
    yield _Rule("overrun", "fail", since, policy.max_runtime, "it ran past its max_runtime of {}")


def _explained(attempt: Attempt, policy: Policy) -> list[_Rule] | None:
    """The rules for an attempt that has a reason to be quiet, or None if it has no such reason."""
    if limit := attempt.limit:
        return [_limit(limit.at, limit.resets_at, limit.detail)]
    if attempt.compacting_for and not (attempt.probe and attempt.probe.status == "stall"):
        return [_unproved_compaction(attempt, attempt.compacting_for, policy)]
    if full := attempt.context_full:
        return [_context_full(attempt, policy, full.at, full.detail)]
    if attempt.probe and (shown := _on_screen(attempt, policy)) is not None:
        return shown
    if prompt := attempt.prompt:
        return _prompt(policy, prompt.at, prompt.status, prompt.detail)
    return None


def _on_screen(attempt: Attempt, policy: Policy) -> list[_Rule] | None:
    probe = attempt.probe
    assert probe is not None
    if probe.status == "stall" and probe.stall_reason == "usage_limit":
        return [_limit(probe.probed_at, probe.resets_at, probe.evidence)]
    if probe.status == "stall":
        return _prompt(policy, probe.probed_at, probe.stall_reason or "prompt", probe.evidence)
    if probe.screen == "context_full" and probe.probed_at >= attempt.clocks.progress_since:
        return [_context_full(attempt, policy, probe.probed_at, probe.evidence)]
    if probe.status == "not_started" and probe.screen and not attempt.reported:
        summary = "nothing started in its terminal within {}"
        return [_Rule("not_started", "requeue", attempt.running_since, policy.start_timeout, summary, probe.evidence)]
    return [] if probe.screen == "idle" else None


def _limit(since: float, resets_at: float | None, evidence: str | None) -> _Rule:
    if resets_at is None:
        return _Rule("usage_limit", "notify", since, 0, "it hit a usage limit that names no reset time", evidence)
    return _Rule("usage_limit", "park", since, 0, "it hit a usage limit", evidence, resets_at=resets_at)


def _prompt(policy: Policy, since: float, kind: str | None, evidence: str | None) -> list[_Rule]:
    rules = [_Rule("needs_input", "requeue", since, policy.input_timeout, "nobody answered it within {}", evidence)]
    if kind:
        summary = f"it waits for a person ({_literal(kind.replace('_', ' '))})"
        rules.append(_Rule("needs_input", "notify", since, 0, summary, evidence))
    return rules


def _context_full(attempt: Attempt, policy: Policy, since: float, evidence: str | None) -> _Rule:
    return _Rule("context_full", _compact_or_requeue(attempt, policy), since, 0, "its context is full", evidence)


def _unproved_compaction(attempt: Attempt, reason: Reason, policy: Policy) -> _Rule:
    hold = attempt.clocks.holds.get(COMPACTION)
    if attempt.compaction_failure or not hold:
        summary = f"its compaction failed: {_literal(attempt.compaction_failure)}"
        return _Rule(reason, "requeue", attempt.running_since, 0, summary)
    return _Rule(reason, "requeue", hold.since, policy.compact_timeout, "it gave no proof of compaction within {}")


def _compact_or_requeue(attempt: Attempt, policy: Policy) -> Action:
    return "compact_and_resume" if attempt.compactions < policy.max_compactions else "requeue"


def _at_work(attempt: Attempt, policy: Policy, children_until: float) -> Iterator[_Rule]:
    quiet = policy.inactivity_timeout or (AUTO_TIMEOUT if attempt.reported else NEVER)
    # Hooks are silent while a model thinks, and the screen of a pane then only ticks.
    thinking = attempt.probe and attempt.probe.screen in ("working", "unknown") and not policy.inactivity_timeout
    if attempt.unheard or thinking:
        quiet = max(quiet, policy.tool_timeout)
    own = attempt.clocks
    if attempt.agent_runs:
        yield from _in_agent_runs(attempt, policy, children_until)
        if any(clocks.holds for clocks in attempt.agent_runs.values()):
            quiet = NEVER
        # An agent may be what the task's own open call is waiting for.
        children_until = max(children_until, *(clocks.called_at for clocks in attempt.agent_runs.values()))
    for hold in own.holds.values():
        yield _ceiling(hold, policy, max(children_until, own.called_at), None)
    if not own.holds and not attempt.steps:
        yield _Rule("inactivity", "requeue", max(own.active_at, children_until), quiet, "it showed no activity for {}")
    enclosing = {clocks.within for clocks in attempt.steps.values()} if attempt.steps else ()
    for step, clocks in attempt.steps.items():
        for hold in clocks.holds.values():
            yield _ceiling(hold, policy, max(children_until, clocks.called_at), step)
        if not clocks.holds and not own.holds and step not in enclosing:
            since = max(clocks.active_at, attempt.stepless_at, children_until)
            summary = f"step {_literal(step)} showed no activity for {{}}"
            yield _Rule("inactivity", "requeue", since, quiet, summary, step=step)
    if COMPACTION not in own.holds:
        yield from _looping(attempt, own, policy, None)
        for step, clocks in attempt.steps.items():
            yield from _looping(attempt, clocks, policy, step)


def _in_agent_runs(attempt: Attempt, policy: Policy, children_until: float) -> Iterator[_Rule]:
    """The task declared none of these calls. So any sign of life, and any wait that it did declare, excuses a tool."""
    declared = any(clocks.holds for clocks in (attempt.clocks, *attempt.steps.values()))
    holds = [(name, hold) for name, clocks in attempt.agent_runs.items() for hold in clocks.holds.values()]
    models = [(name, hold) for name, hold in holds if hold.kind == "model"]
    since = max(attempt.clocks.active_at, children_until)
    for name, hold in models or ([] if declared else holds):
        yield _ceiling(hold, policy, since, name)
    for name, clocks in attempt.agent_runs.items():
        if clocks.in_library and not (holds or declared):
            summary = f"agent run {_literal(name)} showed no activity for {{}}"
            yield _Rule("inactivity", "requeue", since, policy.tool_timeout, summary, step=name)
        if COMPACTION not in attempt.clocks.holds:
            yield from _repeating(attempt, clocks, policy, name)


def _ceiling(hold: Hold, policy: Policy, busy_until: float, step: str | None) -> _Rule:
    """While a child lives or other calls go on, an open call may be the one that holds them, or have ended unheard."""
    if hold.kind == "compaction":
        return _Rule("inactivity", "requeue", hold.since, policy.compact_timeout, "its compaction took over {}")
    if hold.kind == "model":
        summary = f"its call to {_literal(hold.name or 'a model')} was silent for {{}}"
        return _Rule("inactivity", "requeue", hold.since, hold.timeout or policy.model_timeout, summary, step=step)
    summary = f"its {hold.kind} {_literal(hold.name)} stayed open for over {{}}"
    if hold.timeout is not None:
        return _Rule("inactivity", "requeue", hold.since, hold.timeout, summary, step=step)
    return _Rule("inactivity", "requeue", max(hold.since, busy_until), policy.tool_timeout, summary, step=step)


def _repeating(attempt: Attempt, clocks: Clocks, policy: Policy, step: str | None) -> Iterator[_Rule]:
    if loop := find_loop(clocks.trail, policy.poll_allowance):
        action = _compact_or_requeue(attempt, policy)
        yield _Rule("loop", action, clocks.called_at, 0, _literal(loop.summary), loop.evidence, step)
    elif suspicion := find_suspicion(clocks.trail):
        yield _Rule("loop", None, clocks.called_at, 0, f"{suspicion}; it is left to go on", step="same_results")
    if clocks.progress_in_a_loop >= PROGRESS_IN_A_LOOP:
        summary = "it reports progress, but keeps repeating the same calls; use run.save where a step is no progress"
        yield _Rule("loop", None, clocks.progress_since, 0, summary, step="no_progress")


def _looping(attempt: Attempt, clocks: Clocks, policy: Policy, step: str | None) -> Iterator[_Rule]:
    yield from _repeating(attempt, clocks, policy, step)
    patience = policy.progress_timeout or (AUTO_TIMEOUT if attempt.progress_count else NEVER)
    if patience == NEVER or clocks.holds or any(run.in_library for run in attempt.agent_runs.values()):
        return
    # Log lines promise nothing, so they count only against a timeout that the user chose.
    unjudged = clocks.bare + (clocks.passive if policy.progress_timeout else 0)
    if unjudged >= BUSY_WITHOUT_PROGRESS:
        since, summary = max(clocks.progress_since, clocks.called_at), f"{unjudged} activities made no progress in {{}}"
        yield _Rule("loop", _compact_or_requeue(attempt, policy), since, patience, summary, step=step)
    elif clocks.activity - clocks.passive >= BUSY_WITHOUT_PROGRESS:
        summary = "its calls vary, but have made no progress in {}; it is left to go on"
        yield _Rule("loop", None, clocks.progress_since, patience, summary, step="no_progress")


def _verdict(
    dispatch: Dispatch, policy: Policy, rule: _Rule, action: Action, now: float, gaps: Sequence[Gap]
) -> Verdict:
    attempt = dispatch.attempt
    verdict = Verdict(
        reason=rule.reason,
        action=action,
        at=now,
        summary=_say(rule),
        evidence=rule.evidence,
        step=rule.step,
        resets_at=rule.resets_at,
        observed=policy.mode == "observe",
    )
    if attempt.running_since:
        clocks = (attempt.steps | attempt.agent_runs).get(rule.step or "", attempt.clocks)
        verdict.inactivity_ms = round(1000 * listening.listened(clocks.active_at, now, gaps))
        verdict.no_progress_ms = round(1000 * listening.listened(clocks.progress_since, now, gaps))
        verdict.activity_since_progress = clocks.activity
    if rule.reason == "usage_limit":
        verdict.account = policy.account or (attempt.limit and attempt.limit.account) or dispatch.task or "default"
    return verdict


def _say(rule: _Rule) -> str:
    return rule.summary.format(format_duration(rule.allowance))


def _literal(text: str | None) -> str:
    """Someone else's text, made safe to stand in a summary's template."""
    return (text or "").replace("{", "{{").replace("}", "}}")
