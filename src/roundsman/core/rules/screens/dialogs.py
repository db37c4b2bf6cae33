"""Finds the dialog that has the keyboard, and passes over footers, quotes and old dialogs that only look like one."""

import re
from typing import NamedTuple

from roundsman.core.rules.screens import menus
from roundsman.core.rules.screens.layout import (
    ECHO_MARKS,
    INPUT_REACH,
    REPLY_MARKS,
    SEPARATOR,
    Box,
    bare_box,
    is_prompt,
    is_quoted,
    is_transcript,
    upwards,
)
from roundsman.core.rules.screens.menus import TITLE, has_keys
from roundsman.core.rules.screens.rows import Row, words_of
from roundsman.core.rules.screens.rules import Rules

_MENU_REACH = 40
_LONGEST_FOOTER = 3
"""Rows. With more beneath it, a prompt that no rules enclose is the echo of a message."""
_WINDOW_INDENT = 6
_WAY_OUT = re.compile(r"(?i)\besc(?:ape)?\W{0,2}(?:to )?(?:cancel|dismiss|close|go back|back|skip|interrupt|取消)")
_PROGRAMS_NUMBER = re.compile(r"\[?\d+[\])] ")
_SEARCH = re.compile(r"(?i)\W*(?:type to )?(?:search|filter)\b")
_MARKDOWN = re.compile(r"\d+\. |\[[ x]\] ")
_CORNER_KEY = re.compile(r"\S+(?: \S+){0,4}(?= {12,}esc(?:$|  ))")
_SHORTCUT = re.compile(r"(?i)\b(?:ctrl|shift|alt)\W|  (?:tab|enter)$")


class Dialog(NamedTuple):
    title: list[Row]
    choices: list[Row]

    @property
    def options(self) -> list[str]:
        return [menus.without_label(row) for row in self.choices]


def find_dialog(rows: list[Row], box: Box | None, rules: Rules) -> Dialog | None:
    """A dialog that has the keyboard: nothing was said after it, and it is not the footer of an input box."""
    if box and box.completing:
        return None
    if len(rows) > 2 and rows[-1].text == ">" and _PROGRAMS_NUMBER.match(rows[-2].text):
        rows, box = rows[:-1], None  # The sign asks for a number, and not for a message.
    choices = _at_a_cursor(rows, box, rules)
    if choices is None:
        choices = _without_cursor(rows, rules) or _with_keys(rows, rules)
    if choices and _is_live(rows, choices[-1], rules) and not (box and _is_footer(rows, box, choices, rules)):
        return _dialog(rows, choices)
    return _wizard(rows) or (_overlay(rows, box, rules) if box else None)


def _at_a_cursor(rows: list[Row], box: Box | None, rules: Rules) -> list[int] | None:
    """The lowest menu with a cursor, or row of buttons. Empty for a list that the user is typing."""
    for at in upwards(len(rows), _MENU_REACH):
        row = rows[at]
        if row.mark in menus.CURSORS and (choices := menus.choices_at_cursor(rows, at, rules)):
            in_box = box and box.ruled and box.top == at - 1 == choices[0] - 1
            return [] if in_box and not menus.looks_like_choice(rows, choices, rules) else choices
        if len(rows) - at <= TITLE and rules.find("buttons", row.text) and _is_live(rows, at, rules):
            return [at]
        if box and at == box.top:
            break
    return None


def _without_cursor(rows: list[Row], rules: Rules) -> list[int]:
    choices = menus.choices_without_cursor(rows, rules)
    if not choices:
        return []
    first, below = rows[choices[0]], rows[choices[-1] + 1 :]
    # A model numbers a list as Markdown does. After a message, or before a prompt, that is its reply.
    is_plain = not first.framed and not any(rules.find("hint", row.text) or menus.is_waiting(row) for row in below)
    is_markdown = is_plain and _MARKDOWN.match(first.text) and not menus.has_answers(rows, choices, rules)
    if is_markdown and any(row.mark in ECHO_MARKS for row in rows[-_MENU_REACH:]):
        return []
    return choices if _is_live(rows, choices[-1], rules) else []


def _with_keys(rows: list[Row], rules: Rules) -> list[int]:
    """A dialog that has a field to fill, or choices with no labels: its keys give it away."""
    for at in upwards(len(rows), 4):
        if has_keys(rows[at : at + 1], rules) and _is_live(rows, at, rules):
            is_prose = not SEPARATOR.search(rows[at].body) and (rows[at].mark in REPLY_MARKS or is_quoted(rows, at))
            return [] if is_prose else [at]
    return []


def _is_footer(rows: list[Row], box: Box, choices: list[int], rules: Rules) -> bool:
    """Hints and lists at or beneath an input box belong to it, unless they ask something or the box is their field."""
    if choices[0] < box.top or (len(choices) > 1 and choices[0] <= box.top + 1):
        return False
    between, below = rows[box.end : choices[0]], rows[box.top :]
    if any(row.opens_frame or (row.text and rules.find("asking", row.text)) for row in between):
        return False
    is_ruled_prompt = box.ruled and rules.find("input", rows[box.top + 1].text)
    if len(choices) > 1 or not has_keys([rows[choices[0]]], rules):
        return bool(is_ruled_prompt) and not any(rules.find("answer", menus.without_label(rows[at])) for at in choices)
    if any(rules.find("input_footer", row.text) for row in below):
        return True
    # A field can be left, and its dialog has said what it wants in it.
    lead = [row for row in rows[max(0, box.top - 4) : box.top] if row.text]
    is_named = rows[choices[0]].framed or _SEARCH.match(rows[box.top + box.ruled].body)
    # Above a prompt between two rules, a question is the model's.
    is_asked = is_named or any(
        rules.state("title", row.body) == "login" or (not is_ruled_prompt and _is_title(row, rules)) for row in lead
    )
    way_out = _WAY_OUT.search(words_of(below))
    is_field = way_out and (is_asked or not (box.ruled or way_out[0].endswith("interrupt")))
    return not is_field and bool(is_ruled_prompt or len(between) < _LONGEST_FOOTER)


def _is_title(row: Row, rules: Rules) -> bool:
    return bool(rules.find("asking", row.text) or rules.state("title", row.body))


def _wizard(rows: list[Row]) -> Dialog | None:
    """An installer's wizard marks the step that is open with a filled diamond."""
    if len(rows) > 1 and rows[-1].closes_frame:
        step = next((at for at in upwards(len(rows) - 1, TITLE) if not rows[at].framed), None)
        if step is not None and rows[step].mark == "◆":
            return Dialog([rows[step]], rows[step + 1 : -1])
    return None


def _overlay(rows: list[Row], box: Box, rules: Rules) -> Dialog | None:
    """A window in the middle of the screen, which leaves the input box showing beneath it."""
    window = [at for at, row in enumerate(rows) if (row.framed and row.indent > _WINDOW_INDENT) or "│" in row.text]
    for title in window:
        if rules.find("window_title", rows[title].text) and not is_quoted(rows, title):
            buttons = [rows[at] for at in window if at > title and rules.find("buttons", rows[at].text)]
            return Dialog([rows[title]], buttons[:1]) if buttons else None
    for at in upwards(box.top, _MENU_REACH):
        # One with no frame has its title on the left, and on the right the key that closes it. A list of keys has more.
        heading = rows[at].text.count("   esc") and _CORNER_KEY.search(rows[at].text)
        neighbours = [*rows[max(0, at - 1) : at], rows[at + 1]]
        if heading and not is_quoted(rows, at) and not any(_SHORTCUT.search(row.text) for row in neighbours):
            return Dialog([Row(heading[0], body=heading[0])], [])
    return None


def _is_live(rows: list[Row], last: int, rules: Rules) -> bool:
    below = rows[last + 1 :]
    if len(below) > INPUT_REACH or is_transcript(below, rules):
        return False
    for at, row in enumerate(below):
        if row.text and (is_prompt(below, at, rules) or rules.find("input_footer", row.text)):
            return False
        if row.text and rules.find("busy", row.text) and not menus.is_waiting(row):
            return False
    box = bare_box(below, rules)
    if box and (below[box.top].opens_frame or box.end < len(below)) and not has_keys(below[box.top :], rules):
        return False
    # Output at the margin means that the program has moved on, unless it is the footer of a closed-off dialog.
    loose = [row for row in below if row.text[:1].isupper() and not row.indent and not rules.find("hint", row.text)]
    return len(loose) <= (2 if any(row.is_rule or rules.find("hint", row.text) for row in below) else 0)


def _dialog(rows: list[Row], choices: list[int]) -> Dialog:
    title: list[Row] = []
    for at in upwards(choices[0], TITLE):
        row = rows[at]
        if row.indent == 0 and row.mark in REPLY_MARKS | ECHO_MARKS:
            break
        if row.text:
            title.append(row)
        elif title and not title[-1].framed:
            break
    return Dialog(title[::-1], [rows[at] for at in choices])
