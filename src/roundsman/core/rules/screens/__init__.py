"""Reads a terminal's screen by its structure: which part is live, and what that part waits for."""

from roundsman.core.rules.screens.activity import activity_digest
from roundsman.core.rules.screens.reading import Reading, read_screen
from roundsman.core.rules.screens.rules import DEFAULT, STALLS, Rules, State

__all__ = ["DEFAULT", "STALLS", "Reading", "Rules", "State", "activity_digest", "read_screen"]
