"""`run.once`, `run.save`, `run.model` and the rest of what a loop written by hand uses, under the real rules."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

import roundsman
from roundsman.core.rules import requeue_or_fail, stuck
from roundsman.errors import BadInput
from roundsman.node.task import saved_calls
from roundsman.node.task.values import decode_result, encode_result
from roundsman.testing import Harness, Stopped


class Receipt(BaseModel):
    total: Decimal
    about: Any = None


@dataclass(frozen=True, slots=True)
class Line:
    at: datetime


def resumed(harness, at):
    harness.crash(at=at)
    with pytest.raises(Stopped):
        harness.run()
    return harness.requeue()


LEAVES = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.dates() | st.uuids()
VALUES = st.recursive(
    LEAVES | st.builds(Line, st.datetimes()),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner)
        | st.frozensets(st.integers())
        | st.dictionaries(st.sampled_from(["$type", "a", 1]), inner)
        | st.builds(Receipt, total=st.integers(), about=inner)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_a_saved_result_comes_back_as_it_was(value):
    assert decode_result(encode_result(value)) == value


def test_once_gives_a_later_attempt_the_result_and_does_not_call():
    calls, receipt = [], Receipt(total=Decimal("9.50"), about=Line(datetime.now(UTC)))

    async def ship(order):
        return calls.append(order) or "shipped"

    async def task():
        run = roundsman.current()
        paid = run.once("charge", lambda order: calls.append(order) or receipt, order=1)
        return paid, await run.once("ship", ship, 2)

    harness = Harness(task, rerun=True)

    assert (resumed(harness, "ship"), calls, harness.once) == ((receipt, "shipped"), [1, 2], ["charge", "ship"])


def test_once_calls_again_what_raised_and_is_no_consent():
    answers = [OSError(), "paid"]

    def charge():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    def task():
        with pytest.raises(OSError):  # noqa: PT011
            roundsman.current().once("charge", charge)
        return roundsman.current().once("charge", charge)

    with pytest.raises(roundsman.DispatchFailed, match="may not run twice"):
        resumed(Harness(task), "charge")
    assert answers == []


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (object(), "neither JSON"),
        (SecretStr("x"), "does not come back"),
        ("x" * 2**20, "1 MiB"),
        (nested(200), "nests"),
    ],
    ids=["object", "secret", "large", "deep"],
)
def test_a_result_that_cannot_be_saved_is_an_error_and_is_not_made_twice(result, why):
    calls = []
    harness = Harness(lambda: roundsman.current().once("charge", lambda: calls.append(1) or result))

    for attempt in (harness.run, harness.requeue):
        with pytest.raises(BadInput, match=f"has run, but its result was not saved: .*{why}"):
            attempt()
    assert calls == [1]


def test_once_refuses_one_name_for_two_calls_and_more_than_the_limit(monkeypatch):
    monkeypatch.setattr(saved_calls, "MOST_CALLS", 2)
    run = roundsman.current()

    assert [run.once("a", str, 1), run.once("a", repr, 1), run.once("b", str, 2)] == ["1", "1", "2"]
    with pytest.raises(BadInput, match="give each call its own name"):
        run.once("a", str, 2)
    with pytest.raises(BadInput, match=r"was not called.*the limit"):
        run.once("c", pytest.fail)
    with pytest.raises(BadInput, match="not what the function returned"):
        run.once("d", "1")


def test_a_saved_result_whose_class_has_changed_is_refused():
    saved = encode_result(Receipt(total=1)).replace(b'"total"', b'"sum"')

    with pytest.raises(BadInput, match="Receipt has gained the field total"):
        decode_result(saved)


def looping(save):
    run = roundsman.current()
    for turn in range(40):
        with run.tool("search", "the same") as call:
            call.output = "nothing"
        run.cost(0.1)
        save(run, Receipt(total=turn))


def test_save_is_consent_but_forgets_no_loop_and_refills_no_budget():
    harness = Harness(looping, max_requeues=1)
    for attempt in (lambda: harness.run(roundsman.Run.save), harness.requeue):
        with pytest.raises(Stopped, match="loop"):
            attempt()

    assert (harness.checkpoint, harness.progress) == ({"total": "3", "about": None}, [])
    with pytest.raises(roundsman.DispatchFailed, match="budget is spent"):
        harness.requeue()


def test_a_loop_that_calls_each_step_progress_raises_an_alarm_and_meets_max_cost_usd():
    harness = Harness(looping, max_cost_usd=3)
    with pytest.raises(Stopped, match="overrun"):
        harness.run(lambda run, history: run.progress("turn", checkpoint=history))

    alarm = stuck.judge(harness._dispatch, stuck.Policy(), time.time()).alarm
    assert (alarm.code, "use run.save" in alarm.message) == ("no_progress", True)


def test_a_batch_that_repeats_one_call_for_each_item_raises_none():
    def batch():
        run = roundsman.current()
        for item in range(40):
            for name, argument in (("convert", item), ("flush", "all")):
                with run.tool(name, argument) as call:
                    call.output = "ok"
            run.progress(str(item))

    (harness := Harness(batch)).run()

    assert stuck.judge(harness._dispatch, stuck.Policy(), time.time()).alarm is None


def test_a_model_call_may_be_silent_for_model_timeout_since_its_last_piece():
    def task(pieces):
        with roundsman.current().model("opus") as call:
            call.pace = 0
            for _ in range(pieces):
                harness.sleep("9m")
                roundsman.current().activity()
            call.output = SimpleNamespace(usage={"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": 7})
            call.cost_usd = 0.5
        with roundsman.current().model("opus"):
            harness.sleep("11m")

    harness = Harness(task, inactivity_timeout="1m")
    with pytest.raises(Stopped, match="its call to opus was silent for 10m"):
        harness.run(3)
    assert (harness.models, harness.tokens, harness.cost_usd) == (["opus"] * 2, (100, 7), 0.5)


def test_a_figure_that_is_no_number_is_refused():
    with pytest.raises(BadInput, match="input_tokens must be a number"), roundsman.current().model("opus") as call:
        call.input_tokens = "many"


@pytest.mark.parametrize(
    ("limit", "action"),
    [({"resets_at": 3600}, "notify"), ({"retry_after": 3600}, "park"), ({"retry_after": "1h"}, "park")],
)
def test_a_reset_in_the_past_is_no_reset(limit, action):
    (harness := Harness(lambda: roundsman.current().usage_limit(**limit))).run()

    assert [(each.action, each.resets_at is None) for each in harness.verdicts] == [(action, action == "notify")]


def test_free_requeues_for_a_limit_come_to_an_end():
    harness = Harness(lambda: roundsman.current().usage_limit(retry_after=60) or "held in place", rerun=True)
    attempt = harness.run
    for _ in range(requeue_or_fail.MOST_FREE_REQUEUES):
        with pytest.raises(Stopped, match="usage_limit"):
            attempt()
        attempt = harness.requeue

    assert attempt() == "held in place"


def reply(**fields):
    return SimpleNamespace(id=str(uuid4()), role="assistant", content=None, usage={"tokens": uuid4().int}, **fields)


def asks_for(query):
    return reply(tool_calls=[{"id": str(uuid4()), "function": {"name": "search", "arguments": query}}])


def with_fresh_ids(run, history, turn):
    with run.tool("search", "the same") as call:
        call.output = SimpleNamespace(type="tool", content="nothing", tool_call_id=str(uuid4()))


def with_the_model_as_a_tool(run, history, turn):
    with run.tool("llm", history) as call:
        call.output = asks_for("the same")
        history.append(call.output)
    history.append({"role": "tool", "tool_call_id": str(uuid4()), "content": "nothing"})


def with_an_unnamed_model_call_between(run, history, turn):
    with run.tool("llm", {"turn": turn}) as call:
        call.output = asks_for("the same")
    with run.tool("search", "the same") as call:
        call.output = "nothing"


def classifying_documents(run, history, turn):
    with run.tool("llm", [{"role": "user", "content": f"Is document {turn} spam?"}]) as call:
        call.output = SimpleNamespace(**vars(reply()) | {"content": "no"})


def reading_rows(run, history, turn):
    with run.tool("next row", "users") as call:
        call.output = {"id": turn, "role": "admin", "content": "the same"}


@pytest.mark.parametrize(
    ("take_turn", "is_loop"),
    [
        (with_fresh_ids, True),
        (with_the_model_as_a_tool, True),
        (with_an_unnamed_model_call_between, True),
        (classifying_documents, False),
        (reading_rows, False),
    ],
)
def test_messages_are_compared_without_what_is_new_each_time(take_turn, is_loop):
    def agent():
        history = [{"role": "user", "content": "Find it."}]
        for turn in range(20):
            take_turn(roundsman.current(), history, turn)

    (harness := Harness(agent, mode="observe")).run()

    assert [each.reason for each in harness.verdicts] == ["loop"] * is_loop


@pytest.mark.parametrize("how", ["plain", "awaited", "next call", "loop ends first"])
def test_the_next_model_call_sees_the_compacted_context(how):
    context, compactions = ["long"], count()

    async def compact(_verdict):
        await asyncio.sleep(0.01)
        context[:] = [f"short {next(compactions)}"]

    async def overflow(run):
        pending = run.context_full()
        if how == "awaited":
            await pending
            return list(context)
        return None

    async def ask(run):
        async with run.model("opus"):
            return list(context)

    async def both(run):
        return await overflow(run) or await ask(run)

    def task():
        (run := roundsman.current()).on_compact(compact)
        if how == "plain":
            run.context_full()
            return context
        return (
            asyncio.run(overflow(run)) or asyncio.run(ask(run)) if how == "loop ends first" else asyncio.run(both(run))
        )

    harness = Harness(task)

    assert (harness.run(), harness.compactions) == (["short 0"], 1)


def test_durable_names_what_it_takes():
    with pytest.raises(BadInput, match=r"takes a compiled LangGraph graph.*not function"):
        roundsman.durable(looping)
