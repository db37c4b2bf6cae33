"""What is expected of a task, and what may be done to it: the options, and how their sources combine."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from msgspec import Struct
from msgspec.structs import fields

from roundsman.core.times import NEVER, parse_duration
from roundsman.errors import BadInput

AUTO_TIMEOUT = 600.0
"""What "auto" stands for, once the attempt has shown that it reports."""

SHORTEST_HEARTBEAT_TIMEOUT = 0.5

Options = dict[str, Any]
"""Some of a policy's fields, checked, in a form that JSON can hold."""


def _mode(value: object) -> object:
    if value not in ("recover", "observe", "off"):
        raise BadInput(f'{value!r:.40} is not a mode; use "recover", "observe" or "off"')
    return value


def _timeout(value: object) -> float:
    seconds = parse_duration(value)
    if seconds == 0:
        raise BadInput('a timeout of zero would stop all work; use "off" to have none')
    return seconds


def _heartbeat_timeout(value: object) -> float:
    seconds = parse_duration(value)
    if seconds < SHORTEST_HEARTBEAT_TIMEOUT:
        raise BadInput(f"no heartbeat is that quick; use {SHORTEST_HEARTBEAT_TIMEOUT} seconds or more")
    return seconds


def _backoff(value: object) -> float:
    seconds = parse_duration(value)
    return 0.0 if seconds == NEVER else seconds


def _count(value: object) -> int:
    if isinstance(value, bool) or not (text := str(value)).isdecimal() or len(text) > 9:
        raise BadInput(f"{value!r:.40} is not a count; use a whole number, 0 or more")
    return int(text)


def _flag(value: object) -> bool:
    text = str(value).lower()
    if text not in ("true", "false", "1", "0"):
        raise BadInput(f"{value!r:.40} is neither true nor false")
    return text in ("true", "1")


def _dollars(value: object) -> float:
    try:
        amount = NEVER if value in (None, "off") else float(str(value))
    except ValueError:
        amount = 0
    if not amount > 0:
        raise BadInput(f'{value!r:.40} is not an amount; use a number of dollars above zero, or "off"')
    return amount


def _name(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 200:
        raise BadInput(f"{value!r:.40} is not a name; use text of 1 to 200 characters")
    return value


def _or_auto(read: Callable[[object], object]) -> Callable[[object], object]:
    return lambda value: None if value == "auto" else read(value)


class Policy(Struct, frozen=True, kw_only=True):
    """Durations are seconds, and `NEVER` where they are off. None stands for "auto". Each field names its reader."""

    mode: Annotated[Literal["recover", "observe", "off"], _mode] = "recover"
    heartbeat_timeout: Annotated[float, _heartbeat_timeout] = 30.0
    start_timeout: Annotated[float, _timeout] = 600.0
    queue_timeout: Annotated[float, _timeout] = NEVER
    inactivity_timeout: Annotated[float | None, _or_auto(_timeout)] = None
    progress_timeout: Annotated[float | None, _or_auto(_timeout)] = None
    tool_timeout: Annotated[float, _timeout] = 3600.0
    model_timeout: Annotated[float, _timeout] = 600.0
    compact_timeout: Annotated[float, _timeout] = 600.0
    poll_allowance: Annotated[float, parse_duration] = 3600.0
    input_timeout: Annotated[float, _timeout] = NEVER
    max_runtime: Annotated[float, _timeout] = NEVER
    max_compactions: Annotated[int, _count] = 1
    max_requeues: Annotated[int, _count] = 6
    backoff: Annotated[float, _backoff] = 10.0
    rerun: Annotated[bool | None, _or_auto(_flag)] = None
    relocate: Annotated[bool, _flag] = False
    max_cost_usd: Annotated[float, _dollars] = NEVER
    account: Annotated[str | None, _or_auto(_name)] = None
    frameworks: Annotated[bool, _flag] = False


READERS: dict[str, Callable[[object], Any]] = {each.name: each.type.__metadata__[0] for each in fields(Policy)}
"""Plain functions, since the reducer reads the options that events carry with them too."""
OPTION_NAMES = frozenset(READERS)


class Declared(Struct, frozen=True, omit_defaults=True):
    """What a dispatch's own side says of its policy. It travels with the dispatch; `Rulebook.policy` ranks it."""

    site: Options = {}
    """The `[defaults]` of the node's own file and environment."""
    app: Options = {}
    """Keywords of `install`, and the node's own `[tasks]` tables."""
    task: Options = {}
    """The task's own `roundsman` option."""


class Rulebook(Struct, frozen=True):
    """The `[defaults]` and `[tasks."glob"]` tables of one configuration."""

    defaults: Options = {}
    tasks: dict[str, Options] = {}

    def matching(self, task: str | None) -> Options:
        """The `[tasks]` tables that apply. Where several do, the most specific pattern wins."""
        patterns = [pattern for pattern in self.tasks if task and fnmatchcase(task, pattern)]
        patterns.sort(key=lambda pattern: (pattern == task, len(pattern.replace("*", ""))))
        return {name: value for pattern in patterns for name, value in self.tasks[pattern].items()}

    def policy(self, task: str | None, declared: Declared | None = None) -> Policy:
        own = declared or Declared()
        options = own.site | self.defaults | own.app | self.matching(task) | own.task
        # A newer node may declare options that this release does not know.
        return Policy(**{name: READERS[name](value) for name, value in options.items() if name in READERS})
