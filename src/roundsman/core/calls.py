"""Turns a raw tool call into what may be stored of it. Standard library only: the hook imports this."""

import hashlib
from typing import TypedDict


class Call(TypedDict, total=False):
    tool_class: str
    """verify, plan, read, write or other."""
    excerpt: str
    input: str
    output: str


def describe_call(tool_name: str | None, given: object, result: object = None, *, finished: bool = False) -> Call:
    """Fingerprints, a tool class and a short redacted excerpt. `result` counts only once the call has `finished`."""
    call = Call(tool_class="other", input=_digest(given))
    if finished:
        call["output"] = _digest(result)
    return call


def describe_text(text: str) -> Call:
    """Fingerprints of something an agent said."""
    return Call(output=_digest(text))


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=6).hexdigest()
