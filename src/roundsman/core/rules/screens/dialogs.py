"""Finds the dialog that has the keyboard, and passes over lists, quotes and old dialogs that only look like one."""

import re
from typing import NamedTuple

from roundsman.core.rules.screens.layout import (
    ECHO_MARKS,
    FOOTER,
    INPUT_REACH,
    REPLY_MARKS,
    SEPARATOR,
    Box,
    bare_box,
    is_quoted,
    is_transcript,
    upwards,
)
from roundsman.core.rules.screens.rows import Row
from roundsman.core.rules.screens.rules import Rules

_CURSORS = ECHO_MARKS | frozenset(["→", "▶", "▸", "►", "➤", "➜", "●", "◉", "(•)", "(*)", "(●)", "(x)"])
_UNCHOSEN = frozenset(["○", "◯", "( )"])
_NUMBER = re.compile(r"[\[(]?(\d\d?)(?:[.)\]] +|、)")
_LABEL = re.compile(rf"^(?:{_NUMBER.pattern}|[\[(]?[a-zA-Z](?:[.)\]] +|  +)|[●○◉◯] )")

# In rows.
_MENU_REACH = 40
_TITLE = 12


class Dialog(NamedTuple):
    title: list[Row]
    choices: list[Row]

    @property
    def options(self) -> list[str]:
        return [_LABEL.sub("", row.body) for row in self.choices]


def find_dialog(rows: list[Row], box: Box | None, rules: Rules) -> Dialog | None:
    """A dialog that has the keyboard: nothing was said after it, and no input box lies beneath."""
    if box and box.completing:
        return None
    for at in upwards(len(rows), _MENU_REACH):
        row = rows[at]
        if row.mark in _CURSORS and (choices := _menu(rows, at, rules)):
            if (
                box
                and box.ruled
                and box.top == at - 1 == choices[0] - 1
                and not _looks_like_choice(rows, choices, rules)
            ):
                return None  # A list that the user is typing.
            return _dialog(rows, choices) if _is_live(rows, choices[-1], rules) else None
        if len(rows) - at <= _TITLE and rules.find("buttons", row.text) and _is_live(rows, at, rules):
            return _dialog(rows, [at])
        if box and at == box.top:
            break
    return _form(rows, rules) or (_overlay(rows, rules) if box else _listed_answers(rows, rules))


def _listed_answers(rows: list[Row], rules: Rules) -> Dialog | None:
    """Answers under a question at the very end, with no cursor: each has a key, or the cursor is only a colour."""
    end = len(rows)
    while end and (
        rows[end - 1].is_rule or (rules.find("hint", rows[end - 1].text) and not _is_answer(rows[end - 1], rules))
    ):
        end -= 1
    start = end
    while start and _is_answer(rows[start - 1], rules):
        start -= 1
    asked = start and rows[start - 1].text.endswith(("?", "？")) and rows[start - 1].mark not in REPLY_MARKS
    if asked and end - start > 1 and not is_quoted(rows, start - 1) and _is_live(rows, end - 1, rules):
        return _dialog(rows, list(range(start, end)))
    return None


def _is_answer(row: Row, rules: Rules) -> bool:
    return not row.text.endswith(("?", "？")) and bool(rules.find("answer", _LABEL.sub("", row.body)))


def _overlay(rows: list[Row], rules: Rules) -> Dialog | None:
    """A window in the middle of the screen, which leaves the input box showing beneath it."""
    window = [at for at, row in enumerate(rows) if (row.framed and row.indent > 6) or "│" in row.text]
    for title in window:
        if rules.find("window_title", rows[title].text) and not is_quoted(rows, title):
            buttons = [rows[at] for at in window if at > title and rules.find("buttons", rows[at].text)]
            return Dialog([rows[title]], buttons[:1]) if buttons else None
    return None


def _form(rows: list[Row], rules: Rules) -> Dialog | None:
    """A dialog whose cursor is only a colour, or that has a field to fill: its keys give it away."""
    for at in upwards(len(rows), 4):
        if _has_keys(rows[at : at + 1], rules) and _is_live(rows, at, rules):
            is_prose = not SEPARATOR.search(rows[at].body) and (rows[at].mark in REPLY_MARKS or is_quoted(rows, at))
            return None if is_prose else _dialog(rows, [at])
    if len(rows) > 1 and rows[-1].closes_frame:
        # An installer's wizard marks the step that is open with a filled diamond.
        step = next((at for at in upwards(len(rows) - 1, _TITLE) if not rows[at].framed), None)
        if step is not None and rows[step].mark == "◆":
            return Dialog([rows[step]], rows[step + 1 : -1])
    return None


def _menu(rows: list[Row], cursor: int, rules: Rules) -> list[int]:
    """Where the choices are, if the mark on this row is a menu's cursor."""
    row = rows[cursor]
    if number := _NUMBER.match(row.body):
        choices = [*reversed(_numbered(rows, cursor, int(number[1]), -1)), cursor]
        choices += _numbered(rows, cursor, int(number[1]), 1)
        # A reply may open with a numbered list, and so may the message that follows one.
        before = choices[0] - 1
        after_reply = before >= 0 and not row.indent and (rows[before].mark in REPLY_MARKS or is_quoted(rows, before))
        could_be_list = not row.framed and (row.mark in REPLY_MARKS or (after_reply and cursor == choices[0]))
        if could_be_list and not _looks_like_choice(rows, choices, rules):
            return []
        return choices if len(choices) > 1 else []
    if not row.body or row.body[0] in "/@":
        return []
    choices = [*reversed(_aligned(rows, cursor, -1)), cursor, *_aligned(rows, cursor, 1)]
    return choices if len(choices) > 1 and _looks_like_choice(rows, choices, rules) else []


def _numbered(rows: list[Row], cursor: int, number: int, step: int) -> list[int]:
    found = [cursor]
    at = cursor + step
    while 0 <= at < len(rows) and abs(at - found[-1]) <= FOOTER:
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
        if row.is_rule or (step < 0 and row.text.endswith(("?", "？", ":"))):
            break
        if row.mark in _UNCHOSEN or row.indent == column:
            found.append(at)
        elif row.indent < column:
            break
    return found


def _looks_like_choice(rows: list[Row], choices: list[int], rules: Rules) -> bool:
    """Marks and indents alone also make to-do lists and wrapped messages, so a menu needs one more sign."""
    first, last = choices[0], choices[-1]
    if sum(_is_answer(rows[at], rules) for at in choices) > 1:
        return True
    asked = any(row.mark in ("?", "◆") for row in rows[max(0, first - 2) : first])
    return asked or _has_keys(rows[max(0, first - 2) : first] + rows[last : last + 4], rules)


def _has_keys(rows: list[Row], rules: Rules) -> bool:
    return any(rules.find("keys", row.text) for row in rows if row.text)


def _is_live(rows: list[Row], last: int, rules: Rules) -> bool:
    below = rows[last + 1 :]
    if len(below) > INPUT_REACH or is_transcript(below, rules):
        return False
    for row in below:
        if row.text and (rules.find("input", row.text) or rules.find("input_footer", row.text)):
            return False
        if row.text and rules.find("busy", row.text) and not re.search(r"(?i)waiting for|等待", row.text):
            return False
    box = bare_box(below, rules)
    if box and (below[box.top].opens_frame or box.end < len(below)) and not _has_keys(below[box.top :], rules):
        return False
    # Output at the margin means that the program has moved on, unless it is the footer of a closed-off dialog.
    loose = [row for row in below if row.text[:1].isupper() and not row.indent and not rules.find("hint", row.text)]
    return len(loose) <= (2 if any(row.is_rule or rules.find("hint", row.text) for row in below) else 0)


def _dialog(rows: list[Row], choices: list[int]) -> Dialog:
    title: list[Row] = []
    for at in upwards(choices[0], _TITLE):
        row = rows[at]
        if row.indent == 0 and row.mark in REPLY_MARKS | ECHO_MARKS:
            break
        if row.text:
            title.append(row)
        elif title and not title[-1].framed:
            break
    return Dialog(title[::-1], [rows[at] for at in choices])
