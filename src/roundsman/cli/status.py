"""`roundsman status`: the fleet, with what needs a person first."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from roundsman.cli.display import line, open_console, state_text, table
from roundsman.cli.options import config_option, json_option, open_store, print_json
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import STATES, State
from roundsman.core.state.session_agents import MAIN
from roundsman.core.views import DispatchView, SessionView, dispatch_view, wording
from roundsman.core.views.base import moment
from roundsman.core.views.report import describe_group, grouped, needing
from roundsman.core.views.wording import counted, duration, some_of
from roundsman.errors import Unreachable
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, memory, selection, views
from roundsman.store.log.listening import listening
from roundsman.store.log.rejected import read_counts
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.supervisor.monitoring.warnings import warnings

ROWS = 30
REFRESH = 1.0
_FEWEST_TO_GROUP = 3
_WIDE = 120


@click.command()
@click.option("--state", "states", multiple=True, metavar="STATE", help="Only these states, or live or ended.")
@click.option("--task", metavar="NAME", help="Only dispatches of this task.")
@click.option("--limit", type=click.IntRange(min=1), help=f"The newest so many [{ROWS}; with --json, all].")
@click.option("--follow", "-f", is_flag=True, help="Keep it up to date; with --json, a line each second.")
@json_option
@config_option
def status(states: tuple[str, ...], task: str | None, limit: int | None, follow: bool, as_json: bool) -> None:
    """Show the fleet: what needs a person, dispatches and sessions."""
    wanted = views.read_states(",".join(states) or None)
    with open_store() as store:
        if not as_json:
            _show(store, lambda: Group(*_report(store, wanted, task, limit or ROWS)), follow)
            return
        heard = listening(store)
        for warning in filter(None, (*warnings(store, heard), _short_record(store, heard.now))):
            click.echo(f"roundsman: {warning}", err=True)
        print_json(views.read_fleet(store, wanted, task, limit))
        while follow:
            time.sleep(REFRESH)
            print_json(views.read_fleet(store, wanted, task, limit))


def _show(store: Store, report: Callable[[], RenderableType], follow: bool) -> None:
    console = open_console()
    if not follow:
        console.print(report())
        return
    with Live(console=console, auto_refresh=False, vertical_overflow="ellipsis") as live:
        while True:
            try:
                with store.explained():
                    shown = report()
            except Unreachable as error:
                shown = line(error, "bold red")
            if console.is_terminal:
                live.update(shown, refresh=True)
            else:
                console.print(shown, "")
            time.sleep(REFRESH)


def _report(store: Store, states: set[State], task: str | None, limit: int) -> Iterator[RenderableType]:
    heard = listening(store)
    for warning in warnings(store, heard):
        yield from (line(warning, "bold yellow"), "")
    yield from _for_a_person(store, states, task, heard.now, limit)

    counts = {
        state: count for state, count in fleet_state.count_by_state(store, task).items() if count and state in states
    }
    shown = _live_first(store, states, task, limit)
    filtered = task is not None or states != set(STATES)
    if shown:
        total = sum(counts.values())
        tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        yield Text.assemble((counted(total, "dispatch", "es"), "bold"), f": {tally}")
        yield _dispatches([dispatch_view(each, heard.now) for each in shown])
        yield from _more(total - len(shown))
    else:
        yield "No dispatch matches." if filtered else "No dispatches. A task shows here once a worker has received it."

    ids = (
        [each for dispatch in shown for each in dispatch.session_ids]
        if filtered
        else fleet_state.session_ids(store, limit)
    )
    if sessions := fleet_state.read_sessions(store, ids).values():
        total = len(sessions) if filtered else fleet_state.count_sessions(store)
        yield from ("", line(counted(total, "session"), "bold"))
        yield _sessions(
            views.view_sessions(store, sorted(sessions, key=lambda each: each.session_id)), moment(heard.now)
        )
        yield from _more(total - len(sessions))
    yield from _unused_events(store)
    if short := _short_record(store, heard.now):
        yield from ("", line(short, "dim"))


def _for_a_person(
    store: Store, states: set[State], task: str | None, now: float, limit: int
) -> Iterator[RenderableType]:
    alarms = open_alarms(store)
    rows = [
        (line(each.subject), line(each.code, "red"), now - each.at, each.message)
        for each in alarms
        if not each.acknowledged_at
    ]
    needing_one = [needing(each) for each in selection.needing_a_person(store, states, task)]
    for group in grouped(needing_one):
        if group.count >= _FEWEST_TO_GROUP and group.state == "failed":
            what, kind = line(counted(group.count, "dispatch", "es")), state_text(group.state)
            rows.append((what, kind, now - group.latest_at.timestamp(), describe_group(group)))
            continue
        alike = (
            each
            for each in needing_one
            if (each.task, each.state, each.reason) == (group.task, group.state, group.reason)
        )
        rows += [
            (line(each.name or each.dispatch_id), state_text(each.state), now - each.at, each.detail or "")
            for each in alike
        ]
    if known := [f"{each.code} {each.subject}" for each in alarms if each.acknowledged_at]:
        yield from (line(f"Acknowledged, and still open: {some_of(known, 5)}", "dim"), "")
    if rows:
        listed = table("WHAT", "", "FOR", "WHY", whole=3)
        for subject, kind, lasted, why in rows[:limit]:
            listed.add_row(subject, kind, duration(lasted), line(why))
        yield from (line("Needs a person", "bold red"), listed, *_more(len(rows) - limit), "")


def _live_first(store: Store, states: set[State], task: str | None, limit: int) -> list[Dispatch]:
    found: list[Dispatch] = []
    for group in (states & set(views.LIVE), states - set(views.LIVE)):
        if len(found) < limit:
            found += fleet_state.read_dispatches(
                store, fleet_state.page_of_ids(store, group, task, limit - len(found))[0]
            ).values()
    return found


def _dispatches(dispatches: list[DispatchView]) -> RenderableType:
    """A Celery id takes half of a narrow terminal, so there the latest news goes under the task's name."""
    wide = open_console().width >= _WIDE
    listed = table("ID", "STATE", "QUIET", *(("RAN", "TASK", "LATEST") if wide else ("TASK",)), whole=4 if wide else 3)
    for each in dispatches:
        state = Text.assemble(
            state_text(each.state, wording.state(each)), f" #{each.attempt}" if each.attempt > 1 else ""
        )
        quiet = duration(each.activity.quiet_seconds if each.activity else None)
        task, latest = line(" ".join(filter(None, (each.task, each.name and f"({each.name})")))), _latest(each)
        rest = (
            (duration(each.elapsed_seconds), task, latest) if wide else (Text("\n").join(filter(None, (task, latest))),)
        )
        listed.add_row(line(each.dispatch_id), state, quiet, *rest)
    return listed


def _latest(dispatch: DispatchView) -> Text:
    """The one thing most worth knowing about it."""
    verdict = dispatch.verdicts[-1] if dispatch.verdicts else None
    if verdict and (verdict.attempt == dispatch.attempt or dispatch.progress is None):
        earlier = "" if verdict.attempt == dispatch.attempt else f"attempt {verdict.attempt}: "
        return line(f"{earlier}{verdict.reason}, {'would ' if verdict.observed else ''}{verdict.action}", "yellow")
    if dispatch.activity and dispatch.activity.open:
        hold = dispatch.activity.open[-1]
        return line(f"{hold.kind} {hold.name or ''}"[:60])
    return line((dispatch.detail or dispatch.progress or "")[:60])


def _sessions(sessions: list[SessionView], now: datetime) -> RenderableType:
    listed = table("SESSION, AGENT", "LANE", "FOR", "WORK", whole=3)
    for session in sessions:
        since = duration((now - (session.since or now)).total_seconds())
        issues = sorted({agent.issue_ref for agent in session.agents if agent.issue_ref})
        work = ", ".join(filter(None, (counted(session.tool_call_count, "call"), *issues, session.branch)))
        listed.add_row(line(session.session_id), state_text(session.lane), since, line(work))
        for agent in session.agents if session.ended_at is None else ():
            if agent.key != MAIN and agent.lane != "done":
                since = duration((now - agent.since).total_seconds())
                work = ", ".join(filter(None, (counted(agent.tool_call_count, "call"), agent.last_tool)))
                listed.add_row(Text.assemble("  ", line(agent.key)), state_text(agent.lane), since, line(work))
    return listed


def _more(count: int) -> Iterator[RenderableType]:
    if count > 0:
        yield line(f"and {count:,} more; see --limit, --state and --task", "dim")


def _short_record(store: Store, now: float) -> str | None:
    reach = memory.read_reach(store).describe(now, store.settings.retention.ended)
    return reach and f"To keep within retention.max_memory, {reach}."


def _unused_events(store: Store) -> Iterator[RenderableType]:
    counts = read_counts(store)
    told = {
        "set aside (`roundsman events --rejected` says why)": counts.rejected,
        "too late to fold": counts.too_late,
        "trimmed unread": counts.trimmed_unread,
    }
    if said := [f"{count:,} {what}" for what, count in told.items() if count]:
        yield from ("", line(f"Events so far: {'; '.join(said)}.", "dim"))
