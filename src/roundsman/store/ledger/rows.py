"""What the ledger holds for a dispatch, and how it is read. `claims` and `recoveries` change it."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import field

from roundsman.core.events.records import Action, Record, Recovery, Verdict
from roundsman.core.rules.policy import Declared
from roundsman.core.rules.requeue_or_fail import RecoveryFacts
from roundsman.core.rules.seen import Seen
from roundsman.store.connection import Store
from roundsman.store.keys import shard_of
from roundsman.store.ledger.phases import Phase
from roundsman.store.scripts import Script


class Previous(Record):
    """A fenced attempt that may still be running."""

    attempt: int
    node: str | None = None


class Stop(Record):
    """Why a running attempt was fenced, for its node to tell."""

    attempt: int
    why: str
    recovery: Recovery


class Failure(Record):
    message: str
    reason: str | None = None


class _Always(Record, kw_only=True):
    """What the dispatch is, and where it stands. The classes that follow add the fields of one phase each.

    They inherit from one another only because a row is stored flat.
    """

    id: str
    shard: int
    runtime: str
    task: str
    keep: float
    """For how long the row outlives the dispatch."""
    remember: float | None = None
    """The same, if it completes at its first try: for as long as the broker could deliver it again."""
    task_id: str | None = None
    """Celery's, if that is not `id`, since another use of it was live when this one came."""
    use: str | None = None
    """See `MessageIdentity`. None in a row that release 1 opened."""
    reused: bool = False
    """An earlier use of its id had this row."""
    shared: bool = False
    """Another use of its task id has been live beside it."""
    ambiguous: bool = False
    """Two AMQP messages with its id looked the same, so a redelivery of either is not taken for a copy."""
    opened: float | None = None
    first_seen: float | None = None
    """As `opened`, but by the clock of the node that first received it."""
    attempt: int = 1
    leg: int = 0
    """How often the task has retried or replaced itself."""
    phase: Phase = "running"
    entered: float = 0.0
    revision: int = 0
    """Rises with every change. A job's order stands only if nothing has changed since the job looked."""
    policy: str | None = None
    observed: bool = False
    note: str | None = None
    """The last reason given for doing nothing, so that it is given once."""


class _Sending(_Always, kw_only=True):
    """Set by a requeue, for the attempt that it opens."""

    requeues: int = 0
    """Charged since the last new progress."""
    free_requeues: int = 0
    streak: int = 0
    """Of both kinds, those that had started; backoff grows by it."""
    node_losses: int = 0
    """Of the charged ones, those for which its whole node died."""
    apart: bool = False
    keeps_expiry: bool = False
    not_before: float | None = None
    suspended: bool = field(default=False, name="held")
    account: str | None = None
    """It is suspended until this account's usage limit resets."""
    job: str | None = None
    """The last trigger that acted, so that a second delivery of it does not."""
    previous: Previous | None = None
    last_stop: Stop | None = None
    last_verdict: str | None = None
    stale_tag: str | None = None
    """The tag of a superseded attempt's message, which the broker may still hold."""
    revived: bool = False
    """It had ended, and its waiters may have been told."""


class _Queued(_Sending, kw_only=True):
    """Set as its message is sent, and as a node receives it."""

    sent_by_us: bool = False
    """The message in the broker is our own, and no node has received it yet."""
    queue: str | None = None
    host: str | None = None
    node: str | None = None
    node_name: str | None = None
    received_by: str | None = field(default=None, name="holder")
    """The token of the latest delivery."""
    returned_by: str | None = field(default=None, name="spent_ticket")
    """The token of the last delivery that left without ending it."""
    transport: str | None = None
    """The options, as JSON, by which its node names the broker's keys."""
    tag: str | None = None
    """The delivery tag of its message, where the broker is Redis. Before any node has had a recorded message, the id of
    its send record, by which it can be found as well."""
    eta: float | None = None
    waits_since: float | None = None
    """From when `queue_timeout` counts. A first message has this only once its send record is overdue."""
    queue_timeout: float | None = None
    """Its sender's, from that record. It holds for later attempts too."""
    by_sender: bool = False
    """No node has described it yet, and its sender may not know the task's options."""
    time_limit: float | None = None
    """Celery's hard limit, where the pool can enforce it only while the task yields."""
    taken: float | None = None
    """When `node` took that message, by its own clock."""
    late: bool = False
    """The task asks Celery to run it again if its worker is lost."""
    throttled: bool = False
    nesting: int | None = None
    """Celery's count of the replacements that led to it."""


class _Running(_Queued, kw_only=True):
    """Set by the claim, by what the attempt reports, and by a verdict on it."""

    claimed_by: str | None = field(default=None, name="ticket")
    """The token of the delivery that runs it."""
    pid: int | None = None
    """Of the process that claimed it."""
    target: str | None = None
    """The runtime's own JSON: where a watched worker is."""
    beat: float | None = None
    gone: str | None = None
    """How its process died."""
    excused: bool = False
    """Celery itself ended that process, to hand the task back."""
    sole_copy: bool = False
    """The broker's copy has been dropped, so only the ledger's can bring the task back."""
    pin: str | None = None
    """The host that later attempts must run on."""
    checkpointed: bool = False
    compactable: bool = False
    agent_compacts: bool = False
    """It is an adapter that has offered to compact, which is no sign that the task reports."""
    progress: int = 0
    first_mark: str | None = None
    last_mark: str | None = None
    marks: int = 0
    furthest: int = 0
    started_over: bool = False
    """By these five, `progress.lua` tells new progress from progress that an earlier attempt had made."""
    action: Action | None = None
    """Owed on `verdict`."""
    verdict: str | None = None
    compaction: str | None = None
    """The verdict that the attempt has been asked to compact on."""
    asked_to_compact_at: float = 0.0


class _Handed(_Running, kw_only=True):
    """Set just before the task sends its own retry or replacement."""

    handing: bool = False
    replacing: bool = False
    """It has called `replace`, and the message that bears its id has yet to come."""


class _Ended(_Handed, kw_only=True):
    """Set in `finishing`, `answering` and `settled`."""

    state: str | None = None
    failure: Failure | None = None
    fenced: bool = False
    """It was ended from outside, so no attempt may store or publish for it."""
    answerer: str | None = None
    """The token of the node that is telling its waiters."""
    forgotten: bool = False
    """It ended only because nothing more was heard of it, so its message still runs if it comes."""
    settled_at: float | None = None
    shed: Literal["message", "record"] | None = None
    """What has been given up: its message, or its place in fleet state as well."""
    done: str | None = None
    """Never stored: the digest of its mark, on what a script makes of `done:ID`."""
    spent: bool = False
    """Never stored: a script sets it on what is left of an earlier use of the id."""


class Row(_Ended, kw_only=True):
    """Every field that a script reads or writes."""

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

    def recovery_facts(self, *, free: bool = False) -> RecoveryFacts:
        """By the ledger alone, which takes work for unstarted until it hears otherwise."""
        return RecoveryFacts(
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
    def seen(self) -> Seen:
        """As fleet state will have it."""
        state = self.state if self.ended else "suspended" if self.suspended else None
        return Seen(self.attempt, state or "live", max(self.opened or 0.0, self.asked_to_compact_at))

    @property
    def ended(self) -> bool:
        return self.phase in ("answering", "settled")


_AT_ONCE = 500
_READ = Script("ledger/read_rows", "ledger/base", "ledger/row")

decode_row = msgspec.json.Decoder(Row, strict=False).decode


def read_verdict(stored: str | bytes | None) -> Verdict | None:
    return msgspec.json.decode(stored, type=Verdict) if stored else None


def read_rows(store: Store, ids: Sequence[str]) -> dict[str, Row]:
    rows = {}
    for start in range(0, len(ids), _AT_ONCE):
        found = _READ(store, *ids[start : start + _AT_ONCE])
        for stored, beat in zip(found[::2], found[1::2], strict=True):
            row = decode_row(stored) if stored else _completed(beat.decode())
            row.beat = float(beat) if stored and beat else None
            rows[row.id] = row
    return rows


def _completed(dispatch_id: str) -> Row:
    shard = shard_of(dispatch_id)
    return Row(id=dispatch_id, shard=shard, runtime="celery", task="", keep=0.0, phase="settled", state="completed")


def read_row(store: Store, dispatch_id: str) -> Row | None:
    return read_rows(store, [dispatch_id]).get(dispatch_id)


def read_field(store: Store, dispatch_id: str, name: str) -> bytes | None:
    """One of the large values beside the row: `message`, `checkpoint` or `slot:NAME`."""
    value: bytes | None = store.redis.hget(store.keys.private("ledger", dispatch_id), name)
    return value
