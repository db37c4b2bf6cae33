"""Finds a sign-in that waits on a browser: an address or a code at the end of the screen, and nothing done since."""

import re

from roundsman.core.rules.screens.layout import REPLY_MARKS, is_quoted, upwards
from roundsman.core.rules.screens.menus import is_waiting
from roundsman.core.rules.screens.rows import Row, words_of
from roundsman.core.rules.screens.rules import Rules

_REACH = 14
_MOST_AFTER = 6
"""Rows of advice and hints that may follow the address and the code."""
_ENDED = re.compile(r"(?i)success|\b(?:logged in|signed in|authenticated|authorized|complete|expired|failed|error)\b")
_NOT_YET = re.compile(r"(?i)\b(?:to|once|after|when|until|if|be|not)\b|https?:")
_SIGNING_IN = re.compile(r"(?i)\b(?:logging|signing) in|\bauth|\bpolling|browser")


def find_sign_in(rows: list[Row], rules: Rules) -> list[Row]:
    """The rows that show it, or none."""
    moved_on = next((at for at in upwards(len(rows), _REACH) if _has_moved_on(rows[at], rules)), None)
    block = rows[-_REACH:] if moved_on is None else rows[moved_on + 1 :]
    if not rules.find("device_login", words_of(block)) or rules.find("device_login", words_of(block[:-_MOST_AFTER])):
        return []
    is_said = any(row.mark in REPLY_MARKS and not row.framed and not row.indent for row in block[-_MOST_AFTER:])
    return [] if is_said or is_quoted(rows, len(rows) - 1) else block


def _has_moved_on(row: Row, rules: Rules) -> bool:
    if row.text and rules.find("busy", row.text) and not row.text.startswith("("):  # A hint alone is no work.
        return not (is_waiting(row) or _SIGNING_IN.search(row.text))
    return bool(_ENDED.search(row.text)) and not _NOT_YET.search(row.text)
