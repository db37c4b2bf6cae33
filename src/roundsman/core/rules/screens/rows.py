"""The bottom of a screen as rows, with frames taken off and wrapped lines made whole."""

import re
import string
from itertools import pairwise
from typing import NamedTuple

from roundsman.core.rules.screens.terminal import WIDE, render

MOST_LINES = 120
_LONGEST_ROW = 600
_NARROWEST = 20
_MOST_PIECES = 8

_WORD = string.ascii_letters + string.digits + string.punctuation
_SIDES = "│┃║▌▎"
_STROKES = "─━═╌╍┄┈▔▁▀▄"
_CORNERS = "╭╮╰╯┌┐└┘╔╗╚╝┏┓┗┛├┤┬┴╹"
_SCROLLBAR = "█▐"
_FRAME = _SIDES + _STROKES + _CORNERS
_RULE = re.compile(rf"[{_CORNERS}]?[{_STROKES}]{{3}}|[╭╰┌╔┏][{_STROKES}]|\+?[-=_]{{8,}}\+?$|[{_STROKES}{_CORNERS}]+$")
_MARK = re.compile(r"(\([ •*xo●]\)|\[[ x✓✔*]\]|[^\w\s\"'`(\[{/~@<“‘（])(?: +|$)|([❯›▶▸➤⎿●⏺])")
_NEW_ITEM = re.compile(rf"[{_FRAME}]|[^\w\s·|/.,:;)-](?: |$)|\d\d?[.)] ")


class Row(NamedTuple):
    text: str
    """Without frame or indent. Empty for a rule."""
    indent: int = 0
    mark: str = ""
    """The symbol that opens it: a bullet, a cursor, a spinner, or a rule's corner."""
    body: str = ""
    """What follows the mark."""
    framed: bool = False
    last_line: str = ""
    """The last of the lines that were joined to make it."""

    @property
    def is_rule(self) -> bool:
        return not self.text

    @property
    def opens_frame(self) -> bool:
        return self.mark in tuple("╭┌╔┏")

    @property
    def closes_frame(self) -> bool:
        return self.mark in tuple("╰└╚┗╹")


def read_rows(text: str) -> list[Row]:
    """The last rows of the screen that are not blank."""
    lines = [line for line in map(str.rstrip, render(text)) if line][-MOST_LINES:]
    return [row for line, last in _unwrap(lines) if (row := _row(line, last))]


def words_of(rows: list[Row]) -> str:
    return " ".join(row.text for row in rows if row.text)


def _row(line: str, last_line: str) -> Row | None:
    text = line.rstrip(_SCROLLBAR).strip(f" {_SIDES}")
    if not text:
        return None
    indent = line.index(text[0])
    if _RULE.match(text):
        return Row("", indent, text[0] if text[0] in _CORNERS else "")
    if len(text) > _LONGEST_ROW:
        # Cut between words: half a secret would no longer be recognised and redacted.
        text = f"{text[: _LONGEST_ROW // 2].rstrip(_WORD)} … {text[-_LONGEST_ROW // 2 :].lstrip(_WORD)}".strip()
    mark = _MARK.match(text)
    framed = not line[:indent].isspace() and indent > 0
    last_line = text if last_line == line else last_line.strip(f" {_SIDES}")[-_LONGEST_ROW:]
    if mark:
        return Row(text, indent, mark[1] or mark[2], text[mark.end() :], framed, last_line)
    return Row(text, indent, "", text, framed, last_line)


def _unwrap(lines: list[str]) -> list[tuple[str, str]]:
    """Each whole line, and its last piece. The widest line stands in for the terminal's width."""
    widths = [len(line) if line.isascii() else len(line) + len(WIDE.findall(line)) for line in lines]
    edge = max(widths, default=0)
    if edge < _NARROWEST:
        return [(line, line) for line in lines]
    known = widths.count(edge) > 1
    gaps = [
        edge - width if _runs_on(line, following, edge - width, known) else None
        for (line, following), width in zip(pairwise(lines), widths, strict=False)
    ]
    # A terminal cuts at the edge, even in a word. A program that wraps by words leaves ragged ends.
    cuts_words = gaps.count(0) > sum(gap > 1 for gap in gaps if gap)
    tails = _tails_of_rules([line.strip(f" {_SCROLLBAR}") or line for line in lines], widths, edge)
    whole = [(lines[0], lines[0])]
    for at, (gap, line) in enumerate(zip(gaps, lines[1:], strict=True), 1):
        if at in tails:
            continue
        if gap is None or (gap > 1 and cuts_words):
            whole.append((line, line))
        else:
            whole[-1] = (whole[-1][0] + ("" if gap == 0 and cuts_words else " ") + line, line)
    return whole


def _tails_of_rules(lines: list[str], widths: list[int], edge: int) -> set[int]:
    """The lines that only carry on a rule which was drawn for a wider terminal."""
    tails: set[int] = set()
    start = 0
    for at in range(1, len(lines)):
        line = lines[at]
        if lines[start][0] in "╭╰┌└" and lines[at - 1][-1] not in _CORNERS and line[0] not in _SIDES + "╭╰┌└":
            # An edge of a frame, whatever is written on it, runs to its other corner.
            if line[-1] in "╮╯┐┘" and at - start <= _MOST_PIECES:
                tails.update(range(start + 1, at + 1))
            elif at - start > _MOST_PIECES:
                start = at
        elif widths[at - 1] < edge - 1 or lines[at - 1][-1] not in _STROKES or line[0] not in _STROKES:
            start = at
        elif widths[at] < edge - 1 or line[-1] not in _STROKES:
            # Full lines alone prove nothing: two of them are also an empty editor.
            tails.update(range(start + 1, at + 1))
    return tails


def _runs_on(line: str, following: str, gap: int, edge_is_known: bool) -> bool:
    if gap > 30 or line[-1] in _FRAME:
        return False
    if gap == 0 and line.rfind("(") > line.rfind(")") and ")" in following:
        return True
    if following[0] == " ":
        return gap == 0 and edge_is_known and following[1] != " " and not _NEW_ITEM.match(following, 1)
    if _NEW_ITEM.match(following) or (following[0].isupper() and not edge_is_known):
        return False
    return gap <= len(following.partition(" ")[0])
