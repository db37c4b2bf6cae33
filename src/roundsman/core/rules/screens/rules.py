"""The words and shapes that screens are read by. The built-in ones are in rules.toml; a user's files have its form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Literal, cast, get_args

from roundsman.core.toml_text import parse_toml
from roundsman.errors import BadInput

Stall = Literal["approval", "question", "usage_limit", "model_switch", "press_enter", "login"]
State = Literal["working", "idle", "shell", "unknown", "error", "context_full"] | Stall

STALLS: frozenset[str] = frozenset(get_args(Stall))
"""The states in which nothing more happens until a person acts or a limit resets."""

_STATES = tuple(state for group in get_args(State) for state in get_args(group))
_PARTS = (
    *("input", "input_footer", "busy", "busy_footer", "finished", "aside"),
    *("keys", "hint", "buttons", "answer", "answer_below", "window_title", "device_login"),
    *("shell", "shell_banner", "printing"),
    *("tool_call", "error_label", "limit_opening", "banner", "advice", "interrupted"),
)
_TABLES = {
    "override": _STATES,
    "prompt": _STATES,
    "options": _STATES,
    "title": _STATES,
    "notice": _STATES,
    "parts": _PARTS,
}


@dataclass(frozen=True)
class Rules:
    """Patterns by table and key, in the order in which they are tried."""

    _tables: Mapping[str, tuple[tuple[str, re.Pattern[str]], ...]] = field(default_factory=dict)
    _parts: Mapping[str, tuple[re.Pattern[str], ...]] = field(default_factory=dict)

    def extended(self, source: str) -> "Rules":
        """These rules behind those in the TOML text `source`."""
        document = parse_toml(source)
        tables = dict(self._tables)
        for name, table in document.items():
            tables[name] = (*_compile_table(name, table), *tables.get(name, ()))
        parts = {part: tuple(pattern for key, pattern in tables.get("parts", ()) if key == part) for part in _PARTS}
        return Rules(tables, parts)

    def state(self, table: str, text: str) -> State | None:
        """The first state in `table` with a pattern that `text` holds."""
        for state, pattern in self._tables.get(table, ()):
            if pattern.search(text):
                return cast(State, state)
        return None

    def find(self, part: str, text: str) -> re.Match[str] | None:
        """Where `text` shows that part of a screen."""
        for pattern in self._parts[part]:
            if found := pattern.search(text):
                return found
        return None


def _compile_table(name: str, table: object) -> list[tuple[str, re.Pattern[str]]]:
    if name not in _TABLES or not isinstance(table, dict):
        raise BadInput(f"{name!r:.60} is not a table of rules; use {', '.join(f'[{known}]' for known in _TABLES)}")
    compiled = []
    for key, value in table.items():
        if key not in _TABLES[name]:
            raise BadInput(f"[{name}] has no key {key!r:.60}; use {', '.join(_TABLES[name])}")
        compiled += [(key, _compile(f"{name}.{key}", item)) for item in (value if isinstance(value, list) else [value])]
    return compiled


def _compile(place: str, source: object) -> re.Pattern[str]:
    if not isinstance(source, str):
        raise BadInput(f"{place} holds {source!r:.60}; give a list of regular expressions in quotes")
    try:
        pattern = re.compile(source, re.IGNORECASE | (0 if place.startswith(("parts", "prompt")) else re.MULTILINE))
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"{place}: {source!r:.60} is not a regular expression: {error}") from None
    if pattern.search(""):
        raise BadInput(f"{place}: {source!r:.60} matches empty text; make it ask for some words")
    return pattern


DEFAULT = Rules().extended(files(__package__).joinpath("rules.toml").read_text(encoding="utf-8"))
