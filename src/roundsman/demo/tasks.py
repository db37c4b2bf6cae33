"""Tasks that stand in for AI agents, each in trouble of its own. Their timeouts are seconds, to be watched."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

from celery import current_task, shared_task

import roundsman

FOREVER = 3600


def _task(name: str, **policy: object) -> Callable[[Callable[..., Any]], Any]:
    decorator: Callable[[Callable[..., Any]], Any] = shared_task(name=name, roundsman=policy)
    return decorator


@_task("demo.healthy", inactivity_timeout="3s")
def healthy() -> str:
    """Silent for twice its inactivity timeout, but inside a tool call, where silence is expected."""
    run = roundsman.current()
    run.progress("wrote the patch")
    with run.tool("bash", "pytest") as call:
        time.sleep(6)
        call.output = "212 passed"
    return "212 tests passed"


@_task("demo.hangs", inactivity_timeout="3s")
def hangs() -> dict[str, int]:
    """Its first attempt waits for a page that never comes. Saving a checkpoint is its consent to be run again."""
    run = roundsman.current()
    done = run.checkpoint or 0
    for page in range(done + 1, 7):
        time.sleep(FOREVER if page == 4 and run.attempt == 1 else 0.3)
        run.progress(f"page {page}", checkpoint=page)
    return {"first_page": done + 1, "last_page": 6}


@_task("demo.loops")
def loops() -> str:
    """Asks the same question for as long as its context is not compacted."""
    run = roundsman.current()
    context = ["a misleading note"]
    run.on_compact(lambda _verdict: context.clear())
    while context:
        with run.tool("search", {"q": "where is the config loaded"}) as call:
            time.sleep(0.4)
            call.output = "no results"
    run.progress("tried another way")
    return "found it in settings.py"


@_task("demo.agent", rerun=True)
def agent() -> dict[str, int]:
    """Its process is killed in its fourth tool call of six. What had finished by then is not paid for again."""
    run, step = roundsman.current(), 0
    while run.once(f"reply {step}", _ask_model, step) == "use the tool":
        step += 1
        run.once(f"result {step}", _use_tool, step)
    return {"model_calls": _count("model", 0), "tool_calls": _count("tool", 0)}


def _ask_model(steps_done: int) -> str:
    with roundsman.current().model("a stand-in model") as call:
        time.sleep(0.1)
        call.input_tokens, call.output_tokens, call.cost_usd = 1000 * (steps_done + 1), 50, 0.02
    _count("model", 1)
    return "use the tool" if steps_done < 6 else "done"


def _use_tool(step: int) -> str:
    run = roundsman.current()
    with run.tool("read", {"path": f"chapter-{step}.md"}) as call:
        _count("tool", 1)
        if step == 4 and run.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        call.output = text = f"chapter {step}"
    return text


def _count(calls: str, more: int) -> int:
    """In the result backend, which outlives the process as a provider's bill does."""
    return int(current_task.backend.client.incrby(f"demo:{current_task.request.id}:{calls}", more))


@_task("demo.crunch")
def crunch() -> int:
    """Its first attempt is slow over the third batch, which leaves time to kill its node."""
    run = roundsman.current()
    batches = run.checkpoint or 0
    for batch in range(batches + 1, 5):
        with run.tool("import", {"batch": batch}):
            time.sleep(300 if batch == 3 and run.attempt == 1 else 0.5)
        run.progress(f"batch {batch}", checkpoint=batch)
    return 4


@_task("demo.report")
def report(batches: int) -> str:
    return f"report on {batches} batches"


@_task("demo.hopeless", inactivity_timeout="2s", rerun=True, max_requeues=2, backoff="1s")
def hopeless() -> None:
    """Hangs every time, before it has made any progress."""
    time.sleep(FOREVER)
