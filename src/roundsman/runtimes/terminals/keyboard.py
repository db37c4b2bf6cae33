"""Typing a message to an agent, and never into a dialog or a shell."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from roundsman.core.rules.screens import STALLS, Rules
from roundsman.core.views.wording import printable_line
from roundsman.runtimes.terminals.captures import Capture, TerminalError, has_input_box, read_capture

BEFORE_ENTER = 0.5
"""Some CLIs take an Enter that follows a paste sooner than this for a part of it."""
_REDRAW_TIMEOUT = 3.0
_MORE_ENTERS = 2
_LONGEST_MESSAGE = 2000


class InputBlocked(TerminalError):
    """A shell or a dialog, and not the agent, would get what is typed."""


class Keyboard(ABC):
    """Whatever cannot be done raises `TerminalError`."""

    def __init__(self, rules: Rules, clock: Callable[[], float]) -> None:
        self._rules, self._clock = rules, clock

    @abstractmethod
    def capture(self) -> Capture:
        """With as much of the scrollback as is at hand."""

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def draft(self, text: str) -> bool:
        """Replace what is in the input box, and answer True; or answer False, if typing and sending are one step."""

    @abstractmethod
    def submit(self, text: str) -> None:
        """Send what was drafted."""

    def unblocked_screen(self) -> tuple[str, str]:
        """The screen's state and its text, if the agent itself has the keyboard."""
        capture = self.capture()
        state = read_capture(capture, self._clock(), self._rules).screen
        if state is None:
            raise TerminalError(capture.failure or capture.gone)
        if state == "shell" or capture.foreground == "shell":
            raise InputBlocked("a shell has its terminal, and would run what was typed")
        if state in STALLS and not (state == "usage_limit" and has_input_box(capture.text, self._rules)):
            raise InputBlocked(f"it waits for a person ({state.replace('_', ' ')}), and nothing is typed into a dialog")
        return state, capture.text

    def send_message(self, text: str, before_sending: Callable[[], None] = lambda: None) -> None:
        """All that comes before `before_sending` may be done again without harm."""
        text = printable_line(text)[:_LONGEST_MESSAGE]
        _, before = self.unblocked_screen()
        drafted = self._await_draft(before) if self.draft(text) else None
        before_sending()
        self.submit(text)
        for _ in range(_MORE_ENTERS):
            if drafted is None or self._changes_from(drafted):
                return
            # A busy CLI took the Enter for a part of the paste.
            self.unblocked_screen()
            self.submit(text)

    def _await_draft(self, before: str) -> str:
        """The screen, once it shows what was typed and the CLI is ready for an Enter."""
        shown = self._changes_from(before)
        time.sleep(BEFORE_ENTER)
        state, after = self.unblocked_screen()
        if state == "unknown" and not shown:
            raise TerminalError("its screen does not show what is typed, so Enter is not pressed")
        return after

    def _changes_from(self, screen: str) -> bool:
        """Blank rows and borders aside, since an Enter that was not taken as one still makes the input box grow."""
        words, deadline = _words_of(screen), time.monotonic() + _REDRAW_TIMEOUT
        while _words_of(self.capture().text) == words:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True


def _words_of(screen: str) -> list[str]:
    return re.findall(r"[^\s\u2500-\u259f]+", screen)
