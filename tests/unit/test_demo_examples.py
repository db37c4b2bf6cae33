"""The demo passes only on what really happened."""

from roundsman import DispatchFailed
from roundsman.core.events.records import Event
from roundsman.core.state.dispatches import Dispatch, apply
from roundsman.core.views import dispatch_view
from roundsman.demo.examples import HEALTHY, HUNG
from roundsman.demo.examples import ExampleDispatch as Scene


def completed_at_once(example, answer):
    dispatch = Dispatch(dispatch_id="d1")
    for at, kind in enumerate(("dispatch.running", "dispatch.completed"), 1):
        apply(dispatch, Event(event_id=kind, ts=at, kind=kind, dispatch_id="d1"))
    sent = Scene(example, view=dispatch_view(dispatch, 3))
    sent.take_answer(answer)
    return sent


def test_an_example_passes_only_with_the_right_answer():
    assert completed_at_once(HEALTHY, HEALTHY.expected.answer).differences() == []
    assert completed_at_once(HEALTHY, DispatchFailed("gone", "lost")).differences() == [
        "answer 'DispatchFailed (lost)', not '212 tests passed'"
    ]


def test_the_right_answer_with_no_recovery_is_no_pass():
    assert completed_at_once(HUNG, HUNG.expected.answer).differences() == [
        "attempts 1, not 2",
        "verdicts [], not ['inactivity']",
        "recoveries [], not ['requeue']",
    ]


def test_a_task_that_was_never_seen_is_no_pass():
    assert "state 'unknown', not 'completed'" in Scene(HEALTHY).differences()
