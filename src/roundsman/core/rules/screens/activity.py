"""Tells a screen that has new output from one that only ticks."""

import hashlib
import re
from collections.abc import Iterator

from roundsman.core.rules.screens.layout import find_input, find_status, is_gauges
from roundsman.core.rules.screens.rows import Row, read_rows
from roundsman.core.rules.screens.rules import DEFAULT, Rules

_FOOTER = 3
_TICKING = re.compile(
    r"""
    (?<![\w.])(?:\d{1,9}(?:\.\d{1,9})?\ ?(?:ms|[hms]|hr|(?:sec(?:ond)?|min(?:ute)?|hour)s?|秒|分钟)(?![a-z])\ ?)+
    | (?<![\w.,])[\d.,]{1,12}\ ?[km]?\ ?tokens?\b | \btokens:\ ?[\d.,]+[km]? | [↑↓]\ ?[\d.,]+[km]? | \$\d+\.\d+
    | (?<![\w:])\d\d?:\d\d(?::\d\d)?(?:\ ?[ap]m)?(?![\w:])
    | [\u2800-\u28ff◐◓◑◒◴◵◶◷⊶⊷🌑-🌘🕐-🕧█▋] | (?<!\S)[|/\\-]$ | ^/\s
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LOG_LINE = re.compile(r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d\S* +\S+ ")
_PROGRESS = re.compile(r"(?<![\d.])(?:\d+(?:\.\d+)?%(?! context)|\d+/\d+)")
_WAITING = re.compile(r"(?i)retry|reconnect|attempt|tokens|context")
_ELLIPSIS = re.compile(r"(?<=[a-z]{3}ing)\.{1,3}$|…$|^\w+ing\.{0,3}$")


def activity_digest(text: str, rules: Rules = DEFAULT) -> str:
    """A digest that new output changes, and that spinners, clocks, token counters and status verbs do not."""
    rows = read_rows(text)
    box = find_input(rows, rules)
    status = find_status(rows, box, rules)
    if box and box.ruled and rules.find("input", rows[box.top + 1].text):
        rows = rows[: box.end]
    elif box and len(rows) - box.end <= _FOOTER:
        rows = rows[: box.end] + [row for row in rows[box.end :] if not is_gauges(row, rules)]
    lasting = "\n".join(filter(None, (_lasting(row, row is status, rules) for row in _without_asides(rows, rules))))
    return hashlib.blake2b(lasting.encode(errors="replace"), digest_size=8).hexdigest()


def _without_asides(rows: list[Row], rules: Rules) -> Iterator[Row]:
    """Tips rotate by themselves, and may take several rows."""
    aside = None
    for row in rows:
        if rules.find("aside", row.text):
            aside = row
        elif not (aside and aside.mark in ("⎿", "└") and row.indent > aside.indent):
            aside = None
            yield row


def _lasting(row: Row, is_status: bool, rules: Rules) -> str:
    if is_status or (row.mark and row.mark not in "●⏺" and rules.find("busy", row.text)):
        # A spinner's own count of work done is real, unlike its count of retries.
        return "" if _WAITING.search(row.text) else " ".join(_PROGRESS.findall(row.text))
    if _LOG_LINE.match(row.text):
        return row.text
    # The mark is left out because the bullet of a running tool blinks.
    return _ELLIPSIS.sub("", " ".join(_TICKING.sub("", row.body).split()))
