"""Asks after nodes whose heartbeats have stopped, and finds those that live but cannot be supervised."""

from collections import defaultdict
from collections.abc import Iterator

from roundsman.errors import Unreachable
from roundsman.store import faults, nodes
from roundsman.store.vitals import Vitals
from roundsman.supervisor.context import Context
from roundsman.supervisor.watchdog.base import Trouble, Watch, patience_of

PING_EVERY = 0.5
GIVE_UP_AFTER = 600.0
"""A node that has given no sign of life for so long is not asked again."""


def ping_silent_nodes(context: Context) -> float:
    """A node that has lost the ledger may still reach the broker. Its answer keeps its work from counting as lost."""
    store = context.store
    now, pongs = store.now(), nodes.read_pongs(store)
    tokens = {*nodes.tokens_heard_between(store, now - GIVE_UP_AFTER, now - PING_EVERY)}
    tokens |= {token for token, at in pongs.items() if now - at < GIVE_UP_AFTER}
    silent = defaultdict(list)
    for node in nodes.read_nodes(store, tokens).values():
        if not node.gone and now - node.beat > 1.5 * node.pace:
            silent[node.transport].append(node)
    if not silent:
        return PING_EVERY
    beating = {node.name for node in nodes.read_nodes(store).values() if now - node.beat <= 1.5 * node.pace}
    for transport, there in silent.items():
        if names := {node.name for node in there} - beating:
            try:
                replies = context.celery.broker(transport).ask("roundsman_ping", names)
            except Unreachable:
                # The consumers' watch raises the alarm, and no check can run meanwhile.
                continue
            if alive := {node.token for node in there} & {reply.get("token") for reply in replies.values()}:
                nodes.note_pongs(store, alive)
    return PING_EVERY


class NodeWatch(Watch):
    codes = ("node_cut_off", "node_fault")

    def troubles(self, vitals: Vitals) -> Iterator[Trouble]:
        pongs = nodes.read_pongs(self.store)
        for node in nodes.read_nodes(self.store, pongs).values():
            if node.is_cut_off(pongs[node.token], vitals.now):
                message = (
                    f"{node.name} answers through the broker but sends no heartbeat, so its tasks run unsupervised"
                )
                yield Trouble("node_cut_off", node.name, f"{message}; check its way to redis_url", node.beat)
        for each in faults.recent(self.store):
            if each.last_at - each.first_at >= patience_of(self.context.settings()):
                message = (
                    f"{each.node_name} keeps meeting a fault of Roundsman's ({each.latest}), and runs tasks without it"
                )
                yield Trouble("node_fault", each.node_name, f"{message}; the traceback is in its log", each.first_at)
