"""Attempts that are Celery tasks. They are probed through the heartbeats of their node's sidecar, and steered by it."""

import logging
import math
from collections.abc import Callable, Container, Sequence
from functools import cache, partial
from typing import Any

from roundsman.core.events.records import Probe, Verdict
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.requeue_or_fail import MOST_FREE_REQUEUES
from roundsman.core.times import NEVER
from roundsman.errors import Unreachable
from roundsman.node import resending
from roundsman.runtimes.base import MessageState, Postponed, ProbeResult, Runtime, Subject
from roundsman.runtimes.broker import Broker, queue_length
from roundsman.runtimes.message_search import IDLE_AFTER, Search
from roundsman.store.connection import Store
from roundsman.store.keys import SHARDS
from roundsman.store.ledger.rows import Row, read_field
from roundsman.store.nodes import heartbeats, pins, wakeups
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.alarms import open_alarms

SLOWEST_PROBE = 600.0
STALLED_NODE = ("not_consuming", "node_blocked")
"""The codes of the alarms about a node that takes no work."""
_TICKS = 8
"""In each period between two probes."""
_MOST_TO_WAKE = 20

log = logging.getLogger(__name__)


class CeleryRuntime(Runtime):
    has_waiters = True

    def __init__(self, store: Store, app: Any) -> None:
        super().__init__(store, app)
        self.broker: Callable[[str | None], Broker] = cache(partial(Broker, app))
        """By a node's or a row's `transport`."""

    def probe(self, subjects: Sequence[Subject], now: float) -> list[ProbeResult]:
        owners = heartbeats.read_nodes(self.store, {subject.row.node for subject in subjects if subject.row.node})
        fleet = cache(lambda: list(heartbeats.read_nodes(self.store).values()))
        backlog, pongs = cache(self._backlog), cache(partial(heartbeats.read_pongs, self.store))
        blamed = cache(lambda: {each.subject for each in open_alarms(self.store) if each.code in STALLED_NODE})
        stalled = cache(lambda: [node for node in fleet() if node.blocked_for and node.name in blamed()])
        results = []
        for row, policy in subjects:
            holder = owners.get(row.node or "")
            result = _sight(row, policy, holder, pongs, now)
            found, waited = result.probe, now - max(row.entered, row.not_before or 0.0)
            if (
                row.phase == "queued"
                and row.waits_since
                and (timeout := row.queue_timeout or policy.queue_timeout) < NEVER
            ):
                found.waits_since, found.queue_timeout = row.waits_since, timeout
                found.stall_reason = found.stall_reason or _why_it_waits(row, fleet(), now)
            if holder and holder.blocked_for and row.phase == "running":
                found.time_limit = row.time_limit
            if row.phase == "queued" and found.status == "not_started" and waited >= 0:
                passed_over = partial(_passed_over, row, fleet, partial(backlog, row.transport), now)
                # A holder whose heartbeat is late may be starting it unheard. That is for `heartbeat_timeout` to judge.
                if waited >= policy.start_timeout and (
                    not holder or holder.heard(now) or policy.heartbeat_timeout == NEVER
                ):
                    found.passed_over = passed_over()
                elif (
                    policy.start_timeout < NEVER
                    and (why := _why_stranded(row, holder, stalled, waited >= policy.heartbeat_timeout))
                    and passed_over()
                ):
                    found.status, found.evidence = "gone", why
            results.append(result)
        return results

    def find(self, rows: Sequence[Row], overdue: Container[str] = ()) -> dict[str, MessageState]:
        states: dict[str, MessageState] = {}
        for transport in {row.transport for row in rows}:
            there = [row for row in rows if row.transport == transport]
            search = Search(self.store, self.broker(transport), there)
            try:
                for row in there:
                    states[row.id] = search.state_of_overdue(row) if row.id in overdue else search.state_of(row)
            except Unreachable as error:
                log.warning("%d dispatches are left as they are for now: %s", len(there), error)
                states |= {row.id: "waiting" for row in there}
        return states

    def catch_up(self, rows: Sequence[Row]) -> set[str]:
        answered = wakeups.call(self.store, {row.node for row in rows if row.node}, wait=1.0)
        return {row.id for row in rows if row.node in answered or not row.node}

    def cannot_compact(self, row: Row) -> str | None:
        return None if row.compactable else "the task has not offered to compact, by run.on_compact or otherwise"

    def compact(self, row: Row, verdict: Verdict) -> None:
        self.notify(row)

    def notify(self, row: Row) -> None:
        wakeups.call(self.store, [row.node] if row.node else [])

    def stop(self, row: Row) -> None:
        token = row.previous and row.previous.node
        node = heartbeats.read_nodes(self.store, [token]).get(token) if token else None
        if token and not (node and node.gone):
            # A silent node may be only frozen, with a sidecar that answers at once; or dead, and not worth the wait.
            beating = node is not None and self.store.now() - node.beat < 2 * node.pace + 0.2
            wakeups.call(self.store, [token], wait=wakeups.STOP_WAIT if beating else 0.1, stopping=row.id)

    def wake_answerers(self, row: Row) -> bool:
        """Whether there is any node that might tell the waiters."""
        now = self.store.now()
        heard = [node for node in heartbeats.read_nodes(self.store).values() if node.heard(now)]
        heard.sort(key=lambda node: not node.serves(row.queue, now))
        wakeups.call(self.store, [node.token for node in heard[:_MOST_TO_WAKE]])
        return bool(heard)

    def restart(self, row: Row, policy: Policy) -> str:
        kept = read_field(self.store, row.id, "message")
        if not kept:
            raise Postponed("its message was not kept, so it cannot be sent again; fail it", 600.0, "cannot_send")
        app, namespace = self.broker(row.transport).app, self.store.settings.namespace
        return resending.send(app, namespace, row, kept, self._queue_for(row, policy))

    def discard_stale_copy(self, row: Row) -> None:
        """It would be refused when it came back, but only by a worker that has `install`."""
        if row.stale_tag and not row.forgotten:
            try:
                self.broker(row.transport).discard(row.stale_tag, row.queue if row.waits_since and row.ended else None)
            except Unreachable as error:
                log.warning("%s: its old message stays in the broker: %s", row.id, error)

    def _backlog(self, transport: str | None, queue: str) -> int | None:
        return queue_length(self.broker(transport).app, queue)

    def _queue_for(self, row: Row, policy: Policy) -> str | None:
        if not row.pin or not row.queue:
            return row.queue
        now, pinned = self.store.now(), pins.pinned_queue(self.store.settings.namespace, row.pin, row.queue)
        there = [node for node in heartbeats.read_nodes(self.store).values() if node.host == row.pin]
        pins.pin(self.store, row.pin, row.queue)
        if any(node.serves(pinned, now) for node in there):
            return pinned
        if able := [node.token for node in there if node.serves(row.queue, now)]:
            wakeups.call(self.store, able)
            raise Postponed(f"it waits for {row.pin} to take up its own queue", 0.25)
        if policy.relocate:
            return row.queue
        raise Postponed(
            f"its conversation and workspace are on {row.pin}, where no node is running; start one there, "
            "or set relocate = true to let it start afresh elsewhere",
            2.0,
            "host_gone",
        )


def _sight(
    row: Row, policy: Policy, node: Node | None, pongs: Callable[[], dict[str, float]], now: float
) -> ProbeResult:
    probe = Probe(probed_at=now, status="not_started", handle=row.node_name)
    period = min(policy.heartbeat_timeout, SLOWEST_PROBE)
    if row.phase == "queued":
        period = min(period, max(policy.start_timeout / 4, 0.25))
    if row.node is None:
        return ProbeResult(probe, now + (period if row.sent_by_us else max(period, 60.0)))

    running = row.phase != "queued"
    heard = max((row.beat if running else node and node.beat) or 0.0, row.entered)
    if node and now - node.beat > node.pace:
        heard = max(heard, pongs().get(node.token, 0.0))
    probe.heartbeat_at = heard
    # A node that has yet to learn of a shorter timeout is not held to it.
    overdue = heard + max(policy.heartbeat_timeout, 2 * node.pace if node else 0.0)
    if row.gone or (node and node.gone and (not running or now - node.beat > 1)):
        probe.status, probe.evidence = "gone", row.gone or f"its node {row.node_name} ended"
    elif now >= overdue:
        probe.status, probe.stall_reason, probe.silent = "unknown", "stale_heartbeat", True
    elif running:
        probe.status = "progress"
    if probe.status in ("gone", "unknown"):
        return ProbeResult(probe, now + period)
    tick = period / _TICKS
    # A probe may wait its turn behind others, so it falls due a little before it is needed.
    next_at = _last_tick(min(overdue, now + period) - tick / _TICKS, tick, row.shard)
    if next_at > now:
        return ProbeResult(probe, next_at)
    # The deadline goes to a check, so that the verdict waits for no batch of probes.
    return ProbeResult(probe, overdue + tick, check_at=overdue)


def _last_tick(before: float, tick: float, shard: int) -> float:
    """Probes on one tick share a job. Each shard has ticks of its own, or a large fleet's would all come at once."""
    phase = shard / SHARDS
    return (math.floor(before / tick - phase) + phase) * tick


def _why_it_waits(row: Row, fleet: list[Node], now: float) -> str | None:
    if row.node:
        return f"{row.node_name} held it, {'under a rate limit' if row.throttled else 'with no slot for it'}"
    unserved = row.queue and not any(node.serves(row.queue, now) for node in fleet)
    return f"no node consumes the queue {row.queue}" if unserved else "no node received it"


def _why_stranded(row: Row, holder: Node | None, stalled: Callable[[], list[Node]], has_waited: bool) -> str | None:
    """Why the node that has its message will not start it, however long it waits."""
    if holder and holder.blocked_for and any(node.token == holder.token for node in stalled()):
        return f"its node {holder.name} has stopped consuming"
    # The same node may take each resend too, and they must not add up to a failure.
    if not has_waited or row.free_requeues >= MOST_FREE_REQUEUES // 2:
        return None
    if holder and holder.parents and holder.parents.count >= holder.slots and row.queue in holder.parents.sent_to:
        return f"every slot of its node {holder.name} waits in get() for tasks of its queue"
    if not row.node and row.sent_by_us and not row.tag:
        # AMQP pushes messages to a consumer that has stopped reading them.
        name = next((node.name for node in stalled() if not node.gone and row.queue in node.queues), None)
        return name and f"the broker may have given it to {name}, which has stopped consuming"
    return None


def _passed_over(row: Row, fleet: Callable[[], list[Node]], backlog: Callable[[str], int | None], now: float) -> bool:
    """Waiting behind busy slots is only a long queue. It is stuck if a node could have started it, and has not."""
    able = [node for node in fleet() if node.serves(row.queue, now) and row.pin in (None, node.host)]
    idle = any(node.idle_for >= IDLE_AFTER and not node.blocked_for for node in able)
    if row.node:
        return idle and not row.throttled and not row.apart
    if row.sent_by_us and row.queue:
        return (idle and backlog(row.queue) == 0) or (row.pin is not None and not able)
    return False
