import pytest
from celery import Celery

import roundsman
from roundsman.doctor.redis_setup import judge_info
from roundsman.doctor.setup import check_app
from roundsman.doctor.timeouts import check_redelivery, check_timeouts
from roundsman.doctor.workers import Worker
from roundsman.node.install import installed
from roundsman.settings import load_settings

SOUND = {"redis_version": "7.0.15", "aof_enabled": 1, "maxmemory_policy": "noeviction", "role": "master"}


@pytest.fixture
def app():
    before = installed[:]
    yield Celery("shop", broker="redis://localhost:6379/0", set_as_current=False)
    installed[:] = before


def faults(findings):
    return [finding for finding in findings if finding.status != "ok"]


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({}, []),
        ({"redis_version": "10.0.1"}, []),
        ({"redis_version": "6.0.16"}, [("redis", "broken")]),
        ({"cluster_enabled": 1}, [("redis", "broken")]),
        ({"role": "slave"}, [("redis", "broken")]),
        ({"aof_enabled": 0}, [("persistence", "warning")]),
        ({"aof_last_write_status": "err"}, [("persistence", "broken")]),
        ({"maxmemory_policy": "volatile-lru"}, [("eviction", "warning")]),
        ({"maxmemory_policy": "volatile-lru", "maxmemory": 100}, [("eviction", "broken")]),
        ({"maxmemory": 100, "used_memory": 95}, [("memory", "warning")]),
        ({"maxmemory": 100, "used_memory": 101}, [("memory", "broken")]),
    ],
)
def test_redis_is_judged_by_what_it_tells(info, expected):
    assert [(each.check, each.status) for each in faults(judge_info(SOUND | info, "here"))] == expected


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"max_runtime": "5m", "inactivity_timeout": "10m"}, "in [defaults], max_runtime (5m) fails a task before"),
        ({"tasks": {"a.*": {"tool_timeout": "1m", "inactivity_timeout": "5m"}}}, 'in [tasks."a.*"], tool_timeout (1m)'),
        ({"inactivity_timeout": "5s", "tasks": {"a": {"backoff": 1}}}, "less than heartbeat_timeout (30s)"),
        ({"retention": {"ended": "1m"}}, "in [retention], ended (1m) is less than lateness"),
    ],
)
def test_a_contradiction_is_told_once(settings, said):
    [finding] = faults(check_timeouts(load_settings(**settings), None))
    assert said in finding.message


@pytest.mark.parametrize("settings", [{}, {"max_runtime": "1m"}, {"mode": "off", "inactivity_timeout": 1}])
def test_defaults_contradict_nothing(settings):
    assert faults(check_timeouts(load_settings(**settings), None)) == []


def test_a_time_limit_of_celerys_that_comes_first_is_told(app):
    @app.task(name="hasty", time_limit=60, roundsman={"inactivity_timeout": "5m"}, shared=False)
    def hasty():
        pass

    found = [each.message for each in faults(check_timeouts(load_settings(), app)) if "hasty" in each.message]
    assert found == [
        "in task hasty, Celery's time_limit (1m) ends a task before inactivity_timeout (5m) can recover it"
    ]


@pytest.mark.parametrize(
    ("settings", "conf", "status"),
    [
        ({}, {"timezone": "UTC"}, "ok"),
        ({"max_runtime": "4h"}, {"timezone": "UTC"}, "warning"),
        ({"max_runtime": "4h"}, {"broker_transport_options": {"visibility_timeout": 86400}}, "ok"),
        ({}, {"CELERY_BROKER_TRANSPORT_OPTIONS": {"visibility_timeout": 60}}, "warning"),
        ({"broker_url": "amqp://broker"}, {"task_acks_late": False}, "ok"),
        ({"broker_url": "amqp://broker"}, {"task_acks_late": True}, "warning"),
    ],
)
def test_redelivery_is_weighed_against_how_long_a_task_may_take(settings, conf, status):
    [finding] = check_redelivery(load_settings(**settings), None, [Worker("w@h", [], conf)])
    assert finding.status == status


def test_an_app_must_mean_the_supervisors_servers(app):
    roundsman.install(app)
    assert faults(check_app(app, load_settings())) == []
    app.conf.broker_transport_options = {"global_keyprefix": "shop:"}
    ledger, broker, keys = faults(check_app(app, load_settings(namespace="other", broker_url="amqp://me:pw@broker")))
    assert "reads namespace other" in ledger.message
    assert "ours is amqp://broker:5672/" in broker.message
    assert "global_keyprefix" in keys.message
