"""Reads from a failed model call whether the provider refused it for a full context or for a limit."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from roundsman.core.rules.limits import LONG_WAIT, read_limit
from roundsman.core.rules.resets import read_reset
from roundsman.core.times import parse_time

_LONGEST_TEXT = 4000
_FURTHEST = 400 * 86400.0
_FULL = re.compile(
    r"context[ _]?(?:window|length)[ _]?exceeded|contextoverflow|prompt is too long|maximum context length"
    r"|exceeds? (?:the )?(?:model's )?context (?:window|limit)|input token count.* exceeds|input is too long",
    re.IGNORECASE,
)


class ContextFull(NamedTuple):
    pass


class Limited(NamedTuple):
    resets_at: float | None
    lasting: bool
    """A usage limit, rather than a rate limit that passes in a moment."""


def read_refusal(error: BaseException, now: float) -> ContextFull | Limited | None:
    errors = list(with_causes(error))
    text = " ".join(f"{type(each).__name__}: {str(each)[:_LONGEST_TEXT]}" for each in errors)
    too_many = any(getattr(each, "status_code", None) == 429 for each in errors)
    if _FULL.search(text) and not too_many:
        return ContextFull()
    limit = read_limit(text, now, UTC)
    if not (limit or too_many):
        return None
    stated = (moment for each in errors for moment in _stated_resets(each, now))
    resets = [*stated, limit.resets_at if limit else read_reset(text, now, UTC)]
    resets_at = next((moment for moment in resets if moment and now < moment < now + _FURTHEST), None)
    return Limited(resets_at, lasting=bool(limit) or (resets_at or now) - now >= LONG_WAIT)


def with_causes(error: BaseException) -> Iterator[BaseException]:
    """Libraries wrap the provider's error in their own, and task groups wrap those."""
    waiting, seen = [error], set()
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            yield each
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            waiting += [each.__cause__] if each.__cause__ else ()


def _stated_resets(error: BaseException, now: float) -> Iterator[float]:
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None) or {}
    body = getattr(error, "body", None)
    body = body.get("error", body) if isinstance(body, Mapping) else None
    fields = body if isinstance(body, Mapping) else {}
    for moment in (fields.get("resets_at"), headers.get("anthropic-ratelimit-unified-reset")):
        with suppress(ValueError):  # It is absent, or no time.
            yield parse_time(moment)
    waits = (fields.get("resets_in_seconds"), 1), (headers.get("retry-after-ms"), 1000), (headers.get("retry-after"), 1)
    for wait, in_a_second in waits:
        with suppress(ValueError):
            yield now + float(str(wait)) / in_a_second
    with suppress(ValueError):
        yield parsedate_to_datetime(str(headers.get("retry-after"))).timestamp()
