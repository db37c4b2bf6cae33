"""What a sending process does for `queue_timeout`, and what the ledger makes of its records."""

import json
import socket
import subprocess
import sys

import msgspec
import pytest
from celery import Celery
from kombu.exceptions import EncodeError

import roundsman
from roundsman.core.events.records import Recovery
from roundsman.node import install
from roundsman.store.ledger import claims, recoveries, send_records
from roundsman.store.ledger.messages import HEADER, RECORD_HEADER, MessageIdentity, unpack
from roundsman.store.ledger.rows import read_field, read_row
from roundsman.store.ledger.send_records import Unwritten
from roundsman.store.nodes import heartbeats
from roundsman.store.nodes.faults import read_counts
from roundsman.store.nodes.heartbeats import Node
from tests.support.deliveries import delivery_of
from tests.support.waiting import until

SENDER = """
import multiprocessing, sys, threading, time
from celery import Celery
import roundsman

app = Celery("shop", broker=sys.argv[1])
roundsman.install(app, redis_url=sys.argv[2])
app.conf.task_default_queue = "set-after-install"

@app.task(name="urgent", roundsman={"queue_timeout": "1h"})
def urgent(): ...
"""


def run_sender(program, broker_url, redis_url):
    command = [sys.executable, "-c", SENDER + program, broker_url, redis_url]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)


@pytest.fixture
def make_app(redis_server, monkeypatch):
    monkeypatch.setattr(install, "installed", [])
    apps = []

    def make(**settings):
        apps.append(app := Celery(broker=redis_server.url, set_as_current=False))
        if settings:
            roundsman.install(app, redis_url=redis_server.url, **settings)
        app.conf.task_send_sent_event = True
        return app

    yield make
    for app in apps:
        app.close()


def test_a_process_that_forks_sends_and_exits_at_once_has_recorded_all(redis_server, store):
    program = """
app.send_task("urgent", task_id="by-name")
child = multiprocessing.get_context("fork").Process(target=lambda: urgent.apply_async(task_id="of-child"))
child.start(), child.join()
urgent.apply_async(task_id="last", countdown=600)
app.send_task("other", task_id="unlimited")
"""
    run_sender(program, redis_server.url, redis_server.url)

    found = {each: send_records.read(store, each) for each in ("by-name", "of-child", "last", "unlimited")}
    minutes = {each: awaited and round((awaited.deadline - store.now()) / 600) for each, awaited in found.items()}
    assert minutes == {"by-name": 6, "of-child": 6, "last": 7, "unlimited": None}
    assert found["last"].delivery.queue == "set-after-install"


def test_with_no_queue_timeout_a_sender_opens_nothing_and_with_one_it_waits_for_nothing(redis_server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        silent.setblocking(False)
        listing = 'app.send_task("other"); print(threading.active_count(), "roundsman.store" in sys.modules)'
        assert run_sender(listing, redis_server.url, url).stdout == "1 False\n"
        with pytest.raises(BlockingIOError):
            silent.accept()

        # A caller that waited for each would outlast the test.
        done = run_sender("[urgent.delay() for _ in range(200)]", redis_server.url, url)
    assert redis_server.client.llen("set-after-install") == 201
    assert done.stderr.count("they have no queue_timeout") == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"serializer": "pickle", "compression": "gzip"}, {"serializer": "msgpack", "priority": 0, "expires": None}],
)
def test_a_recorded_message_is_celerys_own_but_for_two_headers(make_app, redis_server, store, options):
    seen = []
    for app in (make_app(), make_app(queue_timeout=60)):
        app.send_task("work", ["é"], {"a": 1}, task_id="one", reply_to="me", headers={"own": 1}, **options)
        seen.append(json.loads(redis_server.client.rpop("celery")))
        del seen[-1]["properties"]["delivery_tag"]
        if "compression" in options:
            del seen[-1]["body"]  # It holds the time of day.
    bare, installed = seen
    added = {name: installed["headers"].pop(name) for name in (HEADER, RECORD_HEADER)}
    assert installed == bare

    until(lambda: send_records.read(store, "one"), "the record")
    kept = unpack(store.redis.hget(store.keys.private("sent", "one"), f"message:{added[RECORD_HEADER]}"))
    assert (kept.headers[HEADER], kept.headers["own"], kept.properties["reply_to"]) == (added[HEADER], 1, "me")


def test_a_message_that_celery_cannot_send_raises_as_it_would_and_leaves_no_record(make_app, store):
    app = make_app(queue_timeout=60)
    with pytest.raises(EncodeError):
        app.send_task("work", [object()], task_id="unsent")
    app.send_task("work", task_id="sent")
    until(lambda: send_records.read(store, "sent"), "the later record")
    assert send_records.read(store, "unsent") is None


def test_a_task_whose_options_cannot_be_read_is_sent_all_the_same(make_app, redis_server, caplog):
    app = make_app(backoff=1)

    @app.task(name="odd", shared=False, roundsman={"queue_timeout": "soon"})
    def odd(): ...

    odd.delay()
    assert redis_server.client.llen("celery") == 1
    assert "queue_timeout in the roundsman option of task odd" in caplog.text


def message(task_id="t", identity=MessageIdentity("first//0"), token="token"):  # noqa: B008
    name = send_records.name_of(identity.mark[:5], task_id)
    return delivery_of(task_id, token, identity.mark, identity.attempt, identity.leg, use=identity.use, record=name)


def write(store, delivery, seconds_left=0):
    unreceived = msgspec.structs.replace(delivery, token="", node="", node_name="", shard_aside=0, queue_timeout=5)
    record = msgspec.json.encode(unreceived)
    return send_records.write(store, [Unwritten(delivery.record, seconds_left, record, b"message")])


def start(store, delivery):
    assert claims.receive(store, delivery, b"message").decision == "run"
    assert claims.claim(store, delivery).decision == "run"


@pytest.mark.parametrize("first", ["record", "start"])
def test_a_start_leaves_nothing_of_the_record_whichever_comes_first(store, first):
    for step in (write, start) if first == "record" else (start, write):
        step(store, message())
    assert store.redis.keys("*:sent*") + store.redis.keys("*:started:*") == []


def test_a_record_that_is_written_twice_brings_no_finished_task_back(store):
    write(store, delivery := message())
    start(store, delivery)
    assert claims.complete(store, delivery, None)
    write(store, delivery)

    assert send_records.open_overdue(store, 10) == 1
    assert (read_row(store, "t").state, read_counts(store).dropped) == ("completed", 0)


def test_an_overdue_message_may_still_start_until_it_is_failed_and_not_after(store):
    for task_id in ("early", "late"):
        write(store, message(task_id))
    write(store, message("in-time"), 60)
    assert send_records.open_overdue(store, 10) == 2
    row = read_row(store, "late")
    assert (row.phase, row.node) == ("queued", None)
    assert row.entered - row.waits_since >= 4.99
    assert read_field(store, "late", "message") == b"message"

    assert recoveries.end(store, row, "failed", Recovery(action="fail", done=True, detail="late"))
    assert claims.receive(store, message("late"), b"message").decision == "refuse"
    start(store, message("early"))


def test_an_overdue_second_use_of_a_running_id_gets_a_dispatch_of_its_own(store):
    start(store, message())
    write(store, second := message(identity=MessageIdentity("other//0")))
    send_records.open_overdue(store, 10)
    assert (read_row(store, "t").phase, read_row(store, f"t~{second.use}").phase) == ("running", "queued")


def test_records_leave_a_quarter_of_a_limited_redis_to_the_fleet(store):
    store.redis.config_set("maxmemory", int(1.2 * store.redis.info("memory")["used_memory"]))
    assert write(store, message()) == 1
    assert send_records.read(store, "t") is None


def test_a_node_that_took_an_overdue_message_unheard_is_asked_for_the_tasks_own_options(store):
    write(store, delivery := message())
    send_records.open_overdue(store, 10)
    assert claims.claim(store, delivery).decision == "run"
    node = Node(token="n", name="n", host="h", pool="prefork", broker="b")
    assert heartbeats.beat(store, node, [(delivery, True)]).orders == ["register"]

    described = msgspec.structs.replace(delivery, running=True, late=True, policy='{"task":{"rerun":true}}')
    assert claims.receive(store, described, b"message").decision == "run"
    row = read_row(store, "t")
    assert (row.phase, row.late, row.declared.task) == ("running", True, {"rerun": True})
    assert heartbeats.beat(store, node, [(delivery, True)]).orders == [""]
