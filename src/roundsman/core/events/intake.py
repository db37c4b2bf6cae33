"""The way in and the way out for public events. No raw input, output or unredacted text gets past `read_event`."""

from typing import Any

import msgspec

from roundsman.core.events.calls import Call, describe_call, describe_text
from roundsman.core.events.fields import ENVELOPE, PUBLIC, SCRUBBED, read_fields, read_time
from roundsman.core.events.records import VERSION, Event, Join, Kind
from roundsman.core.json_text import read_object
from roundsman.core.rules.policy import Rulebook
from roundsman.core.state import dispatches, lifecycle, sessions
from roundsman.core.times import format_time
from roundsman.errors import BadInput

SUPERVISOR_KINDS = frozenset(
    {
        Kind.PROBE,
        Kind.VERDICT,
        Kind.RECOVERY,
        Kind.DROPPED,
        Kind.LEG_ENDED,
        Kind.REFILLED,
        Kind.ALARM,
        Kind.GAP,
        Kind.ROUND,
    }
)
KNOWN_KINDS = dispatches.KINDS | sessions.KINDS | SUPERVISOR_KINDS

TIMES = ("ts", "received_at", "resets_at", "not_before")
NESTED_TIMES = {
    "join": Join.__struct_fields__,
    "probe": ("probed_at", "heartbeat_at", "resets_at"),
    "verdict": ("at", "resets_at"),
    "gap": ("start", "end"),
}

_TOOL_KINDS = frozenset({Kind.TOOL_STARTED, Kind.TOOL_COMPLETED, Kind.TOOL_FAILED})
_WIRE_KINDS = frozenset(lifecycle.KINDS)
_OUR_FIELDS = frozenset(Event.__struct_fields__) - PUBLIC.keys()


def read_event(raw: bytes | str, *, trusted: bool = False) -> Event:
    """Read one public event. Only a `trusted` source, such as an exported log, may speak for ledger or supervisor."""
    given = read_object(raw)
    try:
        fields = read_fields(given, PUBLIC)
    except BadInput:
        # A kind that we do not know may use our field names in its own way.
        fields = read_fields(given, ENVELOPE)
        if "kind" not in fields or fields["kind"] in KNOWN_KINDS:
            raise
    _check_envelope(fields, trusted)
    _normalise_lifecycle(fields)
    if call := _describe(given, fields):
        fields["call"] = call
    return _add_trusted(given, fields) if trusted else Event(**fields)


def export_event(event: Event) -> dict[str, Any]:
    """An event as public JSON, which `read_event` reads back when it trusts it."""
    public: dict[str, Any] = {"v": VERSION, **msgspec.to_builtins(event)}
    if event.dispatch_id is not None:
        public["attempt"] = event.attempt
    for record, name in _times_in(public):
        record[name] = format_time(record[name])
    return public


def _add_trusted(given: dict[str, Any], fields: dict[str, Any]) -> Event:
    ours = {name: given[name] for name in _OUR_FIELDS & given.keys() if given[name] is not None}
    if not ours:
        return Event(**fields)
    if "received_at" in ours:
        # It has been through our streams. Cutting its text a second time would make a replay differ from what was live.
        fields |= {name: given[name] for name in fields if type(given.get(name)) is SCRUBBED.get(name)}
    try:
        event = msgspec.convert(fields | _with_epoch_times(ours), Event, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{error}; export the log again with `roundsman events --json`") from None
    if event.policy is not None:
        Rulebook().policy(event.task, event.policy)
    return event


def _check_envelope(fields: dict[str, Any], trusted: bool) -> None:
    for name in ("event_id", "ts", "kind"):
        if name not in fields:
            raise BadInput(f"{name} is missing; an event needs event_id, ts, kind, and dispatch_id or session_id")
    if fields["kind"] in SUPERVISOR_KINDS:
        if not trusted:
            raise BadInput(f"only the supervisor writes events of kind {fields['kind']}; use another kind")
    elif "dispatch_id" not in fields and "session_id" not in fields:
        raise BadInput("dispatch_id and session_id are both missing; an event needs at least one")


def _normalise_lifecycle(fields: dict[str, Any]) -> None:
    """Give a lifecycle event its one name. That a failure was a timeout lives on in `outcome`."""
    kind = fields["kind"]
    if kind.startswith("dispatch.") and kind not in _WIRE_KINDS:
        verb = kind.removeprefix("dispatch.")
        if state := lifecycle.read_state(verb):
            fields["kind"] = lifecycle.KIND_OF_STATE[state]
            if verb.replace("-", "_") in lifecycle.TIMEOUT_NAMES:
                fields["outcome"] = "timeout"


def _describe(given: dict[str, Any], fields: dict[str, Any]) -> Call | None:
    kind = fields["kind"]
    if kind == Kind.ACTIVITY:
        text = given.get("text")
        return describe_text(text) if isinstance(text, str) and text else None
    if kind not in _TOOL_KINDS:
        return None
    tool_input, output = given.get("input"), given.get("output")
    if tool_input is None and output is None and "call" in fields:
        return None
    return describe_call(fields.get("tool_name"), tool_input, output, finished=kind != Kind.TOOL_STARTED)


def _with_epoch_times(given: dict[str, Any]) -> dict[str, Any]:
    fields = {name: dict(value) if isinstance(value, dict) else value for name, value in given.items()}
    for record, name in _times_in(fields):
        record[name] = read_fields(record, {name: read_time}).get(name)
    return fields


def _times_in(event: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Each time that an event holds, as the object it is in and its name there."""
    places = [(event, name) for name in TIMES if event.get(name) is not None]
    for outer, names in NESTED_TIMES.items():
        if isinstance(record := event.get(outer), dict):
            places += [(record, name) for name in names if record.get(name) is not None]
    return places
