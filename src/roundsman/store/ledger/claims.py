"""The ledger as a node uses it. Every call may be repeated: a delivery's token makes the second one change nothing."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from roundsman.core.events.records import Record, Verdict
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import Row, decode_row, read_verdict
from roundsman.store.scripts import Script

Decision = Literal["run", "revived", "refuse", "wait", "orphan", "plain", "no_room"]
Leaving = Literal["completed", "failed", "cancelled", "handed", "returned", "untold", "unsupervised", "gone"]
Ending = Literal["completed", "failed", "cancelled"]

MOMENT = 0.25
"""For so long a new dispatch goes unannounced. If it completes by then, it costs one entry in the log and no probe."""


def _also_unannounced(name: str, *shared: str, with_row: tuple[str, ...] = ()) -> Script:
    """What serves an unannounced dispatch goes first. Defining the rest would take longer than running it."""
    first = ("base", "unannounced/shared", *shared, f"unannounced/{name}")
    return Script(f"ledger/{name}", *(f"ledger/{part}" for part in (*first, "row", *with_row)))


_RECEIVE = _also_unannounced("receive", "room", "unannounced/store")
_RECEIVE_BATCH = Script("ledger/unannounced/receive_batch", "ledger/base", "ledger/room", "ledger/unannounced/store")
_CLAIM = Script("ledger/claim", "ledger/send_records", "ledger/unannounced/claim", "ledger/base", "ledger/row")
_CONFIRM = _also_unannounced("confirm")
_COMMIT = _also_unannounced("commit")
_COMPLETE = _also_unannounced("complete", "result", "unannounced/brief")
_LEAVE = _also_unannounced("leave", "unannounced/brief", with_row=("order", "room", "send_records"))
_ANNOUNCE = Script("ledger/announce", "ledger/base", "ledger/row")
_PROGRESS = Script("ledger/progress", "ledger/base", "ledger/row")
_PUT = Script("ledger/put", "ledger/base", "ledger/row")
_PARK = Script("ledger/park", "ledger/base", "ledger/row")
_CHORD = Script("ledger/chord", "ledger/base", "ledger/row")
_TAKE_ANSWER = Script("ledger/take_answer", "ledger/base", "ledger/row")

_encode = msgspec.json.encode


class Delivery(Record):
    """One message, as one node has received it. The ledger lets one delivery at most claim each leg of each attempt."""

    id: str
    token: str
    attempt: int
    leg: int
    shard: int
    task: str
    node: str
    node_name: str
    host: str
    keep: float
    remember: float
    """For how long the broker could deliver a finished task again."""
    mark: str
    """The same for every copy of one message."""
    observed: bool = False
    use: str | None = None
    task_id: str | None = None
    """These two are as in a `Row`."""
    no_room: bool = False
    """Redis was nearly full as it was received, so it has no row unless a heartbeat has had it registered."""
    chord_body: str | None = None
    record: str | None = None
    """The name of its send record, if its sender has written one."""

    @property
    def celery_id(self) -> str:
        return self.task_id or self.id


class DeliveryDetails(Delivery, kw_only=True):
    """A delivery, with what only the node's main process knows."""

    seen: float
    probe_in: float
    patience: float
    """For how long an owner may be silent before a copy may take its place."""
    waited: float
    names_attempt: bool = False
    """The message itself names its attempt and leg."""
    fresh: bool = False
    """The broker vouches that it has never delivered this message before."""
    fresh_use: str | None = None
    """Its use, should it be fresh and yet look the same as an earlier message."""
    running: bool = False
    """It began while the ledger was away, so its dispatch id can no longer change."""
    shard_aside: int | None = None
    """The shard of the dispatch that it gets if its id is in use. None if it can have no such dispatch."""
    nesting: int | None = None
    """Celery's count of the replacements that led to it."""
    tag: str | None = None
    transport: str | None = None
    policy: str | None = None
    queue: str | None = None
    parent: str | None = None
    starts_in: float | None = None
    """Its `eta`, as a span, since the node will judge it by a clock of its own."""
    late: bool = False
    throttled: bool = False
    time_limit: float | None = None
    waits_since: float | None = None
    queue_timeout: float | None = None
    """These three are as in a `Row`."""

    @property
    def without_details(self) -> Delivery:
        return Delivery(*msgspec.structs.astuple(self)[: len(Delivery.__struct_fields__)])


class Receipt(NamedTuple):
    decision: Decision
    attempt: int
    leg: int
    dispatch_id: str
    use: str | None
    why: str
    """It is refused, or in observe mode would have been."""


class Claim(NamedTuple):
    decision: Literal["run", "refuse", "unknown"]
    checkpoint: bytes | None = None
    last_verdict: Verdict | None = None


class StoredResult(NamedTuple):
    """What Celery's result backend would write, where that is the ledger's own server."""

    key: bytes
    value: bytes | str
    lifetime: int | Literal[""]
    database: int
    own_database: int


class OwedAnswer(NamedTuple):
    row: Row
    message: bytes
    outcome: bytes


def receive(store: Store, delivery: DeliveryDetails, message: bytes) -> Receipt:
    decision, attempt, leg, dispatch_id, use, why = _RECEIVE(store, _encode(delivery), message)
    return Receipt(decision.decode(), attempt, leg, dispatch_id.decode(), use.decode() or None, why.decode())


def receive_batch(store: Store, received: Sequence[tuple[DeliveryDetails, bytes]]) -> list[Receipt]:
    """For as many, from the first, as are plainly new. The rest are for `receive`."""
    taken = _RECEIVE_BATCH(store, *(part for delivery, message in received for part in (_encode(delivery), message)))
    return [
        Receipt("run", each.attempt, each.leg, each.id, each.fresh_use if each.fresh else each.use, "")
        for each, _ in received[:taken]
    ]


def claim(store: Store, delivery: Delivery, pid: int | None = None) -> Claim:
    decision, *rest = _CLAIM(store, _encode(delivery), pid or "", delivery.id, delivery.token, delivery.record or "")
    checkpoint, verdict = rest or (None, None)
    return Claim(decision.decode(), checkpoint or None, read_verdict(verdict))


def register(store: Store, delivery: DeliveryDetails, message: bytes) -> bool:
    """Receive and claim a delivery that has started already. False if the ledger does not give it the dispatch."""
    started = msgspec.structs.replace(delivery, names_attempt=True, fresh=False, running=True, waited=0.0)
    return receive(store, started, message).decision in ("run", "revived") and claim(store, started).decision == "run"


def park(store: Store, delivery: Delivery, account: str) -> bool:
    """Whether the delivery must not start, since the dispatch now waits for that account's limit to reset."""
    return bool(_PARK(store, _encode(delivery), account))


def confirm(store: Store, delivery: Delivery, step: str = "") -> bool:
    return bool(_CONFIRM(store, _encode(delivery), step))


def commit(store: Store, delivery: Delivery, state: Ending, outcome: bytes) -> bool:
    return bool(_COMMIT(store, _encode(delivery), state, outcome))


def complete(store: Store, delivery: Delivery, result: StoredResult | None) -> bool:
    """`commit` and `leave` in one, with the result stored between them. False if it has changed nothing."""
    return bool(_COMPLETE(store, _encode(delivery), *result or ()))


def announce(store: Store, ids: Iterable[str] = ()) -> None:
    """These dispatches, and any that have lasted longer than a moment."""
    _ANNOUNCE(store, MOMENT, *ids)


def chord_origin(store: Store, delivery: Delivery, group: str, origin: str, *, repeating: bool) -> str:
    """What a chord's body is sent under, so that it is a copy only of the body of the same run of the chord."""
    return str(_CHORD(store, _encode(delivery), group, origin, int(repeating)).decode())


def leave(store: Store, delivery: Delivery, how: Leaving, detail: str = "", outcome: str = "") -> bool | None:
    """Whether the delivery owned the dispatch; None if the ledger does not know of it."""
    return _owned(_LEAVE(store, _encode(delivery), how, detail, outcome))


def progress(store: Store, delivery: Delivery, mark: str, count: int, checkpoint: bytes) -> bool | None:
    """Answers as `leave` does."""
    return _owned(_PROGRESS(store, _encode(delivery), mark, count, checkpoint))


def put(store: Store, delivery: Delivery, name: str, value: bytes) -> bool | None:
    """Answers as `leave` does."""
    return _owned(_PUT(store, _encode(delivery), name, value))


def take_answer(store: Store, task: str, token: str, lease: float) -> OwedAnswer | None:
    taken = _TAKE_ANSWER(store, task, token, lease)
    return OwedAnswer(decode_row(taken[0]), taken[1], taken[2]) if taken else None


def _owned(reply: int) -> bool | None:
    return None if reply < 0 else bool(reply)
