"""How the supervisor asks a node to report and to beat at once, and how the node replies."""

import time
from collections.abc import Collection, Iterable
from typing import Literal
from uuid import uuid4
from zlib import crc32

from roundsman.store.connection import Store

CALL_LIFETIME = 60
STOP_WAIT = 5.0
"""For how long a living node is waited for while a stopped attempt unwinds."""


def call(store: Store, tokens: Collection[str], wait: float = 0.0, *, stopping: str | None = None) -> set[str]:
    """Have nodes hand in their reports, beat, and carry out what the ledger wants. Those that did so in time.

    With `stopping`, a node answers only once its fenced attempt of that dispatch has unwound or been killed.
    """
    reply = store.keys.private("reply", uuid4().hex + (f":{subject('stop', stopping)}" if stopping else ""))
    pipe = store.redis.pipeline(transaction=False)
    for token in tokens:
        calls = store.keys.private("calls", token)
        pipe.rpush(calls, reply if wait else "").ltrim(calls, -1000, -1).expire(calls, CALL_LIFETIME)
    pipe.execute()
    answered: set[str] = set()
    deadline = time.monotonic() + wait
    while len(answered) < len(tokens) and (left := deadline - time.monotonic()) > 0.01:
        if popped := store.redis.blpop([reply], timeout=min(left, 1.0)):
            answered.add(popped[1].decode())
    return answered


def ask_to_repeat_reports(store: Store, token: str, dispatch_id: str) -> None:
    """Have a node say again what its attempt of a dispatch has reported, and still has open."""
    calls, reply = store.keys.private("calls", token), store.keys.private("reply", subject("restate", dispatch_id))
    store.redis.pipeline(transaction=False).rpush(calls, reply).expire(calls, CALL_LIFETIME).execute()


def subject(purpose: Literal["stop", "restate"], dispatch_id: str) -> str:
    """What a call is about. It ends the reply's key, where a node of any release can take it."""
    return f"{purpose}-{crc32(dispatch_id.encode(errors='replace')):08x}"


def subject_of(caller: bytes) -> str:
    return caller.rpartition(b":")[2].decode(errors="replace")


def next_call(store: Store, token: str, wait: float) -> bytes | None:
    """Where to reply, which may be nowhere; None if nobody called."""
    popped = store.redis.blpop([store.keys.private("calls", token)], timeout=wait)
    return popped[1] if popped else None


def reply(store: Store, token: str, callers: Iterable[bytes]) -> None:
    pipe = store.redis.pipeline(transaction=False)
    for key in filter(None, callers):
        pipe.rpush(key, token).expire(key, CALL_LIFETIME)
    pipe.execute()
