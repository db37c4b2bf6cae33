"""How the commands that show the fleet lay it out. Text from tasks is never read as markup or escapes."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from roundsman.cli.options import one_line

_STYLES = {
    "completed": "green",
    "done": "green",
    "failed": "red",
    "blocked": "red",
    "awaiting_input": "yellow",
    "awaiting_review": "yellow",
    "suspended": "yellow",
    "stale_offline": "yellow",
    "queued": "dim",
    "stopped": "dim",
    "cancelled": "dim",
}
_WIDTH_OF_A_PIPE = 400


def open_console() -> Console:
    """Output that goes to a pipe is not wrapped, so that an id stays whole for grep."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_PIPE
    return console


def line(text: object, style: str = "") -> Text:
    return Text(one_line("" if text is None else str(text)), style)


def state_text(state: str, label: str | None = None) -> Text:
    return Text(label or state, _STYLES.get(state, "cyan"))


def table(*headings: str, whole: int) -> Table:
    """The first `whole` columns hold ids and single words, which are not wrapped."""
    made = Table(box=None, pad_edge=False, header_style="dim")
    for index, heading in enumerate(headings):
        made.add_column(heading, no_wrap=index < whole, overflow="fold")
    return made
