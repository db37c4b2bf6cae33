"""A conversation in terms that all the libraries share, and the digests by which a request is known again."""

import json
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from typing import Any, Literal, NamedTuple

from pydantic_core import to_jsonable_python

from roundsman.frameworks.adapters import Adapter

_FIRST_FEW = 8


class Called(NamedTuple):
    id: str
    name: str
    arguments: object


class Returned(NamedTuple):
    id: str
    output: object
    failed: bool = False


class Message(NamedTuple):
    """What the model gets to see of a message: no times, and no ids but those of tool calls."""

    role: Literal["system", "user", "assistant", "tool"]
    content: object = None
    calls: Sequence[Called] = ()
    results: Sequence[Returned] = ()


class Dialect(NamedTuple):
    """How one library writes its messages."""

    adapter: Adapter
    read: Callable[[Any], Message]
    user_message: Callable[[str], Any]


def as_json(value: object) -> str:
    """An object that has no JSON goes by its `repr`. If that differs each time, a saved call is only not found."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def digest(*parts: object) -> str:
    return blake2b(as_json(parts).encode(errors="replace"), digest_size=12).hexdigest()


def _jsonable(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(map(as_json, value))
    # To list an iterator would use it up.
    return repr(value) if isinstance(value, Iterator) else to_jsonable_python(value, fallback=repr, bytes_mode="hex")


_encode = json.JSONEncoder(default=_jsonable).encode


class Digests:
    """Digests the requests of one run. It reads only the messages that the last request did not have."""

    def __init__(self) -> None:
        self._last: tuple[list[Any], str] = ([], "")

    def of(self, messages: list[Any], dialect: Dialect) -> str:
        earlier, chained = self._last
        if messages[: len(earlier)] != earlier:
            earlier, chained = [], ""
        for message in messages[len(earlier) :]:
            chained = digest(chained, dialect.read(message))
        self._last = (messages[:], chained)
        return chained


def last_exchange(messages: Sequence[Any], dialect: Dialect) -> list[tuple[Called | None, Returned]]:
    """The tool results that no reply has followed yet, each with its call if the messages have that."""
    results: list[Returned] = []
    calls: dict[str, Called] = {}
    replied = False
    for message in map(dialect.read, reversed(messages)):
        if (replied and message.role != "assistant") or (message.role == "assistant" and not results):
            break
        replied = message.role == "assistant"
        results[:0] = message.results
        calls.update({call.id: call for call in message.calls})
    return [(calls.get(result.id), result) for result in results]


def first_prompt(messages: Sequence[Any], dialect: Dialect) -> object:
    return next((each.content for each in map(dialect.read, islice(messages, _FIRST_FEW)) if each.role == "user"), None)


def first_call_id(messages: Sequence[Any], dialect: Dialect) -> str | None:
    return next((call.id for each in map(dialect.read, messages) for call in each.calls), None)
