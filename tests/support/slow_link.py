"""A loopback link between a node and a test's own Redis, which can be cut and which can be slow."""

import socket
import threading
import time
from contextlib import suppress


class SlowLink:
    def __init__(self, server):
        self._port, self._listener = server.port, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://{server.login}127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.cut = False
        self.bytes_per_second = float("inf")
        self.delay = 0.0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as redis:
            threading.Thread(target=self._reply, args=(redis, client), daemon=True).start()
            while (data := client.recv(16384)) and not self.cut:
                time.sleep(self.delay + len(data) / self.bytes_per_second)
                redis.sendall(data)
            redis.shutdown(socket.SHUT_RDWR)

    def _reply(self, redis, client):
        with suppress(OSError):
            while data := redis.recv(65536):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
