"""Which dispatches belong to a parent, a session or a chord, and which have asked for a person.

children:NAME  set of dispatch ids. NAME is a parent's id, or as `names` makes it
"""

from collections.abc import Sequence

from roundsman.store.connection import Store
from roundsman.store.keys import Keys

ASKING = "~asking"
"""Those that completed, and yet need a person."""


def of_session(session_id: str) -> str:
    return f"~session {session_id}"


def of_chord(body_id: str) -> str:
    return f"~chord {body_id}"


def names(parent_id: str | None, chord_body: str | None, parent_session: str | None = None) -> frozenset[str]:
    """The sets that a dispatch is in."""
    return frozenset(
        filter(None, (parent_id, chord_body and of_chord(chord_body), parent_session and of_session(parent_session)))
    )


def key(keys: Keys, name: str) -> str:
    return keys.private("children", name)


def read(store: Store, sets: Sequence[str]) -> dict[str, list[str]]:
    pipe = store.redis.pipeline(transaction=False)
    for name in sets:
        pipe.smembers(key(store.keys, name))
    return {name: sorted(map(bytes.decode, ids)) for name, ids in zip(sets, pipe.execute(), strict=True)}
