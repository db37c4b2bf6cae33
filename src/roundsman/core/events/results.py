"""Tells what kind of result a call gave, without keeping its text. Standard library only: the hook imports this."""

from roundsman.core.events.patterns import compiled

LONG = 40
"""Characters. A shorter result, such as "ok" or "refused", is one that many different calls may rightly give."""
_OPENING = 300
_OUTPUT_FIELDS = ("stdout", "stderr")

_NOTHING = r"\W*+(?:(?:none|null|empty|(?:\w++ ){0,8}(?:no|without|empty) output)\W*+)?"
_NONE_FOUND = r"\b(?:no (?:such|\w+ (?:found|available)|match|results?\b)|not ?found|does ?n.t exist|404\b)"
_DROPPED = r"\b(?:sibling|parallel) tool call"
_COMPLAINT = (
    r"\W*+(?:error\b(?!\W++(?:none|null|false|0)\b)|traceback |usage:|fatal:"
    r"|[\w./-]++: .{0,100}?"
    r"\b(?:error:|cannot|can.t|invalid|illegal|unexpected|unknown|unrecognized|missing|must|denied))"
)
_TESTS_FAIL = r"(?<!\b0)(?<!\bno) (?:failed|failing|failures?)(?![\w./-]\w|: 0)\b"


def kind_of_result(result: object, text: str, *, written: bool) -> str:
    """`text` is the result as text, without noise.

    `nothing`: it is empty. `none` and `missing`: it says that the thing was not found, briefly or at length. `error`:
    it reads as an error, whatever the call's outcome; for what was `written`, as a test or build that failed. Anything
    else is `long` or `short`.
    """
    opening = text[:_OPENING].lower()
    if _is_silent(result) or (len(text) < _OPENING and compiled(_NOTHING).fullmatch(opening)):
        return "nothing"
    if len(text) < _OPENING and "command not found" not in opening and compiled(_NONE_FOUND).search(opening):
        return "none" if len(text) < LONG else "missing"
    # A CLI says the same of every call that it drops when another has failed.
    if len(text) < LONG or (len(text) < _OPENING and compiled(_DROPPED).search(opening)):
        return "short"
    complains = compiled(_TESTS_FAIL).search(opening) if written else compiled(_COMPLAINT).match(opening)
    return "error" if complains else "long"


def _is_silent(result: object) -> bool:
    """A CLI's hook wraps a command's output in a record, which is not empty when the output is."""
    return isinstance(result, dict) and "stdout" in result and not any(result.get(name) for name in _OUTPUT_FIELDS)
