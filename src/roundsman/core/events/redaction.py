"""Removes secrets from text. Standard library only: the hook imports this.

Every pattern starts at the edge of a word and never gives back what it took, which keeps the time linear. A pattern is
compiled only once a text holds one of its clues, since the hook would pay for compiling on every call.
"""

import re

from roundsman.core.events.patterns import compiled

HIDDEN = "***"

# An unclosed quote runs to the end, so that a text cut by someone else still gives nothing away.
_QUOTED = r"""(?:\\"(?:[^\\\n]|\\[^"\n])*+(?:\\")?|"(?:[^"\\]|\\.)*+"?|'[^']*+'?)"""
_ARGUMENT = rf"""(?:{_QUOTED}|[^\s"'])(?:"[^"\s]*+"|'[^'\s]*+'|[^\s;"']|;(?=\S))*+"""

_SECRET_CLUES = ("pass", "pw", "secret", "token", "key", "auth", "credential", "cookie", "sig", "dsn")
_SECRET_NAME = (
    r"(?i)pass(?:word|wd|phrase|code)|secret|credential|cookie|authorization|(?:api|access|private|account)[-_]?key"
    r"|(?:token|[-_.]key|pwd|signature|(?:require|master)(?:pass|auth))$|(?:^|[-_.])(?:pass|pw|auth|sig|dsn)$"
)
_FIELD_NAME = r"""(?<![\w.-])([\w.-]++)(\\?["']?[ \t]*+(?:=>|:=|=(?!=)|:(?![:/]))[ \t]*+|[ \t]++)"""
_FIELD_VALUE = rf"[|>][-+]?(?:\r?\n[ \t]++[^\n]*+)++|{_QUOTED}|[^\r\n]++"
_SPACED_NAMES = r"(?i)-.*|\w+_(?:key|token|secret|password)|requirepass|masterauth"

_TOKEN_SHAPES = (
    r"(?<![A-Za-z0-9])(?:"
    r"(?:sk|pk|rk)[-_](?:ant|proj|live|test|or)[-_][\w-]{6,}+|sk-[\w-]{16,}+|(?:gh[pousr]|github_pat|whsec)_\w{8,}+"
    r"|(?:glpat|xox[a-z]|xapp)-[\w-]{8,}+|(?:hf|npm|gsk|shpat)_[A-Za-z0-9]{20,}+|pypi-[\w-]{30,}+"
    r"|A[KS]IA[A-Z0-9]{12,}+|AIza[\w-]{20,}+|(?:ya29|hvs|SG)\.[\w.-]{16,}+|eyJ[\w.-]{16,}+)"
)
_TOKEN_CLUES = "k- k_ gh github_pat whsec glpat xox xapp hf_ npm_ shpat pypi- akia asia aiza ya29 hvs. sg. eyj"

_SHAPES: tuple[tuple[tuple[str, ...], str, str], ...] = (
    (("private key",), r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)", HIDDEN),
    # Up to the last @, because passwords that hold @ or / are pasted unescaped.
    (("://",), r"""(://[^\s/:]*+:)(?!\d++/)(?:(?:[^\s@:]|:(?!//))*+@)++""", rf"\1{HIDDEN}@"),
    (("://",), r"(://)[^\s/:@]{16,}+@", rf"\1{HIDDEN}@"),
    (("hooks",), r"(hooks\.slack\.com/\w++/|/api/webhooks/)[\w/-]++", rf"\1{HIDDEN}"),
    (("bearer",), r"(?i)\b(bearer[ \t]++)[\w.~+/=-]++", rf"\1{HIDDEN}"),
    (("key=",), r"""(?i)([?&]key=)[^\s&"']++""", rf"\1{HIDDEN}"),
    (("identified", "password"), rf"""(?i)\b((?:identified by|password) )(?=['"]){_QUOTED}""", rf"\1{HIDDEN}"),
    (("-u", "u "), rf"""(?<!\S)((?:-[a-zA-Z]{{0,4}}u|-U|--(?:proxy-)?user)[ =]*+)(?=["']?[^\s:=]*+:(?!//))"""
     rf"{_ARGUMENT}", rf"\1{HIDDEN}"),
    (("=",), rf"(?<![\w-])([A-Z_][A-Z0-9_]*+=)(?!=){_ARGUMENT}", rf"\1{HIDDEN}"),
    (tuple(_TOKEN_CLUES.split()), _TOKEN_SHAPES, HIDDEN),
)  # fmt: skip

# -p and -a mean a password unless the program is known to mean something else by them.
_HARMLESS = "mkdir|cp|ls|git|grep|rg|ps|find|pytest|cargo|tsc|mypy|tar|rsync|tee|uname|df|du|diff|patch|cat|ssh|ffmpeg"
_TAKES_PASSWORD = r"mysql\w*|maria\w*|mongo\w*|redis-\w+|valkey-\w+|sshpass|login|7za?|unrar|zip|unzip|sqlcmd"
_SHORT_FLAGS = (
    rf"(?P<command>^|[;&|(\n])[ \t]*+(?:sudo |do |then )?(?P<harmless>(?:{_HARMLESS})(?!\S))?"
    rf"|\b(?P<wary>{_TAKES_PASSWORD})(?!\S)"
    rf"""|(?<![^\s"'])(?P<flag>-[paP](?:["'],[ \t]*+|[ \t]*+))(?P<value>(?![-;&|]){_ARGUMENT})"""
)

_LONG_WORD = r"(?a)(?<![\w+/-])[\w+/-]{24,}+={0,2}"


def redact(text: str) -> str:
    """`text` with `***` in place of each secret. Call this before cutting a text short, never after."""
    lowered = text.lower()
    for clues, pattern, replacement in _SHAPES:
        for clue in clues:
            if clue in lowered:
                text = compiled(pattern).sub(replacement, text)
                break
    if "-p" in lowered or "-a" in lowered:
        text = _hide_short_flags(text)
    for clue in _SECRET_CLUES:
        if clue in lowered:
            text = _hide_fields(text)
            break
    return compiled(_LONG_WORD).sub(_hide_if_random, text)


def _hide_short_flags(text: str) -> str:
    harmless = wary = False

    def replace(match: re.Match[str]) -> str:
        nonlocal harmless, wary
        if match["command"] is not None:
            harmless, wary = bool(match["harmless"]), False
        elif match["wary"]:
            wary = True
        else:
            is_long_option = len(match["flag"]) == 2 and match["value"].isalpha() and match["value"].islower()
            if wary or not (harmless or is_long_option):
                return match["flag"] + HIDDEN
        return match[0]

    return compiled(_SHORT_FLAGS).sub(replace, text)


def _hide_fields(text: str) -> str:
    """Hides the value after a secret's name, in options, headers, query strings, JSON and YAML."""
    kept: list[str] = []
    done = 0
    is_secret = compiled(_SECRET_NAME).search
    for field in compiled(_FIELD_NAME).finditer(text):
        name, joint = field[1], field[2].strip()
        if field.start() < done or not is_secret(name):
            continue
        if not joint and not compiled(_SPACED_NAMES).fullmatch(name):
            continue
        if value := compiled(_value_pattern(text, field)).match(text, field.end()):
            kept += text[done : field.end()], HIDDEN
            done = value.end()
    return "".join(kept) + text[done:]


def _value_pattern(text: str, field: re.Match[str]) -> str:
    """A header or a YAML field may hold spaces; an argument ends at the first one."""
    if not field[2].rstrip().endswith(":"):
        return _ARGUMENT if "=" in field[2] else rf"(?!--){_ARGUMENT}"
    opening = text[field.start() - 1 : field.start()]
    if opening in ('"', "'") and opening not in field[2]:
        return rf"[^{opening}\n]++"
    return _FIELD_VALUE


def _hide_if_random(match: re.Match[str]) -> str:
    """Names and paths are made of words; keys switch between letters, digits and cases every few characters."""
    word = match[0]
    if not compiled(r"[^-_/]{13}").search(word):
        return word
    if compiled(r"(?<![0-9a-fA-F])[0-9a-fA-F]{32}").search(word):
        return compiled(r"[0-9a-fA-F]{32,}+").sub(HIDDEN, word)
    pieces = compiled(r"[A-Z]?[a-z]++|[A-Z]++|\d++").findall(word)
    return HIDDEN if sum(map(len, pieces)) < 3 * len(pieces) else word
