"""Compacts a conversation without a model: whole exchanges are left out, and a note takes their place.

The library's own history stays as it is. A cut is applied again to every later request that still has its messages.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from roundsman.frameworks.conversations import Dialect, Message, as_json, digest

_LONGEST_LISTING = 4000
_LONGEST_EXCERPT = 200


class Cut(NamedTuple):
    start: int
    end: int
    last: str
    """The digest of the message before `end`, by which the conversation is known again."""
    note: str
    kept: Sequence[int] = ()


def apply(cuts: Sequence[Cut], messages: list[Any], dialect: Dialect) -> list[Any]:
    for cut in cuts:
        if len(messages) >= cut.end and digest(dialect.read(messages[cut.end - 1])) == cut.last:
            kept = [messages[index] for index in cut.kept]
            messages = [*messages[: cut.start], *kept, dialect.user_message(cut.note), *messages[cut.end :]]
    return messages


def loop_note(summary: str, evidence: str | None) -> str:
    return (
        f"You have been going in circles: {summary}. This is what kept repeating:\n{evidence or 'your last calls'}\n"
        "Do not repeat that. Try a different approach, or say what blocks you."
    )


def of_repeats(messages: Sequence[Message], repeats: int, note: str) -> Cut:
    """Leaves out the last exchanges, as far as they hold only the last `repeats` tool results. The note comes last."""
    start = len(messages)
    for index in range(len(messages) - 1, 0, -1):
        repeats -= len(messages[index].results)
        if repeats < 0 or messages[index].role in ("system", "user"):
            break
        if _begins_exchange(messages, index):
            start = index
    if listing := _listing(messages[start:], _LONGEST_LISTING):
        note += f"\n\nThese repeats were removed from the conversation:\n{listing}"
    return Cut(start, len(messages), digest(messages[-1]), note)


def of_older_half(messages: Sequence[Message]) -> Cut | None:
    """Keeps the system messages, the first and last prompts, and the latest exchanges. None if nothing can go."""
    begins = [index for index in range(1, len(messages)) if _begins_exchange(messages, index)]
    if not begins:
        return None
    start, sizes = begins[0], [0, *accumulate(len(as_json(each)) for each in messages)]
    half = (sizes[-1] - sizes[start]) / 2
    end = next((index for index in begins if sizes[-1] - sizes[index] <= half), len(messages))
    last_prompt = max((index for index, each in enumerate(messages) if each.role == "user"), default=0)
    kept = [index for index in range(start, end) if index == last_prompt or messages[index].role == "system"]
    note = "Earlier steps were removed from this conversation to make room. Go on with the task."
    if listing := _listing(messages[start:end], min(_LONGEST_LISTING, (sizes[end] - sizes[start]) // 4)):
        note += f" These calls have been made already:\n{listing}"
    return Cut(start, end, digest(messages[end - 1]), note, kept)


def _begins_exchange(messages: Sequence[Message], index: int) -> bool:
    """A reply may be several messages, and must never be parted from its tool results."""
    return messages[index].role == "assistant" and messages[index - 1].role != "assistant"


def _listing(messages: Sequence[Message], longest: int) -> str:
    """The latest of the calls that fit, each once."""
    outputs = {result.id: result.output for each in messages for result in each.results}
    lines = dict.fromkeys(
        f"- {call.name}({_excerpt(call.arguments)}) gave {_excerpt(outputs.get(call.id))}"
        for each in reversed(messages)
        for call in reversed(each.calls)
    )
    fitting = [line for line, size in zip(lines, accumulate(map(len, lines)), strict=True) if size <= longest]
    return "\n".join(reversed(fitting))


def _excerpt(value: object) -> str:
    text = value if isinstance(value, str) else as_json(value)
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]}…"
