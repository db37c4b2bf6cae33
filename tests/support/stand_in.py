"""Executables named as the agent CLIs are, which follow scripts. `stand_in_cli` has what a script can call."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from roundsman.node import processes


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        self.workspace = folder / "workspace"
        self.workspace.mkdir(parents=True)
        for name in ("claude", "codex", "gemini"):
            program = folder / name
            program.write_text(
                f'#!/bin/sh\nexec "{sys.executable}" -S "{Path(__file__).with_name("stand_in_cli.py")}" "$@"\n'
            )
            program.chmod(0o755)
        self.env = {"PATH": f"{folder}:{os.defpath}", "STAND_IN": str(folder), "HOME": str(folder)}

    def follow(self, *scripts):
        """One script for each start, and the last for all later ones."""
        (self.folder / "scripts.json").write_text(json.dumps(scripts))

    @property
    def starts(self):
        log = self.folder / "starts.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [SimpleNamespace(**json.loads(line)) for line in lines]

    @property
    def writer(self):
        """The pid of what `keep_writing` left running."""
        file = self.folder / "writer.pid"
        return int(file.read_text() or 0) if file.exists() else 0


def condition(pid):
    return processes.condition(processes.find(pid))
