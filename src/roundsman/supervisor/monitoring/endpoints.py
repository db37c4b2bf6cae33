"""`/metrics`, `/healthz` and `/readyz`, for one `roundsman up`. They only read, and name no task, node or address."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec
import redis
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from roundsman.errors import BadInput
from roundsman.node.context import host_name
from roundsman.runtimes.broker import queue_length
from roundsman.store.connection import Store
from roundsman.store.supervisor.status import BEHIND_AFTER, QUIET_AFTER, read_status
from roundsman.supervisor.app import App, jobs_queue
from roundsman.supervisor.monitoring.metrics import FleetCollector

_REDIS_TIMEOUT = 2.0

log = logging.getLogger(__name__)


class Endpoints(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(
        self, address: tuple[str, int], app: App, parts: Sequence[str], ended: Callable[[], Sequence[str]]
    ) -> None:
        """`parts` are the processes that this command runs, and `ended` gives those of them that are down."""
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except (OSError, TypeError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            where = f"{address[0]:.80} port {address[1]}"
            raise BadInput(f"cannot listen on {where} ({cause}); give --listen another address") from None
        self._app, self._parts, self._ended, self._host = app, parts, ended, host_name()
        self._store = Store(app.settings, timeout=_REDIS_TIMEOUT)
        self.registry = CollectorRegistry()
        self._began: float | None = None

    def begin(self) -> None:
        """Call this once Redis answers. Until then there are no metrics, and it is healthy but not ready."""
        with self._store.explained():
            self.registry.register(FleetCollector(self._store))
            self._began = self._store.now()

    def serve_in_background(self) -> None:
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 3600}, daemon=True).start()

    def unhealthy(self) -> list[str]:
        """Only what a restart could mend, so Redis and the broker do not count."""
        return [f"{part} is not running" for part in self._ended()]

    def unready(self) -> list[str]:
        if self._began is None:
            return ["it waits for Redis or the broker"]
        try:
            status = read_status(self._store)
        except redis.RedisError:
            return ["Redis does not answer"]
        recently, ended = max(self._began, status.now - QUIET_AFTER), self._ended()
        problems = [
            f"{part} is not at work"
            for part in self._parts
            if part in ended or status.last_seen(part, self._host) < recently or not status.runs(part)
        ]
        if "reducer" in self._parts and status.lag > BEHIND_AFTER:
            problems.append("the reducer is behind")
        if list(self._parts) != ["reducer"] and queue_length(self._app, jobs_queue(self._app.settings)) is None:
            problems.append("the broker does not answer")
        return problems

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("a request to --listen failed")


class _Handler(BaseHTTPRequestHandler):
    server: Endpoints
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(200, content_type, encode(self.server.registry))
        elif path in ("/healthz", "/readyz"):
            problems = self.server.unhealthy() if path == "/healthz" else self.server.unready()
            body = msgspec.json.encode({"ok": not problems, "problems": problems})
            self._answer(503 if problems else 200, "application/json", body)
        else:
            self._answer(404, "text/plain", b"Here are /metrics, /healthz and /readyz.\n")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_args: Any) -> None:
        """Scrapes are not news."""

    def _answer(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
