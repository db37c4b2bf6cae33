"""The ledger as the supervisor uses it. Each change is one script, which compares the row with the one the job saw."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from roundsman.core.events.records import Recovery, Verdict
from roundsman.core.rules.requeue_or_fail import Requeue
from roundsman.store.connection import Store
from roundsman.store.keys import shard_of
from roundsman.store.ledger.rows import Row
from roundsman.store.scripts import Script

_VERDICT = Script("ledger/verdict", "ledger/base", "ledger/row")
_NOTE = Script("ledger/note", "ledger/base", "ledger/row")
_REQUEUE = Script("ledger/requeue", "ledger/base", "ledger/row", "ledger/order")
_SENT = Script("ledger/sent", "ledger/base", "ledger/row")
_END = Script("ledger/end", "ledger/base", "ledger/row", "ledger/order")
_ANSWERED = Script("ledger/answered", "ledger/base", "ledger/row")
_COMPACT = Script("ledger/compact", "ledger/base", "ledger/row", "ledger/order")
_HOLD = Script("ledger/hold", "ledger/base", "ledger/row", "ledger/order")
_SHED = Script("ledger/shed", "ledger/base", "ledger/row")
_ENROL = Script("ledger/enrol", "ledger/base", "ledger/row")

_encode = msgspec.json.encode


def owe(store: Store, row: Row, verdict: Verdict) -> bool:
    """Record a verdict whose action is then owed. False if one is owed already, or the row has changed."""
    return bool(_VERDICT(store, _order(row, shard=row.shard), _encode(verdict), "", 1))


def remark(store: Store, dispatch_id: str, attempt: int, verdict: Verdict, incident: str) -> bool:
    """Record a verdict that nothing will be done about. False if this incident has had its verdict."""
    keep = str(round(store.settings.retention.ended) + 1)
    stub = {"id": dispatch_id, "attempt": attempt, "shard": shard_of(dispatch_id), "keep": keep}
    return bool(_VERDICT(store, _encode(stub), _encode(verdict), incident, 0))


def note(store: Store, row: Row, recovery: Recovery) -> bool:
    """Say why nothing is done for now. False if that has been said."""
    return bool(_NOTE(store, row.id, row.attempt, _encode(recovery)))


def drop_owed(store: Store, row: Row, recovery: Recovery) -> bool:
    """Say why the owed action is dropped."""
    return bool(_NOTE(store, row.id, row.attempt, _encode(recovery), "drop"))


def requeue(store: Store, row: Row, plan: Requeue, *, job: str | None = None, carrier: str | None = None) -> bool:
    return bool(_REQUEUE(store, _order(row, **msgspec.structs.asdict(plan), job=job, carrier=carrier)))


def sent(store: Store, row: Row, *, started: bool = False, target: str = "") -> bool:
    return bool(_SENT(store, row.id, row.attempt, int(started), target))


def end(
    store: Store, row: Row, state: str, recovery: Recovery, *, quietly: bool = False, if_missing: bool = False
) -> bool:
    """`quietly` settles it with nothing stopped and nobody told. With `if_missing`, its message runs if it turns up."""
    order = _order(row, state=state, detail=recovery.detail, recovery=recovery, quietly=quietly, if_missing=if_missing)
    return bool(_END(store, order))


def answered(store: Store, row: Row, detail: str = "", *, had_completed: bool = False) -> bool:
    return bool(_ANSWERED(store, row.id, row.attempt, detail, int(had_completed)))


def ask_to_compact(store: Store, row: Row, verdict: Verdict, job: str | None = None) -> bool:
    order = _order(row, verdict=_encode(verdict).decode(), recovery={"reason": verdict.reason}, job=job)
    return bool(_COMPACT(store, order))


def hold(store: Store, row: Row, recovery: Recovery, *, account: str | None = None, delay: float | None = None) -> bool:
    return bool(_HOLD(store, _order(row, recovery=recovery, account=account, delay=delay), 1))


def let_go(store: Store, row: Row, recovery: Recovery) -> bool:
    return bool(_HOLD(store, _order(row, recovery=recovery), 0))


def enrol(store: Store, row: Row) -> bool:
    """Take on a worker that something else started. False if its id is live already."""
    return bool(_ENROL(store, _encode(msgspec.to_builtins(row) | {"attempt": row.attempt})))


def shed(store: Store, what: Literal["message", "record"], parents: Mapping[str, str | None]) -> None:
    """Give up what is kept of these dispatches, if they have ended. Each comes with the id of its parent."""
    if parents:
        _SHED(store, what, *(part for each, parent in parents.items() for part in (each, parent or "")))


def _order(row: Row, **fields: object) -> bytes:
    # Lua reads a JSON null as a value that is true.
    given = {name: value for name, value in (fields | {"use": row.use}).items() if value is not None}
    return _encode({"id": row.id, "attempt": row.attempt, "revision": row.revision, "progress": row.progress, **given})
