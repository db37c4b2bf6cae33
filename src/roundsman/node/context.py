"""What every process of one node shares: its settings, its way to the ledger and its line to the sidecar."""

import faulthandler
import os
import signal
import socket
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

from roundsman.node import stack_files
from roundsman.node.channel import Address, Channel, ToNamedSocket
from roundsman.node.ledger_client import LedgerClient
from roundsman.node.slots import SlotTable, nameless_file
from roundsman.node.task import reporter
from roundsman.settings import Settings
from roundsman.store.connection import without_password
from roundsman.store.ledger.claims import Delivery

ATTEMPT_VARIABLE = "ROUNDSMAN_ATTEMPT"
NODE_VARIABLE = "ROUNDSMAN_NODE_TOKEN"
STACK_SIGNAL = signal.SIGURG
"""Harmless to a process that has no handler for it, and used by neither Python nor Celery.

A process writes its stacks at it. A pool process then unwinds its attempt, if that is fenced, and so does a greenlet
that blocks its worker.
"""


def host_name() -> str:
    return os.environ.get("ROUNDSMAN_HOST") or socket.gethostname()


def marker_of(settings: Settings, delivery: Delivery) -> str:
    """The value of `ATTEMPT_VARIABLE`."""
    return f"{_fleet_of(settings.redis_url, settings.namespace)} {delivery.token} {delivery.attempt} {delivery.id}"


def marks_attempt(settings: Settings, marker: str, dispatch_id: str, up_to: int) -> bool:
    """Whether a marker is that of one of the dispatch's attempts, up to this one."""
    fleet, _, attempt, marked_id = [*marker.split(" ", 3), "", "", ""][:4]
    ours = (fleet, marked_id) == (_fleet_of(settings.redis_url, settings.namespace), dispatch_id)
    return ours and attempt.isdecimal() and int(attempt) <= up_to


@cache
def _fleet_of(redis_url: str, namespace: str) -> str:
    """Fleets that share a host, but no ledger, may well share a task id."""
    return format(crc32(f"{without_password(redis_url)} {namespace}".encode()), "x")


def _unwind(_number: int, _frame: object) -> None:
    # Each time, faulthandler asks anew for system calls to be restarted, and a blocked read would never get here.
    signal.siginterrupt(STACK_SIGNAL, True)
    if any(attempt.interrupt_by_signal() for attempt in reporter.in_process):
        raise reporter.Superseded


class _ChildsLedgerClient(LedgerClient):
    """Keeps no connection between calls: a task may fork many children, and each may close any descriptor."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._in_use = threading.RLock()

    def call_now(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._in_use:
            try:
                return super().call_now(function, *args, **kwargs)
            finally:
                self.store.close()


class NodeContext:
    def __init__(self, settings: Settings, folder: Path, channel: Channel, *, pool: str) -> None:
        self.settings = settings
        self.folder = folder
        self.channel = self._inherited_channel = channel
        self.address = Address.new(folder)
        self._greenlets = pool in ("gevent", "eventlet")
        self.one_at_a_time = pool in ("prefork", "solo")
        """Each process runs one task at a time, so its whole environment can mark that task's subprocesses."""
        self.slots = SlotTable.create()
        self.outbox_backup = nameless_file("outbox")
        """A descriptor that is held here for the sidecar, so that the file outlives one that is killed."""
        self._main_pid = os.getpid()
        self._ledger: LedgerClient | None = None
        self._parents_ledgers: list[LedgerClient | None] = []
        """Never used or dropped: that would close their descriptors, whose numbers may be the task's by then."""
        self.settle_in()
        os.register_at_fork(after_in_child=self._leave_parent)

    @property
    def in_pool_process(self) -> bool:
        return os.getpid() != self._main_pid

    @property
    def ledger(self) -> LedgerClient:
        if self._ledger is None:
            self._ledger = _ChildsLedgerClient(self.settings)
        return self._ledger

    def settle_in(self) -> None:
        """Make what each process needs its own of. A pool process calls this again after its fork."""
        self._ledger, self.channel = LedgerClient(self.settings), self._inherited_channel
        self.slots.settle_in()
        self.stack_file = stack_files.open_own(self.folder)
        unwinds = self.in_pool_process or (self._greenlets and threading.current_thread() is threading.main_thread())
        if unwinds:
            signal.signal(STACK_SIGNAL, _unwind)
        # faulthandler needs no GIL, so it can show a task that is stuck inside a C call.
        faulthandler.register(STACK_SIGNAL, self.stack_file, all_threads=True, chain=unwinds)
        if unwinds:
            signal.siginterrupt(STACK_SIGNAL, True)

    def _leave_parent(self) -> None:
        """Any child uses no descriptor that it inherited from us, unless it settles in as a pool process."""
        self._parents_ledgers.append(self._ledger)
        self._ledger, self.channel = None, ToNamedSocket(self.address)
        faulthandler.unregister(STACK_SIGNAL)
