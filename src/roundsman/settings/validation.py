"""Checks what people write with pydantic, against the fields of `Settings` and `Policy`. An error is one line."""

import json
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any

from msgspec.structs import fields
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from roundsman.core.rules.policy import OPTION_NAMES, READERS, Options
from roundsman.core.times import NEVER, parse_duration
from roundsman.errors import SettingsError
from roundsman.settings import Count, Duration, Fraction, Section, Settings, Size


def read_number(value: object) -> object:
    """Text is read as JSON, so "1e6" is a count. pydantic alone would also take `true` for 1."""
    try:
        number = json.loads(value.lower()) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(f"{value!r:.40} is not a number") from None
    return str(number) if isinstance(number, bool) else number


def _duration(value: object) -> float:
    if not 0 < (seconds := parse_duration(value)) < NEVER:
        raise ValueError("it must be above zero, and cannot be off")
    return seconds


def _size(value: object) -> object:
    if value == "auto":
        return value
    with suppress(ValidationError, OverflowError):
        if not isinstance(value, bool) and (size := _BYTES.validate_python(value)) > 0:
            return int(size)
    raise ValueError(f'{value!r:.40} is not a size; write "auto", a number of bytes, or one like "256MB"')


def _table(name: str, types: dict[str, Any]) -> Any:
    return with_config(ConfigDict(extra="forbid"))(TypedDict(name, types, total=False))  # type: ignore[operator]


def _written_as(kind: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, Section):
        return _table(kind.__name__, {each.name: _written_as(each.type) for each in fields(kind)})
    return _WRITTEN_AS.get(kind, kind)


_BYTES = TypeAdapter(ByteSize)
_FOR_JSON = AfterValidator(lambda value: "auto" if value is None else "off" if value == NEVER else value)
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_OPTIONS = _table("Options", {name: Annotated[Any, AfterValidator(read), _FOR_JSON] for name, read in READERS.items()})
_WRITTEN_AS: dict[Any, Any] = {
    Count: Annotated[int, Field(ge=1), BeforeValidator(read_number)],
    Fraction: Annotated[float, Field(gt=0, le=1), BeforeValidator(read_number)],
    Size: Annotated[Any, BeforeValidator(_size)],
    Duration: Annotated[float, BeforeValidator(_duration)],
    list[str]: Annotated[list[str], _ONE_OR_MANY],
    list[str] | None: Annotated[list[str] | None, _ONE_OR_MANY],
    Annotated[Options, "options"]: _OPTIONS,
    dict[str, Options]: dict[str, _OPTIONS],  # type: ignore[valid-type]
}
_options, _settings = TypeAdapter[Options](_OPTIONS), TypeAdapter[dict[str, Any]](_written_as(Settings))

NAMES_IN = {each.name: set(getattr(each.type, "__struct_fields__", ())) for each in fields(Settings)}
NAMES_IN |= {"defaults": set(OPTION_NAMES), "": {*NAMES_IN, *OPTION_NAMES}}
"""The names that each table takes. The top level, "", takes options too, as variables and keywords."""


def check_options(options: object, where: str) -> Options:
    """Refuse unknown names and unusable values. `where` is how the message points at them."""
    try:
        return _options.validate_python(options)
    except ValidationError as error:
        raise SettingsError(_describe(error, where, "defaults")) from None


def check_settings(table: object, where: str) -> dict[str, Any]:
    try:
        return _settings.validate_python(table)
    except ValidationError as error:
        raise SettingsError(_describe(error, where, "")) from None


def _describe(error: ValidationError, where: str, table: str) -> str:
    """The first fault alone. pydantic's own text has many lines, and shows values, which may hold a password."""
    fault = error.errors()[0]
    path, kind = list(fault["loc"]), fault["type"]
    if path[1:] and path[0] == "tasks" and (path[2:] or kind == "dict_type"):
        table, where, path = "defaults", f'[tasks."{path[1]}"] of {where}', path[2:]
    elif path and NAMES_IN.get(str(path[0])) and (path[1:] or kind == "dict_type"):
        table, where, path = str(path[0]), f"[{path[0]}] of {where}", path[1:]
    if not path:
        return f"{where} must be a table of {'options' if table == 'defaults' else 'settings'}"
    name = str(path[0])
    if kind != "extra_forbidden":
        return f"{name} in {where}: {fault['msg'].removeprefix('Value error, ')}"
    if name in OPTION_NAMES:
        return f"{name} in {where} is in the wrong place; put it under [defaults]"
    close = get_close_matches(name, names := sorted(NAMES_IN[table]), n=1)
    hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(names)}"
    return f"unknown setting {name!r:.60} in {where}; {hint}"
