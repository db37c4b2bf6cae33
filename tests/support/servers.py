"""Real servers on loopback, started and ended by the tests."""

import os
import shutil
import signal
import socket
import subprocess
from collections import deque

import redis

from tests.support.waiting import until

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

    def __init__(self, folder, *options, durable=False):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://{self.login}127.0.0.1:{self.port}/0"
        self.options = [*options, *(["--appendonly", "yes", "--appendfsync", "always"] if durable else [])]
        self.client = redis.Redis.from_url(self.url, protocol=2, decode_responses=True)
        self.process = None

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
