"""Reads the tokens from a model's reply, in whichever library's shape, and prices them."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

_UNPRICED_MOST = 256

_unpriced: set[str] = set()
"""Models that the price library does not know. It is slow to find that out."""


class Usage(NamedTuple):
    input_tokens: int = 0
    """The cached ones included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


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


def price(model: str, usage: Usage) -> float | None:
    """In dollars. None unless genai-prices is installed and knows the model."""
    if (prices := _price_library()) is None or model in _unpriced:
        return None
    counts = {name: count for name, count in usage._asdict().items() if count}
    try:
        return float(prices.calc_price(prices.Usage(**counts), model).total_price)
    except LookupError:
        if len(_unpriced) < _UNPRICED_MOST:
            _unpriced.add(model)
        return None


@cache
def _price_library() -> Any:
    return import_module("genai_prices") if find_spec("genai_prices") else None


def _field(value: object, name: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(name)
    # Some libraries' objects compute, or warn of, the attributes that they lack.
    return getattr(value, "__dict__", {}).get(name)


def _count(value: object, *names: str) -> int:
    return next((count for name in names if isinstance(count := _field(value, name), int) and count > 0), 0)
