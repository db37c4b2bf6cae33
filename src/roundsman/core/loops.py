"""Finds an agent going in circles, from the fingerprints of its latest calls."""

from roundsman.core.events import Event, Record


class Trail(Record):
    """The latest calls of one attempt, or of one step of it, in bounded memory."""

    calls: list[str] = []


class Loop(Record):
    summary: str
    evidence: str


def follow(trail: Trail, event: Event) -> None:
    """Take in a `tool.*` event, or an `activity` with a `call`."""
    if event.call and "output" in event.call:
        trail.calls = [*trail.calls[-3:], f"{event.call.get('input')}{event.call['output']}"]


def progressed(trail: Trail) -> None:
    trail.calls = []


def compacted(trail: Trail) -> None:
    trail.calls = []


def find_loop(trail: Trail, poll_allowance: float) -> Loop | None:
    """The loop that the trail ends in, if any."""
    if len(trail.calls) == 4 and len(set(trail.calls)) == 1:
        return Loop(summary="the same call gave the same result 4 times", evidence="")
    return None
