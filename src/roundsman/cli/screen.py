"""`roundsman screen`: says what saved screens show."""

import os
import time

import click

from roundsman.cli.options import config_option, json_option, now_option, plain, print_json
from roundsman.core.rules.screens import Reading, read_screen
from roundsman.core.text import decode_text
from roundsman.core.times import format_time
from roundsman.errors import BadInput
from roundsman.runtimes.screen_rules import host_zone, load_rules
from roundsman.settings import load_settings

_LARGEST_FILE = 64 * 1024 * 1024


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--rules", "rule_files", metavar="FILE", multiple=True, help="More rules; may be repeated.")
@now_option
@json_option
@config_option
def screen(files: tuple[str, ...], rule_files: tuple[str, ...], now: float | None, as_json: bool) -> None:
    """Say what saved terminal screens show.

    A FILE of - is standard input. Reset times that name no zone are read in this host's.
    """
    rules = load_rules([*load_settings().screen_rules, *rule_files])
    now, zone = time.time() if now is None else now, host_zone()
    problems = []
    for file in files:
        name = os.fsencode(file).decode(errors="replace")
        try:
            _report(name, read_screen(_read(file), now, zone, rules), as_json)
        except BadInput as error:
            problems.append(f"cannot read {name}: {error}")
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise BadInput(problems[0] + more)


def _read(file: str) -> str:
    try:
        with click.open_file(file, "rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise BadInput(f"{error.strerror}; give a file that holds a screen, or - for standard input") from None
    if len(data) > _LARGEST_FILE:
        raise BadInput(f"it is larger than {_LARGEST_FILE >> 20} MiB; pass its end, as `tail -n 200` gives it")
    text = decode_text(data, "replace")
    # Carriage returns alone are line ends, unless escape codes show that they repaint.
    return text if "\n" in text or "\x1b" in text else text.replace("\r", "\n")


def _report(name: str, reading: Reading, as_json: bool) -> None:
    resets_at = None if reading.resets_at is None else format_time(reading.resets_at)
    if as_json:
        print_json({"file": name, "state": reading.state, "resets_at": resets_at, "evidence": reading.evidence})
        return
    click.echo(plain(f"{name}: {reading.state}") + (f", resets at {resets_at}" if resets_at else ""))
    for line in reading.evidence.splitlines():
        click.echo(f"    {plain(line)}")
