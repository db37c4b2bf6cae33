"""Does `roundsman health` take time and memory in proportion to the runs it reads?

Each figure is what one run adds, beyond the command's start-up, at a million runs over the same at a tenth as many.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from roundsman.core.times import format_time
from tests.support.figures import report

SIZES = (0, 100_000, 1_000_000)
ROUNDS = 3
TASKS = 100
NOW = 1_800_000_000
TARGET = 1.5


def write_runs(path, count):
    """One page, on one line: the shape that is hardest to read a row at a time."""
    with path.open("w") as file:
        file.write('{"results": [')
        for number in range(count):
            start = NOW - number // TASKS * 300
            row = {
                "run_id": f"{number:032x}",
                "task": f"task-{number % TASKS}",
                "status": "completed" if number % 7 else "failed",
                "started_at": format_time(start),
                "completed_at": format_time(start + number % 200),
                "error": None if number % 7 else "KeyError: 'rows'",
                "emitted_report_ids": ["r"] * (number % 3),
            }
            file.write(("," if number else "") + json.dumps(row))
        file.write("]}")


def write_schedules(path):
    kinds = ({"run_interval_minutes": 5}, {"run_cron_schedule": "*/5 * * * *"})
    path.write_text(json.dumps([{"task": f"task-{number}"} | kinds[number % 2] for number in range(TASKS)]))


def measure(folder, count):
    """Seconds of CPU and peak bytes."""
    files = ["--runs", str(count), "--schedules", "schedules", "--out", "report"]
    command = [sys.executable, "-m", "roundsman", "health", "--json", "--now", str(NOW), *files]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert sum(task["runs"] for task in json.loads((folder / "report").read_text())["tasks"]) == count
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_schedules(folder / "schedules")
        for count in SIZES:
            write_runs(folder / str(count), count)
        rounds = [[measure(folder, count) for count in SIZES] for _ in range(ROUNDS)]
    for index, (what, unit, scale) in enumerate((("CPU time", "s", 1), ("peak memory", "MB", 1e6))):
        idle, small, large = (median(each[size][index] for each in rounds) for size in range(len(SIZES)))
        ratio = ((large - idle) / SIZES[2]) / ((small - idle) / SIZES[1])
        note = f"{large / scale:.1f} {unit} for a million"
        report(f"{what} per run", ratio, "x that of a tenth as many", at_most=TARGET, note=note)


if __name__ == "__main__":
    main()
