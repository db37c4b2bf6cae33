"""Looks for task ids in the broker and on the workers. The search is bounded, and says where it could not look."""

from collections.abc import Iterable
from typing import NamedTuple

from roundsman.core.views.wording import counted, some_of
from roundsman.node.messages import time_until
from roundsman.runtimes.broker import Broker
from roundsman.runtimes.queues import MOST_QUEUES, FleetQueues, scan_for_queues
from roundsman.runtimes.redis_lists import Budget, Envelope, TooLong, envelope_of

_KEYS_FOR_EACH_MESSAGE = 2
"""A search may scan so many keys for queues, for each message that it may read."""


class Location(NamedTuple):
    """With no `ahead`, a worker has taken the message."""

    task: str | None
    queue: str | None = None
    ahead: int | None = None
    worker: str | None = None
    running: bool = False
    eta: float | None = None
    scheduled: bool = False
    """Its worker holds it for an `eta`, which only the message tells."""


class Located(NamedTuple):
    found: dict[str, Location]
    unread: list[str]
    """Messages that were not looked at, in words."""
    unlisted: list[str]
    """The same, of queues that may exist."""


def locate(
    queues: FleetQueues, ids: set[str], budget: Budget, *, first: str | None = None, all_or_none: bool = False
) -> Located:
    """In the order in which a message travels, so that one on the move is not missed. Raises `Unreachable`.

    `first` is the queue most likely to hold them. With `all_or_none`, none is read unless all can be.
    """
    search = _Search(queues, ids, budget)
    waiting = search.queues_with_messages(first)
    if not queues.brokers[0].is_redis:
        search.skip(waiting, "only a Redis broker can be searched")
    elif all_or_none and sum(map(queues.backlog, waiting)) > budget.messages:
        search.skip(waiting, "too long to read")
    else:
        search.read(waiting)
    for broker in queues.brokers:
        search.ask_workers(broker)
    return search.result


class _Search:
    def __init__(self, queues: FleetQueues, ids: set[str], budget: Budget) -> None:
        self._queues, self._ids, self._budget = queues, ids, budget
        self.result = Located({}, [], [])

    @property
    def _unfound(self) -> set[str]:
        return self._ids - self.result.found.keys()

    def queues_with_messages(self, first: str | None) -> list[str]:
        """The shortest first, so that one long queue does not use up the budget."""
        queues, most_keys = self._queues, _KEYS_FOR_EACH_MESSAGE * self._budget.messages
        scanned, scanned_all = scan_for_queues(queues.brokers, most_keys)
        if not queues.brokers[0].is_redis:
            self.result.unlisted.append("queues that no node's app names: AMQP cannot list them")
        elif not scanned_all:
            self.result.unlisted.append(
                f"new queues that the supervisor has yet to find: the broker has over {most_keys:,} keys"
            )
        if unlisted := queues.unserved[MOST_QUEUES:]:
            self.result.unlisted.append(f"{counted(len(unlisted), 'further queue')} that no node serves")
        names = {*scanned, *queues.names}.difference(unlisted).union([first] if first else ())
        return sorted(filter(queues.backlog, names), key=lambda name: (name != first, queues.backlog(name), name))

    def skip(self, names: Iterable[str], why: str) -> None:
        if listed := [f"{name} ({self._queues.backlog(name):,} waiting)" for name in names]:
            self.result.unread.append(f"the messages in {some_of(listed, 8)}: {why}")

    def read(self, names: list[str]) -> None:
        too_long: dict[str, None] = {}
        for queue, broker in ((queue, broker) for queue in names for broker in self._queues.brokers):
            try:
                self._read_queue(broker, queue)
            except TooLong:
                too_long[queue] = None
        self.skip(too_long, "too many to read, so only some at each end were")

    def ask_workers(self, broker: Broker) -> None:
        asked = self._unfound
        try:
            for envelope in broker.unacknowledged(Budget(10_000)) if asked and broker.is_redis else ():
                route = envelope.properties.delivery_info
                self._note(envelope, queue=None if route.exchange else route.routing_key)
        except TooLong:
            self.result.unread.append("some of the messages that workers hold: there are too many")
        for worker, reply in broker.ask("query_task", None, ids=sorted(asked)).items() if asked else ():
            for task_id in asked.intersection(reply):
                state, request = reply[task_id]
                known = self.result.found.get(task_id) or Location(request.get("name"))
                self.result.found[task_id] = known._replace(
                    worker=worker, running=state == "active", scheduled=state == "scheduled"
                )

    def _read_queue(self, broker: Broker, queue: str) -> None:
        for queued in broker.search(queue, self._budget) if self._unfound else ():
            if (
                (envelope := envelope_of(queued.stored))
                and self._note(envelope, queue, queued.ahead)
                and not self._unfound
            ):
                return

    def _note(self, envelope: Envelope, queue: str | None, ahead: int | None = None) -> bool:
        if envelope.task_id not in self._ids:
            return False
        task, starts_in = envelope.headers.task, time_until(envelope.headers.eta)
        eta = self._queues.now + starts_in if starts_in else None
        self.result.found[envelope.task_id] = Location(task and str(task), queue, ahead, eta=eta)
        return True
