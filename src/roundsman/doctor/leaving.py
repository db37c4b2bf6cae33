"""Whether `install` can be taken out now, with no work lost and none run twice."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from roundsman.doctor.findings import Finding, broken, fine, warning
from roundsman.runtimes.broker import Broker
from roundsman.runtimes.queues import known_queues, our_broker
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger.messages import HEADER, SHARED, MessageIdentity
from roundsman.store.ledger.rows import Row, read_field, read_rows
from roundsman.store.log.listening import listening
from roundsman.store.nodes import heartbeats
from roundsman.supervisor.monitoring.watchdog.consumers import some_of

MOST_MESSAGES = 200_000
_AT_ONCE = 500


def check_leaving(store: Store, app: Any) -> Iterator[Finding]:
    if listening(store).paused:
        yield fine("leaving", "supervision is paused, so the supervisor begins no recovery")
    else:
        yield broken(
            "leaving", "the supervisor may begin a recovery at any moment", "run `roundsman supervision pause`"
        )
    yield from _check_owed(store)
    queues = known_queues(store, store.now())
    for transport in {node.transport for node in heartbeats.read_nodes(store).values()} or {None}:
        broker = Broker(app, transport)
        if our_broker(store.settings).startswith("amqp"):
            yield _check_backlogs(broker, queues)
        else:
            yield _check_copies(store, broker.messages(queues))


def _check_owed(store: Store) -> Iterator[Finding]:
    ids = [*fleet_state.live_dispatch_ids(store), *heartbeats.unanswered_ids(store)]
    rows = [row for row in read_rows(store, ids).values() if row.runtime == "celery"]
    owed = [row.id for row in rows if _needs_us(row)]
    if owed:
        message = f"{len(owed)} wait to be sent, resumed or answered, which only Roundsman can do: {some_of(owed)}"
        yield broken("leaving", message, "resume supervision until they have been, or requeue or fail them yourself")
    else:
        yield fine("leaving", "nothing waits to be sent, resumed or answered")


def _needs_us(row: Row) -> bool:
    """Only a node with `install` consumes a host's pinned queue."""
    pinned = row.phase == "queued" and row.pin is not None
    return row.phase in ("sending", "answering") or row.suspended or bool(row.gone) or pinned


def _check_copies(store: Store, messages: Iterator[dict[str, Any]]) -> Finding:
    copies: list[str] = []
    for _ in range(MOST_MESSAGES // _AT_ONCE):
        batch = [each for message in islice(messages, _AT_ONCE) for each in _candidates(message)]
        if not batch:
            break
        rows = read_rows(store, [dispatch_id for dispatch_id, _ in batch])
        copies += [each for each, identity in batch if each in rows and _is_copy(store, rows[each], identity)]
    if copies:
        message = f"the broker holds {len(copies)} old copies, which would run again unfenced: {some_of(copies)}"
        return broken("leaving", message, "keep the nodes running until they have dropped them, and check again")
    if next(messages, None):
        message = f"the broker holds over {MOST_MESSAGES:,} messages, and only so many were searched for old copies"
        return broken("leaving", message, "check again when the queues are shorter")
    return fine("leaving", "the broker holds no old copy of recovered work")


def _check_backlogs(broker: Broker, queues: list[str]) -> Finding:
    if waiting := [queue for queue in queues if broker.backlog(queue).messages]:
        message = f"old copies may wait in {some_of(waiting)}, which AMQP gives no way to search"
        return warning("leaving", message, "keep the nodes running until they have taken what waits there now")
    return fine("leaving", "the queues are empty, so no old copy waits in them")


def _candidates(message: dict[str, Any]) -> list[tuple[str, MessageIdentity]]:
    """Its dispatch has its task id; or that and its use, if the id was in use when it came."""
    headers = message.get("headers") or {}
    tag = str((message.get("properties") or {}).get("delivery_tag"))
    identity = MessageIdentity.read(headers.get(HEADER), headers.get("retries")) or MessageIdentity(tag)
    use = (identity.use or "").removeprefix(SHARED)
    return [(f"{headers.get('id')}{suffix}", identity) for suffix in ("", SHARED + use)]


def _is_copy(store: Store, row: Row, identity: MessageIdentity) -> bool:
    """As a node would judge it, on receiving it."""
    known = read_field(store, row.id, f"mark:{identity.mark}")
    if not known or row.observed or row.forgotten:
        return False
    attempt, leg = map(int, known.split())
    return row.ended or (attempt, leg) < (row.attempt, row.leg)
