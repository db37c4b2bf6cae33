"""A copy of the starts and endings that a sidecar has yet to tell the ledger, for the sidecar that replaces it.

It is in a file that the worker holds open. Without it, a task that finished during an outage could be run again.
"""

import os
from collections.abc import Iterable

import msgspec

from roundsman.node.channel import DeliveryEnded, Unclaimed
from roundsman.node.error_log import logged

MOST_BYTES = 64 * 1024 * 1024

Entry = DeliveryEnded | Unclaimed
_decode = msgspec.json.Decoder(Entry).decode


class OutboxBackup:
    """One line of JSON for each entry."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = self._entries = 0

    def __len__(self) -> int:
        return self._entries

    def restore(self) -> list[Entry]:
        """What an earlier sidecar left. A last line that it was killed in the middle of is written over."""
        *lines, _ = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0).split(b"\n")
        self._size, self._entries = sum(len(line) + 1 for line in lines), len(lines)
        return [_decode(line) for line in lines]

    def add(self, entry: Entry) -> None:
        with logged("keep a copy of what it has yet to tell the ledger"):
            line = msgspec.json.encode(entry) + b"\n"
            if self._size + len(line) <= MOST_BYTES and os.pwrite(self._descriptor, line, self._size) == len(line):
                self._size, self._entries = self._size + len(line), self._entries + 1

    def replace(self, entries: Iterable[Entry]) -> None:
        os.ftruncate(self._descriptor, 0)
        self._size = self._entries = 0
        for entry in entries:
            self.add(entry)
