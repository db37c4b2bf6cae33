"""What every process of one node shares: its settings, its way to the ledger and its line to the sidecar."""

import faulthandler
import os
import signal
import socket
from pathlib import Path
from zlib import crc32

from roundsman.node.channel import Channel
from roundsman.node.reach import Reach
from roundsman.node.slots import SlotFile, slot_path, stack_path
from roundsman.settings import Settings
from roundsman.store.claims import Ticket
from roundsman.store.connection import without_password

ATTEMPT_VARIABLE = "ROUNDSMAN_ATTEMPT"
NODE_VARIABLE = "ROUNDSMAN_NODE_TOKEN"
STACK_SIGNAL = signal.SIGURG
"""Harmless to a process that has no handler for it, and used by neither Python nor Celery."""


def host_name() -> str:
    return os.environ.get("ROUNDSMAN_HOST") or socket.gethostname()


def marker_of(settings: Settings, dispatch_id: str, attempt: int) -> str:
    """The value of `ATTEMPT_VARIABLE`. Fleets that share a host, but no ledger, get different ones."""
    fleet = crc32(f"{without_password(settings.redis_url)} {settings.namespace}".encode())
    return f"{fleet:x} {attempt} {dispatch_id}"


class Site:
    def __init__(self, settings: Settings, folder: Path, channel: Channel) -> None:
        self.settings = settings
        self.folder = folder
        self.channel = channel
        self.settle_in()

    def settle_in(self) -> None:
        """Make what each process needs its own of. A pool process calls this again after its fork."""
        self.reach = Reach(self.settings)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.slots = SlotFile(slot_path(self.folder, os.getpid()), create=True)
        self.stack_file = os.open(stack_path(self.folder, os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        # faulthandler needs no GIL, so it can show a task that is stuck inside a C call.
        faulthandler.register(STACK_SIGNAL, self.stack_file, all_threads=True)

    def marker(self, ticket: Ticket) -> dict[str, str]:
        return {ATTEMPT_VARIABLE: marker_of(self.settings, ticket.id, ticket.attempt)}
