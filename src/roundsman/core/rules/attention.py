"""Whether a dispatch needs a person, and what it failed of. `status`, the report and the dashboard all ask here."""

import re

from roundsman.core.rules.requeue_or_fail import BY_OPERATOR
from roundsman.core.state.dispatches import Dispatch

CHORD_WAS_TOLD = "its chord has been told that it ended, so the chord's body will not run; send the chord anew for that"

_NOT_OF_THE_TASKS_MAKING = ("AgentError", "NotRegistered")
"""Its own code did not raise these, and someone must log in, deploy or look."""
_ERROR = re.compile(r"([A-Za-z_][\w.]*)(?: \((\w+)\))?(?::| \(|$)")
_ASKED = {"question": "asked a question", "permission": "was denied a permission"}


def needs_person(dispatch: Dispatch) -> str | None:
    """Why, if it does."""
    attempt, probe = dispatch.attempt, dispatch.attempt.probe
    if dispatch.ended:
        return None if attempt.dismissed else _of_an_ending(dispatch)
    if attempt.limit and attempt.limit.resets_at is None:
        return "hit a usage limit that names no reset time"
    if probe and probe.status == "stall" and probe.resets_at is None:
        return _waits_at(probe.stall_reason)
    if attempt.state == "awaiting_input" and attempt.prompt:
        return _waits_at(attempt.prompt.status)
    if attempt.state == "suspended" and attempt.not_before is None:
        asked = "asked to suspend, and runs on until its next call to run"
        return asked if is_asked_to_suspend(dispatch) else "suspended until someone resumes it"
    return None


def is_asked_to_suspend(dispatch: Dispatch) -> bool:
    attempt = dispatch.attempt
    runs_on = dispatch.runtime == "celery" and bool(attempt.running_since) and not attempt.held
    return attempt.state == "suspended" and attempt.not_before is None and runs_on


def may_be_dismissed(dispatch: Dispatch) -> bool:
    failed_or_asked = dispatch.state == "failed" or needs_person(dispatch) is not None
    return dispatch.ended and failed_or_asked and not dispatch.attempt.dismissed


def cause_of(outcome: str | None, detail: str | None) -> str:
    """Of an ending, in one word: a verdict's reason, an agent's, or the class of the task's own exception."""
    if outcome and outcome != "timeout":
        return outcome
    found = _ERROR.match(detail or "")
    return found[2] or found[1] if found else outcome or "unknown"


def reason_of(dispatch: Dispatch) -> str | None:
    """What it ended of; or, while it is live, the latest verdict on its attempt."""
    attempt = dispatch.attempt
    if attempt.state == "completed":
        return attempt.asked.status if attempt.asked else None
    if dispatch.ended:
        return cause_of(attempt.outcome, attempt.detail)
    return next((each.verdict.reason for each in reversed(dispatch.verdicts) if each.attempt == attempt.number), None)


def breaks_chord(dispatch: Dispatch) -> bool:
    """Whether a requeue comes too late for its chord. Celery tells a chord nothing of a task that it does not know."""
    told = dispatch.ended and dispatch.state != "completed"
    return bool(dispatch.chord_body) and told and not (dispatch.attempt.detail or "").startswith("NotRegistered")


def _of_an_ending(dispatch: Dispatch) -> str | None:
    attempt = dispatch.attempt
    if attempt.asked and attempt.state == "completed":
        return ": ".join(
            filter(None, (_ASKED.get(attempt.asked.status or "", "asked for a person"), attempt.asked.detail))
        )
    # An operator who failed it knows already.
    if attempt.state != "failed" or attempt.outcome == "failed":
        return None
    done = [each for each in dispatch.recoveries if each.recovery.done]
    if ours := [each.recovery for each in done if each.attempt == attempt.number and each.recovery.action == "fail"]:
        said = ours[-1].detail.removeprefix(f"{dispatch.task} ")
        return said if said.startswith("failed for good") else f"failed for good: {said}"
    if any((each.recovery.action, each.recovery.reason) == ("requeue", BY_OPERATOR) for each in done):
        return f"failed again after a requeue: {attempt.detail}"
    return f"failed: {attempt.detail}" if (attempt.detail or "").startswith(_NOT_OF_THE_TASKS_MAKING) else None


def _waits_at(prompt: str | None) -> str:
    return f"waits for a person ({prompt.replace('_', ' ')})" if prompt else "waits for input"
