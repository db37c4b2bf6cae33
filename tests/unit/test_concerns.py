"""What the dashboard makes of a dispatch's troubles."""

import pytest

from roundsman.core.state.fleet import fold
from roundsman.core.views import dispatch_view
from roundsman.web.concerns import concern_of
from tests.support.stories import Story, failed_for_good

HELD = "held by the brake"


def viewed(story):
    dispatch = fold(story).dispatches[story.id]
    return dispatch, dispatch_view(dispatch, story.at)


def concern(story):
    return concern_of(*viewed(story))


def hung(action="requeue", runtime="celery", **fields):
    return Story("d1", runtime=runtime).start().after(600).judge("inactivity", action, "no activity for 10m", **fields)


@pytest.mark.parametrize(
    "story",
    [
        Story("d1").start(),
        Story("d1").start().ledger("completed"),
        Story("d1").start().ledger("failed", detail="its own ValueError"),
        Story("d1").start().tell("wait.started", name="review"),
        Story("d1")
        .start()
        .recover("fail", "an operator asked for it", reason="failed")
        .ledger("failed", outcome="failed"),
    ],
)
def test_what_runs_or_ends_as_someone_meant_it_to_is_no_concern(story):
    assert concern(story) is None


def test_a_failure_for_good_says_why_what_was_tried_and_what_is_left():
    story = hung().requeue().start().judge("loop", "compact_and_resume", "it loops")
    story.recover("compact_and_resume", "asked").judge("loop", "requeue", "it loops").requeue().start()
    found = concern(story.judge("loop", "fail", "the same call failed 6 times", evidence="Bash: make").fail())
    assert (found.kind, found.why, found.evidence) == ("failed", "The same call failed 6 times.", "Bash: make")
    assert found.done == (
        "Compacted once, requeued 2 times; then failed, because its budget is spent (max_requeues = 2)."
    )
    assert found.offers == ["requeue", "dismiss"]


def test_an_answer_is_pending_until_a_node_has_given_it():
    story = failed_for_good("d1").recover("answer", "no node is running", done=False)
    assert concern(story).kind == "pending"
    assert concern(story.recover("answer", "its waiters were told")).kind == "failed"


def test_a_prompt_shows_its_screen_where_to_answer_and_since_when():
    story = Story("d1", runtime="tmux", node="build-2").start().after(500).stall("approval", "Proceed?", "agents:1.0")
    found = concern(story)
    assert (found.kind, found.evidence, found.left) == ("waiting", "Proceed?", "Answer it in agents:1.0 on build-2.")
    assert found.at.timestamp() == pytest.approx(story.at, abs=0.01)


def test_only_a_suspension_with_no_end_needs_a_person():
    assert concern(Story("d1").start().ledger("suspended")).offers == ["resume"]
    assert concern(Story("d1").start().ledger("suspended", not_before=2e9)) is None


def test_a_limit_with_no_reset_time_needs_a_person():
    found = concern(Story("d1").start().tell("usage.limited", detail="credit balance is too low"))
    assert (found.title, found.evidence) == ("Usage limit", "credit balance is too low")


def test_a_recovery_needs_nobody_from_its_verdict_to_its_end():
    story = hung()
    kinds = [concern(story), concern(story.requeue().start()), concern(story.ledger("completed"))]
    assert [(each.kind, each.left) for each in kinds] == [("recovering", None)] * 2 + [("recovered", None)]


def test_an_observed_verdict_needs_a_person_until_the_task_stirs():
    story = hung(observed=True)
    found = concern(story)
    assert (found.kind, found.offers) == ("stuck", [])
    assert found.done == "Nothing. It would requeue, but the mode is observe."
    assert concern(story.after(1).tell("activity")) is None


def test_an_observed_loop_stands_through_more_calls_and_ends_with_progress():
    story = Story("d1").start().tool("Bash").tool("Bash")
    story.after(1).judge("loop", "requeue", "it loops", observed=True, activity_since_progress=2)
    assert concern(story.after(5).tool("Bash")).kind == "stuck"
    assert concern(story.after(5).tell("dispatch.progressed")) is None


def test_what_the_brake_holds_needs_a_person_and_what_a_second_look_cleared_does_not():
    assert concern(hung().recover("requeue", HELD, done=False)).done == "No requeue: held by the brake."
    assert concern(hung().recover("requeue", "no longer holds", done=False, reason="inactivity")) is None
