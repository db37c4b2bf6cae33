"""A task's message as the ledger keeps it. Its body stays opaque: only a node of the user's own ever decodes it."""

from typing import Any

import msgspec

LARGEST_MESSAGE = 16 * 1024 * 1024
HEADER = "roundsman"
"""The one header that we add: the text of a `Stamp`."""


class Stamp(msgspec.Struct, frozen=True):
    """Tells copies of one message from a new use of its id, and says which attempt and leg it carries, if known."""

    mark: str
    attempt: int = 0
    leg: int = 0

    def __str__(self) -> str:
        return f"{self.attempt} {self.leg} {self.mark}"

    @classmethod
    def read(cls, header: object) -> "Stamp | None":
        attempt, leg, mark = [*str(header).split(" ", 2), "", ""][:3]
        return cls(mark[:200], int(attempt), int(leg)) if attempt.isdecimal() and leg.isdecimal() and mark else None


class KeptMessage(msgspec.Struct):
    body: bytes
    content_type: str
    content_encoding: str
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str
    routing_key: str


pack = msgspec.msgpack.Encoder(enc_hook=str).encode
unpack = msgspec.msgpack.Decoder(KeptMessage).decode
