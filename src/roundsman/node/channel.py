"""The line between a worker and its sidecar: one pair of datagram sockets, which pool processes inherit.

A child that a task has forked may have closed that descriptor, and opened a file under its number. It sends its reports
to a named socket of the sidecar's.
"""

import hmac
import logging
import posix
import secrets
import select
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from roundsman.core.events.records import Event
from roundsman.node.error_log import log_error
from roundsman.node.incidents import Incident
from roundsman.node.slots import SlotContents
from roundsman.store.ledger.claims import Delivery, DeliveryDetails, Ending, Leaving
from roundsman.store.nodes.heartbeats import Node

_BUFFER = 4 * 1024 * 1024
_LARGEST = 256 * 1024
LARGEST_PAYLOAD = 128 * 1024
"""What is sure to fit in one datagram, whatever the system's limit on buffers."""
_PATIENCE = 2.0
_MOST_AT_ONCE = 16384
"""More than the line can hold, so that a reader gets all that was waiting, yet busy writers cannot keep it for ever."""


class Message(msgspec.Struct, tag=True, omit_defaults=True):
    pass


class Report(Message):
    """`event.ts` is by the monotonic clock."""

    event: Event


class DeliveryEnded(Message):
    """A delivery ended while the ledger could not be told."""

    delivery: Delivery
    how: Leaving
    detail: str = ""
    outcome: str = ""
    commit: tuple[Ending, bytes] | None = None
    """To be committed first."""


class Unregistered(msgspec.Struct):
    """What the ledger would have been given, had it been in reach as a message was received."""

    delivery: DeliveryDetails
    message: bytes


class Unclaimed(Message):
    """A delivery has started without the ledger's leave."""

    delivery: Delivery
    unregistered: Unregistered | None = None
    """With this the sidecar can have it recovered, should the worker die before the ledger is back."""


class Slotless(Message):
    """An attempt that could get no slot has started, or has ended."""

    contents: SlotContents
    running: bool


class Waiting(Message):
    """An attempt has begun to wait for results, having sent tasks to these queues. With none, it waits no more."""

    token: str
    queues: list[str]


class Status(Message):
    node: Node


class WorkerEnding(Message):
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
    """To the worker: write down the stack of this fenced delivery, and unwind it if it is a greenlet."""

    token: str
    again: bool = False
    """It has had its time to unwind."""


class Stopped(Message):
    """To the worker: the supervisor has ended this attempt, for the log and the app's other tools."""

    token: str
    incident: Incident


class HeartbeatReply(Message):
    """To the worker: what the last heartbeat brought back."""

    answers: list[str]
    pins: list[str]
    rulebook: bytes


class Log(Message):
    """To the worker: a record for its log."""

    level: int
    text: str


ToSidecar = Report | DeliveryEnded | Unclaimed | Slotless | Waiting | Status | WorkerEnding
AnyMessage = ToSidecar | Started | Release | Register | Interrupt | Stopped | HeartbeatReply | Log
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
                self._write(data)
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

    def wait(self, timeout: float, *others: "Channel") -> bool:
        """Whether there is something to receive, here or on one of the others."""
        return bool(select.select([each._descriptor for each in (self, *others)], [], [], timeout)[0])

    def receive(self) -> Iterator[AnyMessage]:
        for _ in range(_MOST_AT_ONCE):
            try:
                message = self._read()
            except (BlockingIOError, ConnectionError):
                return
            except msgspec.DecodeError as error:
                log_error("decode a message between a worker and its sidecar", error)
            else:
                if message is not None:
                    yield message

    def _write(self, data: bytes) -> None:
        posix.write(self._descriptor, data)

    def _read(self) -> AnyMessage | None:
        message: AnyMessage = _decode(posix.read(self._descriptor, _LARGEST))
        return message


class ToWorkersLog(logging.Handler):
    """A worker that logs to a file may have no standard error, so it gets its sidecar's records while it lives."""

    def __init__(self, channel: Channel, main_pid: int) -> None:
        super().__init__()
        self._channel, self._main_pid = channel, main_pid

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record).encode(errors="replace").decode()[-16384:]
        if posix.getppid() != self._main_pid or not self._channel.send(Log(record.levelno, text)):
            with suppress(OSError):
                print(text, file=sys.stderr)


class Address(msgspec.Struct):
    """Of the sidecar's named socket. Any process of the host may write there, so a report begins with the secret."""

    name: bytes
    secret: bytes

    @classmethod
    def new(cls, folder: Path) -> "Address":
        """On Linux the name needs no room in a folder."""
        name = f"\0roundsman-{secrets.token_hex(16)}".encode() if sys.platform == "linux" else bytes(folder / "reports")
        return cls(name, secrets.token_bytes(16))


class ToNamedSocket(Channel):
    """A forked child's end. It keeps no descriptor from one report to the next."""

    def __init__(self, address: Address) -> None:
        super().__init__(-1)
        self._address = address

    def _write(self, data: bytes) -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as own:
            own.setblocking(False)
            own.sendto(self._address.secret + data, self._address.name)


class NamedSocket(Channel):
    """The sidecar's end, which takes nothing but reports."""

    def __init__(self, address: Address) -> None:
        if not address.name.startswith(b"\0"):
            with suppress(FileNotFoundError):
                posix.unlink(address.name)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as own:
            own.setblocking(False)
            own.bind(address.name)
            super().__init__(own.detach())
        self._secret = address.secret

    def _read(self) -> Report | None:
        data, length = posix.read(self._descriptor, _LARGEST), len(self._secret)
        message = _decode(data[length:]) if hmac.compare_digest(data[:length], self._secret) else None
        return message if isinstance(message, Report) else None
