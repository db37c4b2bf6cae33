"""Turns a raw tool call into what may be stored of it. Standard library only: the hook imports this."""

from contextlib import suppress
from functools import lru_cache
from typing import TypedDict

from roundsman.core.events.fingerprints import as_text, fingerprint, without_noise, without_occasion
from roundsman.core.events.patterns import compiled
from roundsman.core.events.redaction import redact
from roundsman.core.events.results import kind_of_result
from roundsman.core.events.shell_commands import READ_LIMIT, Command, without_values

EXCERPT_BYTES = 68
_JSON_LIMIT = 1 << 18
_GIST_LIMIT = 1000


class Call(TypedDict, total=False):
    """A fingerprint is absent where there was nothing to take it of, or where it would say nothing more."""

    tool_class: str
    """verify, plan, read, write or other."""
    excerpt: str
    """The command or path, redacted."""
    manner: str
    """How much it looks like polling: it `waits` on purpose, `checks` on something, or just `runs` a command."""
    input: str
    """The tool and its input, without noise."""
    literal: str
    """The tool and its input, with the noise: a time or a temporary name can be what tells a batch's items apart."""
    gist: str
    """What the call is about, however it is worded."""
    output: str
    """The result, without noise."""
    error: str
    """The result read as a failure, in which dates and random ids are noise too."""
    purpose: str
    """Where that is known: it `looks` or `searches`, and so changes nothing, or it is a command that `edits` a file."""
    form: str
    """Three characters for the tool or program, and three for the input without its values, which a batch keeps."""
    answer: str
    """The kind of result: nothing, none, missing, error, long or short."""


# Tool names are compared word by word, so that `TodoWrite`, `write_todos` and `mcp__fs__write_file` need no entries.
_TOOL_WORDS = {
    "plan": "todo todos plan think thinking switchmode",
    "shell": "bash shell sh zsh powershell terminal cmd runcommand execcommand executecommand commandexecution",
    "write": "write edit editor multiedit patch replace filechange createfile deletefile reapply",
    "read": "read grep glob ls view search fetch webfetch websearch listdir listdirectory listfiles findfiles",
    "verify": "pytest runtests runtest lint typecheck",
}
_TOOL_KINDS = {kind: frozenset(words.split()) for kind, words in _TOOL_WORDS.items()}
_WAITING_TOOLS = frozenset({"sleep", "wait", "poll", "status", "bashoutput", "taskoutput", "writestdin", "monitor"})
_SEARCHING_TOOLS = frozenset({"search", "websearch"})
_LOOKING_TOOLS = frozenset({"get", "list", "find", "lookup", "show", "describe"})
_CODE_TOOLS = frozenset({"python", "ipython", "sql", "execute", "exec", "eval", "repl", "interpreter"})
_SQL_QUERY = r"(?i)\W*+(?:(?:query|sql|execute)\W++)?(?:select|show|describe|desc)\s"

_PATH_KEYS = ("file_path", "path", "absolute_path", "notebook_path", "target_file", "file", "filename", "file_name")
_PLACE_KEYS = (*_PATH_KEYS, "filepath", "dir_path", "url")
_NAMED_FILE = rf"""\*\*\* \w+ File: (\S+)|[{{ ]"?(?:{"|".join(_PATH_KEYS)})"?: "?([\w./-]*[./][\w./-]+)["}},]"""
_COMMENTARY_KEYS = ("description", "explanation", "justification", "timeout", "timeout_ms")
_CHECKING = (
    r"(?<![a-z])(?:status|checks?|healthz?|ready|isready|poll|curl|wget|ping|nc|logs|ps|pgrep|gh|kubectl)(?![a-z])"
    r"|^(?:ls|cat|tail|grep|stat|test|\[) "
)
_PENDING = (
    r"\b(?:pending|in[ _]progress|queued|running|processing|building|starting|waiting|not (?:ready|yet)"
    r"|try again|retry[ -]after|too many requests|unavailable)\b"
)


def describe_call(tool_name: str | None, given: object, result: object = None, *, finished: bool = False) -> Call:
    """Fingerprints, a tool class and a short redacted excerpt. `result` counts only once the call has `finished`.

    Takes any value and never raises. None means that the input or result is not known.
    """
    call: Call = {"tool_class": "other"}
    # A user's objects run the user's code. Whatever that raises costs the rest of the description, never the task.
    with suppress(Exception):
        _describe_input(call, (tool_name or "")[:200], _parsed(given))
        if finished and result is not None:
            _describe_result(call, result)
    return call


def describe_text(text: str) -> Call:
    """Fingerprints of something an agent said. Case, punctuation and noise make no difference."""
    words = compiled(r"\w+").findall(without_noise(as_text(text) or "").lower())
    return Call(output=fingerprint(" ".join(words))) if words else Call()


def _describe_input(call: Call, tool_name: str, given: object) -> None:
    kind, waits, purpose = _read_name(tool_name)
    if kind == "write" and isinstance(given, dict) and given.get("command") == "view":
        kind = "read"
    call["tool_class"] = "other" if kind == "shell" else kind
    command = _command(kind, given)
    place = _place(kind, given)
    if command:
        given = _describe_command(call, command, given)
    elif place:
        call["excerpt"] = _cut(redact(place).partition("?")[0])
    elif kind == "other" and isinstance(given, str) and "\n" not in given and Command(given).verifies():
        # Bare text given to an unknown tool may be a prompt, so it is classed but never excerpted.
        call["tool_class"] = "verify"
    if waits:
        call["manner"] = "waits"
    if given is not None and (text := as_text(given)) is not None:
        _fingerprint_input(call, tool_name, text, command, place if kind == "write" else None)
        _describe_form(call, tool_name, text[:_GIST_LIMIT], command, purpose)


def _describe_command(call: Call, command: Command, given: object) -> object:
    """Returns the input without the remarks that a model words afresh each time."""
    call["excerpt"] = _cut(command.headline())
    call["manner"] = "runs"
    if command.verifies():
        call["tool_class"] = "verify"
    elif compiled(_CHECKING).search(command.text):
        call["manner"] = "checks"
    if command.sleeps():
        call["manner"] = "waits"
    if isinstance(given, dict) and len(given) < 20:
        return {key: value for key, value in given.items() if key not in _COMMENTARY_KEYS}
    return given


def _fingerprint_input(call: Call, tool_name: str, text: str, command: Command | None, written: str | None) -> None:
    quiet = without_occasion(without_noise(text), ids=False)
    call["input"] = fingerprint(f"{tool_name} {quiet}")
    # In what is written to a file, even indentation matters.
    edits = call["tool_class"] == "write" or (command is not None and command.edits)
    if quiet != (text if edits else " ".join(text.split())):
        call["literal"] = fingerprint(f"{tool_name} {text}")
    if written:
        call["gist"] = fingerprint(f"{tool_name} to {written}")
    elif not edits and len(text) <= _GIST_LIMIT:
        call["gist"] = fingerprint(f"{tool_name} about {_gist(call, text, command)}")


def _describe_form(call: Call, tool_name: str, text: str, command: Command | None, purpose: str | None) -> None:
    is_query = compiled(_SQL_QUERY).match(text)
    if is_query or (purpose == "runs code" and not command):
        purpose, form = "looks" if is_query else None, " ".join(map(without_values, text.split()))
    elif command:
        purpose = "edits" if command.edits else "looks" if command.only_looks() else None
        tool_name, form = f"{tool_name} {command.program()}", command.form()
    else:
        # A record's text is `{name: value, ...}`. Which fields it has is its form, whatever they hold.
        form = " ".join(compiled(r"(?:^\{|, )(\w++): ").findall(text))
    call["form"] = fingerprint(tool_name)[:3] + fingerprint(form)[:3]
    if purpose and call["tool_class"] in ("read", "other", "verify"):
        call["purpose"] = purpose


def _gist(call: Call, text: str, command: Command | None) -> str:
    if command:
        # Fields beside the command, such as its directory, are part of what it acts on.
        return " ".join([*command.operands(), text.replace(command.text, "")])
    words = compiled(r"-?\d+|\w+").findall(text.lower())
    is_query = call["tool_class"] == "read" and "excerpt" not in call and all(word.isalpha() for word in words)
    return " ".join(sorted(words) if is_query else words)


def _describe_result(call: Call, result: object) -> None:
    text = as_text(result)
    if text is None:
        return
    quiet = without_noise(text)
    call["output"] = fingerprint(quiet)
    call["answer"] = kind_of_result(result, quiet, written=call["tool_class"] == "write")
    if (error := without_occasion(quiet, ids=True)) != quiet:
        call["error"] = fingerprint(error)
    if len(quiet) < 500 and call["tool_class"] in ("read", "other") and compiled(_PENDING).search(quiet.lower()):
        # Between two commands a model thinks, which is no pacing. Between two calls from code, the code slept.
        call["manner"] = "checks" if call.get("manner") in ("runs", "checks") else "waits"


@lru_cache(maxsize=1024)
def _read_name(tool_name: str) -> tuple[str, bool, str | None]:
    """The kind of tool, whether it waits, and its purpose, by each word of its name and each two neighbours joined."""
    words = [word.lower() for word in compiled(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])").findall(tool_name.rpartition("__")[2])]
    said = {*words, *map(str.__add__, words, words[1:])}
    kind = next((kind for kind, names in _TOOL_KINDS.items() if names & said), "other")
    looks = kind == "read" or not _LOOKING_TOOLS.isdisjoint(words[:1])
    purposes = {"searches": said & _SEARCHING_TOOLS, "looks": looks, "runs code": said & _CODE_TOOLS}
    return kind, bool(said & _WAITING_TOOLS), next((purpose for purpose, fits in purposes.items() if fits), None)


def _parsed(given: object) -> object:
    """Some agents pass their arguments on as JSON text."""
    if isinstance(given, str) and given.startswith("{") and len(given) <= _JSON_LIMIT:
        import json

        with suppress(ValueError, RecursionError):
            return json.loads(given)
    return given


def _command(kind: str, given: object) -> Command | None:
    if kind not in ("shell", "verify", "other"):
        return None
    named = given.get("command", given.get("cmd")) if isinstance(given, dict) else None
    line = given if named is None else named
    if isinstance(line, list | tuple) and all(isinstance(word, str) for word in line[:200]):
        line = " ".join(_quoted(word[: READ_LIMIT + 1]) for word in line[:200])
    if not isinstance(line, str):
        return None
    return Command(line) if kind == "shell" or named is not None else None


def _quoted(word: str) -> str:
    return word if len(word.split()) == 1 else "'" + word.replace("'", '"') + "'"


def _place(kind: str, given: object) -> str | None:
    """The file, directory or URL that a call names."""
    place = None
    if isinstance(given, dict):
        place = next((given[key] for key in _PLACE_KEYS if key in given), None)
    if place is None and kind == "write":
        # In a patch, deep in the arguments, or in JSON that its producer cut short.
        found = compiled(_NAMED_FILE).search((as_text(given) or "")[:1000])
        place = found and (found[1] or found[2])
    elif (
        place is None
        and kind == "read"
        and isinstance(given, str)
        and compiled(r"[^\s/]*+/\S*+").fullmatch(given[:1001])
    ):
        place = given
    return place if isinstance(place, str) and len(place) <= 1000 else None


def _cut(text: str) -> str:
    printable = text[: EXCERPT_BYTES + 1]
    if not printable.isprintable():
        printable = "".join(character if character.isprintable() else " " for character in printable)
    encoded = printable.encode()
    return printable if len(encoded) <= EXCERPT_BYTES else encoded[: EXCERPT_BYTES - 3].decode(errors="ignore") + "…"
