"""Applies the `restart_commands` setting, which limits what a sender of triggers can have us run."""

import shlex
from pathlib import Path

from roundsman.settings import Settings


def with_home(words: list[str]) -> list[str]:
    return [str(Path.home() / words[0][2:]) if words[0].startswith("~/") else words[0], *words[1:]]


def not_allowed(settings: Settings, words: list[str]) -> str | None:
    """Why this command may not be run, if it may not."""
    listed = settings.restart_commands
    if listed is None or any(words == with_home(shlex.split(each)) for each in listed):
        return None
    return f"restart_commands does not list {shlex.join(words)!r:.80}"
