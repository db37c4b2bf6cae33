"""What a sending process does for `queue_timeout`, and what the ledger makes of its records."""

import json
import socket
import subprocess
import sys
import time

import msgspec
import pytest
from celery import Celery
from kombu import serialization
from kombu.exceptions import EncodeError

import roundsman
from roundsman.core.events.records import Recovery
from roundsman.core.rules.requeue_or_fail import Requeue
from roundsman.node import install
from roundsman.node.sender import records_queue
from roundsman.node.sender.records_queue import RecordBatch
from roundsman.runtimes.broker import Broker
from roundsman.store.ledger import claims, recoveries, send_records
from roundsman.store.ledger.messages import HEADER, RECORD_HEADER, MessageIdentity, unpack
from roundsman.store.ledger.rows import read_field, read_row
from roundsman.store.ledger.send_records import Unwritten
from roundsman.store.nodes import heartbeats
from roundsman.store.nodes.faults import read_counts
from roundsman.store.nodes.heartbeats import Node
from roundsman.supervisor.record_collector import RecordCollector
from tests.support.contexts import supervisor_context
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


def run_sender(program, broker_url, redis_url, first=""):
    command = [sys.executable, "-c", first + SENDER + program, broker_url, redis_url]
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


@pytest.fixture
def collect(redis_server):
    with supervisor_context(redis_server.url) as context:
        yield RecordCollector(context)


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
    assert done.stderr == ""


def test_records_wait_in_the_broker_for_a_ledger_that_their_sender_could_not_reach(redis_server, store, collect):
    program = '[urgent.apply_async(task_id=f"t{number}") for number in range(3)]'
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run_sender(program, redis_server.url, f"redis://127.0.0.1:{silent.getsockname()[1]}")
    assert send_records.read(store, "t0") is None

    collect()
    assert [round((send_records.read(store, f"t{each}").deadline - store.now()) / 600) for each in range(3)] == [6] * 3
    assert not redis_server.client.exists("roundsman.records")


def test_a_process_that_has_found_the_ledger_silent_puts_its_records_in_the_broker_at_once(redis_server):
    """Were it to wait for the ledger again, and be killed in that second, they would be lost."""
    program = """
import contextlib
from roundsman.node.ledger_client import LedgerAway, LedgerClient
from roundsman.settings import Settings

with contextlib.suppress(LedgerAway):
    LedgerClient(Settings(redis_url=sys.argv[2])).call(lambda store: store.now())
sys.addaudithook(lambda event, args: event == "socket.connect" and print(args[1][1]))
urgent.delay()
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = run_sender(program, redis_server.url, f"redis://127.0.0.1:{silent.getsockname()[1]}")

    assert set(done.stdout.split()) == {str(redis_server.port)}
    assert redis_server.client.llen("roundsman.records") == 1


def test_records_that_have_waited_longer_than_a_start_is_remembered_are_given_up(make_app, store, collect, caplog):
    delivery = message()
    records = [Unwritten(delivery.record, 60, msgspec.json.encode(delivery), b"message")]
    stale = RecordBatch("sender", 1, records, time.time() - send_records.TRIED_FOR - 1)
    assert records_queue.put(make_app(), "roundsman", stale, 5)

    collect()
    assert send_records.read(store, "t") is None
    assert "1 are given up" in caplog.text


def test_a_sender_warns_once_of_records_that_neither_the_ledger_nor_the_brokers_queue_takes(redis_server):
    redis_server.client.rpush("roundsman.records", *[b""] * 20_000)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        done = run_sender("[urgent.delay() for _ in range(200)]", redis_server.url, url)

    assert [redis_server.client.llen(each) for each in ("set-after-install", "roundsman.records")] == [200, 20_000]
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


@pytest.mark.parametrize("first", ["record", "claim"])
@pytest.mark.parametrize("then", ["dies", "registers", "ends"])
def test_a_record_outlasts_a_claim_that_finds_no_row_until_the_node_says_more(store, first, then):
    """A Redis that wakes runs the claim that was waiting in its socket, though the node may be dead by then."""
    delivery = message()
    for step in (write, claims.claim) if first == "record" else (claims.claim, write):
        step(store, delivery)
    if then == "registers":
        assert claims.register(store, delivery, b"message")
    elif then == "ends":
        claims.leave(store, delivery, "completed")

    assert send_records.open_overdue(store, 10) == (then == "dies")


@pytest.mark.parametrize("why", ["no room", "its id is in use"])
def test_a_start_that_may_never_get_a_row_leaves_no_record_to_fail_it(store, why):
    delivery = message(identity=MessageIdentity("other//0"), token="other")
    if why == "no room":
        delivery.no_room = True
    else:
        start(store, message())
    write(store, delivery)

    assert claims.claim(store, delivery).decision == "unknown"
    assert send_records.open_overdue(store, 10) == 0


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


@pytest.mark.parametrize(
    ("replies", "state"),
    [({"n": {"token": "n"}}, "overdue"), ({"n": {"error": "KeyError"}}, "elsewhere"), ({}, "waiting")],
)
def test_a_worker_with_a_silent_nodes_name_lacks_install_only_if_it_says_so(
    redis_server, store, monkeypatch, replies, state
):
    write(store, msgspec.structs.replace(message(), queue="work"))
    send_records.open_overdue(store, 10)
    heartbeats.beat(store, Node(token="n", name="n", host="h", pool="prefork", broker="b", queues=["work"]), [])
    monkeypatch.setattr(Node, "heard", lambda *_: False)
    answers = {"active_queues": {"n": [{"name": "work"}]}, "roundsman_ping": replies, "query_task": {}}
    monkeypatch.setattr(Broker, "ask", lambda _, command, *__, **___: answers[command])

    with supervisor_context(redis_server.url) as context:
        assert context.celery.find([read_row(store, "t")], ["t"]) == {"t": state}


def test_an_eta_with_no_zone_is_utc_as_it_is_to_a_worker(redis_server, store):
    program = """
import datetime, os
os.environ["TZ"] = "JST-9"
time.tzset()
now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
urgent.apply_async(task_id="naive", eta=now + datetime.timedelta(hours=5))
"""
    run_sender(program, redis_server.url, redis_server.url)
    assert round((send_records.read(store, "naive").deadline - store.now()) / 3600) == 6


def test_a_gevent_process_that_sends_and_exits_at_once_has_recorded_all(redis_server, store):
    program = 'gevent.joinall([gevent.spawn(urgent.apply_async, task_id=f"t{number}") for number in range(30)])'
    patched = "import gevent.monkey; gevent.monkey.patch_all()"
    assert run_sender(program, redis_server.url, redis_server.url, patched).stderr == ""
    assert store.redis.zcard(store.keys.private("sent")) == 30


@pytest.mark.parametrize("encoding", ["binary", "latin-1"])
def test_text_in_another_encoding_is_sent_as_it_would_be(make_app, redis_server, store, encoding):
    serialization.register("odd", lambda _: "é", str, content_type="application/x-odd", content_encoding=encoding)
    try:
        for app in (make_app(), make_app(queue_timeout=60)):
            app.send_task("work", task_id="odd", serializer="odd")
    finally:
        serialization.unregister("odd")
    installed, bare = map(json.loads, redis_server.client.lrange("celery", 0, -1))
    assert (installed["body"], installed["content-encoding"]) == (bare["body"], bare["content-encoding"])
    until(lambda: send_records.read(store, "odd"), "the record")


def test_a_write_whose_answer_was_lost_brings_back_no_record_that_a_node_has_closed(
    make_app, store, collect, monkeypatch
):
    write, tries = send_records.write, []

    def write_unanswered(own_store, records, *rest):
        tries.append(records := list(records))
        refused = write(own_store, records, *rest)
        if len(tries) == 1:
            send_records.close(store, records[0].name)
            raise TimeoutError
        return refused

    monkeypatch.setattr(send_records, "write", write_unanswered)
    app = make_app(queue_timeout="6h")
    app.send_task("work", task_id="started")
    until(lambda: tries, "the first try")
    app.send_task("work", task_id="later")
    until(lambda: send_records.read(store, "later"), "the later record")
    collect()
    assert send_records.read(store, "started") is None


def test_a_requeue_has_the_whole_timeout_though_a_node_receives_it_before_it_is_marked_as_sent(store):
    write(store, first := message())
    send_records.open_overdue(store, 10)
    plan = Requeue(recovery=Recovery(action="requeue", done=True, detail=""), detail="by hand")
    assert recoveries.requeue(store, read_row(store, "t"), plan)
    resent_at = store.now()

    again = delivery_of("t", "other", "resent", 2, 0, use=first.use)
    assert claims.receive(store, again, b"message").decision == "run"
    assert read_row(store, "t").waits_since >= resent_at - 0.01
