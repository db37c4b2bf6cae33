"""How the commands that show the fleet put things in words. Text from tasks is never read as markup or escapes."""

from datetime import UTC, datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from roundsman.cli.options import plain
from roundsman.core.times import format_duration
from roundsman.store.listening import Listening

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
    return Text(plain(" ".join(str("" if text is None else text).split())), style)


def state_text(state: str) -> Text:
    return Text(state, _STYLES.get(state, "cyan"))


def table(*headings: str) -> Table:
    """The first column holds ids, which are never cut short."""
    made = Table(box=None, pad_edge=False, header_style="dim")
    for index, heading in enumerate(headings):
        made.add_column(heading, no_wrap=index == 0, overflow="fold")
    return made


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(max(0.0, seconds))


def clock(moment: datetime | float) -> str:
    at = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{at:%Y-%m-%d %H:%M:%S}"


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def not_listening(heard: Listening) -> str | None:
    """Why no verdict can be reached now, if none can."""
    since = heard.deaf_since
    if since is None:
        return None
    lasted = f" for {duration(heard.now - since)}" if since else ""
    if heard.paused:
        return (
            f"Supervision has been paused{lasted}, so all verdicts are held. `roundsman supervision resume` ends that."
        )
    if not heard.reducers:
        return (
            f"No supervisor is listening{lasted}, so what is shown may be out of date. Start one with `roundsman up`."
        )
    if heard.gaps[-1].cause == "paused":
        return None
    return f"Verdicts have been held{lasted} ({heard.gaps[-1].cause}), and what is shown may be out of date."
