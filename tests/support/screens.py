"""Screens written for the tests, after the ways in which agents and installers draw theirs. Model-labelled."""

import json
import re
from pathlib import Path

_PARTS = re.split(r"(?m)^=== (.+)\n", Path(__file__).with_suffix(".txt").read_text(encoding="utf-8"))

SCREENS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
"""Each screen by its heading, which is "state: what it shows"."""

RECORDINGS = Path(__file__).parents[1] / "recordings/screens"


def recorded_screens():
    """Screens of the real CLIs, each with its `agent`, `scene`, `width`, `text` and `label`."""
    files = sorted(RECORDINGS.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
