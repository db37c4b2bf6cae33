"""Redis Cluster over bare sockets, for the hook.

Each of the hook's commands has one key at most. So unlike a script it may follow `ASK`, and is served during a move.
"""

from typing import Any

from roundsman.errors import Unreachable
from roundsman.store.bare_socket import BareConnection, Command, Redirection, connect_to, read_urls

_MOST_REDIRECTIONS = 5


class BareCluster:
    """Connects to the node that serves `key`, since that node's clock is the one that counts."""

    def __init__(self, url: str, timeout: float, key: str) -> None:
        seeds = read_urls(url)
        self._url, self._timeout = seeds[0], timeout
        self._nodes: dict[tuple[str, int], BareConnection] = {}
        for seed in seeds:
            try:
                # A seed that is silent must leave time for the next.
                self._owner = self._find_owner(seed.host, seed.port, key, timeout if seed is seeds[-1] else timeout / 2)
                return
            except (OSError, Unreachable):
                self.close()
                if seed is seeds[-1]:
                    raise

    def send(self, *commands: Command) -> list[Any]:
        """Send the commands together, and return their replies."""
        return [self._follow(*each) for each in zip(commands, self._owner.exchange(*commands), strict=True)]

    def close(self) -> None:
        while self._nodes:
            self._nodes.popitem()[1].close()

    def _find_owner(self, host: str, port: int, key: str, timeout: float) -> BareConnection:
        node = self._nodes[host, port] = connect_to(self._url, host, port, timeout)
        (reply,) = node.exchange(("EXISTS", key))
        node.set_timeout(self._timeout)
        return self._node(reply) if isinstance(reply, Redirection) and not reply.asks else node

    def _follow(self, command: Command, reply: Any) -> Any:
        for _ in range(_MOST_REDIRECTIONS):
            if not isinstance(reply, Redirection):
                return reply
            reply = self._node(reply).exchange(*([("ASKING",)] if reply.asks else []), command)[-1]
        raise Unreachable("the nodes of the cluster do not agree on who has the hash slot")

    def _node(self, redirection: Redirection) -> BareConnection:
        address = redirection.host, redirection.port
        if address not in self._nodes:
            self._nodes[address] = connect_to(self._url, *address, self._timeout)
        return self._nodes[address]
