"""What people and programs see: Flower, and the changes stream."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from roundsman import DispatchFailed
from tests.support.servers import free_port
from tests.support.variants import stream
from tests.support.waiting import until


def test_flower_shows_a_stuck_task_then_its_ending_and_our_jobs_and_no_phantom_worker(own_fleet):
    fleet, port = own_fleet(), free_port()

    def api(path):
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as flower:
            flower.request("GET", f"/api/{path}")
            if (reply := flower.getresponse()).status == 200:
                return json.load(reply)
        return {}

    def our_jobs():
        return {task["name"]: task for task in api("tasks").values() if sent.id in (task["kwargs"] or "")}

    flower = ["celery", "-b", fleet.site.broker_url, "flower", "--address=127.0.0.1", f"--port={port}"]
    fleet.site.start("flower", *flower, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    fleet.site.up()
    node = fleet.node()
    until(lambda: node.name in api("workers?status=1"), "Flower to see the node")
    sent = fleet.send("stalls")

    until(lambda: api(f"task/info/{sent.id}").get("state") == "STUCK", "STUCK")
    fleet.open("recover")
    until(lambda: {"roundsman.probe", "roundsman.check", "roundsman.requeue"} <= our_jobs().keys(), "our jobs")
    ours = our_jobs()
    fleet.open()
    until(lambda: api(f"task/info/{sent.id}").get("state") == "SUCCESS", "the real ending")
    assert "'verdict': 'inactivity'" in ours["roundsman.requeue"]["kwargs"]
    assert {name.partition("@")[0] for name in api("workers?status=1")} == {
        node.name.partition("@")[0],
        "roundsman-jobs",
        "roundsman-rounds",
    }


def test_plain_redis_py_can_follow_the_changes_with_its_own_group(fleet):
    redis = fleet.site.redis.client
    redis.xgroup_create(stream("changes"), fleet.queue, id="$", mkstream=True)
    fleet.node()
    sent = fleet.send("hopeless")
    with pytest.raises(DispatchFailed):
        fleet.result(sent)

    changes = []

    def read_on():
        for _, entries in redis.xreadgroup(fleet.queue, "reader", {stream("changes"): ">"}, block=500):
            changes.extend(json.loads(fields["data"]) for _, fields in entries)
        return any(each.get("action") == "answer" and each["dispatch_id"] == sent.id for each in changes)

    until(read_on, "the last change")
    ours = [each for each in changes if each["dispatch_id"] == sent.id and each["kind"] != "probe"]
    story = [each.get("state") or f"{each['kind']} {each['action']}" for each in ours]
    attempt = ["queued", "running", "progressed"]
    requeue = ["verdict requeue", "recovery requeue", "cancelled"]
    assert story == [*(attempt + requeue) * 2, *attempt, "verdict fail", "recovery fail", "failed", "recovery answer"]
    assert {each["v"] for each in changes} == {1}
