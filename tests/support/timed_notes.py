"""How a timed attempt says when and where it began. All processes of a machine share the clock."""

import json
import os
import time
from pathlib import Path

from tests.support.waiting import until

TIMEOUT = 2.0


def note(path, attempt):
    fresh = Path(f"{path}.new")
    fresh.write_text(json.dumps({"group": os.getpgrp(), "at": time.time()}))
    fresh.replace(f"{path}.{attempt}")


def noted(path, attempt):
    """The attempt's process group, and its start."""
    file = Path(f"{path}.{attempt}")
    until(file.exists, f"attempt {attempt} to start")
    said = json.loads(file.read_text())
    return said["group"], said["at"]
