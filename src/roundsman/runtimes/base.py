"""What the supervisor needs of a place where attempts live."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from roundsman.core.events.records import Event, Probe, Verdict
from roundsman.core.rules.policy import Policy
from roundsman.core.times import NEVER
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import Row

MessageState = Literal["unstarted", "unknown", "removed", "overdue", "waiting", "elsewhere"]
"""Of an attempt that seems lost or not started:

unstarted  it has provably not begun
unknown    it may have run
removed    its message was taken out of the broker, as a purge does
overdue    its `queue_timeout` is up, and no worker that we can hear has started it
waiting    it may yet run where it is, so there is no verdict
elsewhere  a worker that we cannot see may have it, so it is left alone
"""


class Subject(NamedTuple):
    row: Row
    policy: Policy


class ProbeResult(NamedTuple):
    probe: Probe
    next_at: float
    """When to probe again."""
    events: Sequence[Event] = ()
    """What else the look showed, such as activity."""
    check_at: float = NEVER
    """When its heartbeat will be overdue, if that is before the next probe. The check then takes the look itself."""


@dataclass
class Postponed(Exception):
    """The next attempt cannot be started yet."""

    why: str
    retry_in: float
    alarm: str | None = None
    """The code of the alarm to raise, if this needs a person."""


class Runtime:
    """Every method may be called twice, or again after being cut off, and must then have its effect once."""

    bound_to_host = False
    """Its probes and recoveries must run on the row's `host`."""
    has_waiters = False
    """A node claims each attempt, and tells the waiters of its end."""
    when_suspended = "it is held at its next call to run"

    def __init__(self, store: Store, app: Any) -> None:
        self.store = store
        self.app = app

    def probe(self, subjects: Sequence[Subject], now: float) -> list[ProbeResult]:
        """One for each, in order. It sends no input, and what fails comes back as `unknown`."""
        raise NotImplementedError

    def catch_up(self, rows: Sequence[Row]) -> set[str]:
        """Have reports that are on their way written to the log. The ids for which none can be outstanding."""
        return {row.id for row in rows}

    def find(self, rows: Sequence[Row], overdue: Container[str] = ()) -> dict[str, MessageState]:
        """By id, for attempts that seem lost or not started. One that is left out is as the ledger has it.

        `overdue` holds the ids of those whose `queue_timeout` is up.
        """
        return {}

    def cannot_compact(self, row: Row) -> str | None:
        """Why not, if it cannot."""
        raise NotImplementedError

    def in_the_way(self, row: Row) -> str | None:
        """What keeps it from being compacted just now, and is no reason to requeue it."""
        return None

    @staticmethod
    def names_a_restart(row: Row) -> bool:
        """Whether it was given the means to start again, which any host can tell."""
        return True

    @staticmethod
    def facts(row: Row) -> list[tuple[str, str]]:
        """Where a watched worker is, for a person."""
        return []

    def cannot_restart(self, row: Row) -> str | None:
        """Why not, if it cannot. A stuck attempt is then left alone, and an alarm is raised."""
        return None

    def compact(self, row: Row, verdict: Verdict) -> None:
        """Carry out the compaction that the ledger has recorded as asked for.

        For a watched worker this is called every second until the ledger has it as closed.
        """
        raise NotImplementedError

    def notify(self, row: Row) -> None:
        """The ledger has suspended the attempt, or let it go on."""

    def let_go(self, row: Row) -> None:
        """Drop what was kept for a watch that has ended. Any host may call this."""

    def stop(self, row: Row) -> None:
        """End `row.previous`, the fenced attempt, and all that it started; or raise `Postponed`."""
        raise NotImplementedError

    def restart(self, row: Row, policy: Policy) -> str:
        """Start `row.attempt`, or raise `Postponed`. Returns the new `target`, if that has changed."""
        raise NotImplementedError
