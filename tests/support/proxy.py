"""A loopback proxy before a test's own Redis, which can cut its clients off, or lose the reply to one command."""

import socket
import threading
from contextlib import suppress

from roundsman.store.ledger import claims, recoveries


class Proxy:
    def __init__(self, server):
        self._server, self._port = server, server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server.proxy_url.format(port=self._listener.getsockname()[1])
        self.waiting = []
        self._is_cut, self._clients = False, []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self):
        self._is_cut = True
        while self._clients:
            with suppress(OSError):
                self._clients.pop().shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False

    def drop_first_reply_to(self, *names):
        """Each is the name of one of the ledger's scripts."""
        self.waiting = [
            getattr(claims, f"_{name.upper()}", None) or getattr(recoveries, f"_{name.upper()}") for name in names
        ]
        for script in self.waiting:
            self._server.client.script_load(script.source)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as redis:
            self._clients.append(client)
            if self._is_cut:
                return
            dropping = threading.Event()
            threading.Thread(target=self._reply, args=(redis, client, dropping), daemon=True).start()
            while data := client.recv(65536):
                for script in [script for script in self.waiting if script.sha.encode() in data]:
                    self.waiting.remove(script)
                    dropping.set()
                redis.sendall(data)
            redis.shutdown(socket.SHUT_RDWR)

    def _reply(self, redis, client, dropping):
        with suppress(OSError):
            while (data := redis.recv(65536)) and not dropping.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
