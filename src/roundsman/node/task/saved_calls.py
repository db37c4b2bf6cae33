"""The finished calls that a dispatch keeps for its later attempts: those of `run.once`, and of durable agents."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from roundsman.core.events.fingerprints import as_text, fingerprint
from roundsman.errors import BadInput
from roundsman.node.task.reporter import Reporter
from roundsman.node.task.values import decode_result, encode_result

MOST_CALLS = 5000
"""The ledger removes them all in one command, and Lua takes 8,000 arguments at most."""
MOST_BYTES = 16 * 1024 * 1024
LONGEST_NAME = 200

_ONCE = "1:once:"
"""Every name begins with the version of its value's layout."""
_RETURNED, _AWAITED, _UNSAVED = b"=", b"~", b"!"
_RESERVE = 500
"""The room that `run.once` makes sure of before it calls, for the note that a result could not be saved."""


class SavedCalls:
    """One for each attempt. It reads what earlier attempts saved, once, and keeps the whole within the limits."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.earlier = reporter.read_calls()
        self._sizes = {name: len(name) + len(value) for name, value in self.earlier.items()}
        self._bytes = sum(self._sizes.values())
        self._lock = threading.RLock()

    def has_room(self, size: int, share: float = 1.0) -> bool:
        return len(self._sizes) < share * MOST_CALLS and self._bytes + size <= share * MOST_BYTES

    def change(self, changes: Mapping[str, bytes]) -> None:
        """An empty value removes its name."""
        with self._lock:
            for name, value in changes.items():
                self._bytes -= self._sizes.pop(name, 0)
                if value:
                    self._sizes[name] = len(name) + len(value)
                    self._bytes += self._sizes[name]
            if changes:
                self._reporter.change_calls(changes)


class Once:
    """Behind `run.once`. One for each attempt."""

    def __init__(self, reporter: Reporter) -> None:
        self._calls = reporter.part(SavedCalls)
        self._saved = {name: value for name, value in self._calls.earlier.items() if name.startswith(_ONCE)}
        self._arguments: dict[str, str] = {}
        self._under_way: set[str] = set()
        self._lock = threading.Lock()

    def call(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise BadInput(f"run.once takes a name of 1 to {LONGEST_NAME} characters first, not {name!r:.40}")
        if not callable(function):
            raise BadInput(f"run.once({name!r}) takes a function and its arguments, not what the function returned")
        if saved := self._begin(name, fingerprint(as_text((args, kwargs)) or "")):
            result = _read(name, saved)
            return _ready(result) if saved.startswith(_AWAITED) else result
        try:
            result = function(*args, **kwargs)
        except BaseException:
            self._under_way.discard(name)
            raise
        return self._finish(name, result) if inspect.isawaitable(result) else self._keep(name, result, _RETURNED)

    def _begin(self, name: str, arguments: str) -> bytes | None:
        with self._lock:
            saved = self._saved.get(_ONCE + name)
            if name in self._under_way or (saved and self._arguments.get(name, arguments) != arguments):
                raise BadInput(f"run.once({name!r}) names another call of this attempt; give each call its own name")
            if not saved and not self._calls.has_room(_RESERVE):
                raise BadInput(
                    f"run.once({name!r}) was not called: this task has saved {MOST_CALLS:,} calls or "
                    f"{MOST_BYTES >> 20} MiB, which is the limit; split it into several tasks"
                )
            self._arguments[name] = arguments
            if not saved:
                self._under_way.add(name)
            return saved

    async def _finish(self, name: str, pending: Awaitable[Any]) -> Any:
        try:
            return self._keep(name, await pending, _AWAITED)
        finally:
            self._under_way.discard(name)

    def _keep(self, name: str, result: Any, how: bytes) -> Any:
        try:
            saved = how + encode_result(result)
            if not self._calls.has_room(len(saved)):
                raise BadInput(f"this task has saved {MOST_BYTES >> 20} MiB, which is the limit")
        except BadInput as error:
            # It has had its effect, so it must not be called again.
            saved = _UNSAVED + str(error)[:200].encode(errors="replace")
        self._saved[_ONCE + name] = saved
        self._calls.change({_ONCE + name: saved})
        self._under_way.discard(name)
        return _read(name, saved) if saved.startswith(_UNSAVED) else result


def once_named(saved_as: str) -> str | None:
    """The name that `run.once` was given, if this saved call is one of its."""
    return saved_as.removeprefix(_ONCE) if saved_as.startswith(_ONCE) else None


def _read(name: str, saved: bytes) -> Any:
    if saved.startswith(_UNSAVED):
        raise BadInput(
            f"run.once({name!r}) has run, but its result was not saved: {saved[1:].decode(errors='replace')}; "
            "have it return JSON or a pydantic model, or a key to fetch the result by"
        )
    try:
        return decode_result(saved[1:])
    except BadInput as error:
        raise BadInput(f"run.once({name!r}) has run, but its saved result no longer fits the code: {error}") from error


async def _ready(result: Any) -> Any:
    return result
