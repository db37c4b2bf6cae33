"""The results of finished calls, which an attempt keeps in its dispatch's row for later attempts."""

from collections.abc import Mapping
from itertools import chain
from typing import Literal

import msgspec

from roundsman.store.connection import Store
from roundsman.store.ledger.claims import Delivery
from roundsman.store.scripts import Script

Saving = Literal["saved", "fenced", "unknown", "no_room"]

_SAVE = Script("ledger/save_calls", "ledger/base", "ledger/row", "ledger/room")
_REPLIES: dict[int, Saving] = {1: "saved", 0: "fenced", -1: "unknown", 2: "no_room"}
_FIELD = "call:"


def save(store: Store, delivery: Delivery, changes: Mapping[str, bytes]) -> Saving:
    """An empty value removes its name."""
    return _REPLIES[_SAVE(store, msgspec.json.encode(delivery), *chain.from_iterable(changes.items()))]


def read(store: Store, dispatch_id: str) -> dict[str, bytes]:
    fields = store.redis.hscan_iter(store.keys.private("ledger", dispatch_id), f"{_FIELD}*", 200)
    return {name.decode().removeprefix(_FIELD): value for name, value in fields}
