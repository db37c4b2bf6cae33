"""Whether a dispatch is in trouble, and if so: why, what was done, and what is left for a person."""

from datetime import datetime
from typing import Literal

from roundsman.core.rules.attention import reason_of
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.views import DispatchView, RecoveryView, VerdictView, wording
from roundsman.core.views.base import View, moment

Kind = Literal["pending", "waiting", "stuck", "held", "failed", "recovering", "recovered"]

FOR_A_PERSON: tuple[Kind, ...] = ("pending", "waiting", "stuck", "held", "failed")
"""The most pressing first: what still blocks someone comes before what is over."""

_RECOVERY_WORDS = {"compact_and_resume": "compacted", "requeue": "requeued", "park": "parked"}


class Concern(View, kw_only=True):
    kind: Kind
    title: str
    reason: str | None
    at: datetime
    why: str
    evidence: str | None
    done: str
    left: str | None
    """None when nothing is left for a person."""
    offers: list[str]
    """The triggers most likely to help."""


def concern_of(dispatch: Dispatch, view: DispatchView) -> Concern | None:
    if not (view.verdicts or view.recoveries or view.needs_person):
        return None
    verdict = view.verdicts[-1] if view.verdicts else None
    current = verdict if verdict and verdict.attempt == view.attempt else None
    if dispatch.ended:
        if found := _of_an_ending(view, current):
            found.reason = reason_of(dispatch)
    else:
        found = _of_a_wait(dispatch, view) or _of_a_verdict(dispatch, view, current)
    if found is None and verdict and any(each.done and each.action in _RECOVERY_WORDS for each in view.recoveries):
        if not dispatch.ended:
            return _concern("recovering", view.state.replace("_", " ").capitalize(), view, verdict)
        if view.state == "completed":
            return _concern("recovered", "Completed", view, verdict)
    return found


def _of_an_ending(view: DispatchView, verdict: VerdictView | None) -> Concern | None:
    own = [each for each in view.recoveries if each.attempt == view.attempt]
    if own and own[-1].action == "answer" and not own[-1].done:
        found = _concern("pending", "Answer pending", view, verdict)
        found.left = "Its waiters have not been told yet. Start a worker that serves this task, and it will tell them."
    elif not view.needs_person:
        return None
    elif view.state == "completed":
        found = _concern("waiting", "Asked you", view, None)
        found.why, found.done = _sentence(f"it {view.needs_person}"), "Its result was returned."
        found.left, found.offers = f"Answer it: `roundsman reply {view.name or view.dispatch_id} TEXT`", ["dismiss"]
    else:
        by_us = any(each.done and each.action == "fail" for each in own)
        found = _concern("failed", "Failed for good" if by_us else "Failed", view, verdict if by_us else None)
        found.why = found.why if by_us else f"It {view.needs_person}"
        found.left, found.offers = "Mend the cause, then requeue it with a full budget.", ["requeue", "dismiss"]
    found.at = view.since
    return found


def _of_a_wait(dispatch: Dispatch, view: DispatchView) -> Concern | None:
    if not view.needs_person:
        return None
    attempt, probe = dispatch.attempt, view.probe
    found = _concern("waiting", "Waits for you", view, None)
    found.why = _sentence(f"it {'is ' if view.state == 'suspended' and not attempt.limit else ''}{view.needs_person}")
    said = attempt.limit or attempt.prompt
    if probe and probe.status == "stall":
        found.at, found.evidence = probe.probed_at, probe.evidence
    elif said:
        found.at, found.evidence = moment(said.at), said.detail
    if attempt.limit or view.state == "suspended":
        found.kind, found.title = "held", "Usage limit" if attempt.limit else wording.state(view).capitalize()
        found.left = "Restore the quota, then let it go on." if attempt.limit else "Resume it when it may go on."
        found.offers = ["resume" if view.state == "suspended" else "requeue"] if view.runtime else []
    else:
        place = f" in {probe.handle}" if probe and probe.handle and view.runtime != "celery" else ""
        found.left = f"Answer it{place}{f' on {view.node}' if view.node else ''}."
        found.done = found.done if view.recoveries else "Nothing: Roundsman never answers for you."
    return found


def _of_a_verdict(dispatch: Dispatch, view: DispatchView, verdict: VerdictView | None) -> Concern | None:
    if verdict is None or verdict.reason == "needs_input" or not _still_holds(dispatch, verdict):
        return None
    since = [each for each in view.recoveries if each.attempt == view.attempt and each.at >= verdict.at]
    # A job that names a reason and does nothing has looked again, and found the trouble gone.
    if since and (since[-1].done or since[-1].reason):
        return None
    found = _concern("stuck", "Stuck", view, verdict)
    if view.runtime is None:
        found.left = "It is known from reports alone, so see to it where it runs."
    elif verdict.observed:
        found.left = 'See to it by hand. With mode = "recover", Roundsman acts itself.'
        found.done = _sentence(f"nothing. It {wording.decision(verdict)}")
    elif verdict.action == "notify":
        found.left, found.offers = "See to it where it runs, or fail it.", ["fail"]
    elif since:
        found.left, found.offers = "Look for the cause, or requeue it now.", ["requeue", "fail"]
    else:
        found.kind, found.title, found.done = "recovering", "Just found", _sentence(wording.decision(verdict))
    return found


def _still_holds(dispatch: Dispatch, verdict: VerdictView) -> bool:
    """Whether the attempt has shown nothing since that would answer the verdict."""
    attempt = dispatch.attempt
    if verdict.reason == "overrun":
        return True
    if verdict.reason == "lost" and attempt.probe and attempt.probe.status == "progress":
        return attempt.probe.probed_at < verdict.at.timestamp()
    clocks = (attempt.steps | attempt.agent_runs).get(verdict.step) if verdict.step else attempt.clocks
    if clocks is None:
        return False
    if verdict.reason == "loop":
        # Only progress sets the count back. Its clock will not do, since every tool call moves that on.
        return clocks.progress_since <= verdict.at.timestamp() or (
            clocks.activity >= (verdict.activity_since_progress or 1)
        )
    return clocks.active_at <= verdict.at.timestamp()


def _concern(kind: Kind, title: str, view: DispatchView, verdict: VerdictView | None) -> Concern:
    """With no verdict, the why is the message for its waiters, less the task and reason that it opens with."""
    return Concern(
        kind=kind,
        title=title,
        reason=verdict.reason if verdict else view.outcome,
        at=verdict.at if verdict else view.since,
        why=_sentence(verdict.summary if verdict else (view.detail or view.state).split("): ", 1)[-1]),
        evidence=verdict.evidence if verdict else None,
        done=_describe_recoveries(view.recoveries),
        left=None,
        offers=[],
    )


def _describe_recoveries(recoveries: list[RecoveryView]) -> str:
    """The earlier ones counted, and the last in full."""
    told = [each for each in recoveries if each.action != "answer"] or recoveries
    if not told:
        return "Nothing."
    *earlier, last = told
    counts = {
        deed: sum(each.done and each.action == action for each in earlier) for action, deed in _RECOVERY_WORDS.items()
    }
    before = ", ".join(
        f"{deed} {'once' if count == 1 else f'{count} times'}" for deed, count in counts.items() if count
    )
    detail = last.detail if last.done else f"no {last.action.replace('_', ' ')}: {last.detail}"
    if last.done and last.action == "fail":
        # The message for the waiters repeats the verdict, and then says what ruled a requeue out.
        _, has_refusal, refusal = detail.rpartition(", and it")
        detail = f"failed, because it{refusal}" if has_refusal else "failed"
    return _sentence(f"{before}; then {detail}" if before else detail)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
