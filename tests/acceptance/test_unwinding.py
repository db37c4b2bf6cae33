"""A stopped attempt unwinds before the next one starts, and is killed if it does not."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import is_running

APP = "tests.support.tasks.locking"
WAYS = {
    "prefork": ["socket", "swallows", "reports", "subprocess", "asyncio"],
    "gevent": ["socket", "swallows", "reports"],
}


def requeue(fleet, all_sent):
    for sent in all_sent:
        fleet.noted("started", sent)
    with ThreadPoolExecutor(len(all_sent)) as pool:
        list(pool.map(lambda sent: fleet.client.requeue(sent.id), all_sent))


@pytest.mark.parametrize("pool", WAYS)
def test_a_stopped_attempt_releases_its_lock_before_the_next_starts_and_stays_fenced(fleet, pool):
    fleet.node(pool, slots=len(WAYS[pool]) + 1, app=APP)
    locking = [fleet.send("locks", how) for how in WAYS[pool]]
    requeue(fleet, locking)

    assert [fleet.result(sent) for sent in locking] == ["worked"] * len(locking)
    assert len(fleet.notes("released")) == len(locking)
    fleet.result(fleet.send("next_step", "behind anything stale"))
    assert [note["value"] for note in fleet.notes("next_step")] == ["behind anything stale"]
    assert not fleet.notes("went on")


def test_an_attempt_that_blocks_a_gevent_worker_is_interrupted_once_and_releases_its_lock(fleet):
    """It is told both by a message, which waits, and by a signal."""
    fleet.node("gevent", app=APP)
    requeue(fleet, [sent := fleet.send("locks", "blocks gevent")])

    assert fleet.result(sent) == "worked"


def test_an_attempt_that_does_not_unwind_is_interrupted_again_and_then_killed(fleet):
    fleet.node(slots=4, app=APP)
    inner, never = fleet.send("inner_block_hangs"), fleet.send("never_unwinds")
    requeue(fleet, [inner, never])

    assert [fleet.result(inner), fleet.result(never)] == [2, 2]
    assert [note["what"] for note in fleet.notes(sent=inner)] == ["started", "released", "started"]
    first, second = fleet.notes("started", never)
    assert first["at"] + 3 < fleet.notes("still here")[-1]["at"] < second["at"]
    assert not is_running(first["pid"])


def test_a_greenlet_whose_clean_up_hangs_is_interrupted_again(fleet):
    fleet.node("gevent", app=APP)
    requeue(fleet, [sent := fleet.send("clean_up_hangs")])

    assert fleet.result(sent) == 2
    fleet.noted("released")


def test_the_manuals_lock_and_key_survive_a_kill(fleet, redis_server):
    fleet.node(slots=3, app=APP, env={"FLEET_LOCKS": redis_server.url})
    importing, paying = fleet.send("manual.import_feed", "news"), fleet.send("manual.pay", 7)
    for pid in [fleet.noted("started", sent)["pid"] for sent in (importing, paying)]:
        os.kill(pid, signal.SIGKILL)
    fleet.noted("started", count=4)

    assert fleet.result(fleet.send("manual.import_feed", "news")) == "another task is importing it"
    assert redis_server.client.hgetall("lock:news") == {"owner": importing.id, "attempt": "2"}
    fleet.open()
    assert [fleet.result(importing), fleet.result(paying)] == ["imported news", 7]
    assert not redis_server.client.exists("lock:news")
    assert [note["key"] for note in fleet.notes("started", paying)] == [f"{paying.id}:charge"] * 2
