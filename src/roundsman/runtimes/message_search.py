"""What has become of a message whose start the ledger has not heard of.

Not having heard is no proof: a node that cannot reach the ledger starts tasks all the same, a worker without `install`
never tells it, and Redis may have forgotten. The proof is the broker's, since Celery acknowledges a task as it starts.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

from roundsman.errors import Unreachable
from roundsman.runtimes.base import MessageState
from roundsman.runtimes.broker import REPLY_WAIT, Broker
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import Row
from roundsman.store.nodes import heartbeats, pins, wakeups
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import open_alarms

IDLE_AFTER = 1.0
"""A node with a free slot that has received nothing for this long would have taken what was in its queue."""
_CLOCK_GRAIN = 0.001


class Search:
    """For rows that share a broker. It lives for one look at them."""

    def __init__(self, store: Store, broker: Broker, rows: Sequence[Row]) -> None:
        self._store, self._broker, self._rows, self._now = store, broker, rows, store.now()
        self._backlog: Callable[[str], tuple[int, int]] = cache(broker.backlog)

    def state_of(self, row: Row) -> MessageState:
        if row.phase != "queued":
            return self._of_lost_attempt(row)
        holder = self._nodes.get(row.node or "")
        if row.use is None or (row.tag and not self._broker.records_deliveries):
            # There is nothing to look for it by. Release 1 took such work for unstarted, and may have promised that.
            return "unstarted" if row.use is None or (holder and holder.heard(self._now)) else "unknown"
        if holder and self._is_cut_off(holder):
            return "waiting"
        if holder and holder.heard(self._now) and (message_state := self._by_its_holder(row)):
            return message_state
        # Behind some exchanges a node cannot tell which of its queues a message came from.
        queue = row.queue or max(holder.queues if holder else (), key=self._backlog, default=None)
        if queue is None:
            return "waiting"
        return self._on_redis(row, queue, row.tag) if row.tag else self._on_amqp(row, queue)

    def state_of_overdue(self, row: Row) -> MessageState:
        """Its `queue_timeout` is up, so it matters only whether some worker may have started it unheard."""
        if row.node in self._holders_caught_up:
            return "overdue"
        queue = row.queue and self._queue_it_was_sent_to(row, row.queue)
        queued = self._broker.has_queued(queue, row.tag) if queue and row.tag else None
        if queued:
            return "overdue"
        able = [node for node in self._nodes.values() if row.queue is None or row.queue in node.queues]
        if any(
            self._is_cut_off(node) or (node.heard(self._now) and node.token not in self._caught_up) for node in able
        ):
            return "waiting"
        bare = [self._queues_by_worker[name] for name in self._unsupervised_workers]
        if any(row.queue in (None, *each) for each in bare) or self._runs(row):
            return "elsewhere"
        # A worker without `install` may not answer: a solo pool does not during a task, nor does one that has ended.
        messages, consumers = self._backlog(queue) if queue else (0, 0)
        if queue and not able and (queued is False or not messages or consumers):
            return "elsewhere"
        return "waiting" if consumers > sum(node.heard(self._now) for node in able) else "overdue"

    def _runs(self, row: Row) -> bool:
        """A node may be running it unsupervised."""
        return any(reply.get(row.celery_id, [None])[0] == "active" for reply in self._everyones_replies.values())

    def _of_lost_attempt(self, row: Row) -> MessageState:
        """AMQP redelivers a dead node's late-ack task at once, and a worker without `install` would run it."""
        owner = self._nodes.get(row.node or "")
        redelivered = row.late and not row.tag and not row.sole_copy and row.phase == "running"
        redelivered = redelivered and not (owner and owner.heard(self._now))
        return "elsewhere" if redelivered and row.queue and self._has_unsupervised_workers(row.queue) else "unknown"

    def _by_its_holder(self, row: Row) -> MessageState | None:
        if row.node not in self._holders_caught_up:
            return "waiting"
        reply = self._holders_replies.get(row.node_name or "")
        if reply is None:
            # It reaches the ledger, so the ledger would have heard of a start. On Redis the broker can confirm that.
            return None if row.tag else "unstarted"
        state = reply.get(row.celery_id, [None])[0]
        # Before Celery 5.7 a worker does not list a task that waits for its eta or its rate limit.
        unlisted = row.not_before and row.not_before > self._now
        return "waiting" if state == "active" else "unstarted" if state or unlisted else None

    def _on_redis(self, row: Row, queue: str, tag: str) -> MessageState:
        taken_at = self._broker.taken_at(tag)
        if taken_at is not None and row.node and taken_at <= (row.taken or 0.0) + _CLOCK_GRAIN:
            if row.node_name not in self._holders_replies:
                return self._unless_late(row)
            # Its living holder no longer has it. It ran it, and Redis has gone back to before that; or it dropped it on
            # reconnecting, and the broker will deliver it again.
            return "unknown" if self._data_was_lost else "waiting"
        if taken_at is not None:
            if self._has_unsupervised_workers(queue):
                return "elsewhere"
            # Some node took it and never told the ledger. If that node lives, it may yet start it.
            return "waiting" if self._is_cut_off_node_on(queue) else self._unless_late(row)
        queued = self._broker.has_queued(self._queue_it_was_sent_to(row, queue), tag)
        if queued is not False:
            return "unstarted" if queued and self._host_is_gone(row) else "waiting"
        lost_by_broker = not row.sent_by_us or not self._broker.remembers_sending(self._store.settings.namespace, tag)
        return self._of_missing(row, queue, lost_by_broker=lost_by_broker)

    def _on_amqp(self, row: Row, queue: str) -> MessageState:
        """The broker puts back what a dead node had not acknowledged, but cannot be searched."""
        if self._host_is_gone(row):
            return "unstarted"
        able = [node for node in self._nodes.values() if node.serves(queue, self._now)]
        messages, consumers = self._backlog(self._queue_it_was_sent_to(row, queue))
        if consumers > len(able) and self._has_unsupervised_workers(queue):
            return "elsewhere"
        waits_for_eta = (row.not_before or 0.0) > self._now
        if messages or waits_for_eta or consumers > len(able) or not any(node.idle_for >= IDLE_AFTER for node in able):
            return "waiting"
        # A solo pool reads nothing during a task, so the broker may have given it the message unknown to the ledger.
        if any(node.idle_for < IDLE_AFTER and queue not in self._queues_by_worker.get(node.name, ()) for node in able):
            return "waiting"
        # So it may to a node that has stopped consuming. No later attempt starts there without the ledger's word.
        stalled = row.attempt > 1 and not row.node and any(node.blocked_for for node in able)
        if stalled and not self._data_was_lost:
            return "unstarted"
        return self._of_missing(row, queue, lost_by_broker=not row.sent_by_us)

    def _of_missing(self, row: Row, queue: str, *, lost_by_broker: bool) -> MessageState:
        if self._has_unsupervised_workers(queue):
            return "elsewhere"
        if self._is_cut_off_node_on(queue):
            return "waiting"
        died_since = any(queue in node.queues and self._died_after(node, row.entered) for node in self._nodes.values())
        return "unknown" if row.node or died_since or lost_by_broker else "removed"

    def _died_after(self, node: Node, moment: float) -> bool:
        """Such a node may have taken the message and never said so. One that was shut down has said all."""
        if node.gone:
            return node.beat >= moment and not node.draining
        return not node.heard(self._now) and node.beat + node.pace >= moment

    def _unless_late(self, row: Row) -> MessageState:
        """A late-ack task stays unacknowledged as it runs, so only a node that still reaches the ledger can vouch."""
        holder = self._nodes.get(row.node or "")
        vouched = holder is not None and (holder.gone or holder.heard(self._now))
        # A later attempt never starts without the ledger's word.
        vouched = vouched or (row.attempt > 1 and not self._data_was_lost)
        return "unstarted" if vouched or not row.late else "unknown"

    def _queue_it_was_sent_to(self, row: Row, queue: str) -> str:
        pinned = row.pin and pins.pinned_queue(self._store.settings.namespace, row.pin, queue)
        return pinned if pinned and self._backlog(pinned)[0] else queue

    def _host_is_gone(self, row: Row) -> bool:
        """It waits in the queue of a host on which no node runs."""
        if not row.pin or not row.queue or self._queue_it_was_sent_to(row, row.queue) == row.queue:
            return False
        return not any(node.host == row.pin and node.serves(row.queue, self._now) for node in self._nodes.values())

    def _has_unsupervised_workers(self, queue: str) -> bool:
        """Whether a worker without `install` serves the queue."""
        return any(queue in self._queues_by_worker[name] for name in self._unsupervised_workers)

    def _is_cut_off_node_on(self, queue: str) -> bool:
        return any(queue in node.queues and self._is_cut_off(node) for node in self._nodes.values())

    def _is_cut_off(self, node: Node) -> bool:
        return node.is_cut_off(self._pongs.get(node.token), self._now)

    @cached_property
    def _data_was_lost(self) -> bool:
        return any(alarm.code == "data_lost" for alarm in open_alarms(self._store))

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return heartbeats.read_nodes(self._store)

    @cached_property
    def _queues_by_worker(self) -> dict[str, list[str]]:
        return self._broker.queues_by_worker()

    @cached_property
    def _unsupervised_workers(self) -> set[str]:
        answered = set(self._queues_by_worker)
        # Read again, since a node may have started while the workers were being asked.
        known = [*self._nodes.values(), *heartbeats.read_nodes(self._store).values()]
        others = answered - {node.name for node in known if node.heard(self._now)}
        # One with a silent node's name is that node, or was started in its place without `install`.
        doubtful = others & {node.name for node in known if not node.gone}
        replies = self._broker.ask("roundsman_ping", doubtful) if doubtful else {}
        if silent := sorted(doubtful - replies.keys()):
            # One without `install` replies with an error. This one has just died or frozen, and may well be a node.
            raise Unreachable(f"the worker {silent[0]} has stopped answering")
        return others - {name for name, reply in replies.items() if reply.get("token")}

    @cached_property
    def _pongs(self) -> dict[str, float]:
        return heartbeats.read_pongs(self._store)

    @cached_property
    def _held(self) -> list[Row]:
        """Those that a living node has, by the ledger."""
        heard = {token for token, node in self._nodes.items() if node.heard(self._now)}
        return [row for row in self._rows if row.phase == "queued" and row.node in heard]

    @cached_property
    def _holders_caught_up(self) -> set[str]:
        """A node that was out of reach may have endings to hand in. Each changes its row, which stops the job."""
        return wakeups.call(self._store, {row.node or "" for row in self._held}, wait=REPLY_WAIT)

    @cached_property
    def _caught_up(self) -> set[str]:
        """The same, of all the nodes that serve these rows' queues."""
        queues = {row.queue for row in self._rows}
        heard = [node for node in self._nodes.values() if node.heard(self._now)]
        able = {node.token for node in heard if None in queues or queues.intersection(node.queues)}
        return wakeups.call(self._store, able, wait=REPLY_WAIT)

    @cached_property
    def _everyones_replies(self) -> dict[str, dict[str, list[object]]]:
        return self._broker.ask("query_task", None, ids=[row.celery_id for row in self._rows])

    @cached_property
    def _holders_replies(self) -> dict[str, dict[str, list[object]]]:
        names, ids = {row.node_name or "" for row in self._held}, [row.celery_id for row in self._held]
        return self._broker.ask("query_task", names, ids=ids) if ids else {}
