"""Finds a screen's choices by their shape: rows that are numbered, have radio buttons, or line up beside a cursor."""

import re

from roundsman.core.rules.screens.layout import ECHO_MARKS, FOOTER, REPLY_MARKS, is_quoted, upwards
from roundsman.core.rules.screens.rows import Row
from roundsman.core.rules.screens.rules import Rules

CURSORS = ECHO_MARKS | frozenset(["→", "▶", "▸", "►", "➤", "➜", "●", "◉", "(•)", "(*)", "(●)", "(x)"])
_UNCHOSEN = frozenset(["○", "◯", "( )"])
_RADIO_BUTTONS = _UNCHOSEN | frozenset(["●", "◉", "(•)", "(*)", "(●)", "(x)", "(o)", "[ ]", "[x]", "[*]", "☐", "☑"])
_NUMBER = re.compile(r"[\[(]?(\d\d?)(?:[.):\]] +|、| - )")
_KEY = re.compile(r"[\[(]?[a-zA-Z](?:[.)\]] +|  +)")
_SCROLL_COUNT = re.compile(r"\(\d+/\d+\)")
_LABEL = re.compile(rf"^(?:{_NUMBER.pattern}|{_KEY.pattern}|[●○◉◯] )")

TITLE = 12
"""Rows. Like the next, it leaves room for a narrow pane, where one row takes several."""
_LEAD = 3
"""Rows above a list with no cursor, in which it must be asked for."""


def without_label(row: Row) -> str:
    return _LABEL.sub("", row.body)


def has_keys(rows: list[Row], rules: Rules) -> bool:
    return any(rules.find("keys", row.text) for row in rows if row.text)


def choices_at_cursor(rows: list[Row], cursor: int, rules: Rules) -> list[int]:
    """Where the choices are, if the mark on this row is a menu's cursor."""
    row = rows[cursor]
    if number := _NUMBER.match(row.body):
        choices = _numbered_with(rows, cursor, int(number[1]))
        # A reply may open with a numbered list, and so may the message that follows one.
        before = choices[0] - 1
        after_reply = before >= 0 and not row.indent and (rows[before].mark in REPLY_MARKS or is_quoted(rows, before))
        could_be_list = not row.framed and (row.mark in REPLY_MARKS or (after_reply and cursor == choices[0]))
        if could_be_list and not looks_like_choice(rows, choices, rules):
            return []
        return choices if len(choices) > 1 else []
    if not row.body or row.body[0] in "/@":
        return []
    choices = [*reversed(_aligned(rows, cursor, -1)), cursor, *_aligned(rows, cursor, 1)]
    choices = [at for at in choices if at == cursor or not rules.find("keys", rows[at].text)]
    return choices if len(choices) > 1 and looks_like_choice(rows, choices, rules) else []


def choices_without_cursor(rows: list[Row], rules: Rules) -> list[int]:
    """The last list on the screen, if it is asked for or worked by keys. Its cursor may be a colour, which is lost."""
    last = next((at for at in upwards(len(rows), FOOTER) if _kind_of_label(rows[at], rules)), None)
    if last is None:
        return []
    choices = _list_ending_at(rows, last, rules)
    if len(choices) < 2:
        return []
    lead, below = rows[max(0, choices[0] - _LEAD) : choices[0]], [row for row in rows[last + 1 :] if row.text]
    if is_quoted(rows, choices[0]) or any(row.mark in REPLY_MARKS and not row.framed for row in lead[-1:]):
        # A dialog that is indented may only seem to hang under the last reply.
        return choices if has_keys(below, rules) and has_answers(rows, choices, rules) else []
    margin = [row for row in below if row.indent <= rows[last].indent]
    helps = [row for row in margin if _is_help(row, rules)]
    if len(helps) < len(margin) and not (helps and (rows[last].framed or has_keys(below, rules))):
        return []  # More words at the list's own margin make it a part of some prose.
    asked = _is_asked_for(rows, choices[0], rules) or any(rules.find("asking", row.text) for row in [*lead, *helps])
    if _kind_of_label(rows[last], rules) == "answer":
        return choices if asked else []
    is_radio = any(rows[at].mark.startswith("(") for at in choices)
    return choices if asked or helps or is_radio or has_answers(rows, choices, rules) else []


def looks_like_choice(rows: list[Row], choices: list[int], rules: Rules) -> bool:
    """Marks and indents alone also make to-do lists and wrapped messages, so a menu needs one more sign."""
    first, last = choices[0], choices[-1]
    lead = rows[max(0, first - 2) : first]
    if has_answers(rows, choices, rules) or any(row.mark in ("?", "◆") for row in lead):
        return True
    if any(_SCROLL_COUNT.fullmatch(row.text) for row in rows[last : last + 2]) or _is_asked_for(rows, first, rules):
        return True
    return has_keys(lead + rows[last : last + 4], rules)


def _is_asked_for(rows: list[Row], first: int, rules: Rules) -> bool:
    """By the program: in the frame that holds the choices, or just above them and not in a reply."""
    for at in upwards(first, TITLE if rows[first].framed else 1):
        if rows[at].is_rule or rows[at].framed != rows[first].framed:
            break
        if rules.find("asking", rows[at].text):
            is_said = rows[at].mark in REPLY_MARKS | ECHO_MARKS or is_quoted(rows, at)
            return not is_said and (rows[first].framed or rows[first].mark not in (">", "›"))
    return False


def has_answers(rows: list[Row], choices: list[int], rules: Rules) -> bool:
    return sum(_is_answer(rows[at], rules) for at in choices) > 1


def _is_answer(row: Row, rules: Rules) -> bool:
    return not row.text.endswith(("?", "？")) and bool(rules.find("answer", without_label(row)))


def _is_help(row: Row, rules: Rules) -> bool:
    """A hint on keys, a line to type the choice on, or a spinner that only waits for it."""
    is_prompt = len(row.text) < 60 and (row.text.endswith((":", ">", "：")) or rules.find("asking", row.text))
    return bool(is_prompt or rules.find("hint", row.text) or is_waiting(row))


def is_waiting(row: Row) -> bool:
    return bool(re.search(r"(?i)\bwaiting for|\bawaiting|等待", row.text))


def _kind_of_label(row: Row, rules: Rules) -> str | None:
    if row.mark in _RADIO_BUTTONS:
        return "radio"
    if not row.mark and _NUMBER.match(row.body):
        return "number"
    if not row.mark and _KEY.match(row.body):
        return "key"
    return "answer" if row.text and not row.mark and _is_answer(row, rules) else None


def _list_ending_at(rows: list[Row], last: int, rules: Rules) -> list[int]:
    kind = _kind_of_label(rows[last], rules)
    if kind == "number" and (number := _NUMBER.match(rows[last].body)):
        return _numbered_with(rows, last, int(number[1]))
    found = [last]
    for at in upwards(last, TITLE):
        if _kind_of_label(rows[at], rules) == kind:
            found.append(at)
        elif rows[at].indent <= rows[last].indent:
            break
    return found[::-1]


def _numbered_with(rows: list[Row], at: int, number: int) -> list[int]:
    return [*reversed(_numbered(rows, at, number, -1)), at, *_numbered(rows, at, number, 1)]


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
    for at in range(cursor + step, len(rows) if step > 0 else -1, step)[:TITLE]:
        row = rows[at]
        if row.is_rule or (step < 0 and row.text.endswith(("?", "？", ":"))):
            break
        if row.mark in _UNCHOSEN or row.indent == column:
            found.append(at)
        elif row.indent < column:
            break
    return found
