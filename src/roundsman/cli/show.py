"""`roundsman show`: one dispatch, and why each thing was done to it or left undone."""

from collections.abc import Container, Iterator

import click
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from roundsman.cli.display import line, open_console, state_text
from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.core.views import DispatchView, pending, wording
from roundsman.core.views.pending import PendingView
from roundsman.errors import UnknownDispatch
from roundsman.store.connection import Store
from roundsman.store.fleet import lookup, views
from roundsman.store.log.listening import listening, not_listening
from roundsman.supervisor import details

_STYLES = {
    "queued": "",
    "started": "",
    "retried": "",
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
    """Show one dispatch: its attempts, verdicts and recoveries; or why a task is still PENDING."""
    with open_store() as store:
        warning = not_listening(heard := listening(store))
        try:
            dispatch = views.read_dispatch(store, dispatch_id)
        except UnknownDispatch as error:
            unheard = "" if heard.reducers else ", and no supervisor is running to add any (`roundsman up`)"
            return _show_unreceived(
                _why_pending(store, lookup.resolve(store, dispatch_id)), f"{error}{unheard}", as_json=as_json
            )
        if as_json:
            return print_json(dispatch)
        unstarted = dispatch.state == "queued" and dispatch.runtime == "celery"
        why = _why_pending(store, dispatch.dispatch_id) if unstarted else None
        known = details.facts(store, dispatch)
    console = open_console()
    if warning:
        console.print(line(warning, "bold yellow"), "", sep="\n")
    return console.print(_facts(dispatch, known, why), "", _timeline(dispatch), sep="\n")


def _why_pending(store: Store, task_id: str) -> PendingView:
    # Celery takes long to import, and work that has started is shown without it.
    from roundsman.supervisor.pending import why_pending

    return why_pending(store, task_id)


def _show_unreceived(view: PendingView, unknown: str, *, as_json: bool) -> None:
    if view.place == "nowhere" and not view.task:
        gaps = f" Not searched: {'; '.join(view.not_searched)}." if view.not_searched else ""
        raise UnknownDispatch(f"{unknown}. {view.summary}{gaps}")
    if as_json:
        return print_json(view)
    facts = _table("Task id", view.dispatch_id)
    _add_why(facts, view)
    return open_console().print(facts)


def _table(subject: str, its_id: str) -> Table:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    facts.add_row(subject, line(its_id, "bold"))
    return facts


def _add_why(facts: Table, view: PendingView, told: Container[str] = ()) -> None:
    facts.add_row("Pending", line(view.summary, "bold"))
    for name, value in pending.facts(view):
        if name not in told:
            facts.add_row(name, line(value))


def _facts(dispatch: DispatchView, known: list[tuple[str, str]], why: PendingView | None) -> RenderableType:
    facts = _table("Dispatch", dispatch.dispatch_id)
    facts.add_row(
        "State", Text.assemble(state_text(dispatch.state, wording.state(dispatch)), f", attempt {dispatch.attempt}")
    )
    if dispatch.needs_person:
        facts.add_row("Needs a person", line(dispatch.needs_person, "bold red"))
    if why:
        _add_why(facts, why, told=dict(known))
    for name, value in known:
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
