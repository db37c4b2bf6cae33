"""What each running attempt has said of itself, so that the sidecar can say it again once fleet state has lost it.

That it reports is what holds it to an `"auto"` timeout. Its open calls, waits and steps go with that, or a silence that
it had declared would be held against it.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from roundsman.core.events.records import Event, Kind
from roundsman.core.state import lifecycle
from roundsman.core.state.attempts import COMPACTION, REPORTS, Attempt, enter, is_made_up_id, take_report
from roundsman.core.state.clocks import Clocks
from roundsman.node.sidecar.local_attempts import LocalAttempt

_KEPT_FOR = 2.0
"""An attempt's first reports may arrive before its slot has been seen."""


@dataclass
class _Record:
    attempt: Attempt = field(default_factory=lambda: Attempt(number=1, state="running", running_since=1.0))
    events: int = 0
    heard_at: float = 0.0
    reported_at: float = 0.0
    repeated_at: float = 0.0


class ReportRepeater:
    """It folds reports as the reducer does, by the monotonic clock. Its caller keeps threads apart."""

    def __init__(self) -> None:
        self._records: dict[tuple[str | None, int], _Record] = {}
        self._listening_since = time.monotonic()

    def note(self, event: Event) -> None:
        report, state = REPORTS.get(event.kind), lifecycle.STATE_OF_KIND.get(event.kind)
        if not report and state not in lifecycle.AT_WORK:
            return
        whose = event.dispatch_id, event.attempt
        record = self._records.get(whose) or self._records.setdefault(whose, _Record())
        # The end of a call that was on its way as its start was said again must still fold after that.
        event.ts = max(event.ts, record.repeated_at)
        record.events, record.heard_at = record.events + 1, time.monotonic()
        if not event.passive:
            record.reported_at = max(record.reported_at, event.ts)
        if report:
            take_report(record.attempt, replace(event, event_id=str(record.events), call=None), report)
        elif state:
            enter(record.attempt, state, event)

    def keep_only(self, local_attempts: Iterable[LocalAttempt]) -> None:
        running, old = {_whose(local) for local in local_attempts}, time.monotonic() - _KEPT_FOR
        self._records = {key: each for key, each in self._records.items() if key in running or each.heard_at > old}

    def repeat(self, local: LocalAttempt) -> Iterator[Event]:
        now = time.monotonic()
        if local.contents.started < self._listening_since:
            # An earlier sidecar heard what it has open, so nothing can be promised for it.
            yield replace(local.event(Kind.REPORTS_LOST, now), passive=True)
            return
        if not (record := self._records.get(_whose(local))):
            return
        attempt, record.repeated_at = record.attempt, now + 0.001
        # An earlier leg's reports promise nothing for this one. A prompt or a compaction is the supervisor's to time.
        explained = attempt.prompt or COMPACTION in attempt.clocks.holds
        passive = record.reported_at < local.contents.started or bool(explained)
        said = replace(local.event(Kind.ACTIVITY, now), passive=passive)
        yield replace(said, kind=Kind.REPORTS_LOST) if attempt.unheard else replace(said, count=0)
        yield from _open_calls(said, attempt.clocks)
        for step, clocks in attempt.steps.items():
            yield replace(said, kind=Kind.STEP_STARTED, step=step, name=clocks.within)
            yield from _open_calls(replace(said, step=step), clocks)
        for name, clocks in attempt.agent_runs.items():
            in_run = replace(said, step=clocks.within, agent_run=name, passive=True)
            yield replace(in_run, kind=Kind.AGENT_STARTED if clocks.in_library else Kind.AGENT_PAUSED)
            yield from _open_calls(in_run, clocks)
        if limit := attempt.limit:
            yield replace(said, kind=Kind.USAGE_LIMIT, resets_at=limit.resets_at, account=limit.account)


def _open_calls(said: Event, clocks: Clocks) -> Iterator[Event]:
    for key, hold in clocks.holds.items():
        started = replace(said, tool_use_id=None if is_made_up_id(key) else key, timeout=hold.timeout)
        if hold.kind == "tool":
            yield replace(started, kind=Kind.TOOL_STARTED, tool_name=hold.name)
        elif hold.kind != "compaction":
            yield replace(
                started, kind=Kind.WAIT_STARTED if hold.kind == "wait" else Kind.MODEL_STARTED, name=hold.name
            )


def _whose(local: LocalAttempt) -> tuple[str, int]:
    return local.contents.delivery.id, local.contents.delivery.attempt
