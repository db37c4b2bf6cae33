"""Every queue of the fleet, and who serves it, with no help from the senders."""

from collections.abc import Callable, Iterable
from functools import cached_property

from roundsman.programs.app import agents_queue
from roundsman.runtimes.broker import Broker
from roundsman.settings import Settings
from roundsman.store.connection import Store, broker_address
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger.rows import read_rows
from roundsman.store.nodes import heartbeats
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor import queues as stored

MOST_QUEUES = 200
"""Of those that no node serves, so many are looked at."""
_MOST_TRANSPORTS = 8
_LEDGER_SAMPLE = 50


def our_broker(settings: Settings) -> str:
    return broker_address(settings.broker_url or settings.redis_url)


def known_queues(store: Store, now: float) -> list[str]:
    """Those most likely to hold work come first."""
    ids, _ = fleet_state.page_of_ids(store, ["queued"], limit=_LEDGER_SAMPLE)
    in_ledger = (row.queue for row in read_rows(store, ids).values() if row.queue)
    named = (queue for node in heartbeats.read_nodes(store).values() for queue in node.named_queues)
    for_agents = agents_queue(store.settings.namespace)
    return list(dict.fromkeys([*in_ledger, *stored.found(store), for_agents, *stored.served(store, now), *named]))


class FleetQueues:
    """It lives for one look. What asks the broker raises `Unreachable`."""

    def __init__(self, store: Store, broker: Callable[[str | None], Broker], now: float) -> None:
        """`broker` gives it as the nodes with some `transport` see it."""
        self._store, self._broker, self.now = store, broker, now
        self.lengths: dict[str, int] = {}
        """Of those that have been asked after."""

    @cached_property
    def nodes(self) -> list[Node]:
        """Of the last day, the latest first."""
        return sorted(heartbeats.read_nodes(self._store).values(), key=lambda node: -node.beat)

    @cached_property
    def ready(self) -> list[Node]:
        """A node reports no slots until it is."""
        return [node for node in self.nodes if node.heard(self.now) and node.slots and not node.draining]

    @cached_property
    def brokers(self) -> list[Broker]:
        """One for each way in which nodes name the broker's keys."""
        ours = our_broker(self._store.settings)
        transports = list(dict.fromkeys(node.transport for node in self.nodes if node.broker == ours))
        return [self._broker(each) for each in transports[:_MOST_TRANSPORTS] or [None]]

    @cached_property
    def last_served(self) -> dict[str, stored.Served]:
        return stored.served(self._store, self.now)

    @cached_property
    def names(self) -> list[str]:
        return known_queues(self._store, self.now)

    @cached_property
    def unserved(self) -> list[str]:
        served = {queue for node in self.ready for queue in node.queues}
        return [queue for queue in self.names if queue not in served]

    def backlog(self, queue: str) -> int:
        if queue not in self.lengths:
            self.lengths[queue] = max(broker.backlog(queue).messages for broker in self.brokers)
        return self.lengths[queue]

    def nodes_of(self, queue: str) -> list[Node]:
        return [node for node in self.ready if queue in node.queues]

    def ask_other_workers(self) -> dict[str, list[str]]:
        """The queues of those that answer remote control and send no heartbeat. It takes a second."""
        answered = {name: queues for broker in self.brokers for name, queues in broker.queues_by_worker().items()}
        heard = {node.name for node in self.nodes if node.heard(self.now)}
        return {name: queues for name, queues in answered.items() if name not in heard}


def scan_for_queues(brokers: Iterable[Broker], most_keys: int) -> tuple[set[str], bool]:
    """The queues that hold tasks, among so many keys of a Redis broker; and whether those were all its keys."""
    scans = [broker.find_queues(0, most_keys) for broker in brokers if broker.is_redis]
    return {queue for _, found in scans for queue in found}, not any(cursor for cursor, _ in scans)
