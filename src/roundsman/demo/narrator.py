"""Tells what is happening: a line for each moment, and on a terminal a live table under them."""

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
from roundsman.demo.scenes import Scene

_STYLES = {"verdict": "yellow", "recovery": "cyan", "completed": "green", "failed": "red"}


class Narrator:
    def __init__(self, scenes: Sequence[Scene], *, to_stderr: bool) -> None:
        self._scenes = scenes
        self._console = open_console()
        self._console.stderr = to_stderr
        self._live: Live | None = None
        self._began = time.time()
        self._told: set[tuple[object, ...]] = set()

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def introduce(self) -> None:
        self.say("\nFive tasks, with timeouts cut to seconds:", "bold")
        for scene in self._scenes:
            self._console.print(Text.assemble((f"  {scene.script.name:9} ", "bold"), scene.script.trouble))
        self.say()

    @contextmanager
    def live(self) -> Iterator[None]:
        self._began = time.time()
        if not self._console.is_terminal:
            yield
            return
        with Live(console=self._console, auto_refresh=False, transient=True) as self._live:
            yield

    def tell(self, scene: Scene, text: Text, at: float | None = None) -> None:
        row = Table.grid(padding=(0, 2))
        row.add_column(width=6, justify="right", style="dim")
        row.add_column(width=8, style="bold")
        row.add_column(overflow="fold")
        seconds = f"{max(0.0, (at or time.time()) - self._began):.1f}s"
        if self._console.is_terminal:
            row.add_row(seconds, scene.script.name, text)
            self._console.print(row)
        else:
            self.say(f"{seconds:>6}  {scene.script.name:8}  {text.plain}")

    def catch_up(self) -> None:
        moments = [(moment, scene) for scene in self._scenes if scene.view for moment in timeline(scene.view)]
        for moment, scene in sorted(moments, key=lambda each: each[0].at):
            if _is_news(moment) and self._is_new(scene, moment.kind, moment.attempt, moment.at):
                self.tell(scene, _worded(moment), moment.at.timestamp())
        for scene in self._scenes:
            if scene.over and self._is_new(scene, "answer"):
                whose = "its chain's waiter" if scene.script.then else "its waiter"
                self.tell(scene, line(f"{whose} gets {json.dumps(scene.answer, default=repr)}", "dim"))
        if self._live:
            self._live.update(Group(Text(), self._table()), refresh=True)

    def conclude(self) -> None:
        self.say()
        for scene in self._scenes:
            if differences := scene.differences():
                self.say(f"FAILED  {scene.script.claim}: {'; '.join(differences)}", "red")
            else:
                self._console.print(Text.assemble(("ok  ", "bold green"), scene.script.claim))

    def _is_new(self, scene: Scene, *what: object) -> bool:
        known = len(self._told)
        self._told.add((scene.dispatch_id, *what))
        return len(self._told) > known

    def _table(self) -> Table:
        made = table("task", "state", "attempt", "node", "last progress", whole=5)
        for scene in self._scenes:
            view = scene.view
            facts = (view.attempt, view.node, view.progress) if view else ()
            made.add_row(scene.script.name, state_text(view.state if view else "queued"), *map(line, facts))
        return made


def _is_news(moment: Moment) -> bool:
    """A failure is on record three times: as a state, as the job that brought it about, and as the answer."""
    return moment.kind in ("started", *_STYLES) and not moment.heading.startswith(("fail:", "answer:"))


def _worded(moment: Moment) -> Text:
    rest = " ".join(filter(None, (moment.text, moment.budget)))
    return Text.assemble(line(moment.heading, _STYLES.get(moment.kind, "")), " ", line(rest))
