"""The activity and progress clocks of an attempt, or of one step of it, and what holds them still."""

from typing import Literal

from msgspec import field

from roundsman.core.events.records import Event, Kind, Record
from roundsman.core.rules import loops
from roundsman.core.times import NEVER

MOST_HOLDS = 64
"""Past this, the oldest open call is forgotten."""


class Hold(Record):
    """An open tool call, model call, declared wait or compaction."""

    kind: Literal["tool", "model", "wait", "compaction"]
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
    whole_trail: loops.Trail | None = None
    """The calls since its first progress. Unlike `trail`, it is not forgotten at the next."""
    progress_in_a_loop: int = 0
    """Progress reports in a row that came while `whole_trail` ended in a loop."""
    in_library: bool = False
    """Of an agent run: its library is at work, rather than the task's own code."""

    def touch(self, at: float) -> None:
        if at > self.active_at:
            self.active_at = at

    def restart(self, at: float) -> None:
        """Forget the time and the activity since the last progress."""
        self.touch(at)
        self.progress_since = self.held_since = self.active_at
        self.activity = self.bare = self.passive = 0

    def progress(self, at: float) -> None:
        called = self.trail.calls is not None
        self.restart(at)
        loops.progressed(self.trail)
        looping = called and self.whole_trail and loops.find_loop(self.whole_trail, NEVER)
        self.progress_in_a_loop = self.progress_in_a_loop + 1 if looping else 0
        self.whole_trail = self.whole_trail or loops.Trail()

    def count(self, event: Event, at: float, times: int) -> None:
        self.touch(at)
        self.activity += times
        call = event.call
        if call and ("input" in call or "output" in call):
            self.called_at = at
            self.bare = self.passive = 0
            self._follow(event)
        elif event.passive:
            self.passive += times
        else:
            self.bare += times
            if event.kind in (Kind.TOOL_COMPLETED, Kind.TOOL_FAILED):
                # Its start may have had the input; if not, it may have been new work, which ends a run of repeats.
                self._follow(event)

    def _follow(self, event: Event) -> None:
        loops.follow(self.trail, event)
        if self.whole_trail:
            loops.follow(self.whole_trail, event)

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
