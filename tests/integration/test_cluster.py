"""Our Redis as a real cluster, whose hash slot moves and whose master is lost. tests/matrix adds a fleet at work."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis

from roundsman import Client
from roundsman.doctor.redis_setup import check_redis
from roundsman.errors import SettingsError, Unreachable
from roundsman.settings import Settings, load_settings
from roundsman.store.connection import NotAnswering, QuickStore, Store
from roundsman.store.log.shards import Commit
from roundsman.store.supervisor import due
from roundsman.supervisor.app import App
from tests.integration.test_hook import CALL, STOP, fire, inbox
from tests.support.cluster import ClusterRedis
from tests.support.servers import LOGIN, free_port
from tests.support.waiting import until

COUNT = "{roundsman}:count"


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    cluster = ClusterRedis(tmp_path_factory.mktemp("cluster"))
    try:
        yield cluster.start()
    finally:
        cluster.kill()


@pytest.fixture
def cluster(running_cluster):
    running_cluster.client.flushall()
    return running_cluster


@pytest.fixture
def connect(cluster):
    with ExitStack() as stores:

        def connect(url=cluster.url, timeout=5.0):
            return stores.enter_context(closing(QuickStore(Settings(redis_url=url), timeout=timeout)))

        yield connect


def count_in_a_script(store, *keys):
    commit = Commit(store, "test")
    for key in keys:
        commit.add("INCR", key)
    commit.run()


WAYS = {
    "script": lambda store: count_in_a_script(store, COUNT),
    "command": lambda store: store.redis.incr(COUNT),
    "transaction": lambda store: store.redis.pipeline().incr(COUNT).get("{roundsman}:missing").execute(),
    "pipeline": lambda store: store.redis.pipeline(transaction=False).incr(COUNT).get("{roundsman}:missing").execute(),
    "blocking read": lambda store: store.redis.blpop(["{roundsman}:missing"], 0.01) or store.redis.incr(COUNT),
}


def refusals(node):
    return node.client.info("errorstats").get("errorstat_ASK", {"count": 0})["count"]


def test_every_kind_of_call_waits_for_a_move_to_end_and_takes_effect_once(cluster, connect):
    idle, busy = {way: connect() for way in WAYS}, {way: connect(timeout=30) for way in WAYS}
    for way, call in WAYS.items():
        call(idle[way]), call(busy[way])
    cluster.begin_move()
    before = refusals(cluster.master)

    with ThreadPoolExecutor(len(WAYS)) as pool:
        calls = [pool.submit(call, busy[way]) for way, call in WAYS.items()]
        until(lambda: refusals(cluster.master) > before + 20, "the calls to be refused")
        cluster.finish_move()
    assert [call.exception() for call in calls] == [None] * len(WAYS)
    for way, call in WAYS.items():
        call(idle[way])

    assert cluster.client.get(COUNT) == str(4 * len(WAYS))


def test_while_the_slot_is_half_moved_no_script_runs_and_the_hook_still_reports(cluster, connect):
    store, stays, goes = connect(timeout=0.3), "{roundsman}:stays", "{roundsman}:goes"
    count_in_a_script(store, stays, goes)
    assert fire(CALL, cluster.url) == ""
    cluster.begin_move()
    cluster.move_keys(goes, "{roundsman}:inbox")

    try:
        with pytest.raises(NotAnswering, match="hash slot is being moved"), store.explained():
            count_in_a_script(store, stays, goes)
        # Nor does the other node take it from a proxy that follows the redirection.
        following = cluster.target.client.pipeline(transaction=False).execute_command("ASKING")
        with pytest.raises(redis.ResponseError, match="during rehashing"):
            following.eval("return 1", *store.keys.declared).execute()
        assert fire(STOP, cluster.url) == ""
    finally:
        cluster.finish_move()

    assert store.redis.mget(stays, goes) == [b"1", b"1"]
    assert len(inbox(cluster.client, "{roundsman}")) == 2


def test_a_subscriber_is_woken_from_the_node_that_the_slot_has_moved_to(cluster, connect):
    with closing(connect().redis.pubsub()) as wakes:
        wakes.subscribe(due.wake_channel(connect().keys))
        assert wakes.get_message(timeout=30)["type"] == "subscribe"
        cluster.move_slot()
        due.make_due(connect(), "check", {"one": 7.0})

        assert wakes.get_message(timeout=30)["data"] == b"7.0"


def test_a_seed_that_is_gone_or_silent_is_passed_over(cluster, connect, redis_server):
    redis_server.freeze()
    for port in (free_port(), redis_server.port):
        url = f"redis+cluster://{LOGIN}127.0.0.1:{port};{cluster.url}"
        connect(url, timeout=1).redis.incr(COUNT)
        assert fire(CALL, url) == ""

    assert (cluster.client.get(COUNT), len(inbox(cluster.client, "{roundsman}"))) == ("2", 2)


def test_a_user_who_may_not_use_cluster_config_or_info_follows_the_slot_and_gets_a_diagnosis(cluster, connect):
    store = connect(cluster.url_of(cluster.replica, login=f"tenant{LOGIN}"))
    count_in_a_script(store, COUNT)

    assert cluster.client.get(COUNT) == "1"
    assert [(each.check, each.status) for each in check_redis(store)] == [("redis", "warning")]
    server = next(check_redis(connect()))
    assert (server.status, f"node 127.0.0.1:{cluster.port}" in server.message) == ("ok", True)


def test_the_answers_of_triggers_are_kept_in_the_slot_and_outlast_its_move(cluster):
    with App(lambda: Settings(redis_url=cluster.url, broker_url=cluster.fleet_url)) as app:
        result = app.send_task("roundsman.check", task_id="one")
        assert result.state == "PENDING"
        cluster.move_slot()
        app.backend.store_result("one", {"done": True}, "SUCCESS")

        assert result.get(timeout=30) == {"done": True}
        assert cluster.client.keys() == ["{roundsman}:celery-task-meta-one"]
        assert "s3cret" not in app.backend.as_uri()
        app.backend.client.close()


def test_a_result_backend_of_ones_own_takes_the_answers_instead(cluster):
    settings = Settings(
        redis_url=cluster.url, broker_url=cluster.fleet_url, celery={"result_backend": cluster.fleet_url}
    )
    with App(lambda: settings) as app, redis.Redis.from_url(cluster.fleet_url) as theirs:
        app.backend.store_result("one", {"done": True}, "SUCCESS")
        app.backend.client.connection_pool.disconnect()

        assert (theirs.exists("celery-task-meta-one"), cluster.client.keys()) == (1, [])


def test_a_plain_url_or_a_wrong_password_is_explained(cluster):
    elsewhere = cluster.replica.url
    wrong = cluster.url_of(*cluster.nodes, login=":hunter2@")
    for url, said in ((elsewhere, r"is a cluster; start redis_url with redis\+cluster"), (wrong, "refused the login")):
        with Client(redis_url=url, broker_url=cluster.fleet_url) as client, pytest.raises(Unreachable, match=said) as e:
            client.counts()
        assert "hunter2" not in str(e.value)
    assert "is a cluster" in fire(CALL, elsewhere)


@pytest.mark.parametrize("how", ["frozen", "killed"])
def test_a_process_outlives_the_only_node_that_its_url_names(tmp_path, how):
    cluster = ClusterRedis(tmp_path)
    try:
        with closing(QuickStore(Settings(redis_url=cluster.start().url_of(cluster.master)), timeout=1)) as store:
            count_in_a_script(store, COUNT)
            old = cluster.master
            cluster.fail_over("killed" if how == "killed" else "asked")
            if how == "frozen":
                old.freeze()

            began = time.monotonic()
            with pytest.raises(redis.ConnectionError if how == "killed" else redis.TimeoutError):
                count_in_a_script(store, COUNT)
            assert time.monotonic() - began < 3
            for call in WAYS.values():
                call(store)
            assert cluster.client.get(COUNT) == str(1 + len(WAYS))
    finally:
        cluster.kill()


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis+cluster://:hunter2@{0}/3", "only database 0"),
        ("redis+cluster://:hunter2@{0}?db=3", "only database 0"),
        ("redis+cluster://:hunter2@{0},{0}", ";redis"),
        ("redis+cluster://:hunter2@{0};rediss+cluster://{0}", ";redis"),
        ("redis+cluster://:1;hunter2@{0}", "percent-encode"),
        ("redis+cluster://:1/hunter2@{0}", "percent-encode"),
        ("redis+cluster://:hunter2@{0}?ssl_cert_reqs=none", r"rediss\+cluster://"),
        ("redis+cluster://:hunter2@{0}?colour=red;redis+cluster://{0}", "colour"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_in_one_line(url, said):
    with pytest.raises(SettingsError, match=said) as refusal:
        Store(Settings(redis_url=url.format(f"127.0.0.1:{free_port()}")))

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("broker", [{}, {"broker_url": "rediss+cluster://:hunter2@cluster"}])
def test_the_broker_must_be_elsewhere(broker):
    with pytest.raises(SettingsError, match="cannot be the broker; set broker_url") as refusal:
        load_settings(redis_url="redis+cluster://:hunter2@cluster", **broker)

    assert "hunter2" not in str(refusal.value)
