"""What the real agent CLIs printed, for tests that do without them."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "recordings" / "agents"


def recorded(name):
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines() if line.strip()]
