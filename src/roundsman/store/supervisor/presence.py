"""Which of the supervisor's processes are running, and where."""

from roundsman.store.connection import Store
from roundsman.store.scripts import Script

EVERY = 2.0
ABSENT_AFTER = 10.0
_REMEMBERED_FOR = 86400

_PRESENT = Script("supervisor/present")


def say_present(store: Store, part: str, host: str) -> None:
    _PRESENT(store, f"{part} {host}", _REMEMBERED_FOR)


def hosts_of(store: Store, part: str) -> set[str]:
    members = store.redis.zrangebyscore(store.keys.private("presence"), store.now() - ABSENT_AFTER, "+inf")
    return {host for name, _, host in (member.decode().partition(" ") for member in members) if name == part}
