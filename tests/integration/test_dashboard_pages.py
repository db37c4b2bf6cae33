"""What the dashboard's server tells its page."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from roundsman.core.events.records import Parent
from roundsman.store.nodes import heartbeats
from roundsman.store.supervisor.alarms import raise_alarm
from roundsman.web import change_listener, row_cache
from roundsman.web import fleet_page as board
from tests.support.dashboard import serving
from tests.support.reducers import SteppedReducer, folding, post, wait_until_folded
from tests.support.stories import Story, failed_for_good
from tests.support.waiting import until


@pytest.fixture
def site(store):
    with serving(store, flower="http://flower.test") as site:
        yield site


def listed(site, **query):
    return {each["lane"]: [row["id"] for row in each["rows"]] for each in site.read("board", **query)["fleet"]["lanes"]}


def test_what_blocks_someone_comes_first_and_no_filter_hides_it(site, tell):
    pending = failed_for_good("pending").recover("answer", "no node is running", done=False)
    recovering = Story("again").start().judge("lost", "requeue", "it is gone").requeue()
    tell(pending, Story("asks").start().stall("approval", "Proceed?"), failed_for_good("failed"), recovering)
    attention = site.read("board", q="nothing has this")["attention"]
    assert [card["dispatch_id"] for card in attention["concerns"]] == ["pending", "asks", "failed"]
    assert [card["dispatch_id"] for card in attention["handled"]] == ["again"]


def test_many_with_one_cause_take_one_card(site, tell):
    tell(*(failed_for_good(f"d{number:02}") for number in range(30)), failed_for_good("other", "reports.weekly"))
    attention = site.read("board")["attention"]
    assert [(card["dispatch_id"], card["more"]) for card in attention["concerns"]] == [("other", 0), ("d29", 29)]
    assert attention["for_a_person"] == 31


def test_an_alarm_is_left_out_only_where_a_card_tells_the_same(store, site, tell):
    tell(Story("asks").start().stall("approval", "Proceed?"))
    raise_alarm(store, "needs_input", "asks", "it waits", "asks")
    raise_alarm(store, "conflict", "asks", "it ran twice", "asks")
    assert [alarm["code"] for alarm in site.read("board")["attention"]["alarms"]] == ["conflict"]


def test_lanes_follow_the_agent_with_no_change_published(store, site, tell):
    agent = Story("agent", session_id="s1").start().tool("Read")
    tell(agent, Story("plain").start(), Story("waits").ledger("queued"))
    assert listed(site) == {"loading_context": ["agent"], "running": ["plain"], "queued": ["waits"]}
    tell(agent.tool("Bash", "pytest -q"))
    post(store, kind="blocker.raised", session_id="by-hook", ts=store.now())
    wait_until_folded(store)
    assert listed(site) == {"blocked": ["by-hook"], "verifying": ["agent"], "running": ["plain"], "queued": ["waits"]}


def test_an_agent_goes_stale_with_no_event_to_say_so(store, site, tell):
    store.settings.stale_after = 3.0
    tell(Story("agent", session_id="s1").start().tool("Edit"))
    site.read("board")
    until(lambda: listed(site) == {"stale_offline": ["agent"]}, "it to go stale")


def test_search_and_filters_narrow_the_list(site, tell):
    tell(
        Story("a", "Mail.Send", node="n1").start(),
        Story("b", node="n2", session_id="s1", issue_ref="BILL-7").start().tool("Edit"),
        failed_for_good("c", node="n2"),
    )
    assert listed(site, q="mail.send") == {"running": ["a"]}
    assert listed(site, q="n2 bill-7") == {"working": ["b"]}
    assert listed(site, task="agents.fix", lane="working") == {"working": ["b"]}
    assert listed(site, state="failed") == listed(site, concern="person") == {"done": ["c"]}


def test_the_list_is_bounded_and_its_pages_hold_each_row_once(site, tell):
    ids = [f"d{number:03}" for number in range(120)]
    tell(*(Story(each).start() for each in ids), Story("waits").ledger("queued"))
    assert len(listed(site)["running"]) == board.MOST_OF_A_LANE
    pages = [listed(site, lane="running", page=page)["running"] for page in (1, 2, 3, 99)]
    assert pages[0] + pages[1] + pages[2] == ids[::-1]
    assert pages[3] == pages[2]


def test_a_failure_stays_listed_behind_any_number_of_later_endings(site, tell, monkeypatch):
    monkeypatch.setattr(row_cache, "MOST_ENDED", 3)
    tell(failed_for_good("old", ago=600), *(Story(f"d{number}").start().ledger("completed") for number in range(9)))
    shown = site.read("board")
    assert (shown["attention"]["for_a_person"], shown["unlisted"]) == (1, 6)


def test_the_rows_in_memory_are_trimmed_to_their_bound(site, tell, monkeypatch):
    monkeypatch.setattr(row_cache, "MOST_ENDED", 3)
    monkeypatch.setattr(row_cache, "TRIM_AFTER", 0)
    live = Story("live").ledger("queued")
    tell(live)
    assert listed(site) == {"queued": ["live"]}
    tell(live.start(), *(Story(f"d{number}").start().ledger("completed") for number in range(9)))
    assert site.read("board")["fleet"]["counts"] == {"running": 1, "done": 3}


def test_rows_go_when_redis_has_lost_them(store, site):
    reducer = SteppedReducer(store)
    reducer.feed(*Story("d1").start())
    reducer.close()
    assert listed(site) == {"running": ["d1"]}
    store.redis.flushall()
    assert listed(site) == {}


def test_a_change_wakes_whoever_waits_for_news(store, site, monkeypatch):
    monkeypatch.setattr(change_listener, "LONGEST_WAIT", 600)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.read, "news", seen=0)
        until(lambda: raise_alarm(store, "test", str(store.now()), "news") and waiting.done(), "the news to arrive")
    assert waiting.result()["seen"] > 0


def test_a_dispatch_comes_with_its_timeline_agents_and_kin(site, tell):
    odd = "a/b?c#d é"
    middle = Story(odd, session_id="s1").start(parent=Parent(dispatch_id="top"))
    middle.tell("subagent.started", agent_role="tester").judge("loop", "requeue", "it loops", evidence="Bash: make")
    round_again = Story("top").start(parent=Parent(dispatch_id=odd))
    tell(middle.requeue(), round_again, Story("child").start(parent=Parent(dispatch_id=odd)))
    shown = site.read("dispatch", id=odd)
    assert [each["kind"] for each in shown["timeline"]] == ["started", "verdict", "recovery", "cancelled", "queued"]
    assert shown["timeline"][1]["evidence"] == "Bash: make"
    assert "tester" in [agent["key"] for agent in shown["sessions"][0]["agents"]]
    assert [each["dispatch_id"] for each in shown["ancestors"] + shown["children"]] == ["top", "child", "top"]
    assert shown["in_flower"] == "http://flower.test/task/a%2Fb%3Fc%23d%20%C3%A9"


def test_a_restarted_node_shows_once(store, site):
    for token in ("first", "second"):
        node = heartbeats.Node(
            token=token, name="w@host", host="host", pool="solo", broker="", pace=60, frozen=token == "first"
        )
        heartbeats.beat(store, node, [])
        beaten = store.now()
        until(lambda beaten=beaten: store.now() > beaten + 0.002)
    assert [(node["name"], node["status"]) for node in site.read("nodes")["nodes"]] == [("w@host", "up")]


def test_health_has_the_terminals_columns(site, tell):
    tell(*(Story(f"d{n}").start().ledger("completed" if n else "failed") for n in range(200)))
    columns = {column["title"]: column["cells"] for column in site.read("health", window="1h")["columns"]}
    assert (columns["runs"], columns["success"]) == (["200"], ["99%"])


def test_every_page_warns_while_nothing_can_be_recovered(store, site):
    assert "No supervisor is listening" in site.read("health")["warning"]
    reducer = SteppedReducer(store)
    reducer.run_until(lambda: "beat and jobs are not running" in site.read("nodes")["warning"])
    reducer.close()
    with folding(store):
        until(lambda: site.read("board")["warning"] is None, "the warning to go")
        site.act("pause_supervision")
        assert "paused" in site.read("board")["warning"]
        site.act("resume_supervision")
        until(lambda: site.read("board")["warning"] is None, "the warning to go")


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("dispatch?id=nobody", 404, "no dispatch has the id 'nobody'"),
        ("dispatch?id=%ff", 404, "no dispatch"),
        ("session", 404, "no session"),
        ("health?window=3y", 400, "use one of 1h"),
        ("board?page=x", 400, "cannot read the filters"),
        ("board?state=x", 400, "cannot read the filters"),
    ],
)
def test_a_bad_address_is_explained(site, path, status, said):
    reply = site.request("GET", f"/api/{path}")
    assert reply.status == status
    assert said in reply.json["error"]


def test_it_outlasts_redis(redis_server, site):
    assert site.request("GET", "/healthz").status == 200
    redis_server.kill()
    assert site.request("GET", "/healthz").status == 503
    assert "cannot reach Redis" in site.request("GET", "/api/board").json["error"]
    redis_server.start()
    assert site.request("GET", "/healthz").status == 200
    assert listed(site) == {}
