"""What durable agents have finished, kept for the dispatch's later attempts.

A call is saved under the digest of everything that it was asked. So it can answer only the very same request, in
whatever order parallel calls come, and a changed prompt or tool simply finds nothing.
"""

import logging
import threading
from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import msgspec

from roundsman.core.events.records import Kind, Recovery
from roundsman.errors import BadInput
from roundsman.node.task.reporter import Reporter
from roundsman.node.task.saved_calls import SavedCalls
from roundsman.node.task.values import decode_result, encode_result

_CALL, _LOOP = "1:call:", "1:loop:"
_SHARE = 0.9
"""Of the limits on saved calls. The rest is left for `run.once`, which cannot do without."""

log = logging.getLogger("roundsman")


class Saved(NamedTuple):
    name: str
    value: Any
    note: str | None
    """The last attempt went round in circles from here, and this is what the agent is to be told."""


class _Loop(msgspec.Struct, array_like=True):
    after: str
    repeats: list[str]
    note: str


class Record:
    """One for each attempt."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._calls = reporter, reporter.part(SavedCalls)
        self._unused: dict[str, deque[str]] = {}
        """By digest, the oldest first."""
        self._notes: dict[str, str] = {}
        self._names = {name for name in self._calls.earlier if name.startswith(_CALL)}
        self._numbers = count(max(map(_number, self._names), default=0) + 1)
        self._warned: set[str] = set()
        self._unreadable = 0
        self._went_on = False
        self._lock = threading.RLock()
        self._leave_out_loops()
        for name in sorted(self._names, key=_number):
            self._unused.setdefault(name.split(":")[2], deque()).append(name)

    def take(self, digest: str) -> Saved | None:
        with self._lock:
            if not (names := self._unused.get(digest)):
                return None
            name = names.popleft()
        try:
            return Saved(name, decode_result(self._calls.earlier.pop(name)), self._notes.get(name))
        except BadInput as error:
            self._warn("unreadable", f"cannot use a saved call, since {error}")
            self._unreadable += 1
            self.forget([name])
            return None

    def add(self, digest: str, what: str, value: object, instead_of: Iterable[str] = ()) -> str | None:
        """Its name, or None if it cannot be saved. It is then made again by a later attempt."""
        self._went_on = True
        try:
            saved = encode_result(value)
        except BadInput as error:
            self._warn(what, f"cannot save {what}, since {error}; a later attempt would make that call again")
            return None
        if not self._calls.has_room(len(saved), _SHARE):
            self._warn("full", "has saved as many calls as it may; a later attempt would make the rest again")
            return None
        with self._lock:
            name = f"{_CALL}{digest}:{next(self._numbers)}"
            self._names.add(name)
            self._calls.change({name: saved} | self._removals(instead_of))
        return name

    def forget(self, names: Iterable[str] | None = None) -> None:
        """These, or everything."""
        with self._lock:
            self._calls.change(self._removals(list(self._names) if names is None else names))

    def note_loop(self, after: str, repeats: list[str], note: str) -> str:
        """Should the attempt be ended for this loop, the next one leaves out the repeats. Gives a name to `forget`."""
        with self._lock:
            self._names.add(name := f"{_LOOP}{_number(after)}")
            self._calls.change({name: msgspec.json.encode(_Loop(after, repeats, note))})
        return name

    def say_what_did_not_fit(self) -> None:
        """Only at the task's end is it certain that a saved call is not still to be asked for."""
        unused = self._unreadable + sum(map(len, self._unused.values()))
        if unused and self._went_on:
            detail = (
                f"{unused} of its saved calls no longer fit, since a prompt, a tool or the model has changed; "
                "they were not used, and the agent worked anew from there"
            )
            self._warn("misfit", f"was resumed, but {detail}")
            self._reporter.emit(Kind.RECOVERY, recovery=Recovery(action="replay", done=False, detail=detail))

    def _leave_out_loops(self) -> None:
        verdict = self._reporter.last_verdict
        loops = {name: value for name, value in self._calls.earlier.items() if name.startswith(_LOOP)}
        self._names.update(loops)
        for value in loops.values() if verdict and verdict.reason == "loop" else ():
            loop = msgspec.json.decode(value, type=_Loop)
            self._notes[loop.after] = loop.note
            self.forget(loop.repeats)
        self.forget(loops)

    def _removals(self, names: Iterable[str]) -> dict[str, bytes]:
        removed = self._names.intersection(names)
        self._names -= removed
        return dict.fromkeys(removed, b"")

    def _warn(self, about: str, said: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            log.warning("A durable agent of task %s %s", self._reporter.dispatch_id, said)


def _number(name: str) -> int:
    return int(name.rpartition(":")[2])
