"""fakeredis's TCP server, for a machine that has no real one. Run as a module, with the port as its argument."""

import select
import socket
import sys
from collections.abc import Callable
from socketserver import StreamRequestHandler
from typing import Any

from fakeredis import TcpFakeServer


def _hung_up(connection: socket.socket) -> bool:
    try:
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(1, socket.MSG_PEEK)
    except OSError:
        return True


def _patched(handler: Any) -> type[StreamRequestHandler]:
    class Handler(handler):  # type: ignore[misc]
        disable_nagle_algorithm = True

        def setup(self) -> None:
            """A killed worker's BRPOP would go on waiting, and take the next message with it."""
            super().setup()
            fake = self.current_client.get_socket()
            block = fake._blocking

            def block_while_connected(timeout: float | None, attempt: Callable[[bool], Any], *rest: Any) -> Any:
                return block(timeout, lambda first: None if _hung_up(self.connection) else attempt(first), *rest)

            fake._blocking = block_while_connected

    return Handler


class _Server(TcpFakeServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = _Server(("127.0.0.1", int(sys.argv[1])))
    server.RequestHandlerClass = _patched(server.RequestHandlerClass)
    print("Ready to accept connections", flush=True)
    server.serve_forever()
