"""Finds the rows in an export: a JSON list, pages of `{"results": [...]}`, JSON Lines, or any of those joined."""

import json
import re
from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import Any

from roundsman.errors import BadInput

Row = dict[str, Any]
_Walk = Generator[tuple[int, Row], None, int]
"""Yields rows with the offset of each, and returns the offset at which it stopped."""

_DEEPEST_LIST = 8
_SHAPES = 'give a JSON list of objects, {"results": [...]} or JSON Lines'
# Files joined with `cat` keep each part's byte-order mark.
_BETWEEN = re.compile(r"[\s,\ufeff\x1a\x1e]*").match
_COLON = re.compile(r"\s*:\s*").match
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[ -]")
_decode = json.JSONDecoder(strict=False, parse_constant=lambda _name: None).raw_decode


class Export:
    """Rows are decoded one at a time, so a page of a million never stands in memory as objects."""

    def __init__(self, name: str, text: str, row_keys: frozenset[str]) -> None:
        """An object that has one of `row_keys` is a row, even if it has `results` of its own."""
        self.name = name
        self._text = text
        self._row_keys = row_keys
        self._paged = '"results"' in text

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        at = self._skip(0)
        while at < len(self._text):
            at = self._skip((yield from self._value(at, 0, self._paged)))

    def place(self, offset: int) -> str:
        line = self._text.count("\n", 0, offset) + 1
        column = offset - self._text.rfind("\n", 0, offset)
        return f"{self.name}, line {line}" + (f", column {column}" if column > 80 else "")

    def refusal(self, offset: int, cause: str) -> BadInput:
        return BadInput(f"{self.place(offset)}: {cause}")

    def _value(self, at: int, depth: int, may_be_page: bool) -> _Walk:
        if self._text.startswith("[", at):
            return (yield from self._list(at, depth + 1, may_be_page))
        if may_be_page and self._text.startswith("{", at) and (page := self._page(at)):
            results, end = page
            yield from self._value(results, depth, False)
            return end
        value, end = self._decoded(at)
        if isinstance(value, dict):
            yield at, {_snake_case(key): field for key, field in value.items()}
        elif value is not None:
            raise self.refusal(at, f"{value!r:.40} is not a row; {_SHAPES}")
        return end

    def _list(self, start: int, depth: int, may_hold_pages: bool) -> _Walk:
        if depth > _DEEPEST_LIST:
            raise self.refusal(start, f"lists nest more than {_DEEPEST_LIST} deep; {_SHAPES}")
        at = self._skip(start + 1)
        while not self._text.startswith("]", at):
            at = self._skip((yield from self._value(at, depth, may_hold_pages)))
        return at + 1

    def _page(self, start: int) -> tuple[int, int] | None:
        """Where the results of the object at `start` begin, and where it ends. None if it is a row."""
        results = None
        at = self._skip(start + 1)
        while not self._text.startswith("}", at):
            key, at = self._decoded(at)
            colon = _COLON(self._text, at)
            if not colon or not isinstance(key, str) or _snake_case(key) in self._row_keys:
                return None
            at = colon.end()
            if key == "results" and self._text.startswith(("[", "null"), at):
                results, at = at, self._end_of(at)
            else:
                at = self._decoded(at)[1]
            at = self._skip(at)
        return None if results is None else (results, at + 1)

    def _end_of(self, start: int) -> int:
        if not self._text.startswith("[", start):
            return self._decoded(start)[1]
        at = self._skip(start + 1)
        while not self._text.startswith("]", at):
            at = self._skip(self._decoded(at)[1])
        return at + 1

    def _decoded(self, at: int) -> tuple[Any, int]:
        try:
            return _decode(self._text, at)
        except json.JSONDecodeError as error:
            if error.pos >= len(self._text.rstrip()) or error.msg.startswith("Unterminated"):
                end = min(error.pos, len(self._text.rstrip()))
                raise self.refusal(end, "the JSON is cut off before its end; export it again") from None
            raise self.refusal(error.pos, f"not valid JSON ({error.msg.lower()}); {_SHAPES}") from None
        except RecursionError:
            raise self.refusal(at, "the row nests too deeply to read; leave its nested fields out") from None
        except ValueError:
            raise self.refusal(at, "a number has too many digits; write it as text") from None

    def _skip(self, at: int) -> int:
        between = _BETWEEN(self._text, at)
        return between.end() if between else at


@lru_cache(maxsize=1024)
def _snake_case(key: str) -> str:
    return _WORD_BREAK.sub("_", key.strip()).lower()
