"""The options of `redis_url`, which redis-py, kombu, Celery and the hook must all read alike."""

from contextlib import closing

import pytest

from roundsman.errors import SettingsError
from roundsman.settings import Settings
from roundsman.store import bare_socket
from roundsman.store.connection import Store, broker_address
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs.triggers import require_broker


@pytest.mark.parametrize(
    "query",
    [
        "db=3&socket_timeout=0.001&socket_connect_timeout=9&retry_on_timeout=true&max_connections=1&timeout=5",
        "db=3&health_check_interval=10&socket_keepalive=true&client_name=ours&decode_responses=True&protocol=3",
        "virtual_host=3&visibility_timeout=3600&heartbeat=10&connect_timeout=4",
    ],
)
def test_ordinary_options_in_the_url_serve_the_store_the_hook_the_broker_and_the_backend(redis_server, query):
    redis_server.client.execute_command("ACL", "SETUSER", "me", "on", ">p@ss", "~*", "&*", "+@all")
    redis_server.client.config_set("requirepass", "another")
    settings = Settings(redis_url=f"redis://127.0.0.1:{redis_server.port}?username=me&password=p%40ss&{query}")

    with closing(Store(settings)) as store, App(lambda: settings) as app:
        with closing(bare_socket.connect(settings.redis_url, 5)) as bare:
            bare.send(("SET", "hook", "here"))
        require_broker(app)
        with app.connection_for_write() as connection:
            connection.default_channel.client.set("broker", "here")
        app.backend.client.set("backend", "here")
        app.backend.client.connection_pool.disconnect()

        assert store.redis.blpop(["nothing"], timeout=0.01) is None
        assert store.redis.mget("hook", "broker", "backend") == [b"here"] * 3
    assert list(redis_server.client.info("keyspace")) == ["db3"]
    assert broker_address(settings.redis_url) == broker_address(f"redis://localhost:{redis_server.port}/3")


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis://:hunter2@{}/0?colour=red", "colour"),
        ("redis://:hunter2@{}/0?global_keyprefix=a", "broker_transport_options"),
        ("redis://:hunter2@{}/0?ssl_cert_reqs=none", "rediss://"),
        ("rediss://:hunter2@{}/0?ssl_cert_reqs=perhaps", "ssl_"),
        ("rediss://:hunter2@{}/0?ssl_colour=red", "ssl_"),
        ("redis://:hunter2@{}/0?health_check_interval=often", "health_check_interval"),
        ("redis://:1?hunter2=x@{}/0", "percent-encode"),
    ],
)
def test_other_options_are_refused_in_one_line(redis_server, url, said):
    with pytest.raises(SettingsError, match=said) as refusal:
        Store(Settings(redis_url=url.format(f"127.0.0.1:{redis_server.port}")))

    assert "hunter2" not in str(refusal.value)
