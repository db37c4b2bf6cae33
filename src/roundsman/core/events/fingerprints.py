"""Turns any value into text, takes the noise out, and hashes it. Standard library only: the hook imports this."""

from _blake2 import blake2b  # hashlib has the same one, and would load OpenSSL into the hook
from binascii import b2a_base64
from collections.abc import Mapping

from roundsman.core.events.patterns import compiled

WIDTH = 6
"""Characters in a fingerprint: 36 bits, ample where only a few dozen are ever compared."""

_MAX_VALUES = 10_000
_MAX_DEPTH = 32
_SCANNED = 32_768
_HASHED = 1 << 20
_EMPTY_HASH = blake2b(digest_size=WIDTH)
"""Copying it is quicker than setting up a new one."""

# Types whose `str` is their value. Nothing else is asked to print itself: that may run a query, or leave data out.
_PRINTABLE_MODULES = ("datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid")

_IS = r"""["']?[ \t]*+[:=#]?[ \t]*+["']?"""
_UNIT = r"(?:[nuµm]?s|secs?|(?:milli)?seconds?|m|mins?|minutes?|h|hours?)"
# A time is no noise where it measures progress: `eta 5m`, `40s left`, `00:01:10 of 00:09:00`.
_UNLABELLED = (
    r"(?=[\d\x1b])(?:(?<![a-z0-9])"
    r"(?<!eta )(?<!eta: )(?<!time=(?=\d\d:))(?<!\d[.:])(?>\d\d?:\d\d:\d\d(?:[.,]\d++)?|0x[0-9a-f]{6,}+"
    rf"|(?:\d++(?:\.\d++)? ?(?-i:{_UNIT})(?![a-z]))++)(?! ?/ ?\d| of | left| remain)"
    r"|(?<=\dt)\d\d[:_]\d\d[:_]\d\d(?:[._,]\d++)?|(?<=\w\[)\d{3,7}(?=\]:)|(?<=\(node:)\d++|\x1b\[[\d;]*+[a-z])"
)
_LABELLED = (
    r"(?<![a-z0-9])(?:"
    r"(?:p?pid|pgid|process(?: id)?(?= \d{3})|goroutine|elapsed|duration|latency|uptime|time|timestamp|ts)"
    rf"(?:_?(?:ms|s|seconds|time))?{_IS}\d++(?:\.\d++)?(?![\d:/%-]| of )(?: ?{_UNIT}\b)?"
    rf"|(?:request|req|trace|span|correlation|chunk|tool_use)[-_ ]?id{_IS}[\w-]++)"
)
# Every label holds one of these, in lower case. Few texts have a label, and trying each at every word is slow.
_CLUES_TO_LABELS = (
    r"pid|pgid|process|goroutine|elapsed|duration|latency|time|ts(?<![a-z]ts)|req|trace|span|correlation|chunk|tool_use"
)
_NOISE = f"(?i){_UNLABELLED}|{_LABELLED}"
_UNLABELLED_NOISE = f"(?i){_UNLABELLED}"
_TEMPORARY = (
    r"(/te?mp/|/var/folders/[^/\s]++/[^/\s]++/T/)"
    r"(?:pytest-of-[\w.-]++/pytest-\d++|\.?tmp[\w.-]{4,}+|(?=[\w.-]*?\d)[\w.-]++(?=/)"
    r"|(?=[\w.-]*?(?:\d[a-zA-Z]|[1-9]\d{3}|[a-z][A-Z]{2}))[\w.-]++)"
)
# In a success these may be the very thing that was made or fetched. In a failure they only name the occasion.
_OCCASION = rf"(?<![a-z0-9])(?:1[5-9]\d{{8}}(?:\d{{3}})?(?:\.\d++)?(?!\d)|(?:attempt|retry|try|timeout){_IS}\d++)"
_IDS = (
    r"(?<![a-z0-9])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*+[a-f])[0-9a-f]{8,}+\b|req_\w++"
    r"|\d{4}-\d\d-\d\d|\d\d?:\d\d\b(?!:))|(?<=[\w\]]:)[3-6]\d{4}\b|(?<=/tmp/)[\w.-]++"
)
# Every match of those two holds one of these, in lower case. Most texts hold none, and that is much quicker to find.
_CLUES_TO_OCCASION = r"1[5-9]\d{8}|attempt|try|meout"
_CLUES_TO_IDS = rf"{_CLUES_TO_OCCASION}|[\da-f]{{8}}|req_|-\d\d-|:\d\d|/tmp/"


class _Unreadable(Exception):
    """The value cannot be read whole, and a fingerprint of a part would make different values look the same."""


def fingerprint(text: str) -> str:
    state = _EMPTY_HASH.copy()
    state.update(text.encode("utf-8", "surrogatepass"))
    return b2a_base64(state.digest()).decode()[:WIDTH]


def as_text(value: object) -> str | None:
    """At most about 32 KB that stand for `value` in every process, or None if it cannot be read."""
    if type(value) is str and len(value) <= _SCANNED:
        return value
    try:
        return _shortened(_shortened(value) if type(value) is str else _Reader().read(value, ()))
    except Exception:
        # A user's mapping or exception runs the user's code, which may raise anything.
        return None


def without_noise(text: str) -> str:
    """Masks times of day, durations, pids, memory addresses, request ids, colours and temporary names."""
    if "mp/" in text or "/T/" in text:
        text = compiled(_TEMPORARY).sub(r"\1#", text)
    if compiled(r"\d").search(text):
        # Outside ASCII, `lower` and a pattern that ignores case disagree about a few letters.
        may_have_labels = not text.isascii() or compiled(_CLUES_TO_LABELS).search(text.lower())
        text = compiled(_NOISE if may_have_labels else _UNLABELLED_NOISE).sub("#", text)
    return " ".join(text.split())


def without_occasion(text: str, *, ids: bool) -> str:
    """Masks epoch times and attempt numbers too, and with `ids`, dates, random ids and ephemeral ports."""
    if not compiled(r"\d").search(text) or not compiled(_CLUES_TO_IDS if ids else _CLUES_TO_OCCASION).search(
        text.lower()
    ):
        return text
    return compiled(f"(?i){_IDS}|{_OCCASION}" if ids else f"(?i){_OCCASION}").sub("#", text)


def _shortened(text: str) -> str:
    """Keeps both ends and a hash of the middle. It cuts between lines, so that noise seldom moves a cut."""
    if len(text) <= _SCANNED:
        return text
    end = _SCANNED // 2 - WIDTH * 4
    start = text.rfind("\n", 0, end) + 1 or end
    stop = text.find("\n", len(text) - end) + 1 or len(text) - end
    middle = text[start : stop : _stride(stop - start)]
    return f"{text[:start]} {fingerprint(f'{stop - start} {middle}')} {text[stop:]}"


def _stride(size: int) -> int:
    return 1 if size <= _HASHED else size // _SCANNED


class _Reader:
    def __init__(self) -> None:
        self._values = _MAX_VALUES
        self._characters = 8 * _HASHED

    def read(self, value: object, within: tuple[int, ...]) -> str:
        self._values -= 1
        if self._values < 0 or self._characters < 0 or len(within) > _MAX_DEPTH:
            raise _Unreadable
        if isinstance(value, str):
            self._characters -= min(len(value), _HASHED)
            return _shortened(value)
        if value is None or isinstance(value, int | float | complex | range):
            return str(value)
        if id(value) in within:
            return "<cycle>"
        return self._compound(value, (*within, id(value)))

    def _compound(self, value: object, within: tuple[int, ...]) -> str:
        if isinstance(value, Mapping):
            fields = [f"{self.read(key, within)}: {self.read(item, within)}" for key, item in value.items()]
            return "{" + ", ".join(sorted(fields)) + "}"
        if isinstance(value, set | frozenset):
            return "{" + ", ".join(sorted(self.read(item, within) for item in value)) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(self.read(item, within) for item in value) + "]"
        if type(value).__module__.partition(".")[0] in _PRINTABLE_MODULES:
            return str(value)
        if isinstance(value, BaseException):
            return f"{type(value).__name__} {self.read(value.args, within)}"
        try:
            view = memoryview(value)  # type: ignore[arg-type]
        except TypeError:
            return f"{type(value).__name__} {self.read(_attributes(value), within)}"
        with view, view.cast("B") as raw:
            sample = raw[:: _stride(len(raw))].tobytes()
            size = "" if len(sample) == len(raw) else str(len(raw))
        return size + self.read(sample.decode(errors="surrogateescape"), within)


def _attributes(value: object) -> dict[str, object]:
    if hasattr(type(value), "__members__"):
        return {"name": value.name}  # type: ignore[attr-defined]
    slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ()) if name[:2] != "__"]
    attributes = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    if not attributes:
        raise _Unreadable
    return attributes
