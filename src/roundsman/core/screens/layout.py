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

_SPOKEN = REPLY_MARKS | ALARM_MARKS
_CURSORS = ECHO_MARKS | frozenset(["→", "▶", "▸", "►", "➤", "➜", "●", "◉", "(•)", "(*)", "(●)", "(x)"])
_UNCHOSEN = frozenset(["○", "◯", "( )"])
_COMPLETING = re.compile(r"(?:^/|@)\S*$")
_SEPARATOR = re.compile("[·•|]|  ")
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
    completing: bool = False
    """A command or a path is being typed, so a list beneath is only suggestions."""


class Dialog(NamedTuple):
    title: list[Row]
    choices: list[Row]

    @property
    def options(self) -> list[str]:
        return [_NUMBER.sub("", row.body, count=1) for row in self.choices]


def find_input(rows: list[Row], rules: Rules) -> Box | None:
    """The lowest place where the user could type a message."""
    reach = _upwards(len(rows), _INPUT_REACH)
    prompts = [at for at in reach if rows[at].text and rules.find("input", rows[at].text)]
    if not prompts:
        return _bare_box(rows, rules)
    for at in prompts[:2]:
        box = _box_around(rows, at)
        below = rows[box.end :]
        if box.ruled and _COMPLETING.search(rows[at].body) and all(row.indent and not row.framed for row in below):
            return box._replace(completing=True)
    box, below = _box_around(rows, prompts[0]), rows[prompts[0] + 1 :]
    if _is_transcript(below, rules) or (not box.ruled and _is_output(below, rules)):
        return _bare_box(below, rules) and _bare_box(rows, rules)  # The prompt was the echo of an earlier message.
    return box


def _is_output(rows: list[Row], rules: Rules) -> bool:
    """Whether the rows beneath a prompt are plain lines at the margin, where a footer would be a row of gauges."""
    plain = [row for row in rows if row.text and not row.indent and not is_gauges(row, rules)]
    return any(row.text[0].isupper() or (row is rows[0] and not row.mark) for row in plain)


def is_gauges(row: Row, rules: Rules) -> bool:
    return bool(_SEPARATOR.search(row.text) or rules.find("input_footer", row.text))


def _box_around(rows: list[Row], at: int) -> Box:
    below = next((index for index in range(at + 1, len(rows)) if rows[index].is_rule), None)
    if at and rows[at - 1].is_rule and below is not None:
        return Box(at - 1, below + 1, ruled=True)
    return Box(at, at + 1, ruled=False)


def _bare_box(rows: list[Row], rules: Rules) -> Box | None:
    """Two rules with little between them and a footer at most beneath: an editor with no prompt sign."""
    lines = [at for at in _upwards(len(rows), _FOOTER + 4) if rows[at].is_rule]
    if not lines or len(rows) - lines[0] > _FOOTER:
        return None
    if rows[lines[0]].mark == "╹":  # An editor drawn with a bar down its side.
        return Box(max(0, lines[0] - 1), lines[0] + 1, ruled=True)
    if len(lines) < 2 or lines[0] - lines[1] > 3 or rows[lines[1]].closes_frame or rows[lines[0]].opens_frame:
        return None
    inside = rows[lines[1] + 1 : lines[0]]
    if _is_transcript(rows[lines[1] :], rules) or any(rules.find("limit_opening", row.body) for row in inside):
        return None
    return Box(lines[1], lines[0] + 1, ruled=True)


def _is_transcript(rows: list[Row], rules: Rules) -> bool:
    """Whether these rows hold something that was said, so that what is above them is past."""
    return any(
        row.body and not rules.find("aside", row.text)
        for row in rows
        if row.mark == "⎿" or (row.indent <= 1 and row.mark in _SPOKEN)
    )


def find_status(rows: list[Row], box: Box | None, rules: Rules) -> Row | None:
    """The row that shows work in hand. One with a later message beneath it is left over from earlier work."""
    top = box.top if box else len(rows)
    for at, row in enumerate(rows[max(0, top - 2) :], max(0, top - 2)):
        typed = box and row.mark in ECHO_MARKS and "  " not in row.body
        if row.text and not typed and _says_busy(row, rules) and (at >= top or not _is_prose(rows, at)):
            return row
    for at in _upwards(top, _STATUS_REACH if box else _FOOTER):
        row = rows[at]
        if row.is_rule:
            continue
        if rules.find("busy", row.text):
            return None if _is_prose(rows, at) else row
        if rules.find("finished", row.text) or (row.mark != "⎿" and _is_transcript([row], rules)):
            break
    return None


def _is_prose(rows: list[Row], at: int) -> bool:
    return rows[at].mark in ("", "*", "-", "+") and is_quoted(rows, at)


def _says_busy(row: Row, rules: Rules) -> bool:
    return bool(rules.find("busy_footer", row.text) or (not row.text[0].isalnum() and rules.find("busy", row.text)))


def is_quoted(rows: list[Row], at: int) -> bool:
    """Whether the row hangs under the bullet of a reply or a tool's output, and so is only their text."""
    indent = rows[at].indent
    for row in reversed(rows[:at]):
        if row.is_rule and not row.indent:
            return False
        if row.text and row.indent < indent:
            if row.mark in REPLY_MARKS or row.mark in ("⎿", "└"):
                return True
            indent = row.indent
    return False


def find_dialog(rows: list[Row], box: Box | None, rules: Rules) -> Dialog | None:
    """A dialog that has the keyboard: nothing was said after it, and no input box lies beneath."""
    if box and box.completing:
        return None
    for at in _upwards(len(rows), _MENU_REACH):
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
    return _form(rows, rules) or _overlay(rows, rules)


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
    for at in _upwards(len(rows), 4):
        if _has_keys(rows[at : at + 1], rules) and _is_live(rows, at, rules):
            is_prose = not _SEPARATOR.search(rows[at].body) and (rows[at].mark in REPLY_MARKS or is_quoted(rows, at))
            return None if is_prose else _dialog(rows, [at])
    if len(rows) > 1 and rows[-1].closes_frame:
        # An installer's wizard marks the step that is open with a filled diamond.
        step = next((at for at in _upwards(len(rows) - 1, _TITLE) if not rows[at].framed), None)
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
    if sum(bool(rules.find("answer", option)) for option in _dialog(rows, choices).options) > 1:
        return True
    asked = any(row.mark in ("?", "◆") for row in rows[max(0, first - 2) : first])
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
    if box and (below[box.top].opens_frame or box.end < len(below)) and not _has_keys(below[box.top :], rules):
        return False
    # Output at the margin means that the program has moved on, unless it is the footer of a closed-off dialog.
    loose = [row for row in below if row.text[:1].isupper() and not row.indent and not rules.find("hint", row.text)]
    return len(loose) <= (2 if any(row.is_rule or rules.find("hint", row.text) for row in below) else 0)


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
