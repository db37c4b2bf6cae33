"""`roundsman health`."""

import time
from collections.abc import Iterable
from pathlib import Path

import click
import msgspec

from roundsman.cli.health.files import Note, read_runs, read_schedules
from roundsman.cli.health.text import render
from roundsman.cli.options import config_option, json_option, now_option, open_store, plain
from roundsman.core.health.report import Report
from roundsman.core.health.rows import Run, Schedule
from roundsman.core.health.scoring import build_report
from roundsman.core.times import format_duration, parse_duration
from roundsman.errors import BadInput
from roundsman.settings import load_settings

DEFAULT_WINDOW = 24 * 3600.0

_FILE = click.Path(path_type=Path, readable=False)


def _read_span(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        seconds = None if text is None else parse_duration(text)
    except BadInput as error:
        raise click.BadParameter(f"{error}.") from None
    if seconds == 0:
        raise click.BadParameter('it must be above zero, like "14m" or "24h".')
    return seconds


@click.command()
@click.option("--window", metavar="DURATION", callback=_read_span, help="How far back [24h; with --runs, all rows].")
@click.option("-A", "--app", metavar="APP", help="Your Celery app, for its beat schedule.")
@click.option("--runs", type=_FILE, metavar="FILE", help="Exported runs, to judge in place of our history.")
@click.option("--schedules", type=_FILE, metavar="FILE", help="Exported schedules.")
@click.option("--memory", type=_FILE, metavar="FILE", help="Exported memory entries; needs --runs.")
@now_option
@click.option("--task", metavar="NAME", help="Only this task.")
@click.option("--timeout", metavar="DURATION", callback=_read_span, help="The time limit of a run [14m].")
@click.option("--out", type=_FILE, metavar="FILE", help="Write the report to this file.")
@json_option
@config_option
def health(
    window: float | None,
    app: str | None,
    runs: Path | None,
    schedules: Path | None,
    memory: Path | None,
    now: float | None,
    task: str | None,
    timeout: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Report how each task has fared, and what is worth a look.

    Each FILE that is read holds a JSON list, {"results": [...]} or JSON Lines. With --runs, no Redis is needed.
    """
    if memory and not runs:
        raise click.UsageError("--memory needs --runs; our own history counts memories through run.record().")
    if out:
        _refuse_to_overwrite(out, filter(None, (runs, schedules, memory)))
    notes: list[str] = []
    entries = _gather_schedules(schedules, app, notes.append, for_history=runs is None)
    if runs:
        rows = read_runs(runs, memory, notes.append)
        now = _present(rows, notes.append) if now is None else now
        report = build_report(rows, entries, now=now, window=window, task=task, timeout=timeout)
    else:
        from roundsman.supervisor.monitoring.health import report_from_history

        with open_store() as store:
            report = report_from_history(
                store, window=window or DEFAULT_WINDOW, task=task, schedules=entries, timeout=timeout, now=now
            )
    report.notes += notes
    _deliver(report, out, as_json)


def _present(runs: Iterable[Run], note: Note) -> float:
    now = round(time.time())
    age = now - max((run.at for run in runs if run.at), default=now)
    if age > DEFAULT_WINDOW:
        note(f"The newest run is {format_duration(age)} old. If the export is too, give its time as --now.")
    return now


def _gather_schedules(file: Path | None, app: str | None, note: Note, *, for_history: bool) -> list[Schedule]:
    exported = read_schedules(file, note) if file else []
    if app is None:
        return exported
    from roundsman.cli.fleet_app import load_app
    from roundsman.cli.health.beat import read_beat

    beat = read_beat(load_app(app), load_settings().rulebook if for_history else None, note)
    # A task in both would otherwise be due twice as often as it is.
    named = {schedule.task for schedule in exported}
    return exported + [schedule for schedule in beat if schedule.task not in named]


def _refuse_to_overwrite(out: Path, inputs: Iterable[Path]) -> None:
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise BadInput(f"--out names {out}, which the report is read from; choose another file")


def _deliver(report: Report, out: Path | None, as_json: bool) -> None:
    text = msgspec.json.encode(report).decode() if as_json else render(report)
    if out is None or str(out) == "-":
        click.echo(text)
        return
    try:
        out.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {out}: {error.strerror}; choose another file for --out") from None
    click.echo(plain(f"Wrote {out}"), err=True)
