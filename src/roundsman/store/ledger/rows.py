"""What the ledger holds for a dispatch, and how it is read. `claims` and `ledger` change it."""

from collections.abc import Sequence

import msgspec

from roundsman.core.events.records import Action, Record, Verdict
from roundsman.core.rules.policy import Declared
from roundsman.core.rules.requeue_or_fail import Standing
from roundsman.store.connection import Store
from roundsman.store.ledger.phases import Phase
from roundsman.store.scripts import Script


class Previous(Record):
    """A fenced attempt that may still be running."""

    attempt: int
    node: str | None = None


class Failure(Record):
    message: str
    reason: str | None = None


class Row(Record, kw_only=True):
    id: str
    shard: int
    runtime: str
    task: str
    keep: float
    """For how long the row outlives the dispatch."""
    task_id: str | None = None
    """Celery's, if that is not `id`, since another use of it was live when this one came."""
    use: str | None = None
    """See `Stamp`. None in a row that release 1 opened."""
    reused: bool = False
    """An earlier use of its id had this row."""
    shared: bool = False
    """Another use of its task id has been live beside it."""
    attempt: int = 1
    leg: int = 0
    """How often the task has handed on to itself."""
    phase: Phase = "running"
    revision: int = 0
    """Rises with every change. A job's order stands only if nothing has changed since the job looked."""
    progress: int = 0
    entered: float = 0.0
    state: str | None = None
    """The ending, once there is one."""
    policy: str | None = None
    observed: bool = False

    target: str | None = None
    """The runtime's own JSON: where a watched worker is."""
    host: str | None = None
    pin: str | None = None
    """The host that later attempts must run on."""
    queue: str | None = None
    node: str | None = None
    node_name: str | None = None
    ticket: str | None = None
    gone: str | None = None
    """How its process died."""
    replacing: bool = False
    """It has called `replace`, and the message that bears its id has yet to come."""
    excused: bool = False
    """Celery itself ended that process, to hand the task back."""
    beat: float | None = None
    first_seen: float | None = None
    """By the clock of the node that first received it."""
    late: bool = False
    """The task asks Celery to run it again if its worker is lost."""
    throttled: bool = False
    transport: str | None = None
    """The options, as JSON, by which its node names the broker's keys."""
    tag: str | None = None
    """The delivery tag of its message, where the broker is Redis."""
    taken: float | None = None
    """When `node` took that message, by its own clock."""
    stale_tag: str | None = None
    """The tag of a superseded attempt's message, which the broker may still hold."""
    sent_by_us: bool = False
    """The message in the broker is our own, and no node has received it yet."""
    forgotten: bool = False
    """It ended only because nothing more was heard of it, so its message is still welcome."""
    not_before: float | None = None

    checkpointed: bool = False
    compactable: bool = False
    requeues: int = 0
    """Charged since the last new progress."""
    free_requeues: int = 0
    streak: int = 0
    """Of both kinds, those that had started; backoff grows by it."""
    node_losses: int = 0
    """Of the charged ones, those for which its whole node died."""
    apart: bool = False
    keeps_expiry: bool = False
    action: Action | None = None
    """Owed on `verdict`."""
    verdict: str | None = None
    compaction: str | None = None
    """The verdict that the attempt has been asked to compact on."""
    held: bool = False
    account: str | None = None
    job: str | None = None
    """The last trigger that acted, so that a second delivery of it does not."""
    previous: Previous | None = None
    fenced: bool = False
    revived: bool = False
    failure: Failure | None = None

    @property
    def declared(self) -> Declared | None:
        return msgspec.json.decode(self.policy, type=Declared) if self.policy else None

    @property
    def owed_verdict(self) -> Verdict | None:
        return read_verdict(self.verdict) if self.action else None

    @property
    def celery_id(self) -> str:
        return self.task_id or self.id

    @property
    def owns_result(self) -> bool:
        """Whether a result that is stored under its task id can only be its own."""
        return not (self.revived or self.reused or self.shared)

    def standing(self, *, free: bool = False) -> Standing:
        """By the ledger alone, which takes work for unstarted until it hears otherwise."""
        return Standing(
            started=self.phase in ("running", "finishing"),
            finished=self.phase == "finishing",
            requeues=self.requeues,
            free_requeues=self.free_requeues,
            streak=self.streak,
            node_losses=self.node_losses,
            checkpointed=self.checkpointed,
            late=self.late,
            free=free or self.excused,
        )

    @property
    def ended(self) -> bool:
        return self.phase in ("answering", "settled")


_AT_ONCE = 500
_READ = Script("ledger/read_rows")

decode_row = msgspec.json.Decoder(Row, strict=False).decode


def read_verdict(stored: str | bytes | None) -> Verdict | None:
    return msgspec.json.decode(stored, type=Verdict) if stored else None


def read_rows(store: Store, ids: Sequence[str]) -> dict[str, Row]:
    rows = {}
    for start in range(0, len(ids), _AT_ONCE):
        found = _READ(store, *ids[start : start + _AT_ONCE])
        for stored, beat in zip(found[::2], found[1::2], strict=True):
            row = decode_row(stored)
            row.beat = float(beat) if beat else None
            rows[row.id] = row
    return rows


def read_row(store: Store, dispatch_id: str) -> Row | None:
    return read_rows(store, [dispatch_id]).get(dispatch_id)


def read_field(store: Store, dispatch_id: str, field: str) -> bytes | None:
    """One of the large values beside the row: `message`, `checkpoint` or `slot:NAME`."""
    value: bytes | None = store.redis.hget(store.keys.private("ledger", dispatch_id), field)
    return value
