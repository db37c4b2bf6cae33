"""Finds work that waits in the broker for nobody, and nodes that are up but take none. It never acts on either."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from roundsman.core.views import wording
from roundsman.errors import Unreachable
from roundsman.runtimes.broker import read_backlog
from roundsman.settings import Settings
from roundsman.store.connection import Store, broker_address
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger.rows import read_rows
from roundsman.store.nodes import heartbeats
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.status import Served, SupervisorStatus, holds_unstarted, served_queues
from roundsman.supervisor.app import jobs_queue, rounds_queue
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.watchdog.base import Monitor, Problem

MOST_QUEUES = 200
"""Of those that no node serves, so many are looked at, the most recently served first."""
_LEDGER_SAMPLE = 50

QueueLength = Callable[[str], int]


def known_queues(store: Store, now: float) -> dict[str, Served | None]:
    """Those that a node has served within a day, and those that the ledger's newest waiting work was sent to."""
    served = served_queues(store, now - heartbeats.REMEMBERED_FOR)
    ids, _ = fleet_state.page_of_ids(store, ["queued"], limit=_LEDGER_SAMPLE)
    in_ledger = [row.queue for row in read_rows(store, ids).values() if row.queue]
    known: dict[str, Served | None] = dict.fromkeys(in_ledger)
    return known | dict(sorted(served.items(), key=lambda item: -item[1].at))


def our_broker(settings: Settings) -> str:
    return broker_address(settings.broker_url or settings.redis_url)


def on_other_brokers(heard: Iterable[Node], settings: Settings) -> Iterator[Problem]:
    """One for each broker, since a whole fleet is likely to share the mistake."""
    ours, names = our_broker(settings), defaultdict(list)
    for node in heard:
        if node.broker != ours:
            names[node.broker].append(node.name)
    for broker, there in names.items():
        message = f"the broker of {some_of(there)} is {broker} and ours is {ours}, so requeued tasks will not arrive"
        yield Problem("other_broker", broker, f"{message}; set broker_url to the fleet's broker, spelled the same way")


def some_of(names: Iterable[str]) -> str:
    return wording.some_of(sorted(names), 5)


class ConsumerMonitor(Monitor):
    codes = ("broker_unreachable", "jobs_behind", "no_consumer", "not_consuming", "other_broker")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._away_since: float | None = None
        self._lengths: dict[str, int] = {}
        self._received: dict[str, int] = {}

    def judged(self, *, excused: bool) -> tuple[str, ...]:
        return ("broker_unreachable",) if excused or self._away_since else self.codes

    def problems(self, status: SupervisorStatus) -> list[Problem]:
        lengths: dict[str, int] = {}

        def backlog(queue: str) -> int:
            if queue not in lengths:
                lengths[queue] = read_backlog(self.context.app, queue).messages
            return lengths[queue]

        try:
            found = list(self._look(status, backlog))
        except Unreachable:
            self._away_since = self._away_since or status.now
            where = our_broker(self.context.settings())
            message = f"the broker at {where} does not answer, so nothing is checked or recovered; start it"
            return [Problem("broker_unreachable", "broker", message)]
        if self._away_since is not None:
            self.excuse(status.now, status.now - self._away_since)
        self._away_since, self._lengths = None, lengths
        return found

    def _look(self, status: SupervisorStatus, backlog: QueueLength) -> Iterator[Problem]:
        settings, now = self.context.settings(), status.now
        for part, queue in (("jobs", jobs_queue(settings)), ("rounds", rounds_queue(settings))):
            if self._stands_still(queue, backlog) and status.runs(part):
                message = f"the {part} worker runs, but {backlog(queue)} jobs wait in {queue}; restart it, or add one"
                yield Problem("jobs_behind", queue, message)

        heard = [node for node in heartbeats.read_nodes(self.store).values() if node.heard(now)]
        yield from on_other_brokers(heard, settings)
        known, ours = known_queues(self.store, now), our_broker(settings)
        # A node reports no slots until it is ready.
        ready = [node for node in heard if node.slots and not node.draining]
        stalled = [each for node in ready if node.broker == ours and (each := self._stalled(node, known, backlog))]
        self._received = {node.token: node.received for node in ready}
        yield from stalled

        served = {queue for node in ready for queue in node.queues}
        blamed = {problem.subject for problem in stalled}
        for queue in [queue for queue in known if queue not in served][:MOST_QUEUES]:
            last = known[queue]
            if not (last and last.by in blamed) and self._stands_still(queue, backlog):
                history = f" (the last was {last.by})" if last else ""
                message = f"no node consumes the queue {queue}{history}, and it holds {backlog(queue)} waiting"
                yield Problem("no_consumer", queue, f"{message}; start a worker for it, or purge it")

    def _stands_still(self, queue: str, backlog: QueueLength) -> bool:
        """A backlog that shrinks has a consumer, though it may be a worker that we cannot see."""
        return backlog(queue) >= max(1, self._lengths.get(queue, 0))

    def _stalled(self, node: Node, known: dict[str, Served | None], backlog: QueueLength) -> Problem | None:
        if not node.queues:
            left = some_of(queue for queue, last in known.items() if last and last.by == node.name)
            message = f"{node.name} is up, but consumes no queue{f' (it has left {left})' if left else ''}"
            return Problem("not_consuming", node.name, f"{message}; restart it, or stop it")
        # Outside prefork, one task can keep the whole process from taking another.
        has_room = node.busy < (node.slots if node.pool == "prefork" else 1) and not node.other_work
        if not has_room or node.received != self._received.get(node.token, node.received):
            return None
        waiting = [queue for queue in node.queues if backlog(queue)]
        # Work that is held for a rate limit or an eta may fill its prefetch.
        if not waiting or holds_unstarted(self.store, node.token):
            return None
        message = f"{node.name} is up and has a free slot, but takes none of the work that waits in {some_of(waiting)}"
        return Problem("not_consuming", node.name, f"{message}; restart it")
