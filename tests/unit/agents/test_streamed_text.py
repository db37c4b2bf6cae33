"""What a model streams, and the retries of its CLI: which of them are activity, and which a loop."""

import pytest

from roundsman.agents import find_agent
from roundsman.agents.streamed_text import StreamedText
from tests.support.callers import Agent

PARAGRAPH = " ".join(f"Step {number} is to look at the file again." for number in range(40))


def stream(text, size=7):
    streamed = StreamedText()
    return [report for at in range(0, len(text), size) for report in streamed.add(text[at : at + size])]


def loop_in(reports):
    agent = Agent(pace=0.1)
    for report in reports:
        if "call" in report:
            agent.send("activity", call=report["call"])
    return agent.loop


@pytest.mark.parametrize("passage", ["I will look again. ", "the ", "!", "我再看一下。", PARAGRAPH], ids=len)
@pytest.mark.parametrize("size", [1, 7, 500])
def test_a_passage_that_is_streamed_over_and_over_is_a_loop_and_then_no_activity(passage, size):
    text = "Let me think. " + passage * (14_000 // len(passage))

    reports = stream(text, size)

    assert "repeated its own words" in loop_in(reports).summary
    assert stream(text + passage * (2000 // len(passage)), size) == reports


@pytest.mark.parametrize(
    "text",
    [PARAGRAPH * 3, "I will not chew gum in class.\n" * 60, "".join(f"| {n} | 0 | 0 | 0 |\n" for n in range(2000))],
    ids=["a draft, three times", "a line, sixty times", "a long table"],
)
def test_text_that_only_looks_repetitive_is_activity_to_its_end(text):
    assert stream(text) == [{"kind": "activity", "passive": True}] * len(range(0, len(text), 7))


def test_text_that_gets_out_of_its_round_is_activity_again():
    assert stream("again " * 1000 + PARAGRAPH)[-1] == {"kind": "activity", "passive": True}


def claude_streams(**delta):
    return {"type": "stream_event", "event": {"type": "content_block_delta", "delta": delta}}


@pytest.mark.parametrize(
    ("agent", "record", "is_loop"),
    [
        ("claude", claude_streams(text="Wait, no. "), True),
        ("claude", claude_streams(thinking="Wait, no. "), True),
        ("claude", claude_streams(partial_json="0, 0, 0, "), False),
        ("gemini", {"type": "message", "role": "assistant", "content": "Wait, no. "}, True),
    ],
)
def test_words_and_thoughts_are_judged_but_not_a_file_that_is_being_written(agent, record, is_loop):
    turn = find_agent(agent).turn("Go.", [], None)

    assert bool(loop_in(report for _ in range(400) for report in turn.read(record))) == is_loop


def codex_says(message):
    return {"type": "error", "message": message}


@pytest.mark.parametrize(
    ("agent", "records", "signs"),
    [
        ("codex", [codex_says("Reconnecting... waiting for network (Connection failed)")] * 50, 0),
        ("codex", [{"type": "item.completed", "item": codex_says("Reconnecting...")}] * 50, 0),
        ("codex", [codex_says(f"Reconnecting... {number % 5 + 1}/5") for number in range(50)], 5),
        ("claude", [{"type": "system", "subtype": "api_retry", "attempt": number} for number in range(1, 50)], 10),
    ],
)
def test_retries_are_signs_of_life_only_while_they_count_up_to_an_end(agent, records, signs):
    turn = find_agent(agent).turn("Go.", [], None)

    assert len([report for record in records for report in turn.read(record)]) == signs


def test_retries_count_anew_once_the_model_has_answered():
    turn = find_agent("codex").turn("Go.", [], None)
    retry, answer = codex_says("Reconnecting... 1/5"), {"type": "item.completed", "item": {"type": "reasoning"}}

    assert [len(list(turn.read(record))) for record in (retry, retry, answer, retry)] == [1, 0, 1, 1]
