"""Turns runs and schedules into the report."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from statistics import median
from typing import NamedTuple, TypeVar, get_args

from roundsman.core.events.redaction import redact
from roundsman.core.health.cadence import Cadence, judge_cadence
from roundsman.core.health.flags import raise_flags
from roundsman.core.health.report import Report, Series, TaskHealth
from roundsman.core.health.rows import DEFAULT_TIMEOUT, SETTLED, Outcome, Run, Schedule, later_copy
from roundsman.core.health.tallies import VERDICT, Tally, totals
from roundsman.core.times import NEVER, format_time
from roundsman.core.views.wording import counted

BUCKETS = 48

_CLOCK_SKEW = 60.0
_LONGEST_ERROR = 160

_Number = TypeVar("_Number", int, float)


class _Window(NamedTuple):
    since: float
    """Minus infinity when every run counts."""
    now: float
    plot_from: float
    bucket_seconds: float

    def holds(self, run: Run) -> bool:
        at = run.at
        if at is None or self.since == -math.inf:
            return True
        return at <= self.now and (run.live or max(at, run.ended_at or at) >= self.since)

    def totals(self, tallies: Iterable[Tally], bucket: int | None = None) -> dict[str, float]:
        edges = [self.since, *(self.plot_from + each * self.bucket_seconds for each in range(1, BUCKETS)), self.now]
        return totals(tallies, self.since, self.now) if bucket is None else totals(tallies, *edges[bucket : bucket + 2])

    def bucket_of(self, at: float) -> int:
        return min(max(int((at - self.plot_from) / self.bucket_seconds), 0), BUCKETS - 1)


def build_report(
    runs: Iterable[Run],
    schedules: Iterable[Schedule] = (),
    *,
    now: float,
    window: float | None = None,
    task: str | None = None,
    timeout: float | None = None,
    tallies: Iterable[Tally] = (),
) -> Report:
    """Judge the runs that started or ended in the window, or all of them if there is none.

    Runs from before the window are welcome: they tell a task that has gone quiet from one that never ran.
    """
    runs_of = _distinct_by_task(runs)
    schedules_of = defaultdict(list)
    for schedule in schedules:
        schedules_of[schedule.task].append(schedule)
    tallies_of = defaultdict(list)
    for tally in tallies:
        tallies_of[tally.task].append(tally)
    known = sorted(runs_of.keys() | schedules_of.keys() | tallies_of.keys())
    chosen = {name: list(runs_of[name].values()) for name in known if task in (None, name)}

    window = None if window == NEVER else window
    limit = DEFAULT_TIMEOUT if timeout is None else timeout
    times = [at for own in chosen.values() for run in own if (at := run.at) is not None]
    times += [tally.first_at for name in chosen for tally in tallies_of[name]]
    plot_from = min(now, min(times, default=now)) if window is None else max(now - window, 0)
    span = _Window(-math.inf if window is None else plot_from, now, plot_from, max(now - plot_from, 1) / BUCKETS)
    tasks = [_score(name, own, tallies_of[name], schedules_of[name], span, limit) for name, own in chosen.items()]
    tasks = [each for each in tasks if each.runs or schedules_of[each.name] or task]

    notes = []
    if task is not None and not chosen:
        close = get_close_matches(task, known, n=1)
        notes.append(f"No run or schedule is named {task!r}" + (f"; did you mean {close[0]!r}?" if close else "."))
    if ahead := sum(at > now + _CLOCK_SKEW for at in times):
        notes.append(f"Cadence leaves out {counted(ahead, 'run')} dated after {format_time(int(now))}.")
    if shed := int(sum(span.totals(tallies_of[name]).get("runs", 0) for name in chosen)):
        notes.append(
            f"Only counts are left of {counted(shed, 'run')}, so durations, errors and cadence leave them out; "
            "to keep more, raise retention.max_memory."
        )
    return Report(
        now=format_time(now),
        since=format_time(plot_from),
        window_seconds=window,
        timeout_seconds=None if limit == NEVER else limit,
        buckets=[format_time(int(plot_from + index * span.bucket_seconds)) for index in range(BUCKETS)],
        bucket_seconds=span.bucket_seconds,
        tasks=tasks,
        notes=notes,
    )


def _distinct_by_task(runs: Iterable[Run]) -> defaultdict[str, dict[str, Run]]:
    runs_of: defaultdict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        own = runs_of[run.task]
        earlier = own.get(run.id)
        own[run.id] = run if earlier is None else later_copy(earlier, run)
    return runs_of


def _score(
    name: str, known: Sequence[Run], tallies: list[Tally], schedules: Sequence[Schedule], window: _Window, limit: float
) -> TaskHealth:
    runs, shed = [run for run in known if window.holds(run)], window.totals(tallies)
    settled = [run for run in runs if run.outcome in SETTLED]
    outcomes = _outcomes(runs, shed)
    all_settled = sum(outcomes[each] for each in SETTLED)
    enabled = [schedule for schedule in schedules if schedule.enabled]
    cadence = _cadence(known, max((each.last_start for each in tallies), default=0.0) or None, enabled, window)
    outputs_tracked = "reported" in shed or any(run.outputs is not None for run in runs)
    reported = sum(bool(run.outputs) for run in settled) + shed.get("reported", 0)
    judged = [run.verdicts for run in runs if run.verdicts is not None]
    verdicts = Counter(reason for each in judged for reason in each)
    verdicts += Counter(
        {each.removeprefix(VERDICT): int(count) for each, count in shed.items() if each.startswith(VERDICT)}
    )
    cost = _total([*(run.cost_usd for run in runs), shed.get("cost_usd")])
    health = TaskHealth(
        name=name,
        runs=outcomes.total(),
        settled=all_settled,
        succeeded=outcomes["completed"],
        failed=outcomes["failed"],
        stopped=outcomes["stopped"],
        cancelled=outcomes["cancelled"],
        running=outcomes["open"],
        success_rate=outcomes["completed"] / all_settled if all_settled else None,
        report_rate=reported / all_settled if all_settled and outputs_tracked else None,
        median_duration_seconds=_median(_durations(settled)),
        timeouts=sum(run.is_timeout_shaped(limit) for run in settled) + int(shed.get("timeouts", 0)),
        commonest_error=_commonest_error(settled),
        scheduled=bool(enabled),
        expected_interval_seconds=cadence.interval,
        median_gap_seconds=cadence.median_gap,
        adherence=cadence.adherence,
        stalls=None if cadence.stalls is None else len(cadence.stalls),
        longest_stall_seconds=max(cadence.stalls or (), default=None),
        last_started_at=None if cadence.last_start is None else format_time(cadence.last_start),
        last_dispatched_at=None if cadence.last_dispatch is None else format_time(cadence.last_dispatch),
        memories=_total([*(run.memories for run in runs), _whole(shed.get("memories"))]),
        verdicts=dict(sorted(verdicts.items())) if judged or shed else None,
        requeues=_total([*(run.requeues for run in runs), _whole(shed.get("requeues"))]),
        cost_usd=None if cost is None else round(cost, 6),
        flags=[],
        series=_series(runs, tallies, window),
    )
    ever_ran = bool(tallies) or any(run.started_at is not None or not run.live for run in known)
    health.flags = raise_flags(health, cadence, ever_ran=ever_ran)
    return health


def _cadence(known: Sequence[Run], last_shed: float | None, enabled: Sequence[Schedule], window: _Window) -> Cadence:
    """Before the last run that was shed, a gap between the starts that are left says nothing."""
    since, horizon = max(window.since, last_shed or -math.inf), window.now + _CLOCK_SKEW
    starts = [last_shed, *(run.started_at for run in known)]
    dispatches = [*(run.queued_at for run in known), *(schedule.last_dispatch_at for schedule in enabled)]
    return judge_cadence(
        sorted(at for at in starts if at is not None and (last_shed or -math.inf) <= at <= horizon),
        max((at for at in dispatches if at is not None and at <= horizon), default=None),
        enabled,
        since,
        window.now,
    )


def _outcomes(runs: Iterable[Run], shed: dict[str, float]) -> Counter[str]:
    return Counter[str](run.outcome for run in runs) + Counter(
        {each: int(shed.get(each, 0)) for each in get_args(Outcome)}
    )


def _whole(amount: float | None) -> int | None:
    return None if amount is None else int(amount)


def _series(runs: Iterable[Run], tallies: list[Tally], window: _Window) -> Series:
    buckets: list[list[Run]] = [[] for _ in range(BUCKETS)]
    for run in runs:
        if (at := run.at) is not None:
            buckets[window.bucket_of(at)].append(run)
    outcomes = [_outcomes(bucket, window.totals(tallies, index)) for index, bucket in enumerate(buckets)]
    durations = [_durations(run for run in bucket if run.outcome in SETTLED) for bucket in buckets]
    return Series(
        runs=[counts.total() for counts in outcomes],
        succeeded=[counts["completed"] for counts in outcomes],
        failed=[counts["failed"] for counts in outcomes],
        cancelled=[counts["cancelled"] for counts in outcomes],
        median_duration_seconds=[_median(each) for each in durations],
        max_duration_seconds=[round(max(each), 3) if each else None for each in durations],
    )


def _commonest_error(settled: Iterable[Run]) -> str | None:
    counts = Counter(run.reason.rpartition("\n")[2] for run in settled if run.outcome == "failed" and run.reason)
    if not counts:
        return None
    error = min(counts, key=lambda text: (-counts[text], text))
    # Redacted before the last cut, which could leave half a secret that no longer looks like one.
    return redact(error[: 20 * _LONGEST_ERROR])[:_LONGEST_ERROR]


def _durations(runs: Iterable[Run]) -> list[float]:
    return [duration for run in runs if (duration := run.duration) is not None]


def _median(seconds: Sequence[float]) -> float | None:
    return round(median(seconds), 3) if seconds else None


def _total(values: Iterable[_Number | None]) -> _Number | None:
    measured = [value for value in values if value is not None]
    return sum(measured) if measured else None
