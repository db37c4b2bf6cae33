"""`roundsman.Client`: read the fleet, follow its changes and steer it, from code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from msgspec import Struct

from roundsman.core.state.changes import Change
from roundsman.core.state.lifecycle import State
from roundsman.core.times import NEVER
from roundsman.core.views import Answer, DispatchView, FleetView, SessionView, session_view
from roundsman.core.views.base import View, moment
from roundsman.core.views.pending import PendingView
from roundsman.errors import BadInput
from roundsman.settings import load_settings
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, views
from roundsman.store.log import listening
from roundsman.store.log.changes import ChangeReader
from roundsman.store.supervisor.alarms import open_alarms

States = str | Iterable[str] | None
"""One state or several, in any of their spellings; `live` and `ended` stand for all such states."""


class Page(Struct, frozen=True):
    dispatches: list[DispatchView]
    next: str | None
    """Give this as `after` for the following page. None on the last."""


class AlarmView(View, kw_only=True):
    code: str
    subject: str
    message: str
    at: datetime
    dispatch_id: str | None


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
            return why_pending(store, task_id)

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
            session = fleet_state.read_sessions(store, [session_id]).get(session_id)
            return session_view(session, store.now(), store.settings.stale_after) if session else None

    def counts(self, *, task: str | None = None) -> dict[State, int]:
        """How many dispatches are in each state."""
        with self._redis() as store:
            return fleet_state.count_by_state(store, task)

    def alarms(self) -> list[AlarmView]:
        """Those that are open, the newest first."""
        with self._redis() as store:
            return [
                AlarmView(
                    code=each.code,
                    subject=each.subject,
                    message=each.message,
                    at=moment(each.at),
                    dispatch_id=each.dispatch_id,
                )
                for each in open_alarms(store)
            ]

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
    # `reason` is a note of your own, for the record.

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

    def compact_and_resume(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("compact_and_resume", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def requeue(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("requeue", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def fail(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("fail", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def suspend(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("suspend", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def resume(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("resume", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def stop(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("stop", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def cancel(self, dispatch_id: str, attempt: int | None = None, *, reason: str | None = None) -> Answer:
        return self._send("cancel", dispatch_id=dispatch_id, attempt=attempt, reason=reason)

    def health_report(
        self, window: float | str = "24h", *, task: str | None = None, schedules: dict[str, float | str] | None = None
    ) -> Answer:
        return self._send("health_report", window=window, task=task, schedules=schedules)

    def _send(self, name: str, /, **arguments: Any) -> Answer:
        # Celery takes long to import, and a client that only reads never needs it.
        from roundsman.supervisor.jobs.triggers import send

        return send(self._store.settings, name, **{key: value for key, value in arguments.items() if value is not None})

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
