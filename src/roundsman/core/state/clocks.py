"""The activity and progress clocks of an attempt, or of one step of it, and what holds them still."""

from typing import Literal

from msgspec import field

from roundsman.core.events.records import Event, Kind, Record
from roundsman.core.rules import loops

MOST_HOLDS = 64
"""Past this, the oldest open call is forgotten."""


class Hold(Record):
    """An open tool call, declared wait or compaction."""

    kind: Literal["tool", "wait", "compaction"]
    since: float
    name: str | None = None
    timeout: float | None = None


class Clocks(Record):
    active_at: float = 0.0
    progress_since: float = 0.0
    """The last progress, moved later by the time that the clocks have been held since."""
    called_at: float = 0.0
    """The last activity that had fingerprints to judge it by."""
    activity: int = 0
    """Since the last progress."""
    bare: int = 0
    """Reports with no fingerprints, since the last progress or fingerprint."""
    passive: int = 0
    """The same, of log records, prints and state updates."""
    within: str | None = None
    """Of a step: the step that encloses it."""
    holds: dict[str, Hold] = {}
    held_since: float = 0.0
    trail: loops.Trail = field(default_factory=loops.Trail)

    def touch(self, at: float) -> None:
        if at > self.active_at:
            self.active_at = at

    def restart(self, at: float) -> None:
        """Forget the time and the activity since the last progress."""
        self.touch(at)
        self.progress_since = self.held_since = self.active_at
        self.activity = self.bare = self.passive = 0

    def count(self, event: Event, at: float, times: int) -> None:
        self.touch(at)
        self.activity += times
        call = event.call
        if call and ("input" in call or "output" in call):
            self.called_at = at
            self.bare = self.passive = 0
            loops.follow(self.trail, event)
        elif event.passive:
            self.passive += times
        else:
            self.bare += times
            if event.kind in (Kind.TOOL_COMPLETED, Kind.TOOL_FAILED):
                # Its start may have had the input; if not, it may have been new work, which ends a run of repeats.
                loops.follow(self.trail, event)

    def hold(self, key: str, hold: Hold) -> None:
        if not self.holds:
            self.held_since = hold.since
        elif len(self.holds) >= MOST_HOLDS:
            del self.holds[next(iter(self.holds))]
        self.holds[key] = hold

    def release(self, key: str, at: float) -> bool:
        """Whether such a hold was open."""
        if self.holds.pop(key, None) is None:
            return False
        if not self.holds and at > self.held_since:
            self.progress_since += at - self.held_since
        return True

    def skip(self, seconds: float) -> None:
        """Move every clock on, over a time in which the attempt was not allowed to work."""
        self.active_at += seconds
        self.progress_since += seconds
        self.held_since += seconds
        for hold in self.holds.values():
            hold.since += seconds
