"""Reads a terminal's screen by its structure: which part is live, and what that part waits for."""

from roundsman.core.rules.screens.activity import activity_digest
from roundsman.core.rules.screens.reading import STILL_FOR, Reading, read_screen
from roundsman.core.rules.screens.rules import DEFAULT, STALLS, Rules, State

__all__ = ["DEFAULT", "STALLS", "STILL_FOR", "Reading", "Rules", "State", "activity_digest", "read_screen"]
