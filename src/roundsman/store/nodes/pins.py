"""Queues for work that must run on one host."""

from roundsman.store.connection import Store
from roundsman.store.nodes.heartbeats import REMEMBERED_FOR


def pinned_queue(namespace: str, host: str, queue: str) -> str:
    return f"{namespace}.pinned.{host}.{queue}"


def pin(store: Store, host: str, queue: str) -> None:
    """Have the nodes of a host that serve `queue` serve its pinned queue as well."""
    pins = store.keys.private("pins", host)
    store.redis.pipeline().sadd(pins, queue).expire(pins, REMEMBERED_FOR).execute()
