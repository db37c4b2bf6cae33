"""Ends an attempt in one call to the ledger, if nothing follows from its body but a result on the ledger's server."""

from typing import Any
from weakref import WeakKeyDictionary

from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend
from kombu.exceptions import EncodeError

from roundsman.node import celery_internals
from roundsman.node.task.attempt import RunningAttempt
from roundsman.store.connection import Store
from roundsman.store.ledger.claims import StoredResult

_LARGEST_RESULT = 64 * 1024
"""A script copies its arguments, and holds up all of Redis meanwhile."""
_OF_THE_SERVER = ("host", "port", "path", "username", "password")

_databases: WeakKeyDictionary[Any, tuple[int, int] | None] = WeakKeyDictionary()


def complete(
    attempt: RunningAttempt, store: Store, backend: Any, result: object, request: Any, *, wanted: bool
) -> bool:
    """`wanted` is whether Celery would store the result. False if nothing has been done."""
    if not wanted or type(backend) is DisabledBackend:
        return attempt.complete(None)
    if backend not in _databases:
        _databases[backend] = _shared_databases(backend, store)
    if not (databases := _databases[backend]):
        return False
    try:
        value = celery_internals.encode_success(backend, request.id, result, request)
    except EncodeError:
        # Celery meets the same error as it stores the value, and reports it.
        return False
    stored = StoredResult(backend.get_key_for_task(request.id), value, backend.expires or "", *databases)
    return len(value) <= _LARGEST_RESULT and attempt.complete(stored)


def _shared_databases(backend: Any, store: Store) -> tuple[int, int] | None:
    """The backend's and the ledger's, if both are on one server with one login. A subclass may store in its own way."""
    if type(backend) is not RedisBackend or not store.settings.redis_url.startswith(("redis:", "rediss:", "unix:")):
        return None
    theirs, ours = backend.connparams, {"port": 6379} | store.redis.connection_pool.connection_kwargs
    names = _OF_THE_SERVER[2:] if "path" in ours else _OF_THE_SERVER
    if any((theirs.get(name) or None) != (ours.get(name) or None) for name in names):
        return None
    return int(theirs.get("db") or 0), int(ours.get("db") or 0)
