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
    *("keys", "hint", "buttons", "answer", "answer_below", "asking", "window_title", "device_login"),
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
_WORD = re.compile(r"(?<!\\)(?<!\\N)\{([a-z_]\w*)\}")
_DEEPEST_WORDS = 3
"""Rounds of putting lists into each other, each of which doubles the depth that is reached."""
_LONGEST_PATTERN = 65_536


@dataclass(frozen=True)
class Rules:
    """Patterns by table and key, in the order in which they are tried."""

    _tables: Mapping[str, tuple[tuple[str, re.Pattern[str]], ...]] = field(default_factory=dict)
    _parts: Mapping[str, tuple[re.Pattern[str], ...]] = field(default_factory=dict)

    def extended(self, source: str) -> "Rules":
        """These rules behind those in the TOML text `source`."""
        document = parse_toml(source)
        words = _read_words(document.pop("words", {}))
        tables = dict(self._tables)
        for name, table in document.items():
            tables[name] = (*_compile_table(name, table, words), *tables.get(name, ()))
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


def _read_words(table: object) -> dict[str, str]:
    """Each list of a file's `[words]` as one pattern. A list may name others."""
    if not isinstance(table, dict):
        raise BadInput("words must be a table; write [words], and a list for each name")
    words = {name: "|".join(_sources(f"words.{name}", value)) for name, value in table.items()}
    for _ in range(_DEEPEST_WORDS):
        words = {name: _expanded(f"words.{name}", source, words) for name, source in words.items()}
    for name, source in words.items():
        if _WORD.search(source):
            raise BadInput(f"words.{name:.60} leads back to itself; spell one of the lists out")
    return words


def _expanded(place: str, source: str, words: Mapping[str, str]) -> str:
    """In a file with no words, braces mean only what they do in any pattern."""
    if not words:
        return source
    names = _WORD.findall(source)
    if unknown := [name for name in names if name not in words]:
        raise BadInput(f"{place:.60} names {{{unknown[0]:.60}}}, which [words] does not have; add it, or write \\{{")
    if len(source) + sum(len(words[name]) for name in names) > _LONGEST_PATTERN:
        raise BadInput(f"{place:.60} comes to over {_LONGEST_PATTERN:,} characters; see that no list names itself")
    return _WORD.sub(lambda word: f"(?:{words[word[1]]})", source)


def _sources(place: str, value: object) -> list[str]:
    sources = value if isinstance(value, list) else [value]
    for source in sources:
        if not isinstance(source, str):
            raise BadInput(f"{place:.60} holds {source!r:.60}; give a list of regular expressions in quotes")
    return cast(list[str], sources)


def _compile_table(name: str, table: object, words: Mapping[str, str]) -> list[tuple[str, re.Pattern[str]]]:
    if name not in _TABLES or not isinstance(table, dict):
        raise BadInput(
            f"{name!r:.60} is not a table of rules; use {', '.join(f'[{known}]' for known in (*_TABLES, 'words'))}"
        )
    compiled = []
    for key, value in table.items():
        if key not in _TABLES[name]:
            raise BadInput(f"[{name}] has no key {key!r:.60}; use {', '.join(_TABLES[name])}")
        place = f"{name}.{key}"
        compiled += [(key, _compile(place, _expanded(place, source, words))) for source in _sources(place, value)]
    return compiled


def _compile(place: str, source: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(source, re.IGNORECASE | (0 if place.startswith(("parts", "prompt")) else re.MULTILINE))
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"{place}: {source!r:.60} is not a regular expression: {error}") from None
    if pattern.search(""):
        raise BadInput(f"{place}: {source!r:.60} matches empty text; make it ask for some words")
    return pattern


DEFAULT = Rules().extended(files(__package__).joinpath("rules.toml").read_text(encoding="utf-8"))
