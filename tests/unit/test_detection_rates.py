"""The rates that the manual gives for the project's own screens, and that the built-in rules stay readable."""

import tomllib
from datetime import UTC

from roundsman.core.rules.screens import STALLS, read_screen
from roundsman.core.times import parse_time
from tests.support.fleet import ROOT
from tests.support.screens import recorded_screens

RECORDED_AT = parse_time("2026-12-31T04:00:00Z")
ONLY_IN_COLOUR = {("opencode", "a key that is refused"), ("opencode", "a refused request")}


def test_recorded_screens_are_read_at_the_rates_in_the_manual():
    read = [(screen, read_screen(screen["text"], RECORDED_AT, UTC)) for screen in recorded_screens()]
    stalled = [reading.state in STALLS for screen, reading in read if screen["label"] in STALLS]
    healthy = [reading.state in STALLS for screen, reading in read if screen["label"] in ("working", "idle")]
    wrong = [(screen["agent"], screen["scene"]) for screen, reading in read if reading.state != screen["label"]]

    assert set(wrong) <= ONLY_IN_COLOUR
    assert not any(healthy)
    row = f"| {sum(stalled)} of {len(stalled)} | 0 of {len(healthy)} | {len(read) - len(wrong)} of {len(read)} |"
    assert row in (ROOT / "docs/reference/detection.md").read_text()


def test_a_recorded_limit_gives_its_reset_at_every_width():
    limits = [screen for screen in recorded_screens() if screen["label"] == "usage_limit"]

    # Gemini CLI names no time.
    for screen in [screen for screen in limits if screen["agent"] != "gemini"]:
        resets_at = read_screen(screen["text"], RECORDED_AT, UTC).resets_at
        assert 19 < ((resets_at or 0) - RECORDED_AT) / 3600 < 22, (screen["agent"], screen["scene"], screen["width"])


def test_every_built_in_pattern_fits_on_a_line():
    tables = tomllib.loads((ROOT / "src/roundsman/core/rules/screens/rules.toml").read_text(encoding="utf-8"))
    patterns = [pattern for table in tables.values() for patterns in table.values() for pattern in patterns]

    assert [pattern for pattern in patterns if len(pattern) > 120] == []
