"""Builds reports: events as plain dicts, without ids or times, and with no raw text left in them."""

from collections.abc import Iterable, Iterator
from typing import Any

from roundsman.core.events.calls import describe_call, describe_text
from roundsman.core.events.redaction import redact

Json = dict[str, Any]
Report = dict[str, Any]

_LONGEST_NAME = 120
_PATH_FIELDS = ("file_path", "notebook_path", "path")


def table(value: object) -> Json:
    """With its siblings, lets a parser read a record of any shape: a field of the wrong type is a missing one."""
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def amount(value: object) -> float:
    return value if isinstance(value, int | float) and 0 < value < 1e15 else 0


def short(value: object) -> str:
    """Text that is fit to be stored. It is cut after redaction, so that no secret is left half hidden."""
    return " ".join(redact(text(value)[:2000]).split())[:_LONGEST_NAME]


def report(kind: str, **fields: object) -> Report:
    return {"kind": kind} | {name: value for name, value in fields.items() if value}


def sign_of_life() -> Report:
    """Resets the activity clock. Having no fingerprints, it is no reason to suspect a loop either."""
    return report("activity", passive=True)


def blocked(detail: str) -> Report:
    return report("status.changed", status="blocked", detail=short(detail))


def between_turns(word: str, detail: object = None) -> Report:
    """A turn begins or ends. No call outlasts that, though an interrupted one never reports its end."""
    return report("status.changed", status=word, name="turn", detail=short(detail))


def said(words: str) -> Report:
    return report("activity", call=describe_text(words))


def command_label(command: object) -> str:
    """A command as it may be stored and shown."""
    return describe_call("shell", text(command)).get("excerpt") or "a command"


def tool_started(name: str, given: object, call_id: str) -> Report:
    return report("tool.started", tool_name=short(name), tool_use_id=call_id, call=describe_call(name, given))


def tool_ended(name: str, given: object, call_id: str, result: object, outcome: str) -> Iterator[Report]:
    # What an interrupted call returns is the interrupt's doing, and must not pass for a result that repeats.
    call = describe_call(name, given, result, finished=outcome != "interrupted")
    kind = "tool.completed" if outcome in ("ok", "unknown") else "tool.failed"
    yield report(kind, tool_name=short(name), tool_use_id=call_id, call=call, outcome=outcome)
    if outcome == "ok" and call.get("tool_class") == "write":
        yield from files_changed(table(given).get(field) for field in _PATH_FIELDS)


def files_changed(paths: Iterable[object]) -> Iterator[Report]:
    if named := [path[:500] for path in paths if isinstance(path, str) and path]:
        yield report("file.changed", paths=named[:50])


def subagent(role: object, instance: object) -> Report:
    """The fields that attribute a report to a subagent."""
    return {"agent_role": short(role) or "subagent", "agent_instance_id": short(instance), "attribution": "exact"}


def in_session(session_id: object, reports: Iterable[Report]) -> list[Report]:
    return [each | {"session_id": session_id} for each in reports] if text(session_id) else []


class Plan:
    """An agent's to-do list. Each step is progress once, when it is first ticked off."""

    def __init__(self) -> None:
        self._done: set[str] | None = None

    def update(self, steps: Iterable[tuple[object, bool]]) -> Iterator[Report]:
        if self._done is None:
            self._done = set()
            yield report("plan.created")
        for title, done in steps:
            if done and (name := short(title)) and name not in self._done:
                self._done.add(name)
                yield report("dispatch.progressed", name=name)
