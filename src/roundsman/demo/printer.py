"""Prints what is happening: a line for each moment, and on a terminal a live table under them."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from roundsman.cli.display import line, open_console, state_text, table
from roundsman.core.views.wording import Moment, timeline
from roundsman.demo.examples import ExampleDispatch

_STYLES = {"verdict": "yellow", "recovery": "cyan", "completed": "green", "failed": "red"}


class Printer:
    def __init__(self, dispatches: Sequence[ExampleDispatch], *, to_stderr: bool) -> None:
        self._dispatches = dispatches
        self._console = open_console()
        self._console.stderr = to_stderr
        self._live: Live | None = None
        self._began = time.time()
        self._printed: set[tuple[object, ...]] = set()

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def print_examples(self) -> None:
        self.say("\nSix tasks, with timeouts cut to seconds:", "bold")
        for dispatch in self._dispatches:
            self._console.print(Text.assemble((f"  {dispatch.example.name:9} ", "bold"), dispatch.example.description))
        self.say()

    @contextmanager
    def live(self) -> Iterator[None]:
        self._began = time.time()
        if not self._console.is_terminal:
            yield
            return
        with Live(console=self._console, auto_refresh=False, transient=True) as self._live:
            yield

    def print_row(self, dispatch: ExampleDispatch, text: Text, at: float | None = None) -> None:
        row = Table.grid(padding=(0, 2))
        row.add_column(width=6, justify="right", style="dim")
        row.add_column(width=8, style="bold")
        row.add_column(overflow="fold")
        seconds = f"{max(0.0, (at or time.time()) - self._began):.1f}s"
        if self._console.is_terminal:
            row.add_row(seconds, dispatch.example.name, text)
            self._console.print(row)
        else:
            self.say(f"{seconds:>6}  {dispatch.example.name:8}  {text.plain}")

    def print_new_moments(self) -> None:
        moments = [
            (moment, dispatch) for dispatch in self._dispatches if dispatch.view for moment in timeline(dispatch.view)
        ]
        for moment, dispatch in sorted(moments, key=lambda each: each[0].at):
            if _is_shown(moment) and self._is_new(dispatch, moment.kind, moment.attempt, moment.at):
                self.print_row(dispatch, _text_of(moment), moment.at.timestamp())
        for dispatch in self._dispatches:
            if dispatch.finished and self._is_new(dispatch, "answer"):
                whose = "its chain's waiter" if dispatch.example.next_task else "its waiter"
                self.print_row(dispatch, line(f"{whose} gets {json.dumps(dispatch.answer, default=repr)}", "dim"))
        if self._live:
            self._live.update(Group(Text(), self._table()), refresh=True)

    def print_conclusions(self) -> None:
        self.say()
        for dispatch in self._dispatches:
            if differences := dispatch.differences():
                self.say(f"FAILED  {dispatch.example.conclusion}: {'; '.join(differences)}", "red")
            else:
                self._console.print(Text.assemble(("ok  ", "bold green"), dispatch.example.conclusion))

    def _is_new(self, dispatch: ExampleDispatch, *what: object) -> bool:
        known = len(self._printed)
        self._printed.add((dispatch.dispatch_id, *what))
        return len(self._printed) > known

    def _table(self) -> Table:
        made = table("task", "state", "attempt", "node", "last progress", whole=5)
        for dispatch in self._dispatches:
            view = dispatch.view
            facts = (view.attempt, view.node, view.progress) if view else ()
            made.add_row(dispatch.example.name, state_text(view.state if view else "queued"), *map(line, facts))
        return made


def _is_shown(moment: Moment) -> bool:
    """A failure is on record three times: as a state, as the job that brought it about, and as the answer."""
    return moment.kind in ("started", *_STYLES) and not moment.heading.startswith(("fail:", "answer:"))


def _text_of(moment: Moment) -> Text:
    rest = " ".join(filter(None, (moment.text, moment.budget)))
    return Text.assemble(line(moment.heading, _STYLES.get(moment.kind, "")), " ", line(rest))
