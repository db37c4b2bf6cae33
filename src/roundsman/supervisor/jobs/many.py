"""Triggers for many dispatches. `select` applies a filter, and the others act only on what they are given."""

import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from pydantic import BaseModel, Field

from roundsman.core.rules.seen import Seen
from roundsman.core.views import Answer
from roundsman.errors import RoundsmanError
from roundsman.store.fleet import lookup
from roundsman.store.fleet.selection import MOST
from roundsman.supervisor.choosing import choose
from roundsman.supervisor.jobs.handlers import Elsewhere, Id, Job, Request, When, carry_out, note_of

PER_SECOND = 100


class Shown(BaseModel):
    """An entry of what `select` answers, or a dispatch's view."""

    dispatch_id: Id
    seen: str | None = None


def select(
    job: Job,
    state: str | list[str] | None = None,
    task: str | None = None,
    reason: str | None = None,
    node: str | None = None,
    since: When | None = None,
) -> Answer:
    """List the dispatches that pass a filter, and change nothing. With no `state`, the failed ones."""
    chosen = choose(job.context.store, state or "failed", task, reason, node, since)
    return {"action": "select", "done": True, "dispatches": msgspec.to_builtins(chosen)}


def _on_many(name: str) -> Callable[..., Answer]:
    def trigger(
        job: Job, dispatches: Annotated[list[Id | Shown], Field(max_length=MOST)], reason: str | None = None
    ) -> Answer:
        began, answers = time.monotonic(), []
        for index, each in enumerate(dispatches):
            time.sleep(max(0.0, began + index / PER_SECOND - time.monotonic()))
            answers.append(_on_one(job, name, Shown(dispatch_id=each) if isinstance(each, str) else each, reason))
        declined = [{key: each[key] for key in ("dispatch_id", "detail")} for each in answers if not each["done"]]
        return summed_up(name, [each["dispatch_id"] for each in answers if each["done"]], declined)

    trigger.__name__ = f"{name}_many"
    trigger.__doc__ = f"{name.capitalize()} each of these: ids, or entries of what `select` answers."
    return trigger


def _on_one(job: Job, name: str, shown: Shown, reason: str | None) -> Answer:
    dispatch_id = shown.dispatch_id
    try:
        dispatch_id, seen = (
            lookup.resolve(job.context.store, dispatch_id),
            Seen.read(shown.seen) if shown.seen else None,
        )
        request = Request(seen.attempt if seen else None, note_of(reason), seen=seen, refill=True, one_of_many=True)
        return carry_out(job, name, dispatch_id, request)
    except Elsewhere as elsewhere:
        job.context.send(f"{name}_many", elsewhere.args[0], dispatches=[shown.model_dump()], reason=reason)
        return {"dispatch_id": dispatch_id, "done": False, "detail": "it was passed on to its own host, which decides"}
    except RoundsmanError as error:
        return {"dispatch_id": dispatch_id, "done": False, "detail": str(error)}


def summed_up(name: str, acted: list[str], declined: list[Answer]) -> Answer:
    detail = f"done to {len(acted):,} of {len(acted) + len(declined):,}"
    return {"action": name, "done": not declined, "detail": detail, "acted": acted, "declined": declined}


requeue_many, cancel_many, dismiss_many = map(_on_many, ("requeue", "cancel", "dismiss"))
