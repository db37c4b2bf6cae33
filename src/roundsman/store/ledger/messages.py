"""A task's message as the ledger keeps it, and what tells one message from another.

Its body stays opaque: only a node of the user's own ever decodes it.
"""

import re
from hashlib import blake2b
from typing import Any
from uuid import uuid4

import msgspec

LARGEST_MESSAGE = 16 * 1024 * 1024
HEADER = "roundsman"
"""The text of a `MessageIdentity`."""
RECORD_HEADER = "roundsman_record"
"""The id of the message's send record. We add no other headers than these two."""
SHARED = "~"
"""Begins a use that came while another use of its task id was live. Its dispatch id is the task id and the use."""

_STAMP = re.compile(r"(\d{1,9}) (\d{1,9}) ([ -~]{1,200})", re.ASCII)
_MARK = re.compile(r"(\w+)/(~?\w*)/(\d{1,9})", re.ASCII)


class MessageIdentity(msgspec.Struct, frozen=True):
    """The identity of a message.

    `mark` is the same for every copy of one message. A use of a task id is one message that bears it, with the retries,
    replacements and resends that follow from that message. Those name their use, attempt and leg.
    """

    mark: str
    attempt: int = 0
    leg: int = 0

    def __str__(self) -> str:
        return f"{self.attempt} {self.leg} {self.mark}"

    @classmethod
    def read(cls, header: object, retries: object) -> "MessageIdentity | None":
        """A worker without `install` copies the header to the task's retry, which is another message."""
        found = _STAMP.fullmatch(header) if isinstance(header, str) else None
        if not found:
            return None
        identity, parts = cls(found[3], int(found[1]), int(found[2])), _MARK.fullmatch(found[3])
        since = _count(retries) - int(parts[3]) if parts else 0
        if not parts or not since:
            return identity
        if since < 0 or not identity.attempt:
            return None
        return cls(f"{parts[1]}/{parts[2]}/{retries}", identity.attempt, identity.leg + since)

    @classmethod
    def within(cls, use: str | None, attempt: int, leg: int, retries: object) -> "MessageIdentity":
        """For a retry, replacement or resend."""
        return cls(f"{uuid4().hex}/{use or ''}/{_count(retries)}", attempt, leg)

    @classmethod
    def following(cls, origin: str, retries: object) -> "MessageIdentity":
        """For a next step. Whoever sends it again from the same `origin` sends a copy."""
        return cls(f"{_digest(origin, 16)}//{_count(retries)}")

    @property
    def use(self) -> str | None:
        """None for a retry or resend that release 1 began."""
        if not self.attempt:
            return _digest(self.mark, 6)
        parts = _MARK.fullmatch(self.mark)
        return parts[2] or None if parts else None


class KeptMessage(msgspec.Struct, omit_defaults=True):
    body: bytes
    content_type: str
    content_encoding: str
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str
    routing_key: str
    compression: str | None = None


pack = msgspec.msgpack.Encoder(enc_hook=str).encode
unpack = msgspec.msgpack.Decoder(KeptMessage).decode


def _count(retries: object) -> int:
    return retries if type(retries) is int and 0 <= retries < 10**9 else 0


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(errors="backslashreplace"), digest_size=size).hexdigest()
