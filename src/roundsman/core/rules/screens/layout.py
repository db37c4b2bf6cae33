"""Finds the parts of a screen: its input box, the status row of work in hand, and the transcript above them."""

import re
from typing import NamedTuple

from roundsman.core.rules.screens.rows import Row
from roundsman.core.rules.screens.rules import Rules

REPLY_MARKS = frozenset("●⏺•✦")
"""What agents put before the model's words and its tool calls."""
ECHO_MARKS = frozenset("❯›>»")
"""What they put before the user's."""
ALARM_MARKS = frozenset("■✕✗✘✖×❌⛔")

_SPOKEN = REPLY_MARKS | ALARM_MARKS
_COMPLETING = re.compile(r"(?:^/|@)\S*$")
_KEYED_ANSWER = re.compile(r"\w: \w")
_SURVEY = re.compile(r"\b\w: \w[^:]* \w: \w")
SEPARATOR = re.compile("[·•|]|  ")

# In rows. Each leaves room for a narrow pane, where one row takes several.
INPUT_REACH = 24
_STATUS_REACH = 30
FOOTER = 8


class Box(NamedTuple):
    """An input box: the rows from `top` up to `end`, with any rules around it."""

    top: int
    end: int
    ruled: bool
    completing: bool = False
    """A command or a path is being typed, so a list beneath is only suggestions."""


def find_input(rows: list[Row], rules: Rules) -> Box | None:
    """The lowest place where the user could type a message."""
    if box := _completing(rows):
        return box
    prompts = [at for at in upwards(len(rows), INPUT_REACH) if is_prompt(rows, at, rules)]
    if not prompts:
        return bare_box(rows, rules)
    box, below = _box_around(rows, prompts[0]), rows[prompts[0] + 1 :]
    if box.ruled and box.end == len(rows) - 1 and SEPARATOR.search(rows[-1].body):
        return box  # One row of gauges is its footer, whatever symbol opens it.
    if is_transcript(below, rules) or (not box.ruled and _is_output(below, rules)):
        return bare_box(below, rules) and bare_box(rows, rules)  # The prompt was the echo of an earlier message.
    return box


def _completing(rows: list[Row]) -> Box | None:
    """A command or a path is being typed between two rules, and nothing but its suggestions lies beneath."""
    rule = next((at for at in upwards(len(rows), _STATUS_REACH) if rows[at].is_rule), 0)
    if rule < 2 or not rows[rule - 2].is_rule or not _COMPLETING.search(rows[rule - 1].body):
        return None
    below = rows[rule + 1 :]
    is_past = any(row.framed or row.mark == "⎿" or (not row.indent and row.mark in _SPOKEN) for row in below)
    return None if is_past else Box(rule - 2, rule + 1, ruled=True, completing=True)


def is_prompt(rows: list[Row], at: int, rules: Rules) -> bool:
    """Far down in a closed frame, the sign of a prompt is only a dialog's cursor, or a bullet in its text."""
    if not rows[at].text or not rules.find("input", rows[at].text):
        return False
    inside = rows[max(0, at - 2) : at + 2]
    edge = next((row for row in rows[at:] if not row.framed or row.is_rule), rows[at])
    return not (len(inside) == 4 and all(row.framed for row in inside) and edge.mark in ("╰", "└") and rows[at].body)


def without_surveys(rows: list[Row]) -> list[Row]:
    """A question that one key answers holds nothing up, if it is optional or the input box stays open."""
    last = next((at for at in upwards(len(rows), INPUT_REACH) if _KEYED_ANSWER.match(rows[at].text)), 0)
    start = next((at for at in upwards(last, FOOTER) if rows[at].mark in REPLY_MARKS), last)
    survey = " ".join(row.body for row in rows[start : last + 1])
    stays_open = any(row.mark in ECHO_MARKS for row in rows[last + 1 :])
    is_survey = last and _SURVEY.search(survey) and (stays_open or "(optional)" in survey)
    return rows[:start] + rows[last + 1 :] if is_survey else rows


def _is_output(rows: list[Row], rules: Rules) -> bool:
    """Whether the rows beneath a prompt are plain lines at the margin, where a footer would be a row of gauges."""
    plain = [row for row in rows if row.text and not row.indent and not is_gauges(row, rules)]
    return any(row.text[0].isupper() or (row is rows[0] and not row.mark) for row in plain)


def is_gauges(row: Row, rules: Rules) -> bool:
    return bool(SEPARATOR.search(row.text) or rules.find("input_footer", row.text))


def _box_around(rows: list[Row], at: int) -> Box:
    below = next((index for index in range(at + 1, len(rows)) if rows[index].is_rule), None)
    if at and rows[at - 1].is_rule and below is not None:
        return Box(at - 1, below + 1, ruled=True)
    return Box(at, at + 1, ruled=False)


def bare_box(rows: list[Row], rules: Rules) -> Box | None:
    """Two rules with little between them and a footer at most beneath: an editor with no prompt sign."""
    lines = [at for at in upwards(len(rows), FOOTER + 4) if rows[at].is_rule]
    if not lines or len(rows) - lines[0] > FOOTER:
        return None
    if rows[lines[0]].mark == "╹":  # An editor drawn with a bar down its side.
        return Box(max(0, lines[0] - 1), lines[0] + 1, ruled=True)
    if len(lines) < 2 or lines[0] - lines[1] > 3 or rows[lines[1]].closes_frame or rows[lines[0]].opens_frame:
        return None
    inside = rows[lines[1] + 1 : lines[0]]
    if is_transcript(rows[lines[1] :], rules) or any(rules.find("limit_opening", row.body) for row in inside):
        return None
    return Box(lines[1], lines[0] + 1, ruled=True)


def is_transcript(rows: list[Row], rules: Rules) -> bool:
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
    for at in upwards(top, _STATUS_REACH if box else FOOTER):
        row = rows[at]
        if row.is_rule:
            continue
        if rules.find("busy", row.text):
            return None if _is_prose(rows, at) else row
        if rules.find("finished", row.text) or (row.mark != "⎿" and is_transcript([row], rules)):
            break
    return None


def _is_prose(rows: list[Row], at: int) -> bool:
    """Text under a bullet starts two columns in, or more."""
    return rows[at].mark in ("", "*", "-", "+") and rows[at].indent > 1 and is_quoted(rows, at)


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


def upwards(end: int, reach: int) -> range:
    return range(end - 1, max(0, end - reach) - 1, -1)
