"""From what a person types to a dispatch's id: the id itself, the name of a run, or the start of a generated id.

name:NAME  string: the id of the latest run that was given this name
"""

import re
from itertools import islice
from uuid import uuid4

from roundsman.core.events.records import Event, Kind
from roundsman.errors import BadInput
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, fleet_state
from roundsman.store.keys import SHARDS
from roundsman.store.ledger.rows import read_row
from roundsman.store.log import streams

NAME_KEPT_FOR = 30 * 86400
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)
_PREFIX = re.compile(r"[0-9a-f][0-9a-f-]{3,30}")
_GENERATED = re.compile(r"[0-9a-f-]{32,36}")
"""Only such an id has prefixes, or a mistyped `job-1` would reach `job-10`."""


def resolve(store: Store, text: str) -> str:
    """`text` itself, if it stands for nothing else."""
    is_name, is_prefix = _NAME.fullmatch(text), _PREFIX.fullmatch(text)
    if _GENERATED.fullmatch(text) or not is_name or is_on_record(store, text):
        return text
    if named := id_of_name(store, text):
        return named
    found = sorted(_beginning_with(store, text)) if is_prefix else []
    if found[1:]:
        raise BadInput(f"{text} begins several ids, such as {found[0]} and {found[1]}; give more of it")
    return found[0] if found else text


def is_on_record(store: Store, dispatch_id: str) -> bool:
    return bool(read_row(store, dispatch_id) or fleet_state.read_dispatches(store, [dispatch_id]))


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name) or _GENERATED.fullmatch(name):
        raise BadInput(
            f"{name!r:.80} is not a name; use up to 64 letters, digits, - and _, and begin with one of the first two"
        )
    return name


def id_of_name(store: Store, name: str) -> str | None:
    stored: bytes | None = store.redis.get(store.keys.private("name", name))
    return stored.decode() if stored else None


def give_name(store: Store, name: str, dispatch_id: str) -> None:
    """The run that had it loses it in fleet state too, or a person would be shown a name that leads to another."""
    former = id_of_name(store, name)
    store.redis.set(store.keys.private("name", name), dispatch_id, ex=NAME_KEPT_FOR)
    for dispatch in fleet_state.read_dispatches(store, [former] if former else []).values():
        event = Event(event_id=uuid4().hex, ts=store.now(), kind=Kind.NAMED, passive=True)
        event.dispatch_id, event.attempt = dispatch.dispatch_id, dispatch.attempt.number
        streams.append(store, [event])


def _beginning_with(store: Store, prefix: str) -> set[str]:
    found: set[str] = set()
    for shard in range(SHARDS):
        for key in (fleet_state.states_key(store.keys, "dispatches", shard), briefs.ids_key(store.keys, shard)):
            ids = (each.decode() for each, _ in store.redis.hscan_iter(key, f"{prefix}*", 5000))
            found.update(islice(filter(_GENERATED.fullmatch, ids), 2))
    return found
