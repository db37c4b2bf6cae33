"""After fleet state is lost, "auto" holds a task to what it had promised, and to no more."""

from roundsman.store.ledger.rows import read_row
from roundsman.store.log.streams import LogReader
from roundsman.store.nodes import wakeups
from tests.support.waiting import until

APP = "tests.support.tasks.falling_silent"
HUNG = ["activity", "a call"]
HEALTHY = ["a log record", "a wait begins", "a call begins in a step"]


def shorten_auto(fleet, seconds):
    """It is ten minutes, and no setting."""
    (folder := fleet.folder / "impatient").mkdir()
    (folder / "sitecustomize.py").write_text(
        f"from roundsman.core.rules import policy\npolicy.AUTO_TIMEOUT = {seconds}\n"
    )
    fleet.site.env["PYTHONPATH"] += f":{folder}"


def test_when_redis_comes_back_empty_a_task_that_had_reported_is_still_found_hung(own_fleet, redis_server):
    fleet = own_fleet(broker_url=redis_server.url, backend_url=redis_server.url)
    node = fleet.node(slots=5, app=APP)
    sent = {after: fleet.send("falls_silent", after) for after in HUNG + HEALTHY}
    fleet.noted("started", count=5)
    until(lambda: wakeups.call(fleet.site.store, [fleet.heartbeat(node).token], wait=5), "all reports to be sent")
    fleet.site.store.close()
    fleet.site.redis.kill()
    fleet.site.redis.start()
    shorten_auto(fleet, 1.5)
    fleet.site.up()

    assert [fleet.result(sent[after], 20) for after in HUNG] == [2, 2]
    fleet.outlast(0.5)
    fleet.open()
    assert [(fleet.result(sent[after]), fleet.reasons(sent[after])) for after in HEALTHY] == [(1, [])] * 3


def test_a_node_that_is_asked_says_again_what_an_attempt_has_open(fleet):
    fleet.node(slots=1, app=APP)
    sent, store = fleet.send("falls_silent", "a wait begins"), fleet.site.store
    fleet.ended(sent, "awaiting_input")
    log = LogReader(store)
    log.skip_to(store.now())
    token = read_row(store, sent.id).node
    wakeups.ask_to_repeat_reports(store, token, sent.id)
    assert wakeups.call(store, [token], wait=10)

    [wait] = [event for event in log.read() if (event.dispatch_id, event.kind) == (sent.id, "wait.started")]
    assert (wait.name, wait.timeout, wait.passive) == ("review", 7200, False)
