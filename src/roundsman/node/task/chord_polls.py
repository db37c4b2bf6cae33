"""On a backend that has no chords of its own, `celery.chord_unlock` polls. This says whom it is waiting for.

Only a node can read the chord's message and its backend. Whether those members will ever come is for the watchdog.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from celery.result import ResultSet, result_from_tuple

from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.outages import is_outage
from roundsman.node.task import fence
from roundsman.store.nodes import chords
from roundsman.store.nodes.chords import PollingChord

_EVERY = 5
"""Of its polls."""
_MOST_MEMBERS = 10
_MOST_STEPS = 100


def report(sender: Any, request: Any, **_: object) -> None:
    """For `task_retry`."""
    trace = fence.acting()
    if trace is None or sender.name != "celery.chord_unlock" or request.retries % _EVERY != _EVERY - 1:
        return
    with Guard("storing"), suppress(LedgerAway):
        group_id, body = request.args[:2]
        try:
            members = list(islice(_awaited_members(sender.app, request.kwargs["result"]), _MOST_MEMBERS))
        except Exception as error:
            if is_outage(error):
                return  # Celery has met it too, and polls again.
            raise
        chord = PollingChord(group_id=group_id, body=body["task"], members=members)
        trace.context.ledger.call(chords.report, trace.delivery.id, chord)


def _awaited_members(app: Any, header: list[Any]) -> Iterator[list[str]]:
    for member in header:
        ids = list(islice(_unready_ids(result_from_tuple(member, app)), _MOST_STEPS + 1))
        if 0 < len(ids) <= _MOST_STEPS:
            yield ids


def _unready_ids(member: Any) -> Iterator[str]:
    """A member may be a canvas, whose last step is not sent until those before it have run."""
    results, seen = [member], set()
    while results:
        result = results.pop()
        if result is None or result.id in seen or result.ready():
            continue
        seen.add(result.id)
        results.append(result.parent)
        if isinstance(result, ResultSet):
            results += result.results
        else:
            yield result.id
