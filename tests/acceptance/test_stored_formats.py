"""What an earlier release stored opens whole, and its unfinished work is finished."""

import json

import pytest

from roundsman.store.keys import FORMAT
from tests.support import formats
from tests.support.fleet import QUICK

KEEP_ALL = "[retention]\n" + "".join(f'{name} = "36500d"\n' for name in ("events", "ended", "sessions", "history"))
STATES = {
    "completed": "completed",
    "failed": "failed",
    "running": "progressed",
    "prefetched": "queued",
    "suspended": "suspended",
}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_opens_whole_and_its_work_goes_on(own_fleet, version):
    fleet = own_fleet(QUICK + KEEP_ALL)
    fleet.queue = formats.QUEUE
    recorded = (formats.FOLDER / f"{version}.jsonl").read_text().splitlines()
    formats.restore(fleet.site.store.redis, map(json.loads, recorded))

    since_format_2 = {"brief": "notes"} if version > 1 else {}
    states = {view.dispatch_id: view.state for view in fleet.client.fleet().dispatches}
    assert states == STATES | dict.fromkeys(since_format_2, "completed")
    assert fleet.reasons("completed") == ["loop"]
    assert fleet.client.session("session").tool_call_count == 1
    health = json.loads(fleet.site.command("health", "--window", "36500d", "--json").stdout)
    assert {task["name"]: task["success_rate"] for task in health["tasks"] if task["settled"]} == {
        "loops": 1,
        "raises": 0,
        **dict.fromkeys(since_format_2.values(), 1),
    }
    digest = fleet.client.digest()
    assert fleet.site.command("rebuild").returncode == 0
    assert fleet.client.digest() == digest

    fleet.site.up()
    fleet.node()
    assert fleet.client.requeue("failed")["done"]
    assert fleet.client.resume("suspended")["done"]
    results = {name: fleet.result(fleet.app.AsyncResult(name)) for name in STATES.keys() - {"completed"}}
    assert results == {
        "failed": "mended",
        "running": [{"page": 7}, 2],
        "prefetched": ["next", "prefetched"],
        "suspended": ["next", "suspended"],
    }
    fleet.noted("next_step", count=3)
    assert [{"page": 7}, 2] in [note["value"] for note in fleet.notes("next_step")]


def test_a_later_format_is_refused_and_left_alone(own_fleet):
    site = own_fleet().site
    site.redis.client.set("roundsman:format", FORMAT + 1)

    assert "upgrade Roundsman" in site.command("up").stderr
    assert site.redis.client.keys() == ["roundsman:format"]
