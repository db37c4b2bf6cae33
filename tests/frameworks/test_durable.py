"""`roundsman.durable`, with each attempt run in this process."""

import pytest

import roundsman
from roundsman.node.task import saved_calls
from roundsman.testing import Harness, Stopped
from tests.frameworks import libraries
from tests.frameworks.mock_model import Refuse, Say, in_steps, use
from tests.frameworks.scenes import Work, resumed

SIX = ["1", "2", "3", "die", "5", "6"]


def harness_of(framework, model, work, way="sync", prompts=("Do it.",), **policy):
    def task():
        ask = libraries.make(framework, model.url, work, roundsman.durable, way, work.instructions)
        return [ask(prompt) for prompt in prompts]

    return work.under(task, **policy)


def test_killed_in_the_fourth_of_six_tool_calls_it_makes_seven_of_each(framework, way, model, caplog):
    model.script, work = in_steps(*SIX), Work()
    harness = harness_of(framework, model, work, way)

    assert resumed(harness) == ["all done"]
    assert (len(model.requests), work.done) == (7, ["1", "2", "3", "die", "die", "5", "6"])
    assert (len(harness.models), harness.tokens[1], caplog.messages) == (7, 7 * 20, [])


def test_of_parallel_calls_only_the_unfinished_is_made_again(framework, way, model):
    model.script, work = in_steps(("a", "b", "die"), "c"), Work()
    harness = harness_of(framework, model, work, way)
    work.before_dying = lambda: work.wait_until_saved(3)

    assert resumed(harness) == ["all done"]
    assert (len(model.requests), sorted(work.done)) == (3, ["a", "b", "c", "die", "die"])


def test_runs_that_had_finished_give_their_answers_again(framework, way, model):
    answers = iter(["first answer", "second answer", "third answer"])
    model.script = lambda request: in_steps("die" if "Last" in request.text else "a", then=1)(request)
    script = model.script
    model.script = lambda request: Say(next(answers)) if (reply := script(request)) == 1 else reply
    work = Work()
    harness = harness_of(framework, model, work, way, prompts=("Same.", "Same.", "Last."))

    assert resumed(harness) == ["first answer", "second answer", "third answer"]
    assert (len(model.requests), work.done) == (6, ["a", "a", "die", "die"])


def test_a_checkpoint_stands_for_the_runs_before_it(framework, model):
    def task():
        run, ask = roundsman.current(), libraries.make(framework, model.url, work, roundsman.durable)
        answers = run.checkpoint or []
        while len(answers) < 2:
            answers.append(ask("The same prompt."))
            run.progress(str(len(answers)), checkpoint=answers)
        return answers

    model.script, work = lambda request: Say(f"answer {len(model.requests)}"), Work()
    harness = work.under(task)
    harness.crash(at="1")

    assert resumed(harness) == ["answer 1", "answer 2"]


def test_after_a_loop_it_resumes_before_the_repeats_and_is_told(framework, way, model):
    def script(request):
        is_cured = harness.attempt == 2 and "in circles" in request.text
        return Say("all done") if is_cured else in_steps("a", "b", then=use("again"))(request)

    model.script, work = script, Work()
    harness = harness_of(framework, model, work, way)
    with pytest.raises(Stopped, match="loop"):
        harness.run()
    asked, done = len(model.requests), len(work.done)

    assert harness.requeue() == ["all done"]
    assert ([each.results for each in model.requests[asked:]], len(work.done)) == ([3], done)


def test_a_compaction_outlasts_the_attempt(framework, model):
    steps = ["big 1", "big 2", "big 3", "big 4", "die"]
    model.script = lambda request: (
        Refuse("overflow")
        if request.results > 3
        else in_steps(*steps[3:] if "big 3" in request.text else steps)(request)
    )
    work = Work()

    assert resumed(harness_of(framework, model, work)) == ["all done"]
    assert [each.results > 3 for each in model.requests].count(True) == 1


def test_changed_code_is_said_and_gets_no_saved_answer(framework, model, caplog):
    model.script, work = in_steps("a", "die"), Work()
    harness = harness_of(framework, model, work)
    with pytest.raises(Stopped):
        harness.run()
    work.instructions, model.script = "Be thorough.", in_steps("b", then=Say("a new answer"))

    assert (harness.requeue(), work.done) == (["a new answer"], ["a", "die", "b"])
    assert ["3 of its saved calls no longer fit" in each for each in caplog.messages] == [True]


def test_past_the_limit_it_says_so_and_goes_on(framework, model, monkeypatch, caplog):
    monkeypatch.setattr(saved_calls, "MOST_CALLS", 4)
    model.script, work = in_steps(*SIX), Work()

    assert resumed(harness_of(framework, model, work)) == ["all done"]
    assert work.done == ["1", "2", "3", "die", "3", "die", "5", "6"]
    assert "has saved as many calls as it may" in caplog.messages[0]


def test_each_step_saves_as_much_as_the_first(framework, model):
    model.script, work = in_steps(*map(str, range(10, 50))), Work()
    harness = harness_of(framework, model, work)
    harness.run()
    sizes = [len(each) for each in harness._calls.values()][:-1]

    assert len(sizes) == 80
    assert max(sizes[-10:]) < 1.05 * max(sizes[:10])


def test_it_is_consent_unless_rerun_is_false(framework, model):
    model.script = in_steps("die")
    harness = harness_of(framework, model, Work(), rerun=False)

    with pytest.raises(roundsman.DispatchFailed, match="rerun is false"):
        resumed(harness)


def test_outside_a_task_it_sends_what_the_original_sends(framework, way, model):
    model.script, bodies = lambda request: Say("all done"), []
    for wrap in (lambda agent: agent, roundsman.durable):
        assert libraries.make(framework, model.url, Work(), wrap, way)("Do it.") == "all done"
        bodies.append(model.requests[-1].body | {"prompt_cache_key": None})

    assert bodies[0] == bodies[1]


def test_the_original_is_not_made_durable(framework, model):
    def original(agent):
        roundsman.durable(agent)
        return agent

    harness = Harness(lambda: libraries.make(framework, model.url, Work(), original)("Do it."))

    assert (harness.run(), harness.models, harness._calls) == ("all done", [], {})
