"""`roundsman report`."""

import click
from rich.text import Text

from roundsman.cli.display import open_console
from roundsman.cli.options import config_option, json_option, one_line, open_store, print_json
from roundsman.core.views import report as reports
from roundsman.supervisor.monitoring.report import USUAL_SPAN, read_report

_STYLES = {"title": "bold", "warning": "bold yellow", "heading": "bold", "entry": "", "more": "dim"}


@click.command()
@click.option(
    "--since", metavar="WHEN", default=USUAL_SPAN, help=f"A duration back from now, or a time [{USUAL_SPAN}]."
)
@json_option
@config_option
def report(since: str, as_json: bool) -> None:
    """Say what needs a person, what failed, was recovered and finished, and what it cost."""
    with open_store() as store:
        made = read_report(store, since)
    if as_json:
        return print_json(made)
    console = open_console()
    for line in reports.lines(made):
        text = Text("  " * line.text.startswith(" ") + one_line(line.text), _STYLES[line.kind])
        # An entry is cut short, so that the whole fits on a screen.
        console.print(text, no_wrap=line.kind == "entry", overflow="ellipsis" if line.kind == "entry" else "fold")
    return None
