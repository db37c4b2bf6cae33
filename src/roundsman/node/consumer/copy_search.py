"""With the ledger away, asks the other workers whether they have a task that the broker has delivered again."""

import threading
from typing import Any

from roundsman.node.consumer import forks
from roundsman.node.faults import Guard

REPLY_WAIT = 1.0


class CopySearch:
    """The asking is done in a thread, for many ids at once: the consumer must stay free to answer as well."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._wanted: set[str] = set()
        self._nobodys: set[str] = set()
        self._asking: threading.Thread | None = None

    def may_exist(self, task_id: str) -> bool:
        """True until the workers have been asked, and for as long as one of them has it. Ask again to learn more."""
        if task_id in self._nobodys:
            self._nobodys.discard(task_id)
            return False
        self._wanted.add(task_id)
        if self._asking is None or not self._asking.is_alive():
            ids, self._wanted = self._wanted, set()
            self._asking = threading.Thread(target=self._ask, args=(ids,), name="roundsman-node-copies", daemon=True)
            self._asking.start()
        return True

    def _ask(self, ids: set[str]) -> None:
        had: set[str] = set()
        # On a pooled connection kombu would leave a BRPOP open, and every new pool process would wait for its reply.
        with Guard("receiving"), self._app.connection_for_write() as connection, forks.postponed():
            replies = self._app.control.inspect(timeout=REPLY_WAIT, connection=connection).query_task(*ids) or {}
            had = {task_id for reply in replies.values() for task_id in reply}
        self._nobodys = ids - had
