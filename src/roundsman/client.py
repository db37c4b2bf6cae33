"""`roundsman.Client`: read the fleet, follow its changes and steer it, from code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from msgspec import Struct

from roundsman.core.state.changes import Change
from roundsman.core.state.lifecycle import State
from roundsman.core.times import NEVER
from roundsman.core.views import Answer, DispatchView, FleetView, SessionView
from roundsman.core.views.base import AlarmView
from roundsman.core.views.pending import PendingView
from roundsman.core.views.report import NightReport
from roundsman.errors import BadInput
from roundsman.settings import load_settings
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, lookup, views
from roundsman.store.log import listening
from roundsman.store.log.changes import ChangeReader
from roundsman.store.supervisor import alarms
from roundsman.supervisor.choosing import Chosen, choose
from roundsman.supervisor.monitoring.report import USUAL_SPAN, read_report

States = str | Iterable[str] | None
"""One state or several, in any of their spellings; `live` and `ended` stand for all such states."""
Many = Iterable[str | Chosen | DispatchView | dict[str, Any]]
"""Ids; or what was shown of dispatches, each of which is then acted on only if it is still so."""


class Page(Struct, frozen=True):
    dispatches: list[DispatchView]
    next: str | None
    """Give this as `after` for the following page. None on the last."""


class Client:
    """Takes the settings as `roundsman.install` does: from a file, the environment and keywords. Thread-safe.

    It connects on first use. Whatever goes wrong is a `RoundsmanError` whose message names the cause.
    """

    def __init__(self, config: str | Path | None = None, **settings: object) -> None:
        self._store = Store(load_settings(config, **settings))
        self._checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    def fleet(self, *, state: States = None, task: str | None = None, limit: int | None = None) -> FleetView:
        """What `roundsman status --json` prints: dispatches, sessions and issues."""
        with self._redis() as store:
            return views.read_fleet(
                store, views.read_states(state), task, None if limit is None else _checked_limit(limit)
            )

    def dispatch(self, dispatch_id: str) -> DispatchView:
        """Raises a `RoundsmanError` that is a `LookupError` too, if none has that id."""
        with self._redis() as store:
            return views.read_dispatch(store, dispatch_id)

    def why_pending(self, task_id: str) -> PendingView:
        """Where any task id is, also one that no worker has received. Searching the broker may take a few seconds."""
        from roundsman.supervisor.pending import why_pending

        with self._redis() as store:
            return why_pending(store, lookup.resolve(store, task_id))

    def dispatches(
        self, *, state: States = None, task: str | None = None, limit: int = 100, after: str | None = None
    ) -> Page:
        """One page, the newest first. Its cost does not grow with the number on record."""
        states = views.read_states(state)
        with self._redis() as store:
            ids, following = fleet_state.page_of_ids(store, states, task, _checked_limit(limit), after)
            found = fleet_state.read_dispatches(store, ids).values()
            return Page(views.view_each(store, (each for each in found if each.state in states)), following)

    def session(self, session_id: str) -> SessionView | None:
        with self._redis() as store:
            return next(iter(views.view_sessions(store, fleet_state.read_sessions(store, [session_id]).values())), None)

    def counts(self, *, task: str | None = None) -> dict[State, int]:
        """How many dispatches are in each state."""
        with self._redis() as store:
            return fleet_state.count_by_state(store, task)

    def alarms(self) -> list[AlarmView]:
        """Those that are open, the newest first."""
        with self._redis() as store:
            return views.read_alarms(store)

    def acknowledge(self, code: str, subject: str | None = None) -> int:
        """Take open alarms off the list of what needs a person, until they are raised anew. Gives how many."""
        with self._redis() as store:
            return len(alarms.acknowledge(store, code, [] if subject is None else [subject]))

    def report(self, since: float | str = USUAL_SPAN) -> NightReport:
        """What `roundsman report --json` prints. `since` is a duration back from now, or a time."""
        with self._redis() as store:
            return read_report(store, since)

    def select(
        self,
        *,
        state: States = "failed",
        task: str | None = None,
        reason: str | None = None,
        node: str | None = None,
        since: float | str | None = None,
    ) -> list[Chosen]:
        """Those that pass a filter, for `requeue_many`, `cancel_many` or `dismiss_many`. It changes nothing."""
        with self._redis() as store:
            return choose(store, state or (), task, reason, node, since)

    def digest(self) -> str:
        """Of all fleet state. `roundsman replay` gives the same for the same events."""
        with self._redis() as store:
            return views.read_digest(store)

    def changes(
        self, group: str | None = None, *, consumer: str = "client", timeout: float | None = None
    ) -> Iterator[Change]:
        """Follow `roundsman:changes`, through restarts of Redis, until nothing has come for `timeout` seconds.

        With a `group`, it begins at the oldest change kept and later goes on where that group left off. A change counts
        as handled when the next is asked for, so the one in hand at a crash comes again. Processes that share a group
        each need their own `consumer` name, the same across restarts. With no group, it begins now.
        """
        with self._redis() as store:
            return ChangeReader(store, group, consumer).read(NEVER if timeout is None else timeout)

    def pause_supervision(self) -> None:
        """Hold all verdicts, fleet-wide. The time until `resume_supervision` is held against no worker."""
        with self._redis() as store:
            listening.pause(store)

    def resume_supervision(self) -> None:
        with self._redis() as store:
            listening.resume(store)

    # The triggers. Each waits for the supervisor's answer. With `attempt`, it acts only if that is still the latest.
    # `reason` is a note of your own, for the record. With `seen`, from a view, it acts only if that is still true.

    def watch(self, dispatch_id: str, **target: object) -> Answer:
        """Supervise a worker that something else started. Takes the arguments of `roundsman.tasks.watch`."""
        return self._send("watch", dispatch_id=dispatch_id, **target)

    def unwatch(self, dispatch_id: str, attempt: int | None = None) -> Answer:
        return self._send("unwatch", dispatch_id=dispatch_id, attempt=attempt)

    def probe(self, dispatch_id: str) -> Answer:
        return self._send("probe", dispatch_id=dispatch_id)

    def check(self, dispatch_id: str | None = None) -> Answer:
        """With no id, checks every live dispatch."""
        return self._send("check", dispatch_id=dispatch_id)

    def compact_and_resume(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("compact_and_resume", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def requeue(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("requeue", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def fail(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("fail", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def suspend(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("suspend", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def resume(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("resume", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def stop(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("stop", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def cancel(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("cancel", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def dismiss(
        self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None, seen: str | None = None
    ) -> Answer:
        return self._send("dismiss", dispatch_id=dispatch_id, attempt=attempt, reason=reason, seen=seen)

    def requeue_many(self, dispatches: Many, *, reason: str | None = None) -> Answer:
        return self._send_many("requeue", dispatches, reason)

    def cancel_many(self, dispatches: Many, *, reason: str | None = None) -> Answer:
        return self._send_many("cancel", dispatches, reason)

    def dismiss_many(self, dispatches: Many, *, reason: str | None = None) -> Answer:
        return self._send_many("dismiss", dispatches, reason)

    def health_report(
        self, window: float | str = "24h", *, task: str | None = None, schedules: dict[str, float | str] | None = None
    ) -> Answer:
        return self._send("health_report", window=window, task=task, schedules=schedules)

    def _send(self, name: str, /, **arguments: Any) -> Answer:
        # Celery takes long to import, and a client that only reads never needs it.
        from roundsman.supervisor.jobs.triggers import send

        return send(self._store.settings, name, **{key: value for key, value in arguments.items() if value is not None})

    def _send_many(self, name: str, dispatches: Many, reason: str | None) -> Answer:
        from roundsman.supervisor.jobs.many import summed_up
        from roundsman.supervisor.jobs.triggers import send_many

        if isinstance(dispatches, str):
            raise BadInput(f"{name}_many takes a list of ids; for one, use {name}")
        shown = [
            {"dispatch_id": each}
            if isinstance(each, str)
            else each
            if isinstance(each, dict)
            else {"dispatch_id": each.dispatch_id, "seen": each.seen}
            for each in dispatches
        ]
        parts = list(send_many(self._store.settings, name, shown, reason))
        return summed_up(name, *([each for part in parts for each in part[key]] for key in ("acted", "declined")))

    @contextmanager
    def _redis(self) -> Iterator[Store]:
        if not self._checked:
            self._store.check_format()
            self._checked = True
        with self._store.explained():
            yield self._store


def _checked_limit(limit: int) -> int:
    if limit < 1:
        raise BadInput(f"limit is {limit}; it must be 1 or more")
    return limit
