"""The report as its readers get it. Field names are public JSON; times are RFC 3339 text, rates run from 0 to 1."""

from typing import Literal

from msgspec import Struct

FlagCode = Literal[
    "needs_person",
    "none_settled",
    "all_failed",
    "timeouts",
    "cadence_stall",
    "not_learning",
    "dispatching_not_running",
    "stale",
    "never_ran",
]


class Flag(Struct, frozen=True):
    code: FlagCode
    message: str


class Series(Struct, kw_only=True):
    """One value for each of the report's `buckets`, oldest first."""

    runs: list[int]
    succeeded: list[int]
    failed: list[int]
    cancelled: list[int]
    median_duration_seconds: list[float | None]
    max_duration_seconds: list[float | None]


class TaskHealth(Struct, kw_only=True):
    name: str
    runs: int
    settled: int
    succeeded: int
    failed: int
    stopped: int
    cancelled: int
    running: int
    """Runs that have not ended, queued ones among them."""
    success_rate: float | None
    report_rate: float | None
    median_duration_seconds: float | None
    timeouts: int
    commonest_error: str | None
    scheduled: bool
    expected_interval_seconds: float | None
    median_gap_seconds: float | None
    adherence: float | None
    stalls: int | None
    longest_stall_seconds: float | None
    last_started_at: str | None
    last_dispatched_at: str | None
    memories: int | None
    verdicts: dict[str, int] | None
    """How many verdicts there were of each reason."""
    requeues: int | None
    cost_usd: float | None
    flags: list[Flag]
    series: Series


class Report(Struct, kw_only=True):
    now: str
    since: str
    """Where the window opens; without a window, the time of the oldest run."""
    window_seconds: float | None
    timeout_seconds: float | None
    buckets: list[str]
    """When each bucket of the series begins."""
    bucket_seconds: float
    tasks: list[TaskHealth]
    notes: list[str]
    """What could not be judged, and why."""
