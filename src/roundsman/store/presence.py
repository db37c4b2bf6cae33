"""Which of the supervisor's processes are running, and where."""

from roundsman.store.connection import Store

EVERY = 2.0
ABSENT_AFTER = 10.0
_REMEMBERED_FOR = 86400


def say_present(store: Store, part: str, host: str) -> None:
    key, now = store.keys.private("presence"), store.now()
    pipe = store.redis.pipeline(transaction=False).zadd(key, {f"{part} {host}": now})
    pipe.zremrangebyscore(key, "-inf", now - _REMEMBERED_FOR).expire(key, _REMEMBERED_FOR).execute()


def hosts_of(store: Store, part: str) -> set[str]:
    members = store.redis.zrangebyscore(store.keys.private("presence"), store.now() - ABSENT_AFTER, "+inf")
    return {host for name, _, host in (member.decode().partition(" ") for member in members) if name == part}
