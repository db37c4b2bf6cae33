"""Reads `roundsman.toml`, the environment and keywords into one `Settings`."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource

from roundsman.core.rules.policy import OPTION_NAMES
from roundsman.core.text import decode_text
from roundsman.core.toml_text import parse_toml
from roundsman.errors import BadInput, SettingsError
from roundsman.settings import CONFIG_VARIABLE, Settings
from roundsman.settings.validation import NAMES_IN, check_settings

PREFIX = "ROUNDSMAN_"
LARGEST_FILE = 1024 * 1024


def _text(pattern: str, must: str) -> Any:
    return Field(None, pattern=pattern, description=must)


class _Merged(BaseSettings, extra="allow", regex_engine="python-re"):
    """All sources together. Its fields are checked only here, so a file may hold a placeholder for a variable."""

    redis_url: str | None = _text(
        r"^(rediss?(\+cluster)?|unix|sentinel)://",
        "start with redis://, rediss://, unix://, sentinel://, redis+cluster:// or rediss+cluster://",
    )
    broker_url: str | None = _text(r"(?s)^.*://", "be a URL, such as amqp://host or redis://host; use the fleet's own")
    namespace: str | None = _text(r"(?a)^[\w.-]{1,64}\Z", "be 1 to 64 letters, digits, dots, dashes or underscores")
    before_requeue: str | None = _text(r"^([\w.]+[.:]\w+)?\Z", 'name a function, such as "myapp.hooks:may_requeue"')

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
        return tuple(InitSettingsSource(settings_cls, table) for table in reversed(init_settings()["lowest_first"]))


def read_settings(file: Path | None, keywords: dict[str, Any]) -> Settings:
    # Each source is checked by itself, so that an error can name it.
    tables = [check_settings(_read_file(file), str(file))] if file else []
    tables += [check_settings(_nest_options(table), variable) for variable, table in _read_variables()]
    tables.append(check_settings(_nest_options(keywords), "the keywords given"))
    try:
        merged = _Merged(lowest_first=tables)  # type: ignore[call-arg]
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise SettingsError(f"{name} must {_Merged.model_fields[name].description}") from None
    settings = msgspec.convert({name: value for name, value in merged if value is not None}, Settings)
    _check_broker(settings)
    for command in settings.restart_commands or ():
        _check_restart_command(command)
    return settings


def _read_file(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
        if len(raw) > LARGEST_FILE:
            raise SettingsError(f"{file} is over 1 MiB, so it is no settings file; check the path")
        return parse_toml(decode_text(raw))
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}; check --config or {CONFIG_VARIABLE}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except BadInput as error:
        raise SettingsError(f"{file} is {error}") from None


def _read_variables() -> Iterator[tuple[str, dict[str, Any]]]:
    """`ROUNDSMAN_RETENTION__EVENTS` is `events` in `[retention]`. Names we do not know are someone else's."""
    # pydantic-settings' own reader keeps unknown names inside a table, and wants JSON where one string will do.
    for variable, text in sorted(os.environ.items()):
        name, _, inner = variable.removeprefix(PREFIX).lower().partition("__")
        known = name == "celery" or (inner in NAMES_IN.get(name, ()) if inner else name in NAMES_IN[""])
        if variable.startswith(PREFIX) and name and text and known:
            try:
                value = json.loads(text) if text.startswith(("[", "{")) else text
            except (ValueError, RecursionError):
                raise SettingsError(f"{variable} is not valid JSON; a list or table must be") from None
            yield variable, {name: {inner: value} if inner else value}


def _nest_options(values: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in values.items() if name in OPTION_NAMES}
    rest = {name: value for name, value in values.items() if name not in OPTION_NAMES}
    defaults = rest["defaults"] if isinstance(rest.get("defaults"), dict) else {}
    return rest | {"defaults": defaults | options} if options else rest


def _check_broker(settings: Settings) -> None:
    if (settings.broker_url or settings.redis_url).partition("://")[0].endswith("+cluster"):
        raise SettingsError(
            "a Redis Cluster cannot be the broker; set broker_url (ROUNDSMAN_BROKER_URL) to the fleet's own, "
            "such as amqp://host or redis://host"
        )


def _check_restart_command(command: str) -> None:
    try:
        program = next((word for word in shlex.split(command) if "=" not in word), "")
    except ValueError as error:
        raise SettingsError(f"{command!r:.80} in restart_commands cannot be split into words ({error})") from None
    # The sender of a watch chooses the pane, and with it the folder.
    if not program or ("/" in program and not program.startswith(("/", "~/"))):
        raise SettingsError(f"{command!r:.80} in restart_commands must name a program on the PATH, or by its full path")
