"""Reads `roundsman.toml`, the environment and keywords into one checked `Settings`."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from roundsman.core.rules.policy import OPTION_NAMES, Options, Rulebook, check_options, unknown_name
from roundsman.core.times import NEVER, parse_duration
from roundsman.core.toml_text import parse_toml
from roundsman.errors import BadInput, SettingsError

PREFIX = "ROUNDSMAN_"
CONFIG_VARIABLE = "ROUNDSMAN_CONFIG"
LARGEST_FILE = 1024 * 1024
HOUR = 3600.0

Duration = Annotated[float, "duration"]
Count = Annotated[int, Meta(ge=1)]


class Section(Struct, kw_only=True):
    """A table of the file. Its fields are its settings."""


class Brake(Section):
    """Holds recoveries back when so much is stuck at once that the cause is likely shared."""

    fraction: Annotated[float, Meta(gt=0, le=1)] = 0.5
    minimum: Count = 10
    trials: Count = 3


class Retention(Section):
    events: Duration = 24 * HOUR
    max_events: Count = 1_000_000
    max_changes: Count = 100_000
    ended: Duration = 24 * HOUR
    """How long an ended dispatch stays in fleet state, and a failed one can be requeued."""
    sessions: Duration = 24 * HOUR
    history: Duration = 30 * 24 * HOUR
    max_history: Count = 1_000_000


class Notices(Section):
    webhooks: list[str] = []
    apprise: list[str] = []
    resolved: bool = False
    """Also say when an alarm is cleared."""
    retry_for: Duration = 24 * HOUR


class Orca(Section):
    executable: str = "orca"
    coordinator: str | None = None
    """Handle of the terminal that is bound to the Orca run; retries must come from it."""


class Settings(Section):
    redis_url: str = "redis://localhost:6379/0"
    broker_url: str | None = None
    namespace: str = "roundsman"
    before_requeue: str | None = None
    restart_commands: list[str] | None = None
    """All that a watch may be restarted with. None allows any."""
    stale_after: Duration = 900.0
    lateness: Duration = 900.0
    screen_rules: list[str] = []
    celery: dict[str, Any] = {}
    defaults: Options = {}
    tasks: dict[str, Options] = {}
    brake: Brake = field(default_factory=Brake)
    retention: Retention = field(default_factory=Retention)
    notices: Notices = field(default_factory=Notices)
    orca: Orca = field(default_factory=Orca)

    @property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.defaults, self.tasks)


def config_path(path: str | Path | None = None) -> Path | None:
    """The file that settings come from, if there is one."""
    named = path or os.environ.get(CONFIG_VARIABLE)
    if named:
        return Path(named)
    return default if (default := Path("roundsman.toml")).exists() else None


def load_settings(path: str | Path | None = None, **keywords: object) -> Settings:
    """Keywords beat the environment, which beats the file. The first two take `[defaults]` options bare."""
    file = config_path(path)
    table: dict[str, Any] = {}
    if file:
        table = _checked(Settings, _read_file(file), str(file))
    for variable, source in _from_environment():
        table = _merged(table, _checked(Settings, source, variable))
    table = _merged(table, _checked(Settings, _nest_options(keywords), "the keywords given"))
    settings = msgspec.convert(table, Settings)
    _check_together(settings)
    return settings


def _read_file(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
        if len(raw) > LARGEST_FILE:
            raise SettingsError(f"{file} is over 1 MiB, so it is no settings file; check the path")
        return parse_toml(raw.decode(json.detect_encoding(raw)))
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}; check --config or {CONFIG_VARIABLE}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except BadInput as error:
        raise SettingsError(f"{file} is {error}") from None


def _from_environment() -> list[tuple[str, dict[str, Any]]]:
    """`ROUNDSMAN_RETENTION__EVENTS` is `events` in `[retention]`. Names we do not know are someone else's."""
    sources = []
    for variable, text in sorted(os.environ.items()):
        if not variable.startswith(PREFIX) or not text:
            continue
        name, _, inner = variable.removeprefix(PREFIX).lower().partition("__")
        if not _is_ours(name, inner):
            continue
        try:
            value = json.loads(text) if text.startswith(("[", "{")) else text
        except (ValueError, RecursionError):
            raise SettingsError(f"{variable} is not valid JSON; a list or table must be") from None
        sources.append((variable, _nest_options({name: {inner: value} if inner else value})))
    return sources


def _is_ours(name: str, inner: str) -> bool:
    if not inner:
        return name in Settings.__struct_fields__ or name in OPTION_NAMES
    if name == "defaults":
        return inner in OPTION_NAMES
    return name == "celery" or inner in getattr(getattr(Settings(), name, None), "__struct_fields__", ())


def _nest_options(values: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in values.items() if name in OPTION_NAMES}
    rest = {name: value for name, value in values.items() if name not in OPTION_NAMES}
    return _merged(rest, {"defaults": options}) if options else rest


def _merged(lower: dict[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for name, value in upper.items():
        both_tables = isinstance(value, dict) and isinstance(lower.get(name), dict)
        merged[name] = _merged(lower[name], value) if both_tables else value
    return merged


def _checked(section: type[Section], table: object, where: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise SettingsError(f"{where} must be a table of settings")
    types = {info.name: info.type for info in msgspec.structs.fields(section)}
    for name in table.keys() - types.keys():
        if name in OPTION_NAMES:
            raise SettingsError(f"{name} in {where} is in the wrong place; put it under [defaults]")
        raise unknown_name(name, [*types, *OPTION_NAMES] if section is Settings else types, where)
    return {name: _checked_value(name, types[name], value, where) for name, value in table.items()}


def _checked_value(name: str, kind: Any, value: Any, where: str) -> object:
    if name == "defaults":
        return check_options(value, f"[defaults] of {where}")
    if name == "tasks" and isinstance(value, Mapping):
        return {glob: check_options(options, f'[tasks."{glob}"] of {where}') for glob, options in value.items()}
    if isinstance(kind, type) and issubclass(kind, Section):
        return _checked(kind, value, f"[{name}] of {where}")
    if kind in (list[str], list[str] | None) and isinstance(value, str):
        return [value]
    try:
        if kind != Duration:
            return msgspec.convert(value, kind, strict=False)
        if not 0 < (seconds := parse_duration(value)) < NEVER:
            raise BadInput("it must be above zero, and cannot be off")
    except (BadInput, msgspec.ValidationError) as error:
        raise SettingsError(f"{name} in {where}: {error}") from None
    return seconds


def _check_together(settings: Settings) -> None:
    if not re.match(r"(rediss?|unix|sentinel)://", settings.redis_url):
        raise SettingsError("redis_url must start with redis://, rediss://, unix:// or sentinel://")
    if settings.broker_url is not None and "://" not in settings.broker_url:
        raise SettingsError("broker_url must be a URL, such as amqp://host or redis://host; use the fleet's own")
    if not re.fullmatch(r"[\w.-]{1,64}", settings.namespace, re.ASCII):
        raise SettingsError("namespace must be 1 to 64 letters, digits, dots, dashes or underscores")
    if settings.before_requeue and not re.fullmatch(r"[\w.]+[.:]\w+", settings.before_requeue):
        raise SettingsError('before_requeue must name a function, such as "myapp.hooks:may_requeue"')
    for command in settings.restart_commands or ():
        _check_restart_command(command)


def _check_restart_command(command: str) -> None:
    try:
        program = next((word for word in shlex.split(command) if "=" not in word), "")
    except ValueError as error:
        raise SettingsError(f"{command!r:.80} in restart_commands cannot be split into words ({error})") from None
    # The sender of a watch chooses the pane, and with it the folder.
    if not program or ("/" in program and not program.startswith(("/", "~/"))):
        raise SettingsError(f"{command!r:.80} in restart_commands must name a program on the PATH, or by its full path")
