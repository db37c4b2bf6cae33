"""Real servers on loopback, started and ended by the tests."""

import os
import shutil
import signal
import socket
import subprocess
from collections import deque
from urllib.parse import quote

import redis

from tests.support.waiting import until

PASSWORD = "s3cret/with@marks"
LOGIN = f":{quote(PASSWORD, safe='')}@"

_given = deque(maxlen=100)


def free_port():
    """Not one that was given lately, whose server may have yet to start."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _given:
            _given.append(port)
            return port


def redis_program():
    program = os.environ.get("TEST_REDIS_SERVER") or shutil.which("redis-server") or shutil.which("valkey-server")
    assert program, "the tests need redis-server or valkey-server on PATH; ops/test installs one"
    return program


class RedisServer:
    """With `durable`, every write is on disk before its reply, so a killed server comes back whole."""

    login = ""
    celery = {}
    """What a Celery app needs beside the URL."""

    def __init__(self, folder, *options, durable=False, port=None):
        self.folder = folder
        self.port = port or free_port()
        self.url = f"redis://{self.login}127.0.0.1:{self.port}/0"
        self.proxy_url = f"redis://{self.login}127.0.0.1:{{port}}/0"
        self.options = [*options, *(["--appendonly", "yes", "--appendfsync", "always"] if durable else [])]
        self.client = redis.Redis.from_url(self.url, protocol=2, decode_responses=True)
        self.process = None

    @property
    def fleet_url(self):
        """Of the fleet's broker and result backend."""
        return self.url

    def start(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        files = ["--dir", str(self.folder), "--save", "", "--logfile", "redis.log"]
        self.process = subprocess.Popen([redis_program(), *address, *files, *self.options])
        until(self.answers, "Redis to start")
        return self

    def answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.client.connection_pool.disconnect()
        self.process.kill()
        self.process.wait()


class GuardedRedis(RedisServer):
    """It asks for a password."""

    login = LOGIN

    def __init__(self, folder, *options, **more):
        super().__init__(folder, "--requirepass", PASSWORD, "--masterauth", PASSWORD, *options, **more)


class Certificate:
    """For 127.0.0.1, and signed by itself."""

    def __init__(self, folder):
        self._key, self.path = str(folder / "key.pem"), str(folder / "certificate.pem")
        request = ["req", "-x509", "-nodes", "-days", "1", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self._key, "-out", self.path]
        subprocess.run(["openssl", *request, *names, *files], check=True, capture_output=True)
        self.options = {"ssl_cert_reqs": "required", "ssl_ca_certs": self.path}
        self.query = "&".join(f"{name}={value}" for name, value in self.options.items())

    def serving(self, port):
        """The options of a server that has it."""
        files = ["--tls-key-file", self._key, "--tls-cert-file", self.path, "--tls-ca-cert-file", self.path]
        return ["--tls-port", str(port), "--tls-auth-clients", "no", "--tls-replication", "yes", *files]
