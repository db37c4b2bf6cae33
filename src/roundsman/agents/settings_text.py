"""An agent CLI's settings file: a JSON object, maybe with comments, of which we change one member and no other byte."""

import json
import re
from typing import Any, NamedTuple

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    name: str
    start: int
    value_start: int
    end: int


class SettingsText:
    """Raises `ValueError` for text that is no such object."""

    def __init__(self, source: str) -> None:
        self.source = source if source.strip() else "{}\n"
        # Comments become spaces, so that every position stays where it is.
        self._bare = _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), self.source)
        self.values: dict[str, Any] = json.loads(self._bare)
        if not isinstance(self.values, dict):
            raise ValueError("it holds no object")
        self._inside = self._bare.index("{") + 1

    def with_member(self, name: str, value: object) -> str:
        """The text with that member set, or with None, taken out."""
        members = self._members()
        old = next((member for member in reversed(members) if member.name == name), None)
        if old and self.source[old.start : old.end] != self._bare[old.start : old.end]:
            raise ValueError(f'comments inside "{name}" would be lost')
        if value is None:
            return self._without(old, members) if old else self.source

        layout = re.search(r'(\r\n|\r|\n)([ \t]+)"', self._bare)
        newline, indent = layout.groups() if layout else ("\n", "  ")
        text = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", newline + indent)
        if old:
            return self.source[: old.value_start] + text + self.source[old.end :]
        at = members[-1].end if members else self._inside
        added = f'{newline}{indent}"{name}": {text}'
        return self.source[:at] + (f",{added}" if members else f"{added}{newline}") + self.source[at:]

    def _without(self, old: _Member, members: list[_Member]) -> str:
        start = len(self.source[: old.start].rstrip())
        if self._bare[start - 1] == " ":
            start = old.start  # The line break before it ends a comment.
        before, after = self.source[:start], self.source[old.end :]
        if old is not members[-1]:
            comma = self._bare.index(",", old.end) - old.end
            return before + after[:comma] + after[comma + 1 :]
        if len(members) == 1:
            return before + after.lstrip()
        comma = self._bare.rindex(",", 0, old.start)
        return before[:comma] + before[comma + 1 :] + after

    def _members(self) -> list[_Member]:
        read, members = json.JSONDecoder().raw_decode, []
        start = self._next_token(self._inside)
        while self._bare[start] != "}":
            name, after_name = read(self._bare, start)
            value_start = self._next_token(after_name)
            members.append(_Member(name, start, value_start, read(self._bare, value_start)[1]))
            start = self._next_token(members[-1].end)
        return members

    def _next_token(self, at: int) -> int:
        gap = _BETWEEN.match(self._bare, at)
        return gap.end() if gap else at
