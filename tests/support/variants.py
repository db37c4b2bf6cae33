"""Other ways to deploy a fleet. TEST_VARIANT names some of `KNOWN`, with commas; tests/matrix/run sets it."""

import os
import subprocess
from contextlib import suppress
from functools import partial

import redis

from tests.support.cluster import ClusterRedis
from tests.support.servers import LOGIN, PASSWORD, Certificate, GuardedRedis, RedisServer, free_port, redis_program
from tests.support.waiting import until

KNOWN = {"rabbitmq", "quorum", "sentinel", "cluster", "tls"}
CHOSEN = set(filter(None, os.environ.get("TEST_VARIANT", "").split(",")))
assert CHOSEN <= KNOWN, f"TEST_VARIANT takes {', '.join(sorted(KNOWN))}"

QUORUM = {
    "task_default_queue_type": "quorum",
    "task_create_missing_queue_type": "quorum",
    "broker_transport_options": {"confirm_publish": True},
}


def make_redis(folder, *, durable=False):
    if CHOSEN & {"sentinel", "cluster"}:
        return (ClusterRedis if "cluster" in CHOSEN else SentinelRedis)(folder, durable=durable, tls="tls" in CHOSEN)
    return (TlsRedis if "tls" in CHOSEN else RedisServer)(folder, durable=durable)


def stream(name, namespace="roundsman"):
    """What the manual calls a public stream."""
    return f"{{{namespace}}}:{name}" if "cluster" in CHOSEN else f"{namespace}:{name}"


class TlsRedis(GuardedRedis):
    """`url` is that of its TLS port. The plain `port` is left for a proxy that must read what passes."""

    def __init__(self, folder, *options, durable=False, certificate=None):
        self.tls_port, certificate = free_port(), certificate or Certificate(folder)
        super().__init__(folder, *certificate.serving(self.tls_port), *options, durable=durable)
        self.url = f"rediss://{LOGIN}127.0.0.1:{self.tls_port}/0?{certificate.query}"


class SentinelRedis:
    """A master, a replica and three sentinels, which stand in for one `RedisServer`.

    With `tls`, the sentinels take nothing else, and they name the master's TLS port.
    """

    NAME = "fleet"
    proxy_url = f"redis://{LOGIN}127.0.0.1:{{port}}/0"

    def __init__(self, folder, *, durable=False, tls=False):
        self.folder, self.servers, self._sentinels = folder, [], []
        self._certificate = Certificate(folder) if tls else None
        kind = partial(TlsRedis, certificate=self._certificate) if tls else GuardedRedis
        for name in ("first", "second"):
            (folder / name).mkdir()
            self.servers.append(kind(folder / name, "--repl-diskless-sync-delay", "0", durable=durable))
        self.servers[1].options += ["--replicaof", "127.0.0.1", str(self._public_port(self.servers[0]))]
        self._ports = [free_port() for _ in range(3)]
        self.fleet_url = ";".join(f"sentinel://{LOGIN}127.0.0.1:{port}/0" for port in self._ports)
        self.url = f"{self.fleet_url}?{self._certificate.query}" if tls else self.fleet_url
        secure = {"ssl": True, **self._certificate.options} if tls else {}
        named = {"master_name": self.NAME, **({"sentinel_kwargs": secure} if tls else {})}
        self.celery = {"broker_transport_options": named, "result_backend_transport_options": named}
        if tls:
            self.celery |= dict.fromkeys(("broker_use_ssl", "redis_backend_use_ssl"), self._certificate.options)
        addresses = [("127.0.0.1", port) for port in self._ports]
        self._manager = redis.Sentinel(addresses, sentinel_kwargs={"socket_timeout": 5, **secure}, protocol=2, **secure)
        self.client = self._manager.master_for(self.NAME, password=PASSWORD, decode_responses=True, socket_timeout=30)

    def _public_port(self, server):
        return server.tls_port if self._certificate else server.port

    def start(self):
        for server in self.servers:
            server.start()
        until(lambda: self._follows(self.servers[1]), "the replica to follow")
        for port in self._ports:
            config = self.folder / f"sentinel-{port}.conf"
            config.write_text(
                f"bind 127.0.0.1\nport {port}\ndir {self.folder}\nlogfile sentinel-{port}.log\n"
                f"sentinel monitor {self.NAME} 127.0.0.1 {self._public_port(self.servers[0])} 2\n"
                f"sentinel auth-pass {self.NAME} {PASSWORD}\n"
                f"sentinel down-after-milliseconds {self.NAME} 3000\n"
                f"sentinel failover-timeout {self.NAME} 5000\n"
            )
            secure = ["--port", "0", *self._certificate.serving(port)] if self._certificate else []
            self._sentinels.append(subprocess.Popen([redis_program(), config, "--sentinel", *secure]))
        until(lambda: self._views("num-other-sentinels") == {2}, "the sentinels to meet")
        return self

    def _views(self, field):
        with suppress(redis.RedisError):
            return {each.sentinel_masters()[self.NAME][field] for each in self._manager.sentinels}
        return set()

    def _follows(self, server):
        with suppress(redis.ConnectionError):
            return server.client.info("replication").get("master_link_status") == "up"
        return False

    @property
    def port(self):
        return self.master.port

    @property
    def master(self):
        port = until(lambda: len(ports := self._views("port")) == 1 and ports.pop(), "the sentinels to agree")
        return next(server for server in self.servers if self._public_port(server) == port)

    def fail_over(self, how="killed", *, caught_up=True):
        """Lose the master, and wait until the replica has its place. One that was frozen then wakes as a replica."""
        old = self.master
        if caught_up:
            # WAIT is about the writes of its own connection.
            with old.client.pipeline(transaction=False) as pipe:
                assert pipe.set("replicated", "", ex=60).wait(1, 20_000).execute()[1] == 1
        if how == "asked":
            until(self._ask_for_failover, "a sentinel to begin a failover")
        else:
            old.kill() if how == "killed" else old.freeze()
        until(lambda: self.port != old.port, "the replica to be promoted")
        if how == "frozen":
            old.thaw()
        if how != "killed":
            # Until then it takes writes from those who are connected to it, and they are lost.
            until(lambda: self._follows(old), "the old master to be made a replica")

    def cut_off_replica(self):
        """It hears of no write from here on, but can still be promoted."""
        master = self.master
        replica = next(server for server in self.servers if server is not master)
        replica.client.config_set("masterauth", "wrong")
        master.client.client_kill_filter(_type="replica")

    def _ask_for_failover(self):
        with suppress(redis.ResponseError):
            return self._manager.sentinels[0].execute_command("SENTINEL", "FAILOVER", self.NAME)
        return False

    def freeze(self):
        """The master, with no failover from here on: whether one began in time would be a race."""
        for sentinel in self._manager.sentinels:
            sentinel.sentinel_set(self.NAME, "down-after-milliseconds", 3_600_000)
        self.master.freeze()

    def thaw(self):
        self.master.thaw()

    def kill(self):
        """All of it."""
        for client in (self.client, *self._manager.sentinels):
            client.connection_pool.disconnect()
        while self._sentinels:
            sentinel = self._sentinels.pop()
            sentinel.kill()
            sentinel.wait()
        for server in self.servers:
            server.kill()
