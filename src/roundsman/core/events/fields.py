"""How each field of a public event is read: what is tolerated, what is bounded, and what is redacted.

A reader takes a JSON value that is not null and gives the field's value, or None for nothing. Its `BadInput` never
quotes the value, which may be a secret on its way into a stream.
"""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, cast

from roundsman.core.events.calls import Call
from roundsman.core.events.fingerprints import WIDTH, fingerprint
from roundsman.core.events.records import VERSION, Gate, Join, Metrics, Parent
from roundsman.core.events.redaction import redact
from roundsman.core.times import parse_duration, parse_time
from roundsman.errors import BadInput

LONGEST_ID = 512
LONGEST_NAME = 200
LONGEST_DETAIL = 500
MOST_PATHS = 1000
LARGEST_NUMBER = 10**15

SOURCES = ("observed", "self_reported", "derived")
ATTRIBUTIONS = ("exact", "inferred", "unknown")
OUTCOMES = ("ok", "failed", "timeout", "permission_denied", "interrupted", "unknown")

Reader = Callable[[Any], Any]

_OUTCOME_ALIASES = {
    "success": "ok",
    "succeeded": "ok",
    "error": "failed",
    "errored": "failed",
    "failure": "failed",
    "timed_out": "timeout",
    "denied": "permission_denied",
}
# The ranges add nothing to `\w`, but a character is found in them twice as quickly.
_PLAIN_ID = re.compile(r"[0-9A-Za-z\w.:/#-]*").fullmatch
_GIT_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}").fullmatch
_FINGERPRINT = re.compile(rf"[A-Za-z0-9+/]{{{WIDTH}}}").fullmatch
_CENTURY = 100 * 365 * 86400.0
"""Stands for a timeout that is off, since JSON has no infinity."""
_LOOK_PAST_CUT = 2000
"""Redaction sees this much more than is kept, so that it recognises a secret that the cut would split."""


def read_fields(given: Mapping[str, Any], readers: Mapping[str, Reader]) -> dict[str, Any]:
    """The fields that `readers` knows. Nulls and unknown names are passed over."""
    fields = {}
    for name, value in given.items():
        if value is not None and (reader := readers.get(name)):
            try:
                read = reader(value)
            except BadInput as error:
                raise BadInput(f"{name}: {error}") from None
            if read is not None:
                fields[name] = read
    return fields


def read_text(value: object) -> str:
    """Also for ids, which one tool writes as 7, another as 7.0 and a third as "7"."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise BadInput("must be text")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _id(value: object) -> str | None:
    """A plain id is kept to the letter, however random it looks: it has to match what others call the same thing."""
    text = value if type(value) is str else read_text(value)
    if len(text) > LONGEST_ID:
        raise BadInput(f"is over {LONGEST_ID} characters; use a shorter id")
    if _PLAIN_ID(text) or (safe := redact(text)) == text:
        return text or None
    return _told_apart(safe, text)


def _name(value: object) -> str | None:
    text = value if type(value) is str else read_text(value)
    return _remembered_name(text) if len(text) <= LONGEST_NAME else _safe_name(text)


def _safe_name(text: str) -> str | None:
    text = text.strip()
    safe = _scrub(text, LONGEST_NAME)
    return safe if safe is None or safe == text else _told_apart(safe, text)


# Names recur in event after event, and redaction is the dearest part of reading one.
_remembered_name = lru_cache(maxsize=4096)(_safe_name)


def _told_apart(safe: str, original: str) -> str:
    """Two steps, files or ids that differ only in what was hidden or cut must stay two."""
    return f"{safe[: LONGEST_NAME - WIDTH - 2]} #{fingerprint(original)}"


def _scrub(text: str, longest: int) -> str | None:
    return redact(text[: longest + _LOOK_PAST_CUT])[:longest].strip() or None


def _detail(value: object) -> str | None:
    return _scrub(read_text(value), LONGEST_DETAIL)


def _commit(value: object) -> str | None:
    """Redaction would take a full hash for a key."""
    return value if isinstance(value, str) and _GIT_HASH(value) else _name(value)


def _word(value: object) -> str | None:
    name = _name(value)
    return name and name.lower().replace("-", "_").replace(" ", "_")


def _kind(value: object) -> str | None:
    name = _name(value)
    return name and name.lower()


def _outcome(value: object) -> str | None:
    word = _word(value) or ""
    return word if word in OUTCOMES else _OUTCOME_ALIASES.get(word) or _name(value)


def _one_of(words: tuple[str, ...], otherwise: str, value: object) -> str | None:
    word = _word(value)
    return word if word is None or word in words else otherwise


def _amount(value: object) -> float | None:
    if value == "":
        return None
    try:
        amount = -1.0 if isinstance(value, bool) else float(cast("Any", value))
    except (TypeError, ValueError, OverflowError):
        amount = -1.0
    if not 0 <= amount <= LARGEST_NUMBER:
        raise BadInput("must be a number, 0 or more")
    return amount


def _figure(value: object) -> float | None:
    """A measurement that makes no sense was not measured. The event that carries it still counts."""
    try:
        return _amount(value)
    except BadInput:
        return None


def _whole_figure(value: object) -> int | None:
    figure = _figure(value)
    return None if figure is None else round(figure)


def _ordinal(value: object) -> int | None:
    if value == "":
        return None
    number = value if type(value) is int else _figure(value)
    if number is None or number % 1 or not 1 <= number <= LARGEST_NUMBER:
        raise BadInput("must be a whole number, 1 or more")
    return int(number)


def _version(value: object) -> None:
    if value != VERSION and _ordinal(value) not in (VERSION, None):
        raise BadInput(f"this release reads version {VERSION} of the event schema only; upgrade Roundsman")


def _flag(value: object) -> bool:
    return value is True or str(value).lower() in ("true", "1")


def read_time(value: object) -> float | None:
    if type(value) is str and value.endswith("Z") and "1970" <= value < "3":
        try:
            return datetime.fromisoformat(value).timestamp()
        except ValueError:
            pass
    try:
        return None if value == "" else parse_time(value)
    except BadInput:
        shown = f"{_scrub(value, 60)!r} is " if isinstance(value, str) else ""
        raise BadInput(f"{shown}not a time; write it like 2026-03-01T10:00:05Z, or as epoch seconds") from None


def _duration(value: object) -> float:
    try:
        seconds = parse_duration(value)
    except BadInput:
        raise BadInput('must be seconds, or text such as "90s" or "1h30m"') from None
    return min(seconds, _CENTURY)


def _paths(value: object) -> list[str] | None:
    given = value if isinstance(value, list) else [value]
    return [path for item in given[:MOST_PATHS] if item is not None and (path := _name(item))] or None


def _record(model: Callable[..., object], readers: Mapping[str, Reader], value: object) -> object:
    if not isinstance(value, dict):
        raise BadInput(f"must be an object, with any of {', '.join(readers)}")
    fields = read_fields(value, readers)
    return model(**fields) if fields else None


def _gate(name: str | None = None, state: str = "unknown") -> Gate:
    if name is None:
        raise BadInput("needs a name")
    return Gate(name=name, state=state)


def _fingerprint(value: object) -> str:
    text = read_text(value)
    return text if _FINGERPRINT(text) else fingerprint(text)


_CALL: dict[str, Reader] = {
    **dict.fromkeys(Call.__annotations__, _fingerprint),
    "tool_class": partial(_one_of, ("verify", "plan", "read", "write"), "other"),
    "manner": partial(_one_of, ("waits", "checks"), "runs"),
    "purpose": partial(_one_of, ("looks", "searches", "edits"), "other"),
    "answer": partial(_one_of, ("nothing", "none", "missing", "error", "long"), "short"),
    "excerpt": lambda value: _scrub(read_text(value), LONGEST_NAME),
}
_METRICS: dict[str, Reader] = {
    **dict.fromkeys(Metrics.__struct_fields__, _whole_figure),
    **dict.fromkeys(("duration_ms", "context_usage_percent", "cost_usd"), _figure),
}

ENVELOPE: dict[str, Reader] = {
    "v": _version,
    "event_id": _id,
    "ts": read_time,
    "kind": _kind,
    "dispatch_id": _id,
    "session_id": _id,
}

PUBLIC: dict[str, Reader] = {
    **ENVELOPE,
    "attempt": _ordinal,
    "step": _name,
    "agent_run": _name,
    "source": partial(_one_of, SOURCES, "self_reported"),
    "attribution": partial(_one_of, ATTRIBUTIONS, "unknown"),
    "agent_role": _name,
    "agent_instance_id": _id,
    "tool_name": _name,
    "tool_use_id": _id,
    "call": partial(_record, Call, _CALL),
    "outcome": _outcome,
    "status": _word,
    "paths": _paths,
    "issue_ref": _name,
    "worktree_id": _name,
    "branch": _name,
    "commit": _commit,
    "gate": partial(_record, _gate, {"name": _name, "state": _name}),
    "metrics": partial(_record, Metrics, _METRICS),
    "parent": partial(_record, Parent, {"session_id": _id, "dispatch_id": _id, "attempt": _ordinal}),
    "join": partial(_record, Join, dict.fromkeys(Join.__struct_fields__, read_time)),
    "name": _name,
    "detail": _detail,
    "count": _whole_figure,
    "passive": _flag,
    "timeout": _duration,
    "resets_at": read_time,
    "account": _name,
    "outputs": _whole_figure,
    "memories": _whole_figure,
    "input_tokens": _whole_figure,
    "output_tokens": _whole_figure,
    "task": _name,
    "node": _name,
    "not_before": read_time,
}
"""What anyone may say. The other fields of `Event` are Roundsman's own."""

SCRUBBED: dict[str, type] = {
    **{name: str for name, reader in PUBLIC.items() if reader in (_id, _name, _detail, _commit)},
    "paths": list,
    "call": dict,
}
"""The fields whose text may be redacted or cut, with the JSON type that they have afterwards."""
