"""Finds an agent going in circles, from the fingerprints of its latest calls.

A call is a repeat when a recent call about the same thing had the same result. Repeats in a row form a streak, and
anything new ends it: a new subject, or a new answer to an old question. A streak that has gone round its calls often
enough is a loop, unless it is paced like polling and still within the allowance. `novelty` finds the loops
that make no streak, since their inputs keep changing or something new breaks it now and then.
"""

from roundsman.core.events.calls import Call
from roundsman.core.events.fingerprints import WIDTH, fingerprint
from roundsman.core.events.records import Event, Kind, Record
from roundsman.core.rules import novelty
from roundsman.core.state.lanes import FAILURES
from roundsman.core.times import format_duration

WINDOW = 24
"""Calls remembered, and so the longest cycle that can be seen."""
REPEATS_OF_ONE = 4
REPEATS_WITH_REWORDING = 5
REPEATS_ALL_REWORDED = 6
REPEATS_AFTER_COMPACTION = 3
FUTILE_WRITES = 8
REPEATS_WITH_FUTILE_WRITES = 3
"""A batch that makes one fixed write for each item cannot meet both: the window would hold only six items."""

POLLING_PAUSES = (0.9, 9.0, 27.0)
"""Seconds between calls that make a pause: for one that waits, one that checks, and any other. A tenth is slack."""
BACKOFF_GROWTH = 4
LEAST_BACKOFF = 0.1
"""Seconds. Calls closer than this were sent together, so a longer pause after them is no backing off."""

_WAITS, _CHECKS, _OTHER, _WORKS = range(4)
_PATIENCE = {"waits": _WAITS, "checks": _CHECKS}
_ENTRY = 3 * WIDTH + 2
_KEPT = (WINDOW - 1) * _ENTRY
_NO_OUTPUT = "-" * WIDTH
_MAX_OPEN = 2
_MAX_SHOWN = 4


class Streak(Record):
    """Calls in a row that brought nothing new."""

    since: float
    first_pause: float
    last_pause: float = 0.0
    length: int = 0
    reworded: int = 0
    subjects: str = ""
    """The distinct things they were about, each a space and a fingerprint."""
    pauses: str = ""
    """A digit for each of the latest: how many of `POLLING_PAUSES` the time before it reached."""
    manners: str = ""
    """A digit for each of the latest: which of `POLLING_PAUSES` would make it polling."""
    shown: list[str] = []
    failed: bool = True
    rewrites: int = 0
    """The most times that a write among them had its result within the window."""
    owed: int = 0
    """Repeats still to come before a loop from before a compaction counts again."""


class Track(Record):
    """A sequence of calls, or of things said."""

    seen: str = ""
    """For each of the latest: a space, then subject, outcome, result and input. One string is searched fastest."""
    at: float = 0.0
    streak: Streak | None = None


class Trail(Record):
    """The latest calls of one attempt, or of one step of it, in bounded memory."""

    calls: Track | None = None
    speech: Track | None = None
    """What was said since the last call."""
    window: novelty.Window | None = None
    started: dict[str, Call] = {}
    """Calls under way, whose finishing events may not repeat their input."""
    starting: bool = False
    """The latest event was a call's start."""
    together: int = 0
    """Calls still to end that were made at once with another, before its result was known."""


class Loop(Record):
    summary: str
    evidence: str


def follow(trail: Trail, event: Event) -> None:
    """Take in a `tool.*` event, or an `activity` with a `call`."""
    call = event.call or {}
    if event.kind == Kind.ACTIVITY:
        if said := call.get("output"):
            trail.speech = trail.speech or Track()
            _take(trail.speech, event, call, said, f"+{said}", said)
        return
    trail.speech = None
    key = (event.tool_use_id or event.tool_name or "")[-12:]
    if event.kind != Kind.TOOL_STARTED:
        start = trail.started.pop(key, None)
        _finish(trail, event, _joined(start, call) if start and "input" not in call else call)
        trail.together, trail.starting = max(trail.together - 1, 0), False
    elif "input" in call:
        trail.together, trail.starting = min(trail.together + trail.starting, WINDOW), True
        trail.started[key] = call
        if len(trail.started) > _MAX_OPEN:
            del trail.started[next(iter(trail.started))]


def progressed(trail: Trail) -> None:
    """The task reported new progress, so whatever it repeated on the way was work."""
    trail.calls = trail.speech = trail.window = None


def compacted(trail: Trail) -> None:
    """The agent gets a fresh start, with room to look once more at what it had been doing, but nothing is forgotten."""
    if trail.window:
        novelty.start_anew(trail.window)
    for track in (trail.calls, trail.speech):
        if track and track.streak and _is_long(track.streak):
            track.streak.owed = max(REPEATS_AFTER_COMPACTION, _breadth(track.streak) + 1)


def find_loop(trail: Trail, poll_allowance: float) -> Loop | None:
    """The loop that the trail ends in, if any."""
    for track in (trail.calls, trail.speech):
        if track is None or (streak := track.streak) is None or streak.owed or not _is_long(streak):
            continue
        lasted = track.at - streak.since
        polling = _is_paced(streak)
        if polling and lasted <= poll_allowance:
            continue
        summary = _what_was_called(streak) if track is trail.calls else _what_was_said(streak)
        if polling:
            summary += (
                f" over {format_duration(lasted)}, past the {format_duration(poll_allowance)} allowed for polling"
            )
        return Loop(summary=summary, evidence=_listing(streak))
    if trail.window and trail.window.loop and not _streak_decides(trail):
        return Loop(summary=trail.window.loop, evidence=f"the latest was {trail.window.latest}")
    return None


def find_suspicion(trail: Trail) -> str | None:
    """What suggests a loop in calls that may as well be a batch, or long debugging."""
    return trail.window.suspicion if trail.window and not _streak_decides(trail) else None


def _streak_decides(trail: Trail) -> bool:
    """Polling has its allowance, and a loop from before a compaction its time to end."""
    streak = trail.calls and trail.calls.streak
    return bool(streak and (streak.owed or (_is_paced(streak) and _is_long(streak))))


def _joined(start: Call, end: Call) -> Call:
    # Without its command, the end of a shell call cannot tell a status check from a wait in code.
    return end | start if "manner" in start else start | end | {"tool_class": start.get("tool_class", "other")}


def _finish(trail: Trail, event: Event, call: Call) -> None:
    track = trail.calls = trail.calls or Track()
    given, result = call.get("input"), call.get("output")
    if event.outcome == "interrupted":
        subject = None
    elif event.kind == Kind.TOOL_FAILED or event.outcome in FAILURES:
        # A failure is a result in itself, and the same error says enough about a call whose input is not known.
        given = given or (result and fingerprint(event.tool_name or ""))
        subject = given if "literal" in call and call.get("tool_class") != "write" else call.get("gist", given)
        result = "!" + call.get("error", result or _NO_OUTPUT)
    else:
        given = call.get("literal", given)
        # A write that succeeds with new content is new work, however like the last it is.
        subject = given if call.get("tool_class") == "write" else call.get("gist", given)
        result = result and "+" + result
    if not (subject and given and result):
        # What is not known may have been new.
        track.streak, track.at = None, event.ts
        if trail.window:
            novelty.start_anew(trail.window)
        return
    if event.agent_instance_id:
        # Five subagents that each read the same file repeat nothing.
        subject = fingerprint(subject + event.agent_instance_id)
    pause = event.ts - track.at
    repeats = _take(track, event, call, subject, result, given)
    if call.get("tool_class") == "plan":
        return
    if event.agent_instance_id:
        result = result[0] + fingerprint(result + event.agent_instance_id)
    # A call that is no repeat is polling only if it waits on purpose.
    paced = (repeats or call.get("manner") == "waits") and _is_pause(pause, call, result)
    excused = paced or trail.together > 0
    window = trail.window = trail.window or novelty.Window()
    novelty.take(window, novelty.Outcome(call, subject, result, repeats, excused))
    window.latest = window.loop and _line(event, call, failed=result[0] == "!")


def _is_pause(seconds: float, call: Call, result: str) -> bool:
    patience = _patience(call, failed=result[0] == "!")
    return patience != _WORKS and seconds >= POLLING_PAUSES[patience]


def _take(track: Track, event: Event, call: Call, subject: str, result: str, given: str) -> bool:
    """Whether the call is a repeat."""
    seen, length = track.seen, track.streak.length if track.streak else 0
    entry = f" {subject}{result}{given}"
    if subject not in seen:
        # Fresh thoughts between the same calls change nothing.
        if track.streak and call.get("tool_class") != "plan":
            track.streak = None
    elif entry in seen:
        _repeat(track, event, call, subject, result, reworded=False)
    elif given in seen or _is_experiment(call, subject, result, previous=seen[-_ENTRY:]):
        track.streak = None
    elif subject + result in seen:
        _repeat(track, event, call, subject, result, reworded=True)
    track.seen = seen[-_KEPT:] + entry
    track.at = event.ts
    return track.streak is not None and track.streak.length > length


def _is_experiment(call: Call, subject: str, result: str, previous: str) -> bool:
    """A small change to one call, with another in between. A shell command that changes files has no rewordings."""
    return "manner" not in call and subject not in previous and result not in previous


def _repeat(track: Track, event: Event, call: Call, subject: str, result: str, *, reworded: bool) -> None:
    pause = round(event.ts - track.at, 2)
    streak = track.streak = track.streak or Streak(since=track.at, first_pause=pause)
    failed = result[0] == "!"
    streak.length += 1
    streak.reworded += reworded
    streak.failed &= failed
    streak.owed = max(0, streak.owed - 1)
    if call.get("tool_class") == "write":
        streak.rewrites = max(streak.rewrites, track.seen.count(subject + result) + 1)
    streak.last_pause = pause
    streak.pauses = streak.pauses[1 - WINDOW :] + str(sum([pause >= least for least in POLLING_PAUSES]))
    streak.manners = streak.manners[1 - WINDOW :] + str(_patience(call, failed))
    if subject not in streak.subjects:
        streak.subjects = f"{streak.subjects[(1 - WINDOW) * (WIDTH + 1) :]} {subject}"
        if event.kind != Kind.ACTIVITY:
            streak.shown = [*streak.shown[1 - _MAX_SHOWN :], _line(event, call, failed)]


def _line(event: Event, call: Call, failed: bool) -> str:
    line = f"{(event.tool_name or 'tool')[:32]}: {call.get('excerpt', '')}".removesuffix(": ")
    return f"{line} (failed)" if failed else line


def _patience(call: Call, failed: bool) -> int:
    """Rewriting a file or rerunning a command that fails is not waiting for anything, however slowly it is done."""
    manner, tool_class = call.get("manner", ""), call.get("tool_class")
    works = tool_class == "write" or (failed and (manner == "runs" or tool_class == "verify"))
    return _PATIENCE.get(manner, _WORKS if works else _OTHER)


def _breadth(streak: Streak) -> int:
    return len(streak.subjects) // (WIDTH + 1)


def _is_long(streak: Streak) -> bool:
    """A cycle must have begun its fourth round: making three passes over the same files is not unheard of."""
    if streak.reworded == streak.length:
        least = REPEATS_ALL_REWORDED
    else:
        least = REPEATS_WITH_REWORDING if streak.reworded else REPEATS_OF_ONE
    return (streak.length >= least and streak.length > 2 * _breadth(streak)) or _writes_in_vain(streak)


def _writes_in_vain(streak: Streak) -> bool:
    """An agent that keeps coming back to the same write is in a loop, though it looks at new things on the way."""
    return streak.rewrites >= FUTILE_WRITES and streak.length >= REPEATS_WITH_FUTILE_WRITES


def _is_paced(streak: Streak) -> bool:
    """Whether the latest round had a pause in it, long enough for the kind of calls it is made of."""
    latest = -max(2, _breadth(streak))
    manners = streak.manners[latest:]
    patience = int(min(manners))
    if patience != _WAITS and str(_WORKS) in manners:
        return _backs_off(streak)
    return int(max(streak.pauses[latest:])) > patience or _backs_off(streak)


def _backs_off(streak: Streak) -> bool:
    least = max(BACKOFF_GROWTH * streak.first_pause, POLLING_PAUSES[_WAITS])
    return _breadth(streak) == 1 and streak.first_pause >= LEAST_BACKOFF and streak.last_pause >= least


def _what_was_called(streak: Streak) -> str:
    same = "nearly the same" if streak.reworded else "the same"
    outcome = "failed in the same way" if streak.failed else "gave the same result"
    if _writes_in_vain(streak) and streak.rewrites > streak.length:
        return f"{same} write {outcome} {streak.rewrites} times"
    if (breadth := _breadth(streak)) > 1:
        return f"{same} {breadth} calls went round with the same results, {streak.length + breadth} calls in all"
    return f"{same} call {outcome} {streak.length + 1} times"


def _what_was_said(streak: Streak) -> str:
    return f"the agent repeated its own words {streak.length} times without calling a tool"


def _listing(streak: Streak) -> str:
    if not streak.shown:
        return "the same message, with no tool call in between"
    unlisted = _breadth(streak) - len(streak.shown)
    return "\n".join([*streak.shown, f"and {unlisted} more"] if unlisted else streak.shown)
