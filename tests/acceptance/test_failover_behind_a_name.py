"""A managed Redis fails over, and its host name leads to the new primary."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from roundsman.errors import Unreachable
from roundsman.store.supervisor import due
from roundsman.supervisor.parts import THREADS
from tests.support.fleet import Fleet, Site
from tests.support.host_name import HostName
from tests.support.servers import RedisServer
from tests.support.waiting import until


def test_after_a_failover_behind_one_host_name_a_dead_task_is_still_recovered(redis_server, tmp_path, closed_port):
    redis_server.client.config_set("repl-diskless-sync-delay", 0)
    replica = RedisServer(tmp_path, "--replicaof", "127.0.0.1", str(redis_server.port)).start()
    with HostName(redis_server) as name:
        # The fleet's own Celery connections are not ours to mend, so they go straight to the next primary.
        site = Site(tmp_path, redis_server, redis_url=name.url, backend_url=replica.url)
        fleet = Fleet(site, tmp_path)
        try:
            supervisor = site.up()
            site.client.counts()
            # So that each thread of the jobs worker has a connection for its answers.
            with ThreadPoolExecutor(THREADS) as pool:
                assert all(pool.map(lambda _: site.client.check()["done"], range(2 * THREADS)))
            until(lambda: replica.client.info()["master_link_status"] == "up", "the replica to follow")
            replica.client.replicaof("NO", "ONE")
            node = fleet.node(env={"FLEET_BROKER": replica.url})
            until(lambda: fleet.heartbeat(node), "its heartbeat")

            name.server = replica
            # It follows nobody, so a connection that stays with it hears nothing more.
            redis_server.client.replicaof("127.0.0.1", closed_port)
            site.store.close()
            with pytest.raises(Unreachable, match="replica"):
                site.client.resume_supervision()
            sent = fleet.send("gated_again")
            fleet.open("second")
            fleet.kill_process_of(sent)

            assert fleet.result(sent) == 2
            fleet.ended(sent)
            assert site.client.check()["done"]
            until(lambda: replica.client.pubsub_numsub(due.wake_channel(site.store.keys))[0][1], "beat to subscribe")
            assert "unfenced" not in node.output()
            assert "is started again" not in supervisor.output()
        finally:
            fleet.close()
            site.close()
            replica.kill()
            print(*(process.output()[-4000:] for process in site.processes))
