"""What a terminal shows at one moment, and the probe result that it makes by itself."""

import re
from dataclasses import dataclass
from typing import Literal

from roundsman.core.events.records import Probe
from roundsman.core.events.redaction import redact
from roundsman.core.rules.screens import STALLS, Reading, Rules, read_screen
from roundsman.core.rules.screens.dialogs import find_dialog
from roundsman.core.rules.screens.layout import ECHO_MARKS, REPLY_MARKS, find_input
from roundsman.core.rules.screens.rows import read_rows
from roundsman.core.times import parse_time
from roundsman.errors import BadInput, Unreachable
from roundsman.runtimes.screen_rules import host_zone

FRESH_FOR = 15 * 60.0
CLOCK_SLACK = 60.0

_BANNER = re.compile(r"\bwelcome\b|\bgetting started\b|\bv\d+\.\d+|欢迎", re.IGNORECASE)
_SPEECH = REPLY_MARKS | ECHO_MARKS | {"⎿"}


class TerminalError(Unreachable):
    """tmux or Orca did not do what it was asked. That says nothing of the worker."""


@dataclass
class Capture:
    handle: str | None
    text: str = ""
    gone: str | None = None
    """How the runtime knows that it has ended."""
    failure: str | None = None
    """Why nothing could be seen."""
    heartbeat: object = None
    """As it was stored."""
    foreground: Literal["shell", "script", "program"] | None = None
    """What has the keyboard, if the runtime knows. A `script` has a shell's name, and may be either of the others."""
    scrolled: str = ""
    """Changes as lines pass off the top."""
    mid_line: bool = False
    """The cursor is known not to be at the start of a line."""
    ending: Literal["completed", "failed", "stopped"] | None = None
    """The runtime's own last word on the work, which no requeue should undo."""


def read_capture(capture: Capture, now: float, rules: Rules, *, still: bool = False) -> Probe:
    probe = Probe(probed_at=now, status="unknown", handle=capture.handle)
    probe.heartbeat_at, _ = _read_heartbeat(capture.heartbeat, now)
    if capture.gone:
        probe.status, probe.evidence = "gone", redact(capture.gone)[:500]
    elif capture.failure:
        probe.stall_reason = redact(capture.failure)[:500]
    else:
        probe.screen, evidence, probe.resets_at = _read_screen(capture, now, rules, still)
        probe.evidence = evidence or None
        if probe.screen in STALLS:
            probe.status, probe.stall_reason = "stall", probe.screen
        else:
            set_status_from_heartbeat(probe, capture, started=not _awaits_work(capture, probe.screen, rules))
    return probe


def set_status_from_heartbeat(probe: Probe, capture: Capture, *, started: bool) -> None:
    """Give a screen that shows no stall its status."""
    _, probe.stall_reason = _read_heartbeat(capture.heartbeat, probe.probed_at)
    if capture.heartbeat is None:
        probe.status = "running" if started else "not_started"
    else:
        probe.status = "unknown" if probe.stall_reason else "progress"


def has_input_box(text: str, rules: Rules) -> bool:
    """Whether what is typed would be a message, and not the answer to a dialog."""
    rows = read_rows(text)
    box = find_input(rows, rules)
    return box is not None and find_dialog(rows, box, rules) is None


def _read_heartbeat(stored: object, now: float) -> tuple[float | None, str | None]:
    """Its time, and what is wrong with it."""
    if stored is None:
        return None, None
    try:
        at = parse_time(stored)
    except BadInput:
        return None, "malformed_heartbeat"
    return at, "future_heartbeat" if at - now > CLOCK_SLACK else "stale_heartbeat" if now - at > FRESH_FOR else None


def _read_screen(capture: Capture, now: float, rules: Rules, still: bool) -> Reading:
    reading = read_screen(capture.text, now, host_zone(), rules, still=still and capture.foreground != "shell")
    if capture.foreground == "shell" and reading.state not in STALLS:
        # A prompt may look like anything, and an agent that crashed leaves its last frame above it.
        return Reading("shell", reading.evidence)
    return reading


def _awaits_work(capture: Capture, screen: str, rules: Rules) -> bool:
    return screen == "shell" or not capture.text.strip() or (screen == "idle" and _is_welcome(capture.text, rules))


def _is_welcome(text: str, rules: Rules) -> bool:
    """A banner, and nothing said since. A screen that is merely bare may follow hours of work."""
    rows = read_rows(text)
    box = find_input(rows, rules)
    above = rows[: box.top] if box else rows
    said = any(row.mark in _SPEECH and row.body and not row.framed for row in above)
    return not said and any(_BANNER.search(row.text) for row in above)
