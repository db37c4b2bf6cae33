"""How long a screen takes to read, and whether hostile text costs more than its length."""

import statistics
import time
from collections.abc import Callable
from datetime import UTC

from roundsman.core.limits import read_limit
from roundsman.core.screens import activity_digest, read_screen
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


def seconds(work: Callable[..., object], *arguments: object, repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return statistics.median(times)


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
    print(f"a screen: {median / baseline:.0f} times splitting it into words")
    print(f"  median {median * 1e3:.2f} ms, slowest {times[-1] * 1e3:.2f} ms (target: under 1 ms)")
    print("hostile text: time for 1 MB over time for 100 kB (target: 10 or less; quadratic would be 100)")
    for name, piece in HOSTILE.items():
        text = piece * (MEGABYTE // len(piece))
        small, large = (seconds(read_every_way, part, repeats=3) for part in (text[: MEGABYTE // 10], text))
        print(f"  {name:<13}{large / small:5.1f}  ({large * 1e3:.0f} ms)")


if __name__ == "__main__":
    main()
