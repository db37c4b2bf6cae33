"""How long a screen takes to read, and whether hostile text costs more than its length."""

import statistics
from datetime import UTC

from roundsman.core.rules.limits import read_limit
from roundsman.core.rules.screens import activity_digest, read_screen
from tests.support.figures import cpu_time, report
from tests.support.screens import SCREENS

MEGABYTE = 1_000_000
TRANSCRIPT = "● Read(src/app/models.py)\n  ⎿  Read 120 lines\n  The model keeps one row for each order.\n" * 13
HOSTILE = {
    "one word": "a",
    "spaces": " " * 99 + "x",
    "digits": "1",
    "brackets": "([",
    "cursors": "❯ 1. Yes\n",
    "bullets": "  ● a\n",
    "limits": "■ usage limit reached, resets in 1 1 1 " * 12 + "\n",
    "buttons": "Allow  yes  " * 50 + "\n",
    "choice keys": "[y/N]/login" * 50 + "\n",
    "rules": "─" * 80 + "\n",
    "open escapes": "\x1b]\x1b[1;",
    "repaints": "x\r",
    "far moves": "\x1b[999;999Hx\x1b[2J",
    "scrolling": "\x1b[499H\x1b[H\x1b[400L",
}


def seconds(work, text, rounds=5):
    return cpu_time(lambda: work(text), rounds=rounds)


def read(text: str) -> None:
    read_screen(text, 0, UTC)


def read_every_way(text: str) -> None:
    read(text)
    activity_digest(text)
    read_limit(text, 0, UTC)


def main() -> None:
    screens = [TRANSCRIPT + screen for screen in SCREENS.values()]
    times = sorted(seconds(read, screen) for screen in screens)
    baseline = statistics.median(seconds(lambda text: [line.split() for line in text.splitlines()], s) for s in screens)
    median = statistics.median(times)
    note = f"slowest {times[-1] * 1e3:.2f} ms; {median / baseline:.0f} x splitting it into words"
    report("a screen", median * 1e3, "ms", at_most=1, note=note)
    for name, piece in HOSTILE.items():
        text = piece * (MEGABYTE // len(piece))
        small, large = (seconds(read_every_way, part, rounds=3) for part in (text[: MEGABYTE // 10], text))
        report(f"1 MB of {name}", large / small, "x 100 kB of it", at_most=10, note=f"{large * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
