"""Finds the parts of a screen: its input box, the status row of work in hand, and a dialog."""

import re
from typing import NamedTuple

from roundsman.core.screens.rows import Row
from roundsman.core.screens.rules import Rules

REPLY_MARKS = frozenset("●⏺•✦")
"""What agents put before the model's words and its tool calls."""
ECHO_MARKS = frozenset("❯›>»")
"""What they put before the user's."""
ALARM_MARKS = frozenset("■✕✗✘✖×❌⛔")

_CURSORS = ECHO_MARKS | frozenset(["→", "▶", "▸", "►", "➤", "➜", "●", "◉", "(•)", "(*)", "(●)", "(x)"])
_UNCHOSEN = frozenset(["○", "◯", "( )"])
_NUMBER = re.compile(r"[\[(]?(\d\d?)(?:[.)\]] +|、)")

# In rows. Each leaves room for a narrow pane, where one row takes several.
_INPUT_REACH = 24
_STATUS_REACH = 30
_MENU_REACH = 40
_FOOTER = 8
_TITLE = 12


class Box(NamedTuple):
    """An input box: the rows from `top` up to `end`, with any rules around it."""

    top: int
    end: int
    ruled: bool


class Dialog(NamedTuple):
    title: list[Row]
    choices: list[Row]

    @property
    def options(self) -> list[str]:
        return [_NUMBER.sub("", row.body, count=1) for row in self.choices]


def find_input(rows: list[Row], rules: Rules) -> Box | None:
    """The lowest place where the user could type a message."""
    for at in _upwards(len(rows), _INPUT_REACH):
        row = rows[at]
        if row.is_rule:
            continue
        if rules.find("input", row.text):
            return _box_around(rows, at) if not _is_transcript(rows[at + 1 :], rules) else None
    return _bare_box(rows, rules)


def _box_around(rows: list[Row], at: int) -> Box:
    below = next((index for index in range(at + 1, len(rows)) if rows[index].is_rule), None)
    if at and rows[at - 1].is_rule and below is not None:
        return Box(at - 1, below + 1, ruled=True)
    return Box(at, at + 1, ruled=False)


def _bare_box(rows: list[Row], rules: Rules) -> Box | None:
    """Two rules with little between them and a footer at most beneath: an editor with no prompt sign."""
    lines = [at for at in _upwards(len(rows), _FOOTER + 4) if rows[at].is_rule]
    if len(lines) < 2 or lines[0] - lines[1] > 3 or len(rows) - lines[0] > _FOOTER:
        return None
    inside = rows[lines[1] + 1 : lines[0]]
    if _is_transcript(rows[lines[1] :], rules) or any(rules.find("limit_opening", row.body) for row in inside):
        return None
    return Box(lines[1], lines[0] + 1, ruled=True)


def _is_transcript(rows: list[Row], rules: Rules) -> bool:
    """Whether these rows hold something that was said, so that what is above them is past."""
    return any(
        row.body and (row.mark in ALARM_MARKS or row.mark == "⎿" or (row.mark in REPLY_MARKS and row.indent == 0))
        for row in rows
        if row.mark and not rules.find("aside", row.text)
    )


def find_status(rows: list[Row], box: Box | None, rules: Rules) -> Row | None:
    """The row that shows work in hand. One with a later message beneath it is left over from earlier work."""
    top = box.top if box else len(rows)
    for row in rows[max(0, top - 2) :]:
        if row.text and not (box and row.mark in ECHO_MARKS and "  " not in row.body) and _says_busy(row, rules):
            return row
    for at in _upwards(top, _STATUS_REACH if box else _FOOTER):
        row = rows[at]
        if row.is_rule:
            continue
        if rules.find("busy", row.text):
            return None if row.mark in ("", "*", "-", "+") and is_quoted(rows, at) else row
        if rules.find("finished", row.text) or (row.mark != "⎿" and _is_transcript([row], rules)):
            break
    return None


def _says_busy(row: Row, rules: Rules) -> bool:
    return bool(rules.find("busy_footer", row.text) or (row.mark not in ("", "-") and rules.find("busy", row.text)))


def is_quoted(rows: list[Row], at: int) -> bool:
    """Whether the row hangs under the bullet of a reply or a tool's output, and so is only their text."""
    indent = rows[at].indent
    for row in reversed(rows[:at]):
        if row.is_rule and not rows[at].framed:
            return False
        if row.text and row.indent < indent:
            if row.mark in REPLY_MARKS or row.mark in ("⎿", "└"):
                return True
            indent = row.indent
    return False


def find_dialog(rows: list[Row], box: Box | None, rules: Rules) -> Dialog | None:
    """A dialog that has the keyboard: nothing was said after it, and no input box lies beneath."""
    for at in _upwards(len(rows), _MENU_REACH):
        row = rows[at]
        if row.mark in _CURSORS and (choices := _menu(rows, at, rules)):
            if box and box.ruled and box.top == at - 1 == choices[0] - 1 and not _has_keys(rows[at:], rules):
                return None  # A list that the user is typing.
            return _dialog(rows, choices) if _is_live(rows, choices[-1], rules) else None
        if row.text and len(rows) - at <= _TITLE and rules.find("buttons", row.text):
            return _dialog(rows, [at]) if _is_live(rows, at, rules) else None
        if box and at == box.top:
            break
    return _form(rows, box, rules)


def _form(rows: list[Row], box: Box | None, rules: Rules) -> Dialog | None:
    """A dialog whose cursor is only a colour, or that has a field to fill: its keys give it away."""
    for at in _upwards(len(rows), 4):
        if _has_keys(rows[at : at + 1], rules) and _is_live(rows, at, rules):
            if box and box.ruled and at >= box.end and rules.find("input", rows[box.top + 1].text):
                return None  # Completions under what is being typed.
            return None if is_quoted(rows, at) else _dialog(rows, [at])
    return None


def _menu(rows: list[Row], cursor: int, rules: Rules) -> list[int]:
    """Where the choices are, if the mark on this row is a menu's cursor."""
    row = rows[cursor]
    if number := _NUMBER.match(row.body):
        choices = [*reversed(_numbered(rows, cursor, int(number[1]), -1)), cursor]
        choices += _numbered(rows, cursor, int(number[1]), 1)
        if row.mark in REPLY_MARKS and not row.framed and not _looks_like_choice(rows, choices, rules):
            return []
        return choices if len(choices) > 1 else []
    if not row.body or row.body[0] in "/@":
        return []
    choices = [*reversed(_aligned(rows, cursor, -1)), cursor, *_aligned(rows, cursor, 1)]
    return choices if len(choices) > 1 and _looks_like_choice(rows, choices, rules) else []


def _numbered(rows: list[Row], cursor: int, number: int, step: int) -> list[int]:
    found = [cursor]
    at = cursor + step
    while 0 <= at < len(rows) and abs(at - found[-1]) <= _FOOTER:
        if (match := _NUMBER.match(rows[at].body)) and int(match[1]) == number + step * len(found):
            found.append(at)
        at += step
    return found[1:]


def _aligned(rows: list[Row], cursor: int, step: int) -> list[int]:
    """The neighbours whose words start in the cursor row's column."""
    chosen = rows[cursor]
    column = chosen.indent + len(chosen.text) - len(chosen.body)
    found = []
    for at in range(cursor + step, len(rows) if step > 0 else -1, step)[:_TITLE]:
        row = rows[at]
        if row.is_rule or row.text.endswith(("?", "？", ":")) or not (row.mark in _UNCHOSEN or row.indent == column):
            break
        found.append(at)
    return found


def _looks_like_choice(rows: list[Row], choices: list[int], rules: Rules) -> bool:
    """Marks and indents alone also make to-do lists and wrapped messages, so a menu needs one more sign."""
    first, last = choices[0], choices[-1]
    if sum(bool(rules.find("answer", option)) for option in _dialog(rows, choices).options) > 1:
        return True
    asked = first > 0 and rows[first - 1].mark in ("?", "◆")
    return asked or _has_keys(rows[max(0, first - 2) : first] + rows[last : last + 4], rules)


def _has_keys(rows: list[Row], rules: Rules) -> bool:
    return any(rules.find("keys", row.text) for row in rows if row.text)


def _is_live(rows: list[Row], last: int, rules: Rules) -> bool:
    below = rows[last + 1 :]
    if len(below) > _INPUT_REACH or _is_transcript(below, rules):
        return False
    for row in below:
        if row.text and (rules.find("input", row.text) or rules.find("input_footer", row.text)):
            return False
        if row.text and rules.find("busy", row.text) and not re.search(r"(?i)waiting for|等待", row.text):
            return False
    box = _bare_box(below, rules)
    return box is None or _has_keys(below[box.top :], rules) or (box.end - box.top > 2 and box.end == len(below))


def _dialog(rows: list[Row], choices: list[int]) -> Dialog:
    title: list[Row] = []
    for at in _upwards(choices[0], _TITLE):
        row = rows[at]
        if row.indent == 0 and row.mark in REPLY_MARKS | ECHO_MARKS:
            break
        if row.text:
            title.append(row)
        elif title and not title[-1].framed:
            break
    return Dialog(title[::-1], [rows[at] for at in choices])


def _upwards(end: int, reach: int) -> range:
    return range(end - 1, max(0, end - reach) - 1, -1)
