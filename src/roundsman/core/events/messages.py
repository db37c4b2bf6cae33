"""Recognises the messages of a model's API among a call's input and output, and takes out what is new every time."""

from collections.abc import Mapping

_TAGS = {
    "role": {"user", "assistant", "tool", "system", "developer", "model"},
    "type": {"ai", "human", "tool", "message", "reasoning", "function_call", "function_call_output", "tool_result"},
    "object": {"chat.completion", "response"},
    "kind": {"request", "response"},
}
_REPLIES = ("assistant", "model", "ai", "reasoning", "function_call", "chat.completion", "response")
_BODIES = ("content", "parts", "choices", "output", "arguments", "tool_calls", "summary")
_FRESH = frozenset(
    """id call_id tool_call_id tool_use_id run_id conversation_id response_id request_id provider_response_id
    previous_response_id created created_at completed_at timestamp request_timestamp duration usage usage_metadata
    response_metadata additional_kwargs provider_details system_fingerprint signature encrypted_content
    history_digest""".split()  # noqa: SIM905
)
_PAYLOADS = ("arguments", "args", "input")
"""A tool's own arguments, in which an `id` is what the call is about."""
_DEEPEST = 8


def comparable(given: object, result: object) -> tuple[object, object, bool]:
    """A call's input and output as they are to be fingerprinted, and whether the output is a model's reply.

    A conversation is longer at every call, so its first prompt and its last exchange stand for it.
    """
    if isinstance(given, str | None) and isinstance(result, str | None):
        return given, result, False
    try:
        replied = _is_reply(result)
        if isinstance(given, Mapping) and isinstance(given.get("messages"), list):
            given = {**given, "messages": _ends(given["messages"])}
        result = _without_fresh(result, 0) if _is_message(result) else result
        return result if replied and given is None and _calls_tools(result) else _ends(given), result, replied
    except Exception:
        # A user's objects run the user's code. They are then fingerprinted as they are.
        return given, result, False


def _fields(value: object) -> Mapping[str, object]:
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _is_message(value: object) -> bool:
    if isinstance(value, str | None) or not (fields := _fields(value)):
        return False
    tagged = any(isinstance(tag := fields.get(name), str) and tag in tags for name, tags in _TAGS.items())
    return tagged and any(name in fields for name in _BODIES)


def _is_reply(value: object) -> bool:
    return _is_message(value) and any(_fields(value).get(name) in _REPLIES for name in _TAGS)


def _calls_tools(reply: object) -> bool:
    inner = reply.values() if isinstance(reply, dict) else reply if isinstance(reply, list) else ()
    return (isinstance(reply, dict) and any(name in reply for name in _PAYLOADS)) or any(map(_calls_tools, inner))


def _ends(value: object) -> object:
    if not (isinstance(value, list) and value and _is_message(value[0]) and _is_message(value[-1])):
        return value
    first = next((index for index, each in enumerate(value) if _is_reply(each)), len(value))
    last = next((index for index in range(len(value) - 1, first - 1, -1) if _is_reply(value[index])), first)
    return _without_fresh([*value[:first], *value[last:]], 0)


def _without_fresh(value: object, depth: int) -> object:
    if depth > _DEEPEST:
        return value
    if isinstance(value, list):
        return [_without_fresh(each, depth + 1) for each in value]
    if not (fields := _fields(value)):
        return value
    return {
        name: each if name in _PAYLOADS else _without_fresh(each, depth + 1)
        for name, each in fields.items()
        if name not in _FRESH and each is not None
    }
