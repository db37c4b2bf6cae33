"""Typing a message to an agent, and never into a dialog or a shell."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from roundsman.core.screens import STALLS, Rules
from roundsman.runtimes.terminals.looks import Look, TerminalError, has_input_box, read_look

_LONGEST_MESSAGE = 2000


class InTheWay(TerminalError):
    """Something that is a person's to deal with has the keyboard."""


class Keyboard(ABC):
    """Whatever cannot be done raises `TerminalError`."""

    def __init__(self, rules: Rules, clock: Callable[[], float]) -> None:
        self._rules, self._clock = rules, clock

    @abstractmethod
    def look(self) -> Look:
        """With as much of the scrollback as is at hand."""

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def draft(self, text: str) -> bool:
        """Replace what is in the input box, and answer True; or answer False, if typing and sending are one step."""

    @abstractmethod
    def submit(self, text: str) -> None:
        """Send what was drafted."""

    def free_screen(self) -> tuple[str, str]:
        """The screen's state and its text, if the agent itself has the keyboard."""
        look = self.look()
        state = read_look(look, self._clock(), self._rules).screen
        if state is None:
            raise TerminalError(look.failure or look.gone)
        if state == "shell" or look.foreground == "shell":
            raise InTheWay("a shell has its terminal, and would run what was typed")
        if state in STALLS and not (state == "usage_limit" and has_input_box(look.text, self._rules)):
            raise InTheWay(f"it waits for a person ({state.replace('_', ' ')}), and nothing is typed into a dialog")
        return state, look.text

    def say(self, text: str, before_sending: Callable[[], None] = lambda: None) -> None:
        """All that comes before `before_sending` may be done again without harm."""
        text = " ".join("".join(each if each.isprintable() else " " for each in text).split())[:_LONGEST_MESSAGE]
        _, before = self.free_screen()
        if self.draft(text):
            state, after = self.free_screen()
            if state == "unknown" and after == before:
                raise TerminalError("its screen does not show what is typed, so Enter is not pressed")
        before_sending()
        self.submit(text)
