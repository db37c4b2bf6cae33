"""The life of an attempt: its states, the names they go by, and the moves between them."""

from typing import Literal, NamedTuple

State = Literal[
    "queued", "running", "progressed", "awaiting_input", "suspended", "completed", "failed", "stopped", "cancelled"
]


class _Row(NamedTuple):
    state: State
    verbs: tuple[str, ...]
    """`dispatch.<verb>` leads here."""
    aliases: tuple[str, ...]
    comes_from: tuple[State, ...]


_AT_WORK: tuple[State, ...] = ("running", "progressed", "awaiting_input")
_LIVE: tuple[State, ...] = ("queued", *_AT_WORK, "suspended")

# A log may have lost its `spawned`, so whatever may follow running may follow queued too.
_TABLE = (
    _Row("queued", ("queued",), (), ("queued",)),
    _Row("running", ("spawned", "resumed"), (), _LIVE),
    _Row("progressed", ("progressed",), (), ("queued", *_AT_WORK)),
    _Row("awaiting_input", ("waiting_for_input",), ("awaiting",), ("queued", *_AT_WORK)),
    _Row("suspended", ("suspended",), (), _LIVE),
    _Row("completed", ("completed",), ("done", "succeeded", "success", "ok"), ("queued", *_AT_WORK)),
    _Row("failed", ("failed",), ("error", "errored", "failure", "timeout", "timed_out"), _LIVE),
    _Row("stopped", ("stopped",), (), _LIVE),
    _Row("cancelled", ("cancelled",), ("canceled", "cancellation", "aborted"), _LIVE),
)

STATES: tuple[State, ...] = tuple(row.state for row in _TABLE)
AT_WORK = frozenset(_AT_WORK)
TERMINAL = frozenset(STATES) - frozenset(_LIVE)
TIMEOUT_NAMES = frozenset({"timeout", "timed_out"})
JOINED = "dispatch.joined"

_BY_NAME = {name: row.state for row in _TABLE for name in (row.state, *row.verbs, *row.aliases)}
_COMES_FROM = {row.state: frozenset(row.comes_from) for row in _TABLE}

STATE_OF_KIND = {f"dispatch.{name}": state for name, state in _BY_NAME.items()}
KIND_OF_STATE = {row.state: f"dispatch.{row.verbs[0]}" for row in _TABLE}
KINDS = (*(f"dispatch.{verb}" for row in _TABLE for verb in row.verbs), JOINED)


def read_state(name: str) -> State | None:
    """The state that a name stands for, however it is spelled."""
    return _BY_NAME.get(name.strip().lower().replace("-", "_").replace(" ", "_"))


def may_move(current: State, target: State) -> bool:
    return current in _COMES_FROM[target]
