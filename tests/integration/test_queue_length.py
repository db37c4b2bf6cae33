"""The one way in which the supervisor asks the broker how long a queue is."""

import pytest

from roundsman.errors import Unreachable
from roundsman.runtimes.broker import queue_length, read_backlog
from roundsman.settings import Settings
from roundsman.supervisor.app import App
from tests.support.servers import RedisServer


def test_it_outlasts_a_restart_of_the_broker_and_says_when_the_broker_is_away(tmp_path):
    broker = RedisServer(tmp_path).start()
    try:
        with App(lambda: Settings(redis_url=broker.url)) as app:
            assert queue_length(app, "work") == 0
            broker.kill()
            broker.start().client.lpush("work", "a", "b")
            assert read_backlog(app, "work").messages == 2

            broker.kill()
            with pytest.raises(Unreachable):
                read_backlog(app, "work")
            assert queue_length(app, "work") is None
    finally:
        broker.kill()


def test_it_counts_every_priority_under_a_key_prefix(redis_server):
    redis_server.client.lpush("shop:work", "a")
    redis_server.client.lpush("shop:work\x06\x169", "b")
    celery = {"broker_transport_options": {"global_keyprefix": "shop:"}}
    with App(lambda: Settings(redis_url=redis_server.url, celery=celery)) as app:
        assert queue_length(app, "work") == 2
