"""How a node is asked for a page of a transcript. The page is in Redis only until its caller takes it."""

import re
from hashlib import blake2b
from uuid import uuid4

import msgspec

from roundsman.core.events.records import Record
from roundsman.store.connection import Store
from roundsman.store.nodes.wakeups import CALL_LIFETIME

_CALL = re.compile(rb":([0-9a-f]{32}):(\d{1,15}):transcript$")


class Entry(Record):
    at: float
    kind: str
    """`prompt`, `said`, `call`, `result`, or a `note` of Roundsman's."""
    text: str = ""
    tool: str | None = None
    outcome: str | None = None
    subagent: str | None = None
    attempt: int | None = None


class Page(Record):
    entries: list[Entry] = []
    offset: int = 0
    """Where the next page begins."""
    written_at: float | None = None
    """None if the host has no such transcript."""
    trouble: str | None = None


def digest_of(dispatch_id: str) -> str:
    """Names its transcript. An id may be any text, and so cannot name a file."""
    return blake2b(dispatch_id.encode(errors="replace"), digest_size=16).hexdigest()


def ask(store: Store, token: str, digest: str, offset: int, wait: float) -> Page:
    calls = store.keys.private("calls", token)
    reply = store.keys.private("reply", uuid4().hex, digest, offset, "transcript")
    store.redis.pipeline(transaction=False).rpush(calls, reply).expire(calls, CALL_LIFETIME).execute()
    for _ in range(round(wait)):
        if popped := store.redis.blpop([reply], timeout=1):
            # Release 1 answers every call with its token.
            old = popped[1] == token.encode()
            return Page(trouble="runs a release that keeps none") if old else msgspec.json.decode(popped[1], type=Page)
    return Page(trouble=f"did not answer within {wait:.0f} s")


def asked_for(caller: bytes) -> tuple[str, int] | None:
    """The digest and the offset, if the call is for a transcript."""
    found = _CALL.search(caller)
    return (found[1].decode(), int(found[2])) if found else None


def answer(store: Store, caller: bytes, page: Page) -> None:
    pipe = store.redis.pipeline()
    pipe.rpush(caller, msgspec.json.encode(page)).expire(caller, CALL_LIFETIME).execute()
