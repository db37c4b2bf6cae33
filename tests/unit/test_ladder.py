import pytest

from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.requeue_or_fail import BY_OPERATOR, Standing


@pytest.mark.parametrize(
    ("rerun", "standing", "reason", "allowed"),
    [
        (None, Standing(started=True), "lost", False),
        (None, Standing(started=True, checkpointed=True), "inactivity", True),
        (None, Standing(started=True, late=True), "lost", True),
        (None, Standing(started=True, late=True), "inactivity", False),
        (True, Standing(started=True), "loop", True),
        (False, Standing(started=True, checkpointed=True, late=True), "lost", False),
        (False, Standing(started=False), "not_started", True),
        (False, Standing(started=True), BY_OPERATOR, True),
    ],
)
def test_nothing_runs_twice_without_consent(rerun, standing, reason, allowed):
    refused = requeue_or_fail.refusal(Policy(rerun=rerun), standing, reason)

    assert refused is None if allowed else "rerun" in refused


def test_a_spent_budget_refuses_only_what_would_be_charged():
    policy = Policy(rerun=True, max_requeues=2)

    assert requeue_or_fail.refusal(policy, Standing(started=True, requeues=1), "lost") is None
    assert "budget" in requeue_or_fail.refusal(policy, Standing(started=True, requeues=2), "lost")
    assert requeue_or_fail.refusal(policy, Standing(started=True, requeues=2, free=True), "lost") is None
    assert requeue_or_fail.refusal(policy, Standing(started=False, requeues=2), "not_started") is None


def test_the_first_requeue_is_at_once_and_backoff_doubles_to_ten_minutes():
    def delays(jitter):
        standings = [Standing(started=True, streak=streak) for streak in (0, 1, 2, 3, 7, 5000)]
        return [requeue_or_fail.plan_requeue(Policy(), each, "lost", "why", jitter).delay for each in standings]

    assert delays(0) == [0, 10, 20, 40, 500, 500]
    assert delays(1) == pytest.approx([0, 12, 24, 48, 600, 600])
