import pytest

from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.requeue_or_fail import BY_OPERATOR, RecoveryFacts


@pytest.mark.parametrize(
    ("rerun", "standing", "reason", "allowed"),
    [
        (None, RecoveryFacts(started=True), "lost", False),
        (None, RecoveryFacts(started=True, checkpointed=True), "inactivity", True),
        (None, RecoveryFacts(started=True, late=True), "lost", True),
        (None, RecoveryFacts(started=True, late=True), "inactivity", False),
        (True, RecoveryFacts(started=True), "loop", True),
        (False, RecoveryFacts(started=True, checkpointed=True, late=True), "lost", False),
        (False, RecoveryFacts(started=False), "not_started", True),
        (False, RecoveryFacts(started=True), BY_OPERATOR, True),
    ],
)
def test_nothing_runs_twice_without_consent(rerun, standing, reason, allowed):
    refused = requeue_or_fail.refusal(Policy(rerun=rerun), standing, reason)

    assert refused is None if allowed else "rerun" in refused


def test_a_spent_budget_refuses_only_what_would_be_charged():
    policy = Policy(rerun=True, max_requeues=2)

    assert requeue_or_fail.refusal(policy, RecoveryFacts(started=True, requeues=1), "lost") is None
    assert "budget" in requeue_or_fail.refusal(policy, RecoveryFacts(started=True, requeues=2), "lost")
    assert requeue_or_fail.refusal(policy, RecoveryFacts(started=True, requeues=2, free=True), "lost") is None
    assert requeue_or_fail.refusal(policy, RecoveryFacts(started=False, requeues=2), "not_started") is None


def test_the_first_requeue_is_at_once_and_backoff_doubles_to_ten_minutes():
    def delays(jitter):
        standings = [RecoveryFacts(started=True, streak=streak) for streak in (0, 1, 2, 3, 7, 5000)]
        return [requeue_or_fail.plan_requeue(Policy(), each, "lost", "why", jitter).delay for each in standings]

    assert delays(0) == [0, 10, 20, 40, 500, 500]
    assert delays(1) == pytest.approx([0, 12, 24, 48, 600, 600])
