"""`roundsman show`: one dispatch, and why each thing was done to it or left undone."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import click
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from roundsman.cli.display import clock, counted, duration, line, not_listening, open_console, state_text
from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.core.views import AttemptView, DispatchView, RecoveryView, VerdictView
from roundsman.errors import UnknownDispatch
from roundsman.store import views
from roundsman.store.listening import listening

_ACTIONS = {
    "compact_and_resume": "compact and resume",
    "requeue": "requeue",
    "fail": "fail it for good",
    "park": "park it until the limit resets",
    "notify": "tell a person",
}


class _Moment(NamedTuple):
    at: datetime
    attempt: int
    rank: int
    """Orders what happened within one millisecond."""
    told: list[Text]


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
    for name, value in (*_about(dispatch), *_at_present(dispatch)):
        if value:
            facts.add_row(name, line(value))
    if dispatch.probe and dispatch.probe.evidence and dispatch.ended_at is None:
        facts.add_row("", _quoted(dispatch.probe.evidence))
    return facts


def _about(dispatch: DispatchView) -> Iterator[tuple[str, str | None]]:
    yield "Task", dispatch.task
    yield "Runtime", dispatch.runtime or "none: it is known from reports alone, and cannot be steered"
    yield "Node", dispatch.node
    yield "Parent", dispatch.parent.dispatch_id or dispatch.parent.session_id if dispatch.parent else None
    yield "Children", _some(dispatch.children)
    yield "Sessions", _some(dispatch.session_ids)
    if dispatch.requeues_left is not None:
        yield (
            "Budget",
            f"{counted(dispatch.requeues_left, 'requeue')} left; requeued {counted(dispatch.requeues, 'time')}",
        )
    if dispatch.cost_usd is not None:
        yield "Cost", f"${dispatch.cost_usd:.2f}"
    if join := dispatch.join:
        waited, lag = duration(join.wait_seconds), duration(join.collection_lag_seconds)
        yield "Join", f"waited {waited}, collected after {lag}, processed in {duration(join.processing_seconds)}"


def _at_present(dispatch: DispatchView) -> Iterator[tuple[str, str | None]]:
    if dispatch.progress_count:
        yield "Progress", f"{dispatch.progress or 'unnamed'} ({counted(dispatch.progress_count, 'report')})"
    if dispatch.ended_at:
        return
    if dispatch.not_before:
        yield "Starts", f"not before {clock(dispatch.not_before)} UTC"
    for name, clocks in (("Activity", dispatch.activity), *(("Step", step) for step in dispatch.steps)):
        if clocks:
            open_now = "".join(
                f"; {hold.kind} {hold.name or ''} open since {clock(hold.since)}" for hold in clocks.open
            )
            step = f"{clocks.name}: " if hasattr(clocks, "name") else ""
            yield name, f"{step}last {duration(clocks.quiet_seconds)} ago{open_now}"
    if probe := dispatch.probe:
        why = f" ({probe.stall_reason})" if probe.stall_reason else ""
        yield "Probe", f"{probe.status}{why} since {clock(probe.probed_at)}"


def _timeline(dispatch: DispatchView) -> RenderableType:
    moments = [
        *(moment for attempt in dispatch.attempts for moment in _of_attempt(attempt)),
        *(_Moment(each.at, each.attempt, 2, list(_of_verdict(each))) for each in dispatch.verdicts),
        *(_Moment(each.at, each.attempt, 4, [_of_recovery(each)]) for each in dispatch.recoveries),
    ]
    timeline = Table("TIME (UTC)", "ATTEMPT", "", box=None, pad_edge=False, header_style="dim")
    timeline.columns[0].no_wrap = True
    timeline.columns[2].overflow = "fold"
    for moment in sorted(moments, key=lambda moment: moment[:3]):
        timeline.add_row(clock(moment.at), str(moment.attempt), Group(*moment.told))
    return timeline


def _of_attempt(attempt: AttemptView) -> Iterator[_Moment]:
    if attempt.queued_at:
        yield _Moment(attempt.queued_at, attempt.attempt, 0, [line("queued")])
    if attempt.started_at:
        where = f" on {attempt.node}" if attempt.node else ""
        yield _Moment(attempt.started_at, attempt.attempt, 1, [line(f"started{where}")])
    if attempt.ended_at:
        outcome = f" ({attempt.outcome})" if attempt.outcome else ""
        ran = "" if attempt.duration_seconds is None else f" after {duration(attempt.duration_seconds)}"
        rest = line(f"{outcome}{ran}{': ' + attempt.detail if attempt.detail else ''}")
        gap = " " if outcome or ran else ""
        yield _Moment(attempt.ended_at, attempt.attempt, 3, [Text.assemble(state_text(attempt.state), gap, rest)])


def _of_verdict(verdict: VerdictView) -> Iterator[Text]:
    yield Text.assemble((f"verdict {verdict.reason}: ", "bold yellow"), line(verdict.summary))
    if verdict.inactivity_ms is not None and verdict.no_progress_ms is not None:
        since_progress = f"{verdict.activity_since_progress or 0:,} activities since"
        quiet, stalled = duration(verdict.inactivity_ms / 1000), duration(verdict.no_progress_ms / 1000)
        yield line(f"quiet for {quiet}; no progress for {stalled}, {since_progress}", "dim")
    if verdict.evidence:
        yield _quoted(verdict.evidence)
    action = _ACTIONS[verdict.action] + (f" at {clock(verdict.resets_at)}" if verdict.resets_at else "")
    yield line(f"would {action}, but the mode is observe" if verdict.observed else f"decided to {action}")


def _of_recovery(recovery: RecoveryView) -> Text:
    action = recovery.action.replace("_", " ")
    budget = []
    if recovery.done and recovery.action == "requeue":
        budget.append("charged" if recovery.charged else "not charged")
    if recovery.requeues_left is not None:
        budget.append(f"{counted(recovery.requeues_left, 'requeue')} left")
    heading = line(f"{action}:", "bold green") if recovery.done else line(f"no {action}:", "bold")
    return Text.assemble(heading, " ", line(recovery.detail), (f" ({', '.join(budget)})" if budget else "", "dim"))


def _quoted(evidence: str) -> Text:
    return Text("\n".join(f"| {plain(each)}" for each in evidence.strip("\n").splitlines()), "dim")


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:10]) + (f" and {len(ids) - 10:,} more" if len(ids) > 10 else "")
