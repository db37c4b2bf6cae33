"""`roundsman show`: one dispatch, and why each thing was done to it or left undone."""

from collections.abc import Iterator

import click
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from roundsman.cli.display import line, open_console, state_text
from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.core.views import DispatchView, wording
from roundsman.errors import UnknownDispatch
from roundsman.store.fleet import views
from roundsman.store.log.listening import listening, not_listening

_STYLES = {
    "queued": "",
    "started": "",
    "verdict": "bold yellow",
    "recovery": "bold green",
    "declined": "bold",
    "dropped": "bold",
}


@click.command()
@click.argument("dispatch_id", metavar="ID")
@json_option
@config_option
def show(dispatch_id: str, as_json: bool) -> None:
    """Show one dispatch: its attempts, verdicts, recoveries and evidence."""
    with open_store() as store:
        warning = not_listening(heard := listening(store))
        try:
            dispatch = views.read_dispatch(store, dispatch_id)
        except UnknownDispatch as error:
            if heard.reducers:
                raise
            raise UnknownDispatch(f"{error}, and no supervisor is running to add any (`roundsman up`)") from None
    if as_json:
        print_json(dispatch)
        return
    console = open_console()
    if warning:
        console.print(line(warning, "bold yellow"), "", sep="\n")
    console.print(_facts(dispatch), "", _timeline(dispatch), sep="\n")


def _facts(dispatch: DispatchView) -> RenderableType:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    facts.add_row("Dispatch", line(dispatch.dispatch_id, "bold"))
    facts.add_row("State", Text.assemble(state_text(dispatch.state), f", attempt {dispatch.attempt}"))
    if dispatch.needs_person:
        facts.add_row("Needs a person", line(dispatch.needs_person, "bold red"))
    for name, value in wording.facts(dispatch):
        facts.add_row(name, line(value))
    if dispatch.probe and dispatch.probe.evidence and dispatch.ended_at is None:
        facts.add_row("", _quoted(dispatch.probe.evidence))
    return facts


def _timeline(dispatch: DispatchView) -> RenderableType:
    timeline = Table("TIME (UTC)", "ATTEMPT", "", box=None, pad_edge=False, header_style="dim")
    timeline.columns[0].no_wrap = True
    timeline.columns[2].overflow = "fold"
    for moment in wording.timeline(dispatch):
        timeline.add_row(wording.clock(moment.at), str(moment.attempt), Group(*_describe(moment)))
    return timeline


def _describe(moment: wording.Moment) -> Iterator[Text]:
    heading = line(moment.heading)
    heading.style = _STYLES.get(moment.kind, state_text(moment.kind).style)
    yield Text(" ").join(filter(None, (heading, line(moment.text), line(moment.budget, "dim"))))
    if moment.figures:
        yield line(moment.figures, "dim")
    if moment.evidence:
        yield _quoted(moment.evidence)
    if moment.decision:
        yield line(moment.decision)


def _quoted(evidence: str) -> Text:
    return Text("\n".join(f"| {plain(each)}" for each in evidence.strip("\n").splitlines()), "dim")
