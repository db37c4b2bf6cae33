"""A task's result or error, in a form that the ledger can keep until the result backend has it."""

from contextlib import suppress
from typing import Any

import msgspec
from kombu.exceptions import EncodeError
from kombu.serialization import dumps, loads

from roundsman.core.times import parse_time
from roundsman.store.claims import Ending
from roundsman.store.messages import LARGEST_MESSAGE

NOT_KEPT = b""
_ENDINGS: dict[str, Ending] = {"SUCCESS": "completed", "FAILURE": "failed", "REVOKED": "cancelled"}


def keep_result(task: Any, result: object) -> bytes:
    # The next step of a chain gets it through the task serializer, which may carry what the result serializer cannot.
    return _keep(result, task.app.conf.result_serializer) or _keep(result, task.serializer)


def keep_error(task: Any, error: Exception) -> bytes:
    with suppress(Exception):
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
    with suppress(Exception):
        body = dumps(value, serializer)[2]
        if len(body) <= LARGEST_MESSAGE:
            return msgspec.msgpack.encode((serializer, body.encode() if isinstance(body, str) else body))
    return NOT_KEPT


def stored_ending(task: Any, dispatch_id: str, since: float | None) -> Ending | None:
    """How the result backend says that the task ended, if it did so since then, and not in an earlier use of its id."""
    with suppress(Exception):
        if since and task.backend.persistent:
            meta = task.backend.get_task_meta(dispatch_id, cache=False)
            if meta["status"] in _ENDINGS and parse_time(meta["date_done"]) >= since:
                return _ENDINGS[meta["status"]]
    return None


def withdraw_failure(task: Any, dispatch_id: str) -> None:
    """A failure that an operator has requeued is pending again."""
    with suppress(Exception):
        task.backend.forget(dispatch_id)
