"""Reads a dispatch's transcript from whichever hosts have a part of it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from roundsman.node.context import host_name
from roundsman.node.transcripts import read_page
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state
from roundsman.store.nodes.heartbeats import read_nodes
from roundsman.store.nodes.transcripts import Entry, Page, ask, digest_of

WAIT = 5.0
_MOST_AT_ONCE = 16


class TranscriptReader:
    def __init__(self, store: Store, dispatch_id: str) -> None:
        self._store, self._id, self._digest = store, dispatch_id, digest_of(dispatch_id)
        self._offsets: dict[str, int] = {}
        self.written_at: dict[str, float] = {}
        """By each host that has a part."""
        self.troubles: dict[str, str] = {}
        """By each host that may have one, and could not say."""

    def look(self) -> dict[str, Page]:
        """The next page of each host that has a part, the oldest part first."""
        now = self._store.now()
        tokens: dict[str, list[str]] = {}
        nodes = read_nodes(self._store).values()
        for node in nodes:
            if node.heard(now):
                tokens.setdefault(node.host, []).append(node.token)
        # Fleet state forgets a dispatch sooner than a host does, and then every host is asked.
        dispatch = fleet_state.read_dispatches(self._store, [self._id]).get(self._id)
        ran_on = {each.node for each in dispatch.attempts} if dispatch else set()
        hosts = sorted({node.host for node in nodes if node.name in ran_on} or {*tokens, host_name()})
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            pages = dict(zip(hosts, pool.map(lambda host: self._page(host, tokens.get(host, [])), hosts), strict=True))
        self.troubles = {host: page.trouble for host, page in pages.items() if page.trouble}
        self.written_at |= {host: page.written_at for host, page in pages.items() if page.written_at}
        return {host: pages[host] for host in sorted(self.written_at, key=self.written_at.__getitem__) if host in pages}

    def new_entries(self) -> Iterator[Entry]:
        """Those that have been written since it was last asked."""
        while unread := [
            (host, page) for host, page in self.look().items() if page.offset > self._offsets.get(host, 0)
        ]:
            host, page = unread[0]
            self._offsets[host] = page.offset
            yield from page.entries

    def _page(self, host: str, tokens: list[str]) -> Page:
        offset, here = self._offsets.get(host, 0), host == host_name()
        page = read_page(self._store.settings, self._digest, offset) if here else Page(trouble="has no worker running")
        # The workers of one host may run as different users, each with a folder of its own.
        for token in tokens:
            if page.written_at is None:
                page = ask(self._store, token, self._digest, offset, WAIT)
        return page
