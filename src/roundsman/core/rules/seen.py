"""A dispatch as a person saw it. What they ask for is done only while it is still so."""

from typing import NamedTuple

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import TERMINAL
from roundsman.errors import BadInput

_ROUNDING = 0.002


class Seen(NamedTuple):
    attempt: int
    state: str
    """`live`, `suspended`, or the state that it ended in. Work that merely goes on is as it was."""
    until: float
    """The time of the latest start of its id, or compaction, that was shown."""

    def __str__(self) -> str:
        return f"{self.attempt} {self.state} {self.until:.3f}"

    @classmethod
    def of(cls, dispatch: Dispatch) -> "Seen":
        attempt = dispatch.attempt
        state = attempt.state if attempt.state in TERMINAL or attempt.state == "suspended" else "live"
        return cls(attempt.number, state, max(dispatch.first_at, attempt.asked_to_compact_at))

    @classmethod
    def read(cls, text: str) -> "Seen":
        try:
            attempt, state, until = text.split()
            return cls(int(attempt), state, float(until))
        except ValueError:
            raise BadInput(f"{text!r:.40} is not the `seen` of a dispatch; take it from its view, as it is") from None

    def change_in(self, present: "Seen") -> str | None:
        """What has happened since, if anything."""
        if present.attempt != self.attempt:
            return f"attempt {self.attempt} has been superseded"
        if present.state != self.state:
            return f"it is {present.state} now, and was {self.state} when it was shown"
        if present.until > self.until + _ROUNDING:
            return "it has been asked to compact, or its id has been used again, since it was shown"
        return None
