"""What later attempts need to know of one `run_agent` call, kept in a private slot of the ledger."""

import threading
from collections import Counter
from hashlib import blake2b
from weakref import WeakKeyDictionary

import msgspec

from roundsman.agents.asking import Asked
from roundsman.core.events.records import Record
from roundsman.node.task.reporter import Reporter

LARGEST_ANSWER = 1024 * 1024


class CallState(Record):
    place: str
    """The agent and its workspace, as a digest."""
    attempt: int = 0
    """The last that worked on it."""
    host: str | None = None
    session_id: str | None = None
    knows_task: bool = False
    """The model has answered in this session, so the session holds the prompt."""
    compacting: bool = False
    """A compaction was begun and never proven."""
    loop_requeues: int = 0

    steps_done: list[str] = []
    last_words: str = ""
    usage: dict[str, int] = {}
    session_usage: dict[str, int] = {}
    cost_usd: float | None = None
    answer: str | None = None
    unfinished: list[str] = []
    asked: Asked | None = None


class _Calls:
    """The calls that one attempt has made."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.slots: set[str] = set()


_calls: WeakKeyDictionary[Reporter, _Calls] = WeakKeyDictionary()
_lock = threading.Lock()


class SavedCall:
    """Without a key, calls are told apart by their order.

    Order alone would mislead a task that skips to its checkpoint, or calls from several threads. So a call is first
    looked for by its prompt, and an answer is never given to a prompt other than its own.
    """

    def __init__(self, reporter: Reporter, key: str | None, place: str, prompt: str) -> None:
        self._reporter = reporter
        call = f"key {_digest(key)}" if key is not None else f"prompt {_digest(place, prompt)}"
        with _lock:
            calls = _calls.setdefault(reporter, _Calls())
            calls.counts[call] += 1
            self._name = f"agent {call} {calls.counts[call]}"
            taken = self._name in calls.slots
            calls.slots.add(self._name)
            order = f"agent order {calls.counts.total()}"
        found = None if taken else self._load(self._name, _digest(place))
        if key is None:
            found = found or self._unfinished_in(order, _digest(place), calls)
            reporter.save(order, self._name.encode())
        self.state = found or CallState(place=_digest(place))

    def save(self) -> None:
        state = self.state
        if len(state.answer or "") > LARGEST_ANSWER:
            state = msgspec.structs.replace(state, answer=None)
        self._reporter.save(self._name, msgspec.json.encode(state))

    def _unfinished_in(self, order: str, place: str, calls: _Calls) -> CallState | None:
        """The session of the call that had this place in the order, though its prompt was worded otherwise."""
        name = (self._reporter.load(order) or b"").decode()
        state = self._load(name, place) if name else None
        with _lock:
            if state is None or state.answer is not None or name in calls.slots:
                return None
            calls.slots.add(name)
        state.knows_task = False
        return state

    def _load(self, name: str, place: str) -> CallState | None:
        saved = self._reporter.load(name)
        state = msgspec.json.decode(saved, type=CallState) if saved else None
        if state and state.place != place and state.answer is None:
            return None  # A session belongs to its agent and its folder.
        return state


def _digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
