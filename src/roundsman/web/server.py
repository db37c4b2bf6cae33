"""Takes the address, and serves the app on it."""

import socket

import uvicorn
from starlette.types import ASGIApp

from roundsman.errors import BadInput
from roundsman.web.access import is_loopback


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if token is None and not is_loopback(host):
        raise BadInput(
            f"--host {host!r:.80} is not loopback, and whoever reaches the dashboard can stop your tasks; "
            "give it a secret with --token or ROUNDSMAN_DASHBOARD_TOKEN"
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise BadInput(f"cannot listen on {host:.80} port {port} ({cause}); choose another --host or --port") from None
    # Connections inherit this. Without it, each reply waits some 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def server_for(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app, log_level="warning", lifespan="on", ws="none", server_header=False, timeout_graceful_shutdown=5
    )
    return uvicorn.Server(config)
