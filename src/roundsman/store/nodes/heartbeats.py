"""Nodes' heartbeats, and the settings that the reply to one carries."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec

from roundsman.core.events.records import Record
from roundsman.core.rules.requeue_or_fail import RecoveryFacts
from roundsman.core.views.wording import duration
from roundsman.store.connection import Store
from roundsman.store.ledger.claims import Delivery
from roundsman.store.ledger.rows import Row
from roundsman.store.log.streams import most_events
from roundsman.store.scripts import Script

REMEMBERED_FOR = 24 * 3600
PONG_LASTS = 10.0
KEY_OPTIONS = ("global_keyprefix", "priority_steps", "sep", "ack_emulation", "unacked_key", "unacked_index_key")
"""Options of the Redis transport that say where a message is kept."""

_BEAT = Script("nodes/beat", "ledger/base", "ledger/row", "ledger/room")
_DEPART = Script("nodes/depart", "ledger/base", "ledger/row")


class Parents(Record):
    """The attempts on a node that wait in `get()`, having sent tasks."""

    count: int
    tasks: list[str]
    sent_to: list[str]


class Node(Record):
    token: str
    """Different for each start of a worker, whose name may stay the same."""
    name: str
    host: str
    pool: str
    broker: str
    slots: int = 0
    busy: int = 0
    received: int = 0
    idle_for: float = 0.0
    """For how long it has had a free slot and received nothing."""
    other_work: bool = False
    """It has tasks in hand that are not supervised, which `busy` and `received` do not count."""
    blocked_for: float = 0.0
    """For how long its consumer's event loop has stood still, if that is long enough to tell."""
    parents: Parents | None = None
    queues: list[str] = []
    named_queues: list[str] = []
    """Those that its app declares or routes to."""
    transport: str | None = None
    """As in a `Row`."""
    own_strategies: list[str] = []
    """Tasks that it leaves unsupervised, since they take their messages in a way of their own."""
    unreported_libraries: list[str] = []
    """Agent libraries that its app had imported as it started, if none of its tasks had `frameworks`."""
    pace: float = 0.0
    """Seconds between its heartbeats."""
    beat: float = 0.0
    frozen: bool = False
    terminating: bool = False
    """It is in a cold shutdown, in which Celery itself ends the tasks."""
    draining: bool = False
    gone: bool = False
    format: int = 1
    """The latest stored format that it can read."""

    def heard(self, now: float) -> bool:
        """Whether it has kept up its heartbeat. For choosing among nodes: no verdict rests on this."""
        return not self.gone and now - self.beat < 3 * self.pace + 1

    def is_cut_off(self, pong_at: float | None, now: float) -> bool:
        """It sends no heartbeat, but answers through the broker."""
        return not self.gone and not self.heard(now) and now - (pong_at or 0.0) < PONG_LASTS

    def serves(self, queue: str | None, now: float) -> bool:
        return self.heard(now) and not self.draining and queue in self.queues


class Beat(NamedTuple):
    now: float
    orders: list[str]
    """For each attempt: nothing, `kill`, `stop`, `register`, `over`, or `look` with the row's revision."""
    answers: list[str]
    pins: list[str]
    rulebook: bytes
    most_events: int
    """In each shard, by the supervisor's settings; zero if none has said."""


def beat(store: Store, node: Node, attempts: Sequence[tuple[Delivery, bool]]) -> Beat:
    """`attempts` pairs each delivery with whether its process is alive."""
    listed = [
        {"id": each.id, "token": each.token, "attempt": each.attempt, "leg": each.leg, "alive": alive}
        | ({"use": each.use} if each.use else {})
        for each, alive in attempts
    ]
    now, *lists, rulebook, most = _BEAT(store, msgspec.json.encode(node), msgspec.json.encode(listed), REMEMBERED_FOR)
    orders, answers, pins = ([item.decode() for item in items] for items in lists)
    return Beat(float(now), orders, answers, pins, rulebook, int(most))


def depart(store: Store, node: Node, *, orderly: bool) -> None:
    _DEPART(store, msgspec.json.encode(node), int(orderly), REMEMBERED_FOR)


def read_nodes(store: Store, tokens: Iterable[str] | None = None) -> dict[str, Node]:
    """With no `tokens`, every node that was heard within the last day."""
    if tokens is None:
        tokens = [token.decode() for token in store.redis.zrange(store.keys.private("nodes"), 0, -1)]
    keys = [store.keys.private("node", token) for token in set(tokens)]
    nodes = [msgspec.json.decode(stored, type=Node) for stored in (store.redis.mget(keys) if keys else ()) if stored]
    return {node.token: node for node in nodes}


def no_node_running(store: Store, now: float) -> str | None:
    """A sentence for a person, if the fleet has had nodes within the last day and none is heard now."""
    nodes = read_nodes(store).values()
    if not nodes or any(node.heard(now) for node in nodes):
        return None
    last = max(nodes, key=lambda node: node.beat)
    how = "was shut down" if last.draining else "died" if last.gone else "fell silent"
    return f"No node is running, so no task will start. The last, {last.name}, {how} {duration(now - last.beat)} ago."


def facts_after_loss(row: Row, owner: Node | None, now: float) -> RecoveryFacts:
    """A shutdown is nobody's fault. The death of a whole node may be that of any task on it."""
    shut_down = owner is not None and owner.draining and (owner.gone or not row.gone)
    return msgspec.structs.replace(row.recovery_facts(free=shut_down), node_lost=owner is None or not owner.heard(now))


def tokens_heard_since(store: Store, moment: float) -> list[str]:
    return [token.decode() for token in store.redis.zrangebyscore(store.keys.private("nodes"), moment, "+inf")]


def note_pongs(store: Store, tokens: Collection[str]) -> None:
    """These nodes send no heartbeat, but have just answered through the broker."""
    key, now = store.keys.private("pongs"), store.now()
    pipe = store.redis.pipeline().zadd(key, dict.fromkeys(tokens, now))
    pipe.zremrangebyscore(key, "-inf", now - REMEMBERED_FOR).expire(key, REMEMBERED_FOR).execute()


def read_pongs(store: Store) -> dict[str, float]:
    """By token: when it last did."""
    return {token.decode(): at for token, at in store.redis.zrange(store.keys.private("pongs"), 0, -1, withscores=True)}


def unanswered_ids(store: Store) -> list[str]:
    """Dispatches that have ended, and whose waiters a node has yet to tell."""
    tasks = (task.decode() for task in store.redis.smembers(store.keys.private("answers")))
    return [each.decode() for task in tasks for each in store.redis.zrange(store.keys.private("answers", task), 0, -1)]


def publish_settings(store: Store) -> bool:
    """Nodes go by the supervisor's policies and retention as well as their own. Whether the policies have changed."""
    settings, rulebook = store.settings, msgspec.json.encode(store.settings.rulebook)
    shared = {
        "rulebook": rulebook,
        "most_events": b"%d" % most_events(settings),
        "keep": b"%d" % settings.retention.ended,
    }
    keys = [store.keys.private(name) for name in shared]
    stored = store.redis.mget(keys)
    for key, old, new in zip(keys, stored, shared.values(), strict=True):
        if old != new:
            store.redis.set(key, new, ex=30 * REMEMBERED_FOR)
    return bool(stored[0] != rulebook)


def read_rulebook(store: Store) -> bytes:
    return store.redis.get(store.keys.private("rulebook")) or b""
