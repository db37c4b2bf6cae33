"""`roundsman.testing`, as its users would use it."""

import asyncio
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from celery import Celery

import roundsman
from roundsman import DispatchFailed, RoundsmanError
from roundsman.node.install import installed
from roundsman.testing import Harness, Stopped

MANUAL = Path(__file__).parents[2] / "docs/how-to/testing.md"


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    before = installed[:]
    installed.clear()
    yield
    installed[:] = before


def pages(last=3):
    run = roundsman.current()
    for page in range((run.checkpoint or 0) + 1, last + 1):
        with run.tool("fetch", {"page": page}) as call:
            call.output = page
        run.progress(f"page {page}", checkpoint=page)
    return run.attempt, run.last_verdict and run.last_verdict.reason


def circles(on_compact=None):
    run = roundsman.current()
    if on_compact:
        run.on_compact(on_compact)
    while True:
        with run.tool("search", "the same") as call:
            call.output = "nothing"


def stopped(action, *args):
    with pytest.raises(Stopped) as caught:
        action(*args)
    return caught.value.verdict


def test_the_examples_in_the_manual_pass(tmp_path):
    code = "\n\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    (tmp_path / "test_examples.py").write_text(code)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-W", "error"], capture_output=True, text=True)
    assert f"{code.count('def test_')} passed" in done.stdout, done.stdout


def test_a_task_sees_the_attempt_checkpoint_and_verdict_it_is_given_and_nothing_lingers():
    harness = Harness(pages, attempt=3, checkpoint=2, last_verdict="inactivity")
    assert harness.run() == (3, "inactivity")
    assert (harness.progress, harness.checkpoints, harness.tools) == (["page 3"], [3], ["fetch"])
    assert roundsman.current().dispatch_id is None


def test_a_crashed_attempt_saves_nothing_more_whatever_it_catches():
    def stubborn():
        run = roundsman.current()
        try:
            run.progress("first", checkpoint=1)
        except BaseException:
            with pytest.raises(BaseException, match=r"^$"):
                run.progress("second", checkpoint=2)
        return "stale"

    harness = Harness(stubborn)
    harness.crash(at="first")
    assert stopped(harness.run).reason == "lost"
    assert (harness.checkpoint, harness.progress) == (1, ["first"])


def test_the_budget_runs_out_only_without_new_progress():
    harness = Harness(pages, max_requeues=1)
    harness.crash(at="page 1")
    harness.crash(at="page 2")
    stopped(harness.run)
    assert stopped(harness.requeue).action == "requeue"
    harness.crash(at="fetch")
    assert stopped(harness.requeue).action == "fail"
    with pytest.raises(DispatchFailed, match="budget is spent") as failure:
        harness.requeue()
    assert (failure.value.reason, harness.attempt) == ("lost", 3)


@pytest.mark.parametrize(("trouble", "action"), [("crash", "requeue"), ("hang", "fail")])
def test_acks_late_is_consent_to_rerun_only_when_lost(trouble, action):
    task = Celery(set_as_current=False).task(name="late", acks_late=True, shared=False)(pages)
    harness = Harness(task)
    getattr(harness, trouble)(at="fetch")
    assert stopped(harness.run).action == action


def test_a_hang_in_a_wait_lasts_until_its_own_ceiling():
    def reviewed():
        with roundsman.current().waiting("review", timeout="2h"):
            pass

    harness = Harness(reviewed)
    harness.hang(at="review")
    assert stopped(harness.run).inactivity_ms == 7_200_000
    assert harness.waits == ["review"]


def test_a_hang_that_nothing_would_end_has_no_verdict():
    harness = Harness(pages, inactivity_timeout="off")
    harness.hang(at="page 1")
    assert stopped(harness.run) is None


@pytest.mark.parametrize(
    ("on_compact", "actions"),
    [
        (None, ["requeue"]),
        (lambda _: None, ["compact_and_resume", "requeue"]),
        (lambda _: 1 / 0, ["compact_and_resume", "requeue"]),
    ],
    ids=["cannot compact", "compacts in vain", "fails to compact"],
)
def test_a_loop_goes_down_the_ladder(on_compact, actions):
    harness = Harness(circles, rerun=True)
    stopped(harness.run, on_compact)
    assert [(each.reason, each.action) for each in harness.verdicts] == [("loop", action) for action in actions]


def test_a_requested_compaction_reaches_a_callback_and_a_poll():
    def both():
        run, seen = roundsman.current(), []
        run.progress("one")
        seen.append(run.compaction_requested)
        run.compacted()
        run.on_compact(lambda verdict: seen.append(verdict.reason))
        run.progress("two")
        return seen

    harness = Harness(both)
    harness.request_compaction(at="one")
    harness.request_compaction(at="two", reason="loop")
    assert harness.run() == [True, "loop"]
    assert (harness.compactions, harness.verdicts) == (2, [])


def test_sleeping_past_the_timeout_stops_it_unless_it_is_only_observed():
    def naps():
        harness.sleep("6m")
        return "woke"

    harness = Harness(naps, inactivity_timeout="5m")
    assert stopped(harness.run).inactivity_ms == 300_000
    harness = Harness(naps, inactivity_timeout="5m", mode="observe")
    assert harness.run() == "woke"
    assert [each.observed for each in harness.verdicts] == [True]


def test_an_overrun_fails_for_good_even_with_consent():
    harness = Harness(lambda: roundsman.current().cost(3), max_cost_usd=2, rerun=True)
    assert stopped(harness.run).reason == "overrun"
    with pytest.raises(DispatchFailed, match="max_cost_usd"):
        harness.requeue()


def test_a_usage_limit_parks_a_task_that_may_rerun_at_no_charge_and_holds_any_other():
    def limited():
        run = roundsman.current()
        if run.attempt == 1:
            run.usage_limit(resets_at=time.time() + 7200)
        return run.attempt

    harness = Harness(limited, rerun=True, max_requeues=0)
    assert stopped(harness.run).action == "park"
    assert harness.requeue() == 2
    assert Harness(limited).run() == 1


def test_reports_come_from_threads_and_from_asyncio():
    def threaded():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(pages).result()

    async def awaited():
        async with roundsman.current().waiting("a turn"):
            return await asyncio.to_thread(pages)

    async def in_a_loop(harness):
        return await harness.run()

    for task, run in ((threaded, Harness.run), (awaited, Harness.run), (awaited, lambda h: asyncio.run(in_a_loop(h)))):
        harness = Harness(task)
        harness.crash(at="page 2")
        assert stopped(run, harness).reason == "lost"
        assert harness.requeue() == (2, "lost")


def test_a_tasks_own_error_reaches_the_test():
    with pytest.raises(ZeroDivisionError):
        Harness(lambda: 1 / 0).run()


def test_the_policy_comes_from_the_file_then_the_task_then_the_keywords(tmp_path):
    (tmp_path / "roundsman.toml").write_text('[defaults]\ninactivity_timeout = "1m"')
    own = Celery(set_as_current=False).task(name="own", shared=False, roundsman={"inactivity_timeout": "2m"})(pages)
    for harness, allowed in ((Harness(pages), 60), (Harness(own), 120), (Harness(own, inactivity_timeout=180), 180)):
        harness.run()
        assert harness.verdict(allowed - 1) is None
        assert harness.verdict(allowed).reason == "inactivity"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Harness(pages()), "takes a task or a function"),
        (lambda: Harness(pages, attempt=0), "numbered from 1"),
        (lambda: Harness(pages, checkpoint={1}), "must be JSON"),
        (lambda: Harness(pages, last_verdict="stuck"), "use one of not_started, lost"),
        (lambda: Harness(pages, max_requeue=1), "did you mean max_requeues"),
        (lambda: Harness(pages).requeue(), r"call run\(\) first"),
        (lambda: Harness(pages).verdict(), r"call run\(\) first"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(RoundsmanError, match=message):
        mistake()
