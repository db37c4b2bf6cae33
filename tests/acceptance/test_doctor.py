import json

import pytest

from tests.support.fleet import QUICK
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def doctor(site, *arguments, **env):
    ran = site.command("doctor", "--json", *arguments, env=env)
    report = json.loads(ran.stdout)
    assert (ran.returncode, ran.stderr) == (0 if report["ok"] else 1, "")
    assert all(bool(finding["fix"]) == (finding["status"] != "ok") for finding in report["findings"])
    return [finding for finding in report["findings"] if finding["status"] != "ok"]


def of_app(fleet, **conf):
    return {"FLEET_FOLDER": str(fleet.folder), "FLEET_CONF": json.dumps({"task_default_queue": fleet.queue, **conf})}


def test_a_sound_set_up_passes_until_a_bare_worker_and_a_forgotten_queue_turn_up(own_fleet):
    fleet = own_fleet(f"restart_commands = []\n{QUICK}", durable=True)
    fleet.site.up()
    node = fleet.node("solo", 1)
    until(lambda: (beat := fleet.heartbeat(node)) and beat.queues, "the node to name its queue")
    assert doctor(fleet.site) == []

    bare = fleet.node("solo", 1, env={"FLEET_BARE": "1"}, broker_transport_options={"visibility_timeout": 60})
    fleet.task("gated").apply_async(queue="forgotten")
    redelivery, unsupervised, queue = doctor(fleet.site)
    assert (redelivery["status"], unsupervised["status"], queue["status"]) == ("warning", "broken", "broken")
    assert f"visibility_timeout (1m) of {bare.name}" in redelivery["message"]
    assert bare.name in unsupervised["message"]
    assert node.name not in unsupervised["message"]
    assert "forgotten has no consumer" in queue["message"]


def test_redis_is_judged_though_config_is_forbidden_and_no_supervisor_runs(own_fleet):
    fleet = own_fleet()
    fleet.site.redis.client.config_set("maxmemory-policy", "allkeys-lru")
    fleet.site.redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    found = doctor(fleet.site, "-A", "tests.support.tasks", FLEET_BARE="1", **of_app(fleet))
    broken = [finding["check"] for finding in found if finding["status"] == "broken"]
    assert broken == ["app", "eviction", "beat", "jobs", "rounds", "reducer"]
    assert {"persistence", "nodes", "queues"} <= {finding["check"] for finding in found}


def test_workers_that_cannot_be_asked_are_not_taken_to_be_absent(own_fleet):
    fleet = own_fleet()
    fleet.site.redis.client.execute_command("ACL", "SETUSER", "default", "resetchannels")
    [finding] = [each for each in doctor(fleet.site) if each["check"] == "nodes"]
    assert finding["status"] == "warning"
    assert "the workers could not be asked" in finding["message"]
    assert "channel" in finding["message"]


def test_servers_that_cannot_be_reached_are_findings_with_no_password(shared_site, closed_port):
    urls = {
        "ROUNDSMAN_REDIS_URL": f"redis://:hunter2@127.0.0.1:{closed_port}/0",
        "ROUNDSMAN_BROKER_URL": f"amqp://me:hunter2@127.0.0.1:{closed_port}//",
    }
    ran = shared_site.command("doctor", "-A", "no_such_app", env=urls)
    assert (ran.returncode, ran.stderr) == (1, "")
    assert "hunter2" not in ran.stdout
    for said in ("cannot reach Redis", "cannot reach the broker", "cannot load the Celery app", "Fix: start it"):
        assert said in ran.stdout
    assert "3 broken" in ran.stdout


def test_settings_that_cannot_be_read_are_a_finding(shared_site):
    [finding] = doctor(shared_site, ROUNDSMAN_HEARTBEAT_TIMEOUT="soon")
    assert (finding["check"], finding["status"]) == ("settings", "broken")
