"""Turns what a task saves into JSON. A checkpoint comes back as plain JSON, and a call's result as what it was."""

import dataclasses
import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, TypeAdapter

from roundsman.errors import BadInput

LARGEST_VALUE = 1024 * 1024
DEEPEST_VALUE = 100

_TYPE = "$type"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_BUILT_IN: dict[str, Any] = {"dict": dict, "tuple": tuple, "set": set, "frozenset": frozenset, "bytes": b64decode}

slotted: set[type] = set()
"""Further classes that are nothing but their `__slots__`. An adapter adds those of its library."""


def encode_checkpoint(checkpoint: object) -> bytes:
    try:
        saved = json.dumps(checkpoint, separators=(",", ":"), default=_model_as_json).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"a checkpoint must be JSON ({error}); save plain values, or a key to fetch it by") from None
    if len(saved) > LARGEST_VALUE:
        raise BadInput(f"a checkpoint of {len(saved):,} bytes is over 1 MiB; store it elsewhere and save its key")
    return saved


def encode_result(result: object) -> bytes:
    """Raises `BadInput` for a value that `decode_result` would not give back as it is."""
    saved = json.dumps(_Tagger().tag(result, 0), separators=(",", ":")).encode()
    if len(saved) > LARGEST_VALUE:
        raise BadInput("it is over 1 MiB")
    return saved


def decode_result(saved: bytes) -> Any:
    """Raises `BadInput` if a class that it names has gone, or no longer fits."""
    return json.loads(saved, object_hook=_untagged)


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_named(name: str) -> Any:
    """Only among the modules that are loaded: nothing is imported on the word of what Redis holds."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if isinstance(found, type):
        return found
    # A class that a function defines, or a generic model with its parameters filled in.
    if others := [kind for kind in (*_subclasses(BaseModel), *object.__subclasses__()) if name_of(kind) == name]:
        return others[-1]
    raise BadInput(f"the class {name} cannot be found")


def _model_as_json(value: Any) -> object:
    if not (isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    kind: Any = type(value)
    return _adapter(kind).dump_python(value, mode="json", by_alias=True)


class _Tagger:
    """Models are taken apart field by field, since their own JSON forgets what class a field of type `Any` held."""

    def __init__(self) -> None:
        self._left = LARGEST_VALUE // 2

    def tag(self, value: Any, depth: int) -> object:
        kind = type(value)
        self._left -= 1
        if self._left < 0:
            raise BadInput("it is over 1 MiB")
        if kind in _SCALARS:
            return value
        if isinstance(value, str) and not isinstance(value, Enum):
            return str.__str__(value)
        if depth >= DEEPEST_VALUE:
            raise BadInput(f"it nests deeper than {DEEPEST_VALUE} levels")
        if kind is list:
            return [self.tag(each, depth + 1) for each in value]
        if kind is dict and _TYPE not in value and all(type(key) is str for key in value):
            return {key: self.tag(each, depth + 1) for key, each in value.items()}
        if kind in (dict, tuple, set, frozenset):
            return {_TYPE: kind.__name__, "value": self.tag(list(value.items() if kind is dict else value), depth)}
        if kind is bytes:
            return {_TYPE: "bytes", "value": b64encode(value).decode()}
        if (parts := _taken_apart(value)) is not None:
            return {_TYPE: name_of(kind), **{name: self.tag(each, depth) for name, each in parts.items()}}
        return _tagged_leaf(value)


def _taken_apart(value: Any) -> dict[str, object] | None:
    if isinstance(value, BaseModel):
        fields = {name: each for name, each in value.__dict__.items() if name in type(value).model_fields}
        given, private = sorted(value.model_fields_set), value.__pydantic_private__
        return {"fields": fields | (value.model_extra or {}), "given": given, "private": private}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        declared = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"fields": declared | getattr(value, "__dict__", {})}
    return {"fields": {name: getattr(value, name) for name in value.__slots__}} if type(value) in slotted else None


def _tagged_leaf(value: object) -> object:
    """A time, a decimal, an enum, or whatever else pydantic can turn into JSON and back."""
    kind: Any = type(value)
    try:
        tagged = {_TYPE: name_of(kind), "json": _adapter(kind).dump_json(value).decode()}
        if _untagged(tagged) == value:
            return tagged
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"{kind.__name__!r} is neither JSON nor a pydantic model") from error
    raise BadInput(f"{kind.__name__!r} does not come back from JSON as it was")


def _untagged(tagged: dict[str, Any]) -> Any:
    if (name := tagged.get(_TYPE)) is None:
        return tagged
    if name in _BUILT_IN:
        return _BUILT_IN[name](tagged["value"])
    kind = class_named(name)
    if "json" in tagged:
        try:
            return _adapter(kind).validate_json(tagged["json"])
        except (TypeError, ValueError) as error:
            raise BadInput(f"{kind.__name__} no longer takes the value that was saved") from error
    return _model(kind, **tagged) if issubclass(kind, BaseModel) else _record(kind, tagged["fields"])


def _model(kind: type[BaseModel], /, fields: dict[str, Any], given: list[str], private: Any, **_: Any) -> BaseModel:
    for name, field in kind.model_fields.items():
        if name not in fields and field.is_required():
            raise BadInput(f"{kind.__name__} has gained the field {name}")
        if name not in fields:
            fields[name] = field.get_default(call_default_factory=True)
    model, declared = kind.__new__(kind), {name: fields.pop(name) for name in kind.model_fields}
    extra = fields if kind.model_config.get("extra") == "allow" else None
    state = {"__pydantic_fields_set__": set(given), "__pydantic_extra__": extra, "__pydantic_private__": private}
    model.__setstate__({"__dict__": declared, **state})
    return model


def _record(kind: Any, fields: dict[str, Any]) -> object:
    if not (dataclasses.is_dataclass(kind) or kind in slotted):
        raise BadInput(f"{kind.__name__} is no longer a dataclass")
    for field in () if kind in slotted else dataclasses.fields(kind):
        if field.name not in fields and field.default is dataclasses.MISSING:
            if field.default_factory is dataclasses.MISSING:
                raise BadInput(f"the class has gained the field {field.name}")
            fields[field.name] = field.default_factory()
    record = object.__new__(kind)
    for name, value in fields.items():
        if hasattr(record, "__dict__"):
            record.__dict__[name] = value
        elif hasattr(kind, name):
            object.__setattr__(record, name, value)
    return record


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _subclasses(kind: type) -> Iterator[type]:
    subclass: type
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
