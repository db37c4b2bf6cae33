"""Finds work that waits in the broker for nobody, and nodes that are up but take none. It never acts on either."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from roundsman.core.views import wording
from roundsman.errors import Unreachable
from roundsman.runtimes.broker import read_backlog
from roundsman.runtimes.queues import MOST_QUEUES, FleetQueues, our_broker
from roundsman.settings import Settings
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.supervisor.status import SupervisorStatus, holds_unstarted
from roundsman.supervisor.app import jobs_queue, rounds_queue
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.watchdog.base import Monitor, Problem, patience_of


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
    codes = (
        "broker_unreachable",
        "deadlock",
        "jobs_behind",
        "no_consumer",
        "node_blocked",
        "not_consuming",
        "other_broker",
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._away_since: float | None = None
        self._lengths: dict[str, int] = {}
        self._received: dict[str, int] = {}
        self._served_by_others: set[str] = set()
        self._ask_others_at = 0.0

    def judged(self, *, excused: bool) -> tuple[str, ...]:
        return ("broker_unreachable",) if excused or self._away_since else self.codes

    def problems(self, status: SupervisorStatus) -> list[Problem]:
        queues = FleetQueues(self.store, self.context.celery.broker, status.now)
        try:
            found = [*self._of_own_queues(status, queues), *self._of_fleet(queues)]
        except Unreachable:
            self._away_since = self._away_since or status.now
            where = our_broker(self.context.settings())
            message = f"the broker at {where} does not answer, so nothing is checked or recovered; start it"
            return [Problem("broker_unreachable", "broker", message)]
        if self._away_since is not None:
            self.excuse(status.now, status.now - self._away_since)
        self._away_since, self._lengths = None, queues.lengths
        return found

    def _of_own_queues(self, status: SupervisorStatus, queues: FleetQueues) -> Iterator[Problem]:
        settings = self.context.settings()
        for part, queue in (("jobs", jobs_queue(settings)), ("rounds", rounds_queue(settings))):
            # They are named by our own transport options, and not by the nodes'.
            waiting = queues.lengths[queue] = read_backlog(self.context.app, queue).messages
            if self._stands_still(queue, queues) and status.runs(part):
                message = f"the {part} worker runs, but {waiting} jobs wait in {queue}; restart it, or add one"
                yield Problem("jobs_behind", queue, message)

    def _of_fleet(self, queues: FleetQueues) -> Iterator[Problem]:
        settings = self.context.settings()
        yield from on_other_brokers((node for node in queues.nodes if node.heard(queues.now)), settings)
        ours = [node for node in queues.ready if node.broker == our_broker(settings)]
        stalled = [found for node in ours if (found := self._blocked(node, queues) or self._stalled(node, queues))]
        self._received = {node.token: node.received for node in queues.ready}
        yield from stalled
        yield from self._deadlocks(queues)

        blamed = {problem.subject for problem in stalled}
        for queue in queues.unserved[:MOST_QUEUES]:
            last = queues.last_served.get(queue)
            if (
                not (last and last.by in blamed)
                and self._stands_still(queue, queues)
                and not self._has_others(queue, queues)
            ):
                history = f" (the last was {last.by})" if last else ""
                message = f"no node consumes the queue {queue}{history}, and it holds {queues.backlog(queue)} waiting"
                fix = f"start a worker with `-Q {queue}`, correct the route, or purge the queue"
                yield Problem("no_consumer", queue, f"{message}. {_served_ones(queue, queues)}; {fix}")

    def _stands_still(self, queue: str, queues: FleetQueues) -> bool:
        """A backlog that shrinks has a consumer, though it may be a worker that we cannot see."""
        return queues.backlog(queue) >= max(1, self._lengths.get(queue, 0))

    def _has_others(self, queue: str, queues: FleetQueues) -> bool:
        """Whether a worker that is no node of ours serves it, such as another app's."""
        if queues.now >= self._ask_others_at:
            self._served_by_others = {each for served in queues.ask_other_workers().values() for each in served}
            self._ask_others_at = queues.now + patience_of(self.context.settings()) / 2
        return queue in self._served_by_others

    def _work_waits_for(self, node: Node, queues: FleetQueues) -> bool:
        return holds_unstarted(self.store, node.token) or any(map(queues.backlog, node.queues))

    def _blocked(self, node: Node, queues: FleetQueues) -> Problem | None:
        if not node.blocked_for:
            return None
        if node.pool == "prefork" or not (node.busy or node.other_work):
            message = f"{node.name} is up, but its consumer has stopped, so it starts no task"
            waiting = [queue for queue in node.queues if queues.backlog(queue)]
            message += f" and takes none of the work that waits in {some_of(waiting)}" if waiting else ""
            return Problem("not_consuming", node.name, f"{message}; restart it")
        # A task that has the process to itself only keeps a slot busy.
        if node.busy > 1 or (node.busy < _slots_of(node) > 1 and self._work_waits_for(node, queues)):
            message = (
                f"{node.name} is blocked by a task that does not yield, so nothing else runs in its {node.pool} pool"
            )
            return Problem("node_blocked", node.name, f"{message}; restart it, and run that task on prefork")
        return None

    def _stalled(self, node: Node, queues: FleetQueues) -> Problem | None:
        if not node.queues:
            left = some_of(queue for queue, last in queues.last_served.items() if last.by == node.name)
            message = f"{node.name} is up, but consumes no queue{f' (it has left {left})' if left else ''}"
            return Problem("not_consuming", node.name, f"{message}; restart it, or stop it")
        # Outside prefork, one task can keep the whole process from taking another.
        has_room = node.busy < (node.slots if node.pool == "prefork" else 1) and not node.other_work
        if not has_room or node.received != self._received.get(node.token, node.received):
            return None
        waiting = [queue for queue in node.queues if queues.backlog(queue)]
        # Work that is held for a rate limit or an eta may fill its prefetch.
        if not waiting or holds_unstarted(self.store, node.token):
            return None
        message = f"{node.name} is up and has a free slot, but takes none of the work that waits in {some_of(waiting)}"
        return Problem("not_consuming", node.name, f"{message}; restart it")

    def _deadlocks(self, queues: FleetQueues) -> Iterator[Problem]:
        for queue, parents in _needed_by_parents(queues).items():
            waits = queues.backlog(queue) or any(
                holds_unstarted(self.store, each.token) for each in queues.nodes_of(queue)
            )
            if waits and not self._has_others(queue, queues):
                message = (
                    f"every slot that serves the queue {queue} is held by a task ({some_of(parents)}) that waits in "
                    "get() for tasks queued behind it"
                )
                fix = (
                    "start another worker for that queue now, and then use a chain, a chord or a queue for the children"
                )
                yield Problem("deadlock", queue, f"{message}; {fix}")


def _needed_by_parents(queues: FleetQueues) -> dict[str, set[str]]:
    """The queues whose every slot waits for tasks that only such slots could run, with the names of those parents."""
    stuck = {
        node.token: node.parents for node in queues.ready if node.parents and node.parents.count >= _slots_of(node)
    }

    def is_stuck(queue: str) -> bool:
        return (tokens := {node.token for node in queues.nodes_of(queue)}) <= stuck.keys() and bool(tokens)

    while hopeful := [token for token, parents in stuck.items() if not all(map(is_stuck, parents.sent_to))]:
        stuck = {token: parents for token, parents in stuck.items() if token not in hopeful}
    needed = defaultdict(set)
    for parents in stuck.values():
        for queue in parents.sent_to:
            needed[queue].update(parents.tasks)
    return needed


def _slots_of(node: Node) -> int:
    return 1 if node.pool == "solo" else node.slots


def _served_ones(queue: str, queues: FleetQueues) -> str:
    """The nearest in spelling first, since the cause is often a typo."""
    served = sorted({each for node in queues.ready for each in node.queues})
    served.sort(key=lambda each: -SequenceMatcher(None, queue, each).ratio())
    return f"The nodes serve {wording.some_of(served, 8)}" if served else "No node serves any queue"
