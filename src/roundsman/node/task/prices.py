"""What a model call costs, by genai-prices where that is installed."""

import math
import time
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from roundsman.node.task.usage import Usage

_RATES_LAST = 300
"""Seconds. Some prices change with the time of day."""
_PROBE = Usage(input_tokens=7000, output_tokens=300, cache_read_tokens=2000, cache_write_tokens=1000)


class _Rates(NamedTuple):
    """Dollars for a million tokens. They spare a step the library's own calculation, which takes half a millisecond."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    up_to: float
    """A call with more input than this is in a dearer tier, and is left to the library."""

    def of(self, usage: Usage) -> float:
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return sum(count * rate for count, rate in zip((uncached, *usage[1:]), self, strict=False)) / 1e6


def price(model: str, usage: Usage) -> float | None:
    """In dollars. None unless the library is installed and knows the model."""
    if (rates := _rates(model, time.monotonic() // _RATES_LAST)) is None:
        return None
    return rates.of(usage) if usage.input_tokens < rates.up_to else float(_calculate(model, usage).total_price)


@lru_cache(maxsize=256)
def _rates(model: str, _period: float) -> _Rates | None:
    if _library() is None:
        return None
    try:
        probed = _calculate(model, _PROBE)
    except LookupError:
        return None
    listed = [getattr(probed.model_price, f"{name}_mtok", None) for name in _Rates._fields[:-1]]
    base = [getattr(each, "base", each) for each in listed]
    up_to = min((tier.start for each in listed for tier in getattr(each, "tiers", ())), default=math.inf)
    rates = _Rates._make([*(float((base[0] if each is None else each) or 0) for each in base), up_to])
    # Any model whose price is more than these four rates is always left to the library.
    return rates if math.isclose(rates.of(_PROBE), float(probed.total_price)) else rates._replace(up_to=0)


def _calculate(model: str, usage: Usage) -> Any:
    return _library().calc_price(_library().Usage(**usage._asdict()), model)


@cache
def _library() -> Any:
    return import_module("genai_prices") if find_spec("genai_prices") else None
