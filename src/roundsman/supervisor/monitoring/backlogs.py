"""Asks the broker again and again how long its queues are. Keeping one channel makes that several times cheaper."""

from contextlib import suppress
from typing import Any


class Backlogs:
    """For one thread."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._connection: Any = None

    def of(self, queue: str) -> int:
        """Raises `ConnectionError` if the broker cannot say."""
        # A connection that was kept may have been dropped meanwhile, which a new one mends.
        for _ in range(1 + (self._connection is not None)):
            try:
                return self._ask(queue)
            except Exception:
                self.close()
        raise ConnectionError

    def close(self) -> None:
        connection, self._connection = self._connection, None
        with suppress(Exception):
            connection and connection.collect()

    def _ask(self, queue: str) -> int:
        if self._connection is None:
            self._connection = self._app.connection_for_write(heartbeat=0)
            self._connection.ensure_connection(max_retries=0)
        try:
            return int(self._connection.default_channel.queue_declare(queue, passive=True).message_count)
        except self._connection.channel_errors as error:
            # On Redis an empty queue does not exist.
            if "NOT_FOUND" in str(error):
                return 0
            raise
