"""A real Redis Cluster on loopback, which can lose a master or move a hash slot."""

import random
import socket
from contextlib import suppress

from redis.crc import key_slot

from tests.support.servers import LOGIN, PASSWORD, Certificate, GuardedRedis, RedisServer
from tests.support.waiting import until

SLOT = key_slot(b"roundsman")
BUS_OFFSET = 10_000


def _port_with_a_bus():
    """Redis 6.2 cannot be told where to put its bus. Both ports lie below those that the system gives out."""
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + BUS_OFFSET)),
        ):
            return port


class ClusterNode(GuardedRedis):
    def __init__(self, folder, certificate, durable):
        folder.mkdir()
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--repl-diskless-sync-delay", "0"]
        # As on a managed service, this user may not look at the cluster or its settings.
        options += ["--user", "tenant", "on", f">{PASSWORD}", "~*", "&*", "+@all", "-cluster", "-config", "-info"]
        self.public_port = port = _port_with_a_bus()
        if certificate:
            options += [*certificate.serving(port), "--tls-cluster", "yes"]
        super().__init__(folder, *options, durable=durable, port=None if certificate else port)

    def cluster(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    @property
    def id(self):
        return self.cluster("MYID")

    @property
    def is_alive(self):
        return self.process.poll() is None

    def id_of_owner(self):
        return next((each[2][2] for each in self.cluster("SLOTS") if each[0] <= SLOT <= each[1]), None)


class ClusterRedis:
    """Three masters, and a replica of the one that has the default namespace. They stand in for one `RedisServer`.

    A plain Redis beside them is the fleet's broker and result backend.
    """

    celery = {}
    proxy_url = f"redis+cluster://tenant{LOGIN}127.0.0.1:{{port}}"

    def __init__(self, folder, *, durable=False, tls=False):
        certificate = Certificate(folder) if tls else None
        self.nodes = [ClusterNode(folder / f"node{number}", certificate, durable) for number in range(4)]
        self.master, self.replica = self.nodes[0], self.nodes[3]
        self._scheme, self._query = ("rediss", f"?{certificate.query}") if tls else ("redis", "")
        self.url = self.url_of(*self.nodes[1::-1])
        self._broker = RedisServer(folder, durable=durable)
        self.fleet_url, self._is_formed = self._broker.url, False

    def url_of(self, *nodes, login=LOGIN):
        return ";".join(f"{self._scheme}+cluster://{login}127.0.0.1:{node.public_port}" for node in nodes) + self._query

    @property
    def client(self):
        return self.master.client

    @property
    def folder(self):
        return self.master.folder

    @property
    def port(self):
        return self.master.port

    def start(self):
        for server in (*self.nodes, self._broker):
            server.start()
        if not self._is_formed:
            self._form()
        self._settle()
        until(self._is_replicated, "the replica to follow")
        return self

    def _form(self):
        self._is_formed = True
        others = [slot for slot in range(16384) if slot != SLOT]
        shares = [[SLOT, *others[:5000]], others[5000:10000], others[10000:], []]
        for epoch, (node, slots) in enumerate(zip(self.nodes, shares, strict=True), 1):
            node.cluster("SET-CONFIG-EPOCH", epoch)
            if slots:
                node.cluster("ADDSLOTS", *slots)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node.cluster("MEET", "127.0.0.1", other.public_port)
        until(lambda: self.replica.id_of_owner(), "the nodes to meet")
        self.replica.cluster("REPLICATE", self.master.id)
        # A master votes only for a replica that it knows as one.
        for node in self.nodes:
            until(lambda node=node: self._knows_the_replica(node), "the replica to be known")

    def _knows_the_replica(self, node):
        return f"slave {self.master.id}" in node.cluster("NODES")

    def _is_replicated(self):
        return not self.replica or self.replica.client.info("replication").get("master_link_status") == "up"

    def _settle(self, but=None):
        def agrees(node):
            return "cluster_state:ok" in node.cluster("INFO") and node.id_of_owner() == self.master.id

        nodes = [node for node in self.nodes if node.is_alive and node is not but]
        until(lambda: all(map(agrees, nodes)), "the nodes to agree on who has the slot")

    def fail_over(self, how="killed", *, caught_up=True):
        """Lose the master, and wait until the replica has its place. One that is not killed becomes the replica."""
        old, new = self.master, self.replica
        if caught_up:
            # WAIT is about the writes of its own connection.
            with old.client.pipeline(transaction=False) as pipe:
                assert pipe.set("{roundsman}replicated", "", ex=60).wait(1, 20_000).execute()[1] == 1
        {"killed": old.kill, "frozen": old.freeze, "asked": lambda: new.cluster("FAILOVER")}[how]()
        self.master, self.replica = new, None if how == "killed" else old
        self._settle(but=old)
        if how == "frozen":
            old.thaw()
        if self.replica:
            until(self._is_replicated, "the old master to be made a replica")
            for node in self.nodes:
                until(lambda node=node: self._knows_the_replica(node), "the replica to be known")

    def cut_off_replica(self):
        """It hears of no write from here on, but can still be promoted."""
        self.replica.client.config_set("masterauth", "wrong")
        self.master.client.client_kill_filter(_type="replica")

    def begin_move(self):
        """The steps of `redis-cli --cluster reshard`, up to the first key."""
        self.target = next(node for node in self.nodes if node.is_alive and node not in (self.master, self.replica))
        self.target.cluster("SETSLOT", SLOT, "IMPORTING", self.master.id)
        self.master.cluster("SETSLOT", SLOT, "MIGRATING", self.target.id)

    def keys_left(self):
        return sorted(self.master.cluster("GETKEYSINSLOT", SLOT, 1_000_000))

    def move_keys(self, *keys):
        target = ("127.0.0.1", self.target.public_port)
        self.master.client.execute_command("MIGRATE", *target, "", 0, 20_000, "AUTH", PASSWORD, "KEYS", *keys)

    def finish_move(self):
        while keys := self.keys_left():
            self.move_keys(*keys[:10])
        for node in (self.target, self.master):
            node.cluster("SETSLOT", SLOT, "NODE", self.target.id)
        self.master = self.target
        if self.replica:
            self.replica.cluster("REPLICATE", self.master.id)
        self._settle()
        until(self._is_replicated, "the replica to follow")

    def move_slot(self):
        self.begin_move()
        self.finish_move()

    def freeze(self):
        """Every node, since a master alone would be replaced."""
        for node in self.nodes:
            node.freeze()

    def thaw(self):
        for node in self.nodes:
            node.thaw()

    def kill(self):
        """All of it."""
        for server in (*self.nodes, self._broker):
            server.kill()
