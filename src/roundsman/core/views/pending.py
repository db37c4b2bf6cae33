"""Why a task id has no result yet."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from roundsman.core.views.base import View
from roundsman.core.views.wording import clock, some_of

Place = Literal["queue", "worker", "supervisor", "running", "ended", "nowhere"]


class PendingView(View, kw_only=True):
    dispatch_id: str
    place: Place
    summary: str
    """The answer in a sentence or two."""
    task: str | None = None
    queue: str | None = None
    ahead: int | None = None
    """How many messages will be taken from its queue before it."""
    served_by: list[str] = []
    """The workers that consume its queue."""
    worker: str | None = None
    eta: datetime | None = None
    fails_at: datetime | None = None
    """When its `queue_timeout` is up."""
    alarms: list[str] = []
    """The messages of those that are open about its queue, or the workers that could start it."""
    not_searched: list[str] = []


def facts(view: PendingView) -> list[tuple[str, str]]:
    """Besides its summary, each thing with its name."""
    return [(name, value) for name, value in _facts(view) if value]


def _facts(view: PendingView) -> Iterator[tuple[str, str | None]]:
    yield "Task", view.task
    yield "Queue", view.queue
    if view.place == "queue":
        yield "Served by", some_of(view.served_by, 10) or "nobody"
    yield "Starts", f"not before {clock(view.eta)} UTC" if view.eta else None
    yield "Fails", f"at {clock(view.fails_at)} UTC, if it has not started" if view.fails_at else None
    yield from (("Alarm", message) for message in view.alarms)
    yield from (("Not searched", place) for place in view.not_searched)
