"""Reads the tokens from a model's reply, in whichever library's shape."""

from typing import Any, NamedTuple


class Usage(NamedTuple):
    input_tokens: int = 0
    """The cached ones included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def joined(self, other: "Usage | None") -> "Usage":
        """Of two accounts of one call, either of which may lack a figure."""
        return Usage(*map(max, self, other)) if other else self


def read_usage(reply: object) -> Usage | None:
    used = _field(reply, "usage_metadata") or _field(reply, "usage")
    if used is None:
        return None
    details = (
        _field(used, "input_tokens_details")
        or _field(used, "prompt_tokens_details")
        or _field(used, "input_token_details")
    )
    # Anthropic alone counts cached tokens apart from the other input.
    read, written = _count(used, "cache_read_input_tokens"), _count(used, "cache_creation_input_tokens")
    return Usage(
        _count(used, "input_tokens", "prompt_tokens") + read + written,
        _count(used, "output_tokens", "completion_tokens"),
        read or _count(used, "cache_read_tokens") or _count(details, "cached_tokens", "cache_read"),
        written or _count(used, "cache_write_tokens") or _count(details, "cache_creation"),
    )


def _field(value: object, name: str) -> Any:
    if isinstance(value, dict):
        return value.get(name)
    # Some libraries' objects compute, or warn of, the attributes that they lack.
    return getattr(value, "__dict__", {}).get(name)


def _count(value: object, *names: str) -> int:
    for name in names:
        if isinstance(count := _field(value, name), int) and count > 0:
            return count
    return 0
