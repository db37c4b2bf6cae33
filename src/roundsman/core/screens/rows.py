"""The bottom of a screen as rows, with frames taken off and wrapped lines made whole."""

import re
from itertools import pairwise
from typing import NamedTuple

from roundsman.core.screens.terminal import WIDE, render

MOST_LINES = 120
_LONGEST_ROW = 600
_NARROWEST = 20

_SIDES = "│┃║▌▎"
_STROKES = "─━═╌╍┄┈▔▁▀▄"
_CORNERS = "╭╮╰╯┌┐└┘╔╗╚╝┏┓┗┛├┤┬┴╹"
_FRAME = _SIDES + _STROKES + _CORNERS
_RULE = re.compile(rf"[{_CORNERS}]?[{_STROKES}]{{3}}|[╭╰┌╔┏][{_STROKES}]|\+?[-=_]{{8,}}\+?$|[{_STROKES}{_CORNERS}]+$")
_MARK = re.compile(r"(\([ •*xo●]\)|\[[ x✓✔*]\]|[^\w\s\"'`(\[{/~@<“‘（])(?: +|$)|([❯›▶▸➤⎿●⏺])")
_NEW_ITEM = re.compile(rf"[{_FRAME}]|[^\w\s·|/-](?: |$)|\d\d?[.)] ")


class Row(NamedTuple):
    text: str
    """Without frame or indent. Empty for a rule."""
    indent: int = 0
    mark: str = ""
    """The symbol that opens it, such as a bullet, a cursor or a spinner."""
    body: str = ""
    """What follows the mark."""
    framed: bool = False
    last_line: str = ""
    """The last of the lines that were joined to make it."""

    @property
    def is_rule(self) -> bool:
        return not self.text


def read_rows(text: str) -> list[Row]:
    """The last rows of the screen that are not blank."""
    lines = [line for line in map(str.rstrip, render(text)) if line][-MOST_LINES:]
    return [row for line, last in _unwrap(lines) if (row := _row(line, last))]


def _row(line: str, last_line: str) -> Row | None:
    text = line.strip(f" {_SIDES}")
    if not text:
        return None
    if _RULE.match(text):
        return Row("")
    indent = line.index(text[0])
    if len(text) > _LONGEST_ROW:
        text = f"{text[: _LONGEST_ROW // 2]} {text[-_LONGEST_ROW // 2 :]}"
    mark = _MARK.match(text)
    framed = not line[:indent].isspace() and indent > 0
    last_line = text if last_line is line else last_line.strip(f" {_SIDES}")[-_LONGEST_ROW:]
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
    whole = [(lines[0], lines[0])]
    for gap, line in zip(gaps, lines[1:], strict=True):
        if gap is None or (gap > 1 and cuts_words):
            whole.append((line, line))
        else:
            whole[-1] = (whole[-1][0] + ("" if gap == 0 and cuts_words else " ") + line, line)
    return whole


def _runs_on(line: str, following: str, gap: int, edge_is_known: bool) -> bool:
    if gap > 30 or line[-1] in _FRAME:
        return False
    if following[0] == " ":
        return gap == 0 and edge_is_known and following[1] != " " and not _NEW_ITEM.match(following, 1)
    if _NEW_ITEM.match(following) or (following[0].isupper() and not edge_is_known):
        return False
    return gap <= len(following.partition(" ")[0])
