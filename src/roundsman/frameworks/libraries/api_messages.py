"""Reads the messages of OpenAI's Chat Completions and Responses APIs, and of Anthropic's, as dicts or as objects."""

from typing import Any

from roundsman.frameworks.conversations import Called, Message, Returned


def field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def user_message(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def read(message: Any) -> Message:
    role, content = field(message, "role"), field(message, "content")
    if role is None:
        return _read_item(message, str(field(message, "type")))
    if role == "tool":
        return Message("tool", results=[Returned(field(message, "tool_call_id"), content)])
    if role in ("system", "developer"):
        return Message("system", content)
    blocks = content if isinstance(content, list) else []
    if role == "assistant":
        calls = [_read_call(each) for each in _listed(field(message, "tool_calls"))]
        uses = [each for each in blocks if field(each, "type") == "tool_use"]
        calls += [Called(field(each, "id"), field(each, "name"), field(each, "input")) for each in uses]
        return Message("assistant", content, calls)
    results = [
        Returned(field(each, "tool_use_id"), field(each, "content"), bool(field(each, "is_error")))
        for each in blocks
        if field(each, "type") == "tool_result"
    ]
    return Message("tool" if results else "user", content, results=results)


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def _read_call(call: object) -> Called:
    function = field(call, "function") or field(call, "custom")
    return Called(field(call, "id"), field(function, "name"), field(function, "arguments") or field(function, "input"))


def _read_item(item: Any, kind: str) -> Message:
    """Of the Responses API, in which each call and each result is an item of its own."""
    call_id = field(item, "call_id")
    if kind.endswith("_call_output"):
        return Message("tool", results=[Returned(call_id or field(item, "id"), field(item, "output"))])
    if kind.endswith("_call") and call_id:
        given = next(filter(None, (field(item, name) for name in ("arguments", "input", "action", "operation"))), None)
        return Message("assistant", calls=[Called(call_id, field(item, "name") or kind.removesuffix("_call"), given)])
    return Message("tool" if kind.endswith("_response") else "assistant", item)
