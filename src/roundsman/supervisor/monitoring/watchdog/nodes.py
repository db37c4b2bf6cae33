"""Asks after nodes whose heartbeats have stopped, and finds those that live but cannot be supervised."""

from collections.abc import Iterator

from roundsman.errors import Unreachable
from roundsman.node.policies import SLOWEST_PACE
from roundsman.store.nodes import faults, heartbeats
from roundsman.store.supervisor.status import SupervisorStatus
from roundsman.supervisor.context import Context
from roundsman.supervisor.monitoring.watchdog.base import Monitor, Problem, patience_of

GIVE_UP_AFTER = 600.0
"""A node that has given no sign of life for so long is not asked again."""
_LATE = 1.5
"""In heartbeats. At least five fit in any `heartbeat_timeout`, which leaves time for the answer."""
_FASTEST_PACE = 0.25


def ping_silent_nodes(context: Context) -> float:
    """A node that has lost the ledger may still reach the broker. Its answer keeps its work from counting as lost."""
    store = context.store
    now, pongs = store.now(), heartbeats.read_pongs(store)
    tokens = {*heartbeats.tokens_heard_since(store, now - GIVE_UP_AFTER)}
    tokens |= {token for token, at in pongs.items() if now - at < GIVE_UP_AFTER}
    known = [node for node in heartbeats.read_nodes(store, tokens).values() if not node.gone]
    # One that has been started again has the name of the one that died.
    beating = {node.name for node in known if now - node.beat <= _LATE * node.pace}
    silent = [node for node in known if node.name not in beating]
    for transport in {node.transport for node in silent}:
        there = [node for node in silent if node.transport == transport]
        try:
            replies = context.celery.broker(transport).ask("roundsman_ping", {node.name for node in there})
        except Unreachable:
            # The consumers' watch raises the alarm, and no check can run meanwhile.
            continue
        if alive := {node.token for node in there} & {reply.get("token") for reply in replies.values()}:
            heartbeats.note_pongs(store, alive)
    return max(_FASTEST_PACE, min((node.pace for node in known), default=SLOWEST_PACE) / 2)


class NodeMonitor(Monitor):
    codes = ("node_cut_off", "node_fault")

    def problems(self, status: SupervisorStatus) -> Iterator[Problem]:
        pongs = heartbeats.read_pongs(self.store)
        for node in heartbeats.read_nodes(self.store, pongs).values():
            if node.is_cut_off(pongs[node.token], status.now):
                message = (
                    f"{node.name} answers through the broker but sends no heartbeat, so its tasks run unsupervised"
                )
                yield Problem("node_cut_off", node.name, f"{message}; check its way to redis_url", node.beat)
        for each in faults.recent(self.store):
            if each.last_at - each.first_at >= patience_of(self.context.settings()):
                message = (
                    f"{each.node_name} keeps meeting a fault of Roundsman's ({each.latest}), and runs tasks without it"
                )
                yield Problem("node_fault", each.node_name, f"{message}; the traceback is in its log", each.first_at)
