"""The line between a worker and its sidecar: one pair of datagram sockets, which pool processes inherit."""

import posix
import select
import socket
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from roundsman.core.events import Event
from roundsman.node.error_log import log_error
from roundsman.node.slots import Occupant
from roundsman.store.claims import Ending, Leaving, Ticket
from roundsman.store.nodes import Node

_BUFFER = 4 * 1024 * 1024
_LARGEST = 256 * 1024
LARGEST_OUTCOME = 128 * 1024
"""What is sure to fit in one datagram, whatever the system's limit on buffers."""
_PATIENCE = 2.0
_MOST_AT_ONCE = 16384
"""More than the line can hold, so that a reader gets all that was waiting, yet busy writers cannot keep it for ever."""


class Message(msgspec.Struct, tag=True, omit_defaults=True):
    pass


class Report(Message):
    """`event.ts` is by the monotonic clock."""

    event: Event


class Left(Message):
    """A delivery ended while the ledger could not be told."""

    ticket: Ticket
    how: Leaving
    detail: str = ""
    outcome: str = ""
    commit: tuple[Ending, bytes] | None = None
    """To be committed first."""


class Unclaimed(Message):
    """A delivery has started without the ledger's leave."""

    ticket: Ticket


class Slotless(Message):
    """An attempt that could get no slot has started, or has ended."""

    occupant: Occupant
    running: bool


class Status(Message):
    node: Node


class Farewell(Message):
    """The worker is ending in good order."""


class Started(Message):
    """To the worker: the sidecar is running."""


class Release(Message):
    """To the worker: this delivery is over, so acknowledge it and store nothing for it."""

    token: str


class Register(Message):
    """To the worker: the ledger does not know of this running delivery."""

    token: str


class Interrupt(Message):
    """To the worker: write down the stack of this fenced delivery, and end it if it is a greenlet."""

    token: str


class News(Message):
    """To the worker: what the last heartbeat brought back."""

    answers: list[str]
    pins: list[str]
    rulebook: bytes


class Log(Message):
    """To the worker: a record for its log."""

    level: int
    text: str


ToSidecar = Report | Left | Unclaimed | Slotless | Status | Farewell
AnyMessage = ToSidecar | Started | Release | Register | Interrupt | News | Log
_decode = msgspec.msgpack.Decoder(AnyMessage).decode


def pair() -> tuple[int, int]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end in ends:
        end.setblocking(False)
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, option, _BUFFER)
    return ends[0].detach(), ends[1].detach()


class Channel:
    """One end. A bare descriptor is safe from any thread, greenlet or signal handler.

    It is used through `posix`, since eventlet replaces `os.read` and `os.write` with ones that wait.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._clogged = False

    def send(self, message: AnyMessage) -> bool:
        """False if it was dropped. A full line is waited for once, and not again until it has moved."""
        try:
            data = msgspec.msgpack.encode(message)
        except (TypeError, ValueError, OverflowError) as error:
            log_error("encode a message between a worker and its sidecar", error)
            return False
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                posix.write(self._descriptor, data)
            except BlockingIOError:
                if self._clogged or time.monotonic() > deadline:
                    self._clogged = True
                    return False
                time.sleep(0.002)
            except ConnectionError:
                return False  # The other side has ended.
            except OSError as error:
                log_error("send a message between a worker and its sidecar", error)
                return False
            else:
                self._clogged = False
                return True

    def wait(self, timeout: float) -> bool:
        """Whether there is something to receive."""
        return bool(select.select([self._descriptor], [], [], timeout)[0])

    def receive(self) -> Iterator[AnyMessage]:
        for _ in range(_MOST_AT_ONCE):
            try:
                message = _decode(posix.read(self._descriptor, _LARGEST))
            except (BlockingIOError, ConnectionError):
                return
            except msgspec.DecodeError as error:
                log_error("decode a message between a worker and its sidecar", error)
            else:
                yield message
