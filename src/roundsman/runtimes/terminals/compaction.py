"""Compacting an interactive agent: interrupt it, type its own command, see the proof, and tell it why.

It takes minutes, so each call goes as far as it can at once and records where it got to.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from roundsman.agents.base import Terminal
from roundsman.core.events.records import Record, Verdict
from roundsman.programs.resume_prompts import explain
from roundsman.runtimes.terminals.keyboard import InputBlocked, Keyboard

MOST_INTERRUPTS = 3
BETWEEN_INTERRUPTS = 5.0
"""Two in quick succession open a menu in some CLIs, and end others."""

_SETTLING = 0.5
_FOOTER_LINES = 4
_GO_ON = "Your context has been compacted. Check the workspace, since a command may have been cut short, then go on."


class CompactedLines(NamedTuple):
    """The lines of a terminal that say that a compaction has happened."""

    number: int = 0
    depth: int = 0
    """How many lines lie beneath the last."""
    answered: bool = False
    """The last comes after the last echo of the command."""

    def are_newer_than(self, old: "CompactedLines") -> bool:
        """The old ones may have scrolled away or been cleared, but none of them can have moved down."""
        return self.answered and (self.number > old.number or self.depth < old.depth - _FOOTER_LINES)


class CompactionProgress(Record):
    asked_at: float
    compactions: int
    """How many the attempt had made when it was asked."""
    interrupts: int = 0
    interrupted_at: float = 0.0
    typed_over: CompactedLines | None = None
    """What the terminal held when the command was sent."""
    told: bool = False


def find_compacted_lines(text: str, terminal: Terminal) -> CompactedLines:
    lines = [line for line in text.splitlines() if line.strip()]
    compacted = [at for at, line in enumerate(lines) if terminal.compacted_text in line]
    if not compacted:
        return CompactedLines()
    beneath = lines[compacted[-1] + 1 :]
    asked_again = any(line.strip(" │❯›>»") == terminal.compact_command for line in beneath)
    return CompactedLines(len(compacted), len(beneath), not asked_again)


class Compaction:
    def __init__(
        self, keyboard: Keyboard, terminal: Terminal, progress: CompactionProgress, save: Callable[[], None]
    ) -> None:
        self._keyboard, self._terminal, self._progress, self._save = keyboard, terminal, progress, save

    def advance(self, verdict: Verdict, compactions: int, now: float) -> str | None:
        """What came of it, once it is proved. `compactions` counts those that the agent's hooks have reported too."""
        progress = self._progress
        if progress.typed_over is None:
            self._ask(now)
            return None
        compacted = find_compacted_lines(self._keyboard.capture().text, self._terminal)
        if not (progress.told or compactions > progress.compactions or compacted.are_newer_than(progress.typed_over)):
            self._keyboard.unblocked_screen()
            return None
        try:
            if not progress.told:
                self._keyboard.send_message(f"{explain(verdict)} {_GO_ON}", self._note_told)
        except InputBlocked as blocked:
            return f"compacted, but not told to go on: {blocked}"
        return "compacted and resumed"

    def _ask(self, now: float) -> None:
        progress = self._progress
        state, text = self._keyboard.unblocked_screen()
        # A screen that cannot be read may be at work too, so it gets one interrupt.
        if state == "working" or (state == "unknown" and not progress.interrupts):
            if progress.interrupts >= MOST_INTERRUPTS or now < progress.interrupted_at + BETWEEN_INTERRUPTS:
                return
            progress.interrupts, progress.interrupted_at = progress.interrupts + 1, now
            self._save()
            self._keyboard.interrupt()
            time.sleep(_SETTLING)
            state, text = self._keyboard.unblocked_screen()
        if state != "working":
            self._keyboard.send_message(self._terminal.compact_command, lambda: self._note_typed(text))

    def _note_typed(self, text: str) -> None:
        self._progress.typed_over = find_compacted_lines(text, self._terminal)
        self._save()

    def _note_told(self) -> None:
        self._progress.told = True
        self._save()
