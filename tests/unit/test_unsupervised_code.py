"""`install` and `current` where no worker is: direct calls, eager mode, and a process that only sends tasks."""

import asyncio

import pytest
from celery import Celery

import roundsman


def research():
    run = roundsman.current()
    run.on_compact(pytest.fail)
    run.activity()
    with run.tool("search", {"q": "x"}) as call, run.waiting("review", timeout="2h"), run.step("outline") as step:
        call.output = "found"
        step.progress("outline")
    run.progress("notes", checkpoint=["a"])
    run.cost(0.5), run.record(outputs=1), run.context_full(), run.usage_limit(resets_at="2999-01-01T00:00:00Z")
    return [run.attempt, run.checkpoint, run.last_verdict, run.compaction_requested, run.dispatch_id]


def test_every_call_is_harmless_under_eager_mode_and_in_a_direct_call():
    with Celery(set_as_current=False, broker="memory://") as app:
        app.conf.task_always_eager = True
        roundsman.install(app, redis_url="unix:///nonexistent/redis.sock", inactivity_timeout="5m")
        before = set(app.tasks)
        task = app.task(research, roundsman={"max_requeues": 3}, shared=False)

        assert task() == task.delay().get() == [1, ["a"], None, False, None]
        assert set(app.tasks) == before | {task.name}
    assert roundsman.current().checkpoint is None


def test_spans_work_with_async_with_and_let_errors_through():
    async def work():
        async with roundsman.current().tool("search"):
            raise KeyError("the tool's own")

    with pytest.raises(KeyError, match="the tool's own"):
        asyncio.run(work())


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda run: run.progress("x", checkpoint={1, 2}), "must be JSON"),
        (lambda run: run.progress("x", checkpoint="x" * 2**20), "over 1 MiB"),
        (lambda run: run.waiting("x", timeout="a while"), "not a duration"),
        (lambda run: run.cost(-1), "number of dollars"),
        (lambda run: run.record(outputs="many"), "are counts"),
        (lambda run: roundsman.install(Celery(set_as_current=False), max_requeue=1), "did you mean max_requeues"),
        (lambda run: roundsman.install("app"), "takes a Celery app"),
    ],
)
def test_a_mistake_is_named_at_once_and_not_first_in_production(call, said):
    with pytest.raises(roundsman.RoundsmanError, match=said):
        call(roundsman.current())
