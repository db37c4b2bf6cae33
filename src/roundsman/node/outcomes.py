"""A task's result or error, in a form that the ledger can keep until the result backend has it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from kombu.exceptions import EncodeError
from kombu.serialization import dumps, loads

from roundsman.core.times import parse_time
from roundsman.node.faults import Guard
from roundsman.node.outages import is_outage
from roundsman.store.ledger.claims import Ending
from roundsman.store.ledger.messages import LARGEST_MESSAGE
from roundsman.store.ledger.rows import Row

NOT_KEPT = b""
_ENDINGS: dict[str, Ending] = {"SUCCESS": "completed", "FAILURE": "failed", "REVOKED": "cancelled"}

log = logging.getLogger("roundsman")


def keep_result(task: Any, result: object) -> bytes:
    # The next step of a chain gets it through the task serializer, which may carry what the result serializer cannot.
    with Guard("committing"):
        return _keep(result, task.app.conf.result_serializer) or _keep(result, task.serializer)
    return NOT_KEPT


def keep_error(task: Any, error: Exception) -> bytes:
    with Guard("committing"):
        return _keep(task.backend.prepare_exception(error), task.app.conf.result_serializer)
    return NOT_KEPT


def restore(task: Any, kept: bytes) -> Any:
    """Only the serializers that this app would have used are accepted: the ledger cannot make a node unpickle."""
    serializer, body = msgspec.msgpack.decode(kept, type=tuple[str, bytes])
    if serializer not in (task.app.conf.result_serializer, task.serializer):
        raise ValueError(f"the outcome was kept by the {serializer} serializer, which this node does not use")
    content_type, encoding, _ = dumps(None, serializer)
    return loads(body, content_type, encoding, accept=[content_type])


def is_unencodable(error: Exception) -> bool:
    return isinstance(error, EncodeError)


def _keep(value: object, serializer: str) -> bytes:
    try:
        body = dumps(value, serializer)[2]
    except EncodeError:
        # Celery meets the same error as it stores the value, and reports it.
        return NOT_KEPT
    body = body.encode(errors="surrogatepass") if isinstance(body, str) else body
    return msgspec.msgpack.encode((serializer, body)) if len(body) <= LARGEST_MESSAGE else NOT_KEPT


def stored_ending(task: Any, row: Row) -> Ending | None:
    """How the result backend says that the dispatch ended, if what it holds can only be about this one."""
    if not row.first_seen or not row.owns_result or not _keeps_results(task):
        return None
    with _asking_the_backend(f"read the result of {row.celery_id}"):
        meta = task.backend.get_task_meta(row.celery_id, cache=False)
        done = meta.get("date_done")
        if meta["status"] in _ENDINGS and done and parse_time(done) >= row.first_seen:
            return _ENDINGS[meta["status"]]
    return None


def withdraw_failure(task: Any, task_id: str) -> None:
    """A failure that an operator has requeued is pending again."""
    if _keeps_results(task):
        with _asking_the_backend(f"forget the failure of {task_id}"):
            task.backend.forget(task_id)


def _keeps_results(task: Any) -> bool:
    return bool(task.backend.persistent) and not isinstance(task.backend, DisabledBackend | RPCBackend)


@contextmanager
def _asking_the_backend(what: str) -> Iterator[None]:
    with Guard("storing"):
        try:
            yield
        except Exception as error:
            if not is_outage(error):
                raise
            log.warning("Roundsman could not %s, since the result backend is away (%s)", what, error)
