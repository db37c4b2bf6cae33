"""The report of a night: what needs a person, what failed, what was recovered, what finished, and what it cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from roundsman.core.health.own_runs import UNNAMED
from roundsman.core.health.tallies import Tally
from roundsman.core.rules.attention import cause_of, needs_person, reason_of
from roundsman.core.rules.requeue_or_fail import BY_OPERATOR
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.history import Summary
from roundsman.core.state.lifecycle import TERMINAL
from roundsman.core.views.base import AlarmView, View, moment
from roundsman.core.views.wording import clock, counted, duration, short_id

MOST_IDS = 5
_OUTCOMES = ("completed", "failed", "stopped", "cancelled")


class Group(View, kw_only=True):
    """Dispatches of one task, in one state, for one reason. Those three are a filter that selects them."""

    task: str | None
    state: str
    reason: str | None
    count: int
    detail: str | None
    """Of the latest."""
    latest_at: datetime
    dispatch_ids: list[str]
    """The latest few."""
    name: str | None = None
    """Of the latest, if it is a named run."""


class TaskTotals(View, kw_only=True):
    task: str
    completed: int
    failed: int
    stopped: int
    cancelled: int
    live: int
    cost_usd: float | None


class NightReport(View, kw_only=True):
    since: datetime
    now: datetime
    warnings: list[str]
    alarms: list[AlarmView]
    """Those that are open and not acknowledged."""
    needs_person: list[Group]
    """As things stand now, however long ago it began."""
    failed: list[Group]
    dismissed: int
    """Failures that are left out of `failed`."""
    recovered: list[Group]
    tasks: list[TaskTotals]
    totals: TaskTotals
    notes: list[str]


class Member(NamedTuple):
    at: float
    dispatch_id: str
    task: str | None
    state: str
    reason: str | None
    detail: str | None = None
    name: str | None = None


class Line(NamedTuple):
    kind: str
    """title, warning, heading, entry or more."""
    text: str


def grouped(members: Iterable[Member]) -> list[Group]:
    """In the order of their first members."""
    alike = defaultdict(list)
    for member in members:
        alike[member.task, member.state, member.reason].append(member)
    return [_group(sorted(each, key=lambda member: -member.at)) for each in alike.values()]


def needing(dispatch: Dispatch) -> Member:
    attempt = dispatch.attempt
    why = needs_person(dispatch)
    return Member(
        attempt.since, dispatch.dispatch_id, dispatch.task, dispatch.state, reason_of(dispatch), why, dispatch.name
    )


def night_report(
    since: float,
    now: float,
    runs: Iterable[Summary],
    tallies: Iterable[Tally],
    for_a_person: Iterable[Dispatch],
    alarms: list[AlarmView],
    warnings: list[str],
) -> NightReport:
    """`runs` are those that were live at some moment since then, and `tallies` count those that have been shed."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    costs: dict[str, float] = defaultdict(float)
    failed, recovered, dismissed = [], [], 0
    for run in runs:
        totals[run.task or UNNAMED][run.state if run.state in TERMINAL else "live"] += 1
        if run.cost_usd is not None:
            costs[run.task or UNNAMED] += run.cost_usd
        member = Member(run.ended_at or now, run.dispatch_id, run.task, run.state, run.recovered_from)
        if run.state == "failed" and not run.dismissed:
            failed.append(member._replace(reason=cause_of(run.outcome, run.failure_reason), detail=run.failure_reason))
        elif run.state == "completed" and run.recovered_from:
            recovered.append(member)
        dismissed += run.state == "failed" and run.dismissed
    shed = _add_tallies(totals, costs, tallies, since, now)
    tasks = [_totals(task, counts, costs.get(task)) for task, counts in totals.items()]
    return NightReport(
        since=moment(since),
        now=moment(now),
        warnings=warnings,
        alarms=alarms,
        needs_person=grouped(map(needing, for_a_person)),
        failed=sorted(grouped(failed), key=_largest_first),
        dismissed=dismissed,
        recovered=sorted(grouped(recovered), key=_largest_first),
        tasks=sorted(tasks, key=lambda each: (-(each.cost_usd or 0), -each.completed, each.task)),
        totals=_totals("", sum(totals.values(), Counter()), sum(costs.values()) if costs else None),
        notes=[f"Only counts are left of {counted(shed, 'run')}, so they are in no group."] if shed else [],
    )


def lines(report: NightReport) -> Iterator[Line]:
    """The report in words, for a terminal or a notice. It is 24 lines at most, with no warning or note."""
    span = duration((report.now - report.since).total_seconds())
    yield Line("title", f"The {span} up to {clock(report.now)} UTC: {describe_totals(report.totals) or 'nothing ran'}")
    yield from (Line("warning", each) for each in report.warnings)
    alarms = [f"alarm {each.code}: {each.message}" for each in report.alarms]
    waiting = len(alarms) + sum(each.count for each in report.needs_person)
    entries = [*alarms, *map(describe_group, report.needs_person)]
    heading = (
        f"Needs a person: {waiting:,}"
        if waiting
        else "Nothing else needs a person"
        if report.warnings
        else "Nothing needs a person"
    )
    yield from _section(heading, entries, 6, "`roundsman status` has all")
    above = {(each.task, each.state, each.reason): each.count for each in report.needs_person}
    rest = [each for each in report.failed if above.get((each.task, each.state, each.reason), 0) < each.count]
    if report.totals.failed:
        elsewhere = {
            "listed above": sum(each.count for each in report.failed if each not in rest),
            "dismissed": report.dismissed,
        }
        aside = ", ".join(f"{count:,} {what}" for what, count in elsewhere.items() if count)
        heading = f"Failed: {report.totals.failed:,}" + (f" ({aside})" if aside else "")
        yield from _section(heading, list(map(describe_group, rest)), 5, "--json has all")
    if report.recovered:
        entries = list(map(_describe_recovered, report.recovered))
        yield from _section(
            f"Recovered: {sum(each.count for each in report.recovered):,}", entries, 3, "--json has all"
        )
    if report.tasks:
        entries = [f"{each.task}: {describe_totals(each)}" for each in report.tasks]
        yield from _section("By task", entries, 4, "`roundsman health` has all")
    if report.failed:
        yield Line("more", "Act on a group with `roundsman requeue` or `dismiss`, and --task NAME --reason REASON.")
    yield from (Line("more", each) for each in report.notes)


def describe_group(group: Group) -> str:
    which = group.name or short_id(group.dispatch_ids[0])
    lead = f"{group.count:,} of {group.task or UNNAMED}" if group.count > 1 else group.task or UNNAMED
    reason = f", {group.reason}" if group.reason else ""
    return f"{lead}{reason} [{which}{', …' if group.count > 1 else ''}]: {group_detail(group)}"


def group_detail(group: Group) -> str:
    """Without the task and the reason, with which the message for its waiters begins."""
    _, by_us, rest = (group.detail or group.state).rpartition("failed for good (")
    return rest.partition("): ")[2] if by_us else rest.removeprefix(f"{group.reason}: ")


def describe_totals(totals: TaskTotals) -> str:
    counts = [f"{count:,} {name}" for name in (*_OUTCOMES, "live") if (count := getattr(totals, name))]
    return ", ".join(counts + ([] if totals.cost_usd is None else [f"${totals.cost_usd:,.2f}"]))


def _describe_recovered(group: Group) -> str:
    how = "requeued by an operator" if group.reason == BY_OPERATOR else f"from {group.reason}"
    return f"{group.count:,} of {group.task or UNNAMED}, {how}"


def _section(heading: str, entries: Sequence[str], most: int, where: str) -> Iterator[Line]:
    shown = entries if len(entries) <= most else entries[: most - 1]
    yield Line("heading", heading)
    yield from (Line("entry", f"  {each}") for each in shown)
    if len(shown) < len(entries):
        yield Line("more", f"  and {len(entries) - len(shown):,} more lines; {where}")


def _group(members: list[Member]) -> Group:
    latest = members[0]
    return Group(
        task=latest.task,
        state=latest.state,
        reason=latest.reason,
        count=len(members),
        detail=latest.detail,
        latest_at=moment(latest.at),
        dispatch_ids=[each.dispatch_id for each in members[:MOST_IDS]],
        name=latest.name,
    )


def _largest_first(group: Group) -> tuple[int, str, str]:
    return -group.count, group.task or "", group.reason or ""


def _add_tallies(
    totals: dict[str, Counter[str]], costs: dict[str, float], tallies: Iterable[Tally], since: float, now: float
) -> int:
    shed = 0
    for tally in tallies:
        if count := int(tally.between("runs", since, now)):
            totals[tally.task]["live" if tally.outcome == "open" else tally.outcome] += count
            shed += count
            if "cost_usd" in tally.measures:
                costs[tally.task] += tally.between("cost_usd", since, now)
    return shed


def _totals(task: str, counts: Counter[str], cost: float | None) -> TaskTotals:
    figures = {name: counts[name] for name in (*_OUTCOMES, "live")}
    return TaskTotals(task=task, cost_usd=None if cost is None else round(cost, 6), **figures)
