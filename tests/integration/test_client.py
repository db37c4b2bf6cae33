import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import roundsman
from roundsman.errors import BadInput, UnknownDispatch, Unreachable
from roundsman.store.log.listening import listening
from roundsman.store.supervisor.alarms import raise_alarm
from tests.support.reducers import event, ledger, offline_digest, stored
from tests.support.servers import free_port

PAGE = (Path(__file__).parents[2] / "docs/how-to/events.md").read_text(encoding="utf-8")


def spawn(reducer, *ids):
    for dispatch_id in ids:
        reducer.feed(ledger("spawned", 0, dispatch_id))


def ids_of(changes):
    return [change.dispatch_id for change in changes]


def test_views_counts_alarms_and_the_digest(store, reducer, client):
    events = [ledger("spawned"), event("tool.started", 1, session_id="s1"), ledger("failed", 0, "d2", task="other")]
    reducer.feed(*events)
    raise_alarm(store, "brake", "fleet", "half is stuck")
    assert (client.dispatch("d1").state, client.session("s1").tool_call_count) == ("running", 1)
    assert ids_of(client.fleet().dispatches) == ["d1", "d2"]
    assert (ids_of(client.fleet(state="error").dispatches), client.fleet(task="other").sessions) == (["d2"], [])
    assert {state: count for state, count in client.counts(task="t").items() if count} == {"running": 1}
    assert [alarm.code for alarm in client.alarms()] == ["brake"]
    assert client.digest() == offline_digest(events)
    client.pause_supervision()
    assert listening(store).paused
    client.resume_supervision()
    assert not listening(store).paused


def test_paging_gives_each_dispatch_once_though_states_change_and_new_ones_come(reducer, client):
    reducer.feed(*(ledger("spawned", 0, f"d{number:02}", received_at=1e9 + number // 3) for number in range(25)))
    first = client.dispatches(limit=10)
    reducer.feed(ledger("spawned", 0, "new"), ledger("completed", 1, "d24"), ledger("completed", 1, "d03"))
    second = client.dispatches(limit=10, after=first.next)
    last = client.dispatches(limit=5, after=second.next)
    assert ids_of(first.dispatches + second.dispatches + last.dispatches) == [f"d{n:02}" for n in reversed(range(25))]
    assert last.next is None
    assert ids_of(client.dispatches(state="ended", task="t").dispatches) == ["d24", "d03"]


def test_mistakes_are_one_clear_line(client):
    with pytest.raises(UnknownDispatch, match="no dispatch has the id 'nope'"):
        client.dispatch("nope")
    with pytest.raises(BadInput, match="'hung' is not a state"):
        client.dispatches(state="hung")
    with pytest.raises(BadInput, match="1 or more"):
        client.dispatches(limit=0)
    url = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    with roundsman.Client(redis_url=url) as lost, pytest.raises(Unreachable, match="cannot reach Redis") as raised:
        lost.fleet()
    assert "hunter2" not in str(raised.value)


def test_a_group_goes_on_after_a_restart_from_the_change_that_was_in_hand(reducer, client):
    spawn(reducer, "a", "b", "c")
    changes = client.changes("mine")
    assert ids_of([next(changes), next(changes)]) == ["a", "b"]
    spawn(reducer, "d")
    assert ids_of(client.changes("mine", timeout=0)) == ["b", "c", "d"]
    assert ids_of(client.changes("mine", timeout=0)) == []
    assert ids_of(client.changes("another", timeout=0)) == ["a", "b", "c", "d"]


def test_changes_that_were_trimmed_in_hand_are_passed_over(store, reducer, client):
    spawn(reducer, "a", "b", "c")
    next(client.changes("mine"))
    store.redis.xtrim(store.keys.changes, maxlen=1, approximate=False)
    assert ids_of(client.changes("mine", timeout=0)) == ["c"]


def test_with_no_group_changes_begin_now_and_alarms_are_among_them(store, reducer, client):
    spawn(reducer, "before")
    changes = client.changes(timeout=0)
    spawn(reducer, "after")
    raise_alarm(store, "brake", "fleet", "half is stuck")
    assert [(each.kind, each.dispatch_id, each.code) for each in changes] == [
        ("state", "after", None),
        ("alarm", None, "brake"),
    ]


def test_changes_wait_for_a_redis_that_goes_away_and_comes_back_empty(redis_server, store, client):
    raise_alarm(store, "first", "x", "")
    changes, seen = client.changes("mine", timeout=40), []
    assert next(changes).code == "first"
    store.close()
    redis_server.kill()
    waiter = threading.Thread(target=lambda: seen.append(next(changes).code))
    waiter.start()
    redis_server.start()
    raise_alarm(store, "second", "x", "")
    waiter.join()
    assert seen == ["second"]


def test_the_producer_the_consumer_and_the_client_on_the_docs_page_work(redis_server, store, reducer):
    environment = os.environ | {"ROUNDSMAN_REDIS_URL": redis_server.url}
    (producer,) = re.findall(r"```sh\n(redis-cli.*?)```", PAGE, re.DOTALL)
    consumer, with_client = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    as_installed = "command -v redis-cli > /dev/null || alias redis-cli=valkey-cli\n"
    subprocess.run(["sh", "-c", as_installed + producer], env=environment, check=True, capture_output=True)
    reducer.run_until(lambda: stored(store, "nightly-42"))

    printed = subprocess.check_output([sys.executable, "-c", with_client], env=environment, text=True)
    assert printed.splitlines() == ["nightly-42 running 1", "state nightly-42 running"]

    store.redis.xgroup_destroy(store.keys.changes, "my-service")
    with subprocess.Popen(
        [sys.executable, "-c", consumer], env=environment, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "state nightly-42 running\n"
        finally:
            child.kill()
