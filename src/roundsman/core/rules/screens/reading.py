"""From the parts of a screen to its state. The lowest live part decides; what lies above it is history."""

import re
from datetime import tzinfo
from itertools import takewhile
from typing import NamedTuple

from roundsman.core.events.redaction import redact
from roundsman.core.rules.limits import LONG_WAIT, read_limit
from roundsman.core.rules.resets import read_reset
from roundsman.core.rules.screens.dialogs import Dialog, find_dialog
from roundsman.core.rules.screens.layout import (
    ALARM_MARKS,
    ECHO_MARKS,
    REPLY_MARKS,
    SEPARATOR,
    Box,
    find_input,
    find_status,
    is_quoted,
    upwards,
    without_surveys,
)
from roundsman.core.rules.screens.menus import is_waiting
from roundsman.core.rules.screens.rows import Row, read_rows, words_of
from roundsman.core.rules.screens.rules import DEFAULT, Rules, State
from roundsman.core.rules.screens.sign_ins import find_sign_in

MOST_EVIDENCE = 500
STILL_FOR = 20.0
"""Seconds for which a cursor must rest after a line, with nothing new on the screen, for that line to be a prompt."""

_NOTICE_MARKS = ALARM_MARKS | frozenset("⎿∷⚠ℹ!▲")
_OVERRIDE_ROWS = 12
_NOTICE_REACH = 14
_UNMARKED_REACH = 6
_RESULT_INDENT = 3  # A result drawn deeper than this is inside a reply or another result.
_HTTP_STATUS = re.compile(r"[45]\d\d [A-Z{]")
_RETRY = re.compile(r"(?i)\bretry(?:ing)? in ~?\d.*")
_ASKS_FREELY = re.compile(r"(?!\W*\w+ing\b)(?=.*[^\W\d]).{2,120}[:?>？：](?: ?[\[(].{0,40}[\])])?")


class Reading(NamedTuple):
    state: State
    evidence: str = ""
    """The part of the screen that shows the state, redacted."""
    resets_at: float | None = None
    """When a usage limit ends, if the screen says."""


class _Finding(NamedTuple):
    state: State
    rows: list[Row]


def read_screen(text: str, now: float, zone: tzinfo, rules: Rules = DEFAULT, *, still: bool = False) -> Reading:
    """What the screen `text` shows. `now` is when it was captured, on a host in `zone`.

    `still` is what one frame cannot tell: that the cursor has rested at the end of the last row for `STILL_FOR`.
    """
    rows = without_surveys(read_rows(text))
    if not rows:
        return Reading("unknown")
    state, shown = _Reader(rows, now, zone, rules).read()
    if still and state == "unknown" and _ASKS_FREELY.fullmatch(rows[-1].text):
        state = "question"
    resets_at = None
    if state == "usage_limit":
        # A limit's dialog may leave the time to the message above it.
        nearby = rows[-2 * _NOTICE_REACH :]
        openings = [at for at, row in enumerate(nearby) if rules.find("limit_opening", row.body)]
        resets_at = read_reset(words_of(shown), now, zone)
        if resets_at is None and openings:
            resets_at = read_reset(words_of(nearby[openings[-1] :]), now, zone)
    return Reading(state, _evidence(shown), resets_at)


class _Reader:
    def __init__(self, rows: list[Row], now: float, zone: tzinfo, rules: Rules) -> None:
        self.rows, self.now, self.zone, self.rules = rows, now, zone, rules
        self.box = find_input(rows, rules)

    def read(self) -> _Finding:
        rows, box, rules = self.rows, self.box, self.rules
        bottom = rows[-_OVERRIDE_ROWS:]
        if state := rules.state("override", "\n".join(row.text for row in bottom)):
            return _Finding(state, bottom)
        if self._at_shell():
            return _Finding("shell", rows[-3:])
        if dialog := find_dialog(rows, box, rules):
            purpose = self._purpose(dialog)
            return (purpose == "question" and self._sign_in()) or _Finding(purpose, dialog.title + dialog.choices)
        if prompt := self._sign_in() or self._prompt():
            return prompt
        if turn := self._turn():
            return turn
        if box:
            return _Finding("idle", rows[max(0, box.top - 2) : box.end])
        return _Finding("idle" if rules.find("input_footer", words_of(rows[-3:])) else "unknown", rows[-4:])

    def _turn(self) -> _Finding | None:
        """Work in hand, or else what ended it."""
        status = find_status(self.rows, self.box, self.rules)
        footer = self.rows[self.box.end :] if self.box else []
        if countdown := self._countdown(footer, status) or (status and self._countdown(self._around(status), status)):
            return _Finding("usage_limit", countdown)
        if status is None:
            return self._notice()
        # With no spinner, an ellipsis or a key that cancels may belong to the wait for a reset.
        is_weak = not status.mark and (status.text.endswith(("…", "...")) or not self.rules.find("busy", status.text))
        notice = self._notice() if is_weak and "interrupt" not in status.text else None
        return notice if notice and notice.state == "usage_limit" else _Finding("working", [status])

    def _countdown(self, block: list[Row], status: Row | None) -> list[Row]:
        """The wait for a limit's reset is drawn like work: as a retry that is far off, or beside the status."""
        retry = _RETRY.search(words_of(block))
        if retry and (read_reset(retry[0], self.now, self.zone) or 0) >= self.now + LONG_WAIT:
            return block
        opening = next((at for at, row in enumerate(block) if self._opens_limit(row)), None)
        if status not in block or opening is None or not read_limit(words_of(block), self.now, self.zone):
            return []
        return block[opening:]

    def _around(self, status: Row) -> list[Row]:
        """The status row, the rest of it if it was wrapped, and the detail beneath it. Empty if it is only quoted."""
        rows = self.rows
        at = next(index for index in upwards(len(rows), len(rows)) if rows[index] is status)
        if is_quoted(rows, at) and status.mark != "⎿":
            return []
        return [status, *takewhile(lambda row: row.text and row.indent > status.indent, rows[at + 1 : at + 4])]

    def _opens_limit(self, row: Row) -> bool:
        """A footer puts several things in one row."""
        parts = [row.body, *SEPARATOR.split(row.body)[1:]]
        return any(self.rules.find("limit_opening", re.sub(r"^\W+", "", part.strip())) for part in parts)

    def _sign_in(self) -> _Finding | None:
        rows, box = self.rows, self.box
        # A short frame around the code is taken for an editor with no prompt sign.
        is_open = box and (self._has_keyboard(box) or (box.ruled and not rows[box.top].opens_frame))
        if box and is_open:
            # Above an open input box it may be a reply's advice, unless the status row itself says that it waits.
            status = find_status(rows, box, self.rules)
            rows = rows[: box.top] if status and is_waiting(status) else []
        elif box and box.end < len(rows):
            rows = rows[box.end :]
        block = find_sign_in(rows, self.rules)
        return _Finding("login", block) if block else None

    def _states_limit(self, row: Row) -> bool:
        return bool(self.rules.find("limit_opening", row.body) and read_limit(row.body, self.now, self.zone))

    def _at_shell(self) -> bool:
        last = self.rows[-1]
        if last.is_rule or (last.last_line == last.text and (last.framed or last.indent > 1)):
            return False
        if self.rules.find("shell", last.text) or self.rules.find("shell", last.last_line):
            return True
        if len(last.last_line) > 8 or len(last.last_line.rpartition(" ")[2]) != 1:  # It ends in a lone sign.
            return False
        return any(
            self.rules.find("shell_banner", text) for row in self.rows[-2:] for text in (row.text, row.last_line)
        )

    def _purpose(self, dialog: Dialog) -> State:
        options = "\n".join(dialog.options)
        by_options = self.rules.state("options", options)
        if by_options not in ("approval", "question") and any(map(self._states_limit, dialog.title)):
            return "usage_limit"
        title = "\n".join(row.body for row in dialog.title)
        return by_options or self.rules.state("title", f"{title}\n{options}") or "question"

    def _prompt(self) -> _Finding | None:
        """A question on the last line, where a program that reads a line leaves its cursor."""
        rows, box = self.rows, self.box
        end = len(rows)
        while end > 1 and rows[end - 1].is_rule:
            end -= 1
        if (
            box
            and box.top == len(rows) - 1 > 0
            and not rows[-1].body
            and self.rules.find("answer_below", rows[-2].text)
        ):
            end -= 1  # The answer is to be typed on a line of its own.
        elif box and self._has_keyboard(box):
            return None
        last = rows[end - 1]
        if last.mark in REPLY_MARKS | {"#", "+", "⎿"} or is_quoted(rows, end - 1):
            return None
        for text in dict.fromkeys([last.text, last.last_line, words_of(rows[max(0, end - 2) : end])]):
            if state := self.rules.state("prompt", text.rstrip("█▋_ ")):
                return _Finding(state, rows[max(0, end - 4) : end])
        return None

    def _has_keyboard(self, box: Box) -> bool:
        """Whether this is an input box still, and not the echo of an earlier message."""
        below = self.rows[box.end :]
        if box.ruled:
            return bool(self.rules.find("input", self.rows[box.top + 1].text)) and (
                not below or below[-1].indent > 0 or below[-1].is_rule
            )
        return not below or bool(self.rules.find("input_footer", words_of(below)))

    def _notice(self) -> _Finding | None:
        """The program's own last word on the turn, if the model and the user have said nothing since."""
        rows, box = self.rows, self.box
        top = box.top if box else len(rows)
        footer = [at for at in range(box.end, len(rows)) if box.ruled or rows[at].mark] if box else []
        weakest = None
        for at in [*footer, *range(top - 1, max(0, top - _NOTICE_REACH) - 1, -1)]:
            row = rows[at]
            if self.rules.find("printing", row.text):
                return None if box else _Finding("shell", rows[at:])
            if found := self._read_notice(at, top if at < top else len(rows)):
                if found.state != "error":
                    return found
                weakest = weakest or found
            if at < top and row.mark in REPLY_MARKS | ECHO_MARKS and not self.rules.find("aside", row.text):
                break
        return weakest

    def _read_notice(self, at: int, end: int) -> _Finding | None:
        row, rules = self.rows[at], self.rules
        if row.is_rule or not self._is_program_speaking(at, end):
            return None
        block = [row]
        for following in self.rows[at + 1 : min(end, at + _UNMARKED_REACH)]:
            if following.is_rule or following.mark in _NOTICE_MARKS | REPLY_MARKS | ECHO_MARKS:
                break
            block.append(following)
        words = " ".join([row.body, words_of(block[1:])]).strip()
        label = rules.find("error_label", words)
        opening = rules.find("limit_opening", row.body) or rules.find(
            "limit_opening", words[label.end() if label else 0 :]
        )
        # A cross also marks a test that failed, which has no HTTP status.
        is_refusal = row.mark in ALARM_MARKS and _HTTP_STATUS.match(words)
        alarm = row.mark == "■" or is_refusal or (label and (self.box or row.mark or rules.find("banner", words)))
        if (opening or alarm) and read_limit(words, self.now, self.zone):
            return _Finding("usage_limit", block)
        is_last = all(other.text.startswith(("/", "~")) for other in self.rows[at + 1 : end])  # But for the folder.
        if (alarm or row.mark or is_last) and (state := rules.state("notice", words)):
            return _Finding(state, block)
        failed = label or (alarm and not rules.find("interrupted", words))
        return _Finding("error", block) if failed else None

    def _is_program_speaking(self, at: int, end: int) -> bool:
        row = self.rows[at]
        if row.mark in REPLY_MARKS:
            return bool(self.rules.find("banner", row.body))
        if row.mark == "⎿" and row.indent > _RESULT_INDENT:
            return False
        if row.mark == "⎿":
            # The first result under a call is the tool's output. The program adds its own as a further one.
            above = next((other for other in reversed(self.rows[:at]) if other.mark or other.is_rule), None)
            return not (above and above.mark in REPLY_MARKS and self.rules.find("tool_call", above.body))
        if row.mark not in _NOTICE_MARKS and (row.mark or not self._stands_alone(at, end)):
            return False
        return not is_quoted(self.rows, at) and not self._is_printed(at)

    def _stands_alone(self, at: int, end: int) -> bool:
        """Some agents mark nothing. There, a message is one that no prose leads into and only advice follows."""
        if end - at > _UNMARKED_REACH or (at and self.rows[at - 1].text.endswith((":", "：", "```"))):
            return False
        sentences = [row.text for row in self.rows[at + 1 : end] if row.text[:1].isupper() or "```" in row.text]
        return all(self.rules.find("advice", text) for text in sentences)

    def _is_printed(self, at: int) -> bool:
        return any(self.rules.find("printing", row.text) for row in self.rows[max(0, at - _NOTICE_REACH) : at])


def _evidence(rows: list[Row]) -> str:
    text = "\n".join(" ".join(row.text.split()) for row in rows if row.text)
    # Redacted before it is cut, and cut at the front, since the question and its choices come last.
    text = redact(text.encode(errors="replace").decode())
    return text if len(text) <= MOST_EVIDENCE else f"…{text[1 - MOST_EVIDENCE :]}"
