"""Reads one JSON object written by anyone, within limits of size and nesting."""

import json
from typing import Any

import msgspec

from roundsman.errors import BadInput

LARGEST_EVENT = 4 * 1024 * 1024
DEEPEST_NESTING = 64

_TOO_DEEP = f"the event nests deeper than {DEEPEST_NESTING} levels; flatten it, or send the deep part as text"
_decode = msgspec.json.Decoder().decode


class NotJson(BadInput):
    """The text is no JSON at all, as a line that was cut off is not."""


def read_object(raw: bytes | str) -> dict[str, Any]:
    data = raw.encode(errors="replace") if isinstance(raw, str) else raw
    if len(data) > LARGEST_EVENT:
        raise BadInput(f"the event is over {LARGEST_EVENT >> 20} MiB; cut its input and output short")
    try:
        try:
            value = _decode(data)
        except (ValueError, msgspec.DecodeError):
            value = _decode_leniently(data)
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    if not isinstance(value, dict):
        raise BadInput("this is JSON, but not an object; an event is one {...}")
    if data.count(b"{") + data.count(b"[") > DEEPEST_NESTING:
        _check_nesting(value)
    return value


def _decode_leniently(data: bytes) -> object:
    """What encoders write though JSON forbids it: a BOM, NaN, raw control characters, half a surrogate pair."""
    try:
        value = json.loads(data.decode("utf-8-sig"), strict=False, parse_constant=lambda name: None)
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except UnicodeDecodeError as error:
        raise NotJson(f"byte {error.start + 1} is not UTF-8; write the event as UTF-8") from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        raise NotJson(f"not valid JSON ({cause} at character {error.pos + 1}); an event is one JSON object") from None
    except ValueError:
        raise BadInput("a number in the event has too many digits; send it as text") from None


def _check_nesting(value: dict[str, Any]) -> None:
    level: list[Any] = [value]
    for _ in range(DEEPEST_NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return
    raise BadInput(_TOO_DEEP)
