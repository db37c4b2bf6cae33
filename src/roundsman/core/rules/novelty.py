"""Judges an agent's latest calls by how much in their results is new, whatever their inputs.

Each call gets a mark for what came of it. A call that may have changed something is work, even if its result is an old
one. A call that only looks, or that fails, is worth no more than its result: with an old one, it is stale. A new input
in a form that was used before may be the next item of a batch, so it takes more of those to make a loop.
"""

from msgspec import Struct

from roundsman.core.events.calls import Call
from roundsman.core.events.records import Record

REMEMBERED = 24
"""Calls whose results count as old."""
JUDGED = 10
FEWEST_JUDGED = 7
ENOUGH_REPEATS = 5
"""Repeats, or errors that it has had before."""
ENOUGH_STALE = 6
ENOUGH_WITH_EMPTY = 8
"""Several searches in a row may rightly find nothing."""
MOST_BREADTH = 3
"""More different calls than this are a pass over some files, which only a streak can tell from a loop."""
MOST_NEW_ERRORS = 3
"""An agent that meets more than this is still finding things out."""
STALE_IN_A_BATCH = 12
FAILED_WRITES = 8
WRITES_WITH_FAILING_TESTS = 10
SUSPECT = 12

_WORK = "w"
"""A file was given new content, or a batch went on to its next item. The calls before it are no longer judged."""
_GAIN = "g"
"""A new answer, a success that may have changed something, or an item of a batch that fails in its own way."""
_NEW_ERROR = "n"
_REPEAT = "r"
"""The same call as before, perhaps reworded, with the same result."""
_SAME = "s"
"""A call of a new form, with an old result."""
_SAME_ERROR = "f"
_EMPTY = "e"
"""A call of a new form that found nothing, as others had."""
_ITEM = "i"
"""A new input in an old form, with an old result."""
_EXCUSED = "p"

_KEY = 3
"""Characters kept of a fingerprint. A chance match makes one call stale, and a loop takes many."""
_UNKNOWN_FORM = "-" * 2 * _KEY
_SEEN_KEPT = (REMEMBERED - 1) * (1 + _KEY + len(_UNKNOWN_FORM))
_WORKING_FORMS_KEPT = 7 * len(_UNKNOWN_FORM)
_NO_ANSWER = ("nothing", "none", None)


class Outcome(Struct, gc=False):
    """A finished call, as the rule on streaks has read it."""

    call: Call
    subject: str
    result: str
    """A fingerprint, after `+` for a success or `!` for a failure."""
    repeats: bool
    """An earlier call was about the same thing, and had the same result."""
    excused: bool
    """An old result says nothing against it: it is paced like polling, or was made at once with other calls."""
    failed: bool = False
    is_write: bool = False
    is_long_error: bool = False
    """Some CLIs report a command that failed as a success. A short error may be a scan's answer for one item."""
    only_tells: bool = False
    """Its result is all that came of it."""

    def __post_init__(self) -> None:
        call, answer = self.call, self.call.get("answer")
        self.failed, self.is_write = self.result[0] == "!", call.get("tool_class") == "write"
        if self.failed:
            self.is_long_error = answer in ("long", "error", "missing")
        elif answer in ("error", "missing") and not self.is_write:
            self.is_long_error = answer == "error" or "manner" in call
        self.only_tells = self.is_long_error or call.get("purpose") in ("looks", "searches")


class Window(Record):
    """The latest calls. Each string has a piece of fixed length for each call, oldest first."""

    seen: str = ""
    """Outcome, result and form, of those that are remembered."""
    marks: str = ""
    """Of those that are judged."""
    subjects: str = ""
    """Of those too. Calls that only tell the same thing have the same subject."""
    working_forms: str = ""
    """The last few forms that were seen to give a new result with success."""
    stale_in_batch: int = 0
    write: str = ""
    """What the latest writes that failed have in common: their file, or their result."""
    failed_writes: int = 0
    loop: str | None = None
    """Why the calls are a loop, if they are."""
    latest: str | None = None
    """The last call of that loop, for a person to read."""
    suspicion: str | None = None
    """Why they may be one."""


def take(window: Window, outcome: Outcome) -> None:
    """The reducer runs this for every call, so each rule is asked only if it has something to count."""
    call, seen = outcome.call, window.seen
    form, result = call.get("form", _UNKNOWN_FORM), outcome.result[: _KEY + 1]
    # An answer is old only if the same tool gave it. An error is old wherever it came from.
    told = result if outcome.is_long_error else result + form[:_KEY]
    is_old, known_form, searches = told in seen, form in seen, call.get("purpose") == "searches"
    mark = _mark(outcome, is_old, known_form)
    window.seen = seen[-_SEEN_KEPT:] + result + form
    if mark == _WORK:
        window.marks = window.subjects = ""
    else:
        by_result = outcome.only_tells and call.get("answer") not in _NO_ANSWER
        window.marks = window.marks[1 - JUDGED :] + mark
        window.subjects = window.subjects[(1 - JUDGED) * _KEY :] + (result[1:] if by_result else outcome.subject[:_KEY])

    window.loop = None
    if outcome.is_write or window.failed_writes:
        window.loop = _failing_writes(window, outcome, mark)
    if outcome.is_long_error or searches or window.stale_in_batch:
        window.loop = _stale_batch(window, outcome, mark, form) or window.loop
    if not window.loop and window.marks.strip(_ITEM + _GAIN):
        window.loop = _little_new(window)
    if is_old:
        if mark != _EXCUSED and _is_telling(outcome) and (times := window.seen.count(told)) >= SUSPECT:
            window.suspicion = f"{times} of its last {REMEMBERED} calls gave the same result"
        return
    if not outcome.is_write:
        window.suspicion = None
    # The first answer to a search is new whatever it says.
    if not (outcome.failed or outcome.is_long_error or form in window.working_forms) and (known_form or not searches):
        window.working_forms = window.working_forms[-_WORKING_FORMS_KEPT:] + form


def start_anew(window: Window) -> None:
    """Judge only the calls from here on. Their results are still compared with those before."""
    window.marks = window.subjects = ""
    window.stale_in_batch = window.failed_writes = 0
    window.loop = window.latest = window.suspicion = None


def _mark(outcome: Outcome, is_old: bool, known_form: bool) -> str:
    call = outcome.call
    if outcome.excused and (outcome.repeats or is_old):
        return _EXCUSED
    if outcome.repeats:
        return _REPEAT
    if _edits(outcome):
        return _WORK
    if not (is_old and outcome.only_tells and "form" in call):
        if outcome.is_long_error:
            return _GAIN if known_form else _NEW_ERROR
        return _WORK if known_form else _GAIN
    if known_form:
        return _ITEM
    if outcome.is_long_error:
        return _SAME_ERROR
    return _EMPTY if call.get("answer") in _NO_ANSWER else _SAME


def _little_new(window: Window) -> str | None:
    """Most of the calls were stale, and the agent has gained nothing since the first of them, or only once in all."""
    marks = window.marks
    if len(marks) < FEWEST_JUDGED or marks[-1] in (_GAIN, _NEW_ERROR) or _EXCUSED in marks:
        return None
    if marks.count(_NEW_ERROR) > MOST_NEW_ERRORS:
        marks = marks.replace(_NEW_ERROR, _GAIN)
    # Among calls that keep changing their form, one that does not is no batch.
    new_forms = [mark for mark in marks if mark in (_SAME, _SAME_ERROR, _EMPTY)]
    subjects = [window.subjects[at : at + _KEY] for at in range(0, len(window.subjects), _KEY)]
    if len(new_forms) >= marks.count(_ITEM) > 0:
        marks = marks.replace(_ITEM, new_forms[-1])
    old = {subject for mark, subject in zip(marks, subjects, strict=True) if mark in (_REPEAT, _SAME, _SAME_ERROR)}
    if marks[-1] == _ITEM or len(old) > MOST_BREADTH or (len(old) == MOST_BREADTH and len(marks) < JUDGED):
        return None
    # The first of the calls that went round was no gain either.
    gains = [at for at, mark in enumerate(marks) if mark == _ITEM or (mark == _GAIN and subjects[at] not in old)]
    stale = _stale(marks) if len(gains) < 2 else _stale(marks[gains[-1] :])
    return f"{stale} of its last {len(marks)} calls gave only results that it already had" if stale else None


def _stale(marks: str) -> int:
    """How many of these calls were stale, if that is enough for a loop."""
    repeats, same, empty = marks.count(_REPEAT) + marks.count(_SAME_ERROR), marks.count(_SAME), marks.count(_EMPTY)
    stale = repeats + same + empty
    return stale if repeats >= ENOUGH_REPEATS or repeats + same >= ENOUGH_STALE or stale >= ENOUGH_WITH_EMPTY else 0


def _stale_batch(window: Window, outcome: Outcome, mark: str, form: str) -> str | None:
    """A batch that has never been seen to work, and whose errors or search results do not depend on its input."""
    answer = outcome.call.get("answer")
    in_vain = (
        answer != "nothing"
        if outcome.call.get("purpose") == "searches"
        else outcome.is_long_error and answer != "missing"
    )
    if not in_vain or mark in (_WORK, _GAIN, _NEW_ERROR, _EXCUSED) or form in window.working_forms:
        window.stale_in_batch = 0
    elif mark != _REPEAT:
        window.stale_in_batch += 1
    calls = window.stale_in_batch + 1
    return f"{calls} different calls in a row gave it no new result" if calls >= STALE_IN_A_BATCH else None


def _failing_writes(window: Window, outcome: Outcome, mark: str) -> str | None:
    """Writes to one file that keep failing, whatever their content and their errors, and whatever is read between."""
    if outcome.is_write and outcome.failed:
        about, least = outcome.subject, FAILED_WRITES
    elif outcome.is_write and outcome.call.get("answer") == "error":
        about, least = outcome.result, WRITES_WITH_FAILING_TESTS
    else:
        runs_a_program = outcome.call.get("manner") == "runs" and outcome.call.get("tool_class") == "other"
        if _edits(outcome) or (runs_a_program and mark != _REPEAT and not outcome.only_tells):
            window.failed_writes = 0  # It has found a way to write, or may have.
        return None
    if mark == _EXCUSED:
        return None
    window.failed_writes = window.failed_writes + 1 if about == window.write else 1
    window.write = about
    return f"its last {window.failed_writes} writes all failed" if window.failed_writes >= least else None


def _edits(outcome: Outcome) -> bool:
    """A command that edits may have done so before it failed, as when it goes on to run a test."""
    return outcome.call.get("purpose") == "edits" or (outcome.is_write and not outcome.failed)


def _is_telling(outcome: Outcome) -> bool:
    """Whether the same result again and again says something. A short one, or a write's, only acknowledges the call."""
    answer = outcome.call.get("answer")
    if outcome.failed and outcome.repeats and not outcome.is_write:
        return answer not in ("nothing", None)
    return answer == "error" or (answer in ("long", "missing") and (outcome.failed or not outcome.is_write))
