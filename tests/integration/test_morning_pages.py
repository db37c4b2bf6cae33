"""The report, the lists and lineage, over a real reducer."""

import pytest

from roundsman import Client
from roundsman.core.events.records import Parent
from roundsman.core.views import report, wording
from roundsman.store.log.streams import encode_event
from tests.support.dashboard import serving
from tests.support.stories import Story, failed_for_good
from tests.support.waiting import until


@pytest.fixture
def site(store):
    with serving(store) as site:
        yield site


@pytest.fixture
def client(redis_server):
    with Client(redis_url=redis_server.url) as client:
        yield client


def test_a_night_of_ten_thousand_fits_on_a_screen_with_what_needs_a_person_first(tell, client):
    def story(number):
        name, task = f"d{number}", f"task{number % 30}"
        if number % 500 == 1:
            return failed_for_good(name, task, ago=600)
        begun = Story(name, task, ago=600).start().after(1)
        if number % 500 == 2:
            begun.judge("inactivity", "requeue", "it was silent").requeue().start()
        return (
            begun.ledger("failed", detail=f"Error{number % 7}: no") if number % 50 == 3 else begun.ledger("completed")
        )

    tell(*map(story, range(10_000)))

    night = client.report()
    lines = [line for line in report.lines(night) if line.kind != "warning"]
    assert len(lines) <= 24
    assert "9,780 completed, 220 failed" in lines[0].text
    headings = [line.text for line in lines if line.kind == "heading"]
    assert headings == ["Needs a person: 20", "Failed: 220 (20 listed above)", "Recovered: 20", "By task"]
    assert sum(each.count for each in night.failed) == 220


def test_the_filter_by_node_is_exact(tell, site, client):
    tell(failed_for_good("one", node="box-1"), failed_for_good("ten", node="box-10"))

    assert [row["id"] for lane in site.read("board", node="box-1")["fleet"]["lanes"] for row in lane["rows"]] == ["one"]
    assert [each.dispatch_id for each in client.select(node="box-1")] == ["one"]


def test_the_list_misses_no_last_event_that_came_through_the_inbox(tell, store, site):
    for kind, lane in (("dispatch.spawned", "running"), ("dispatch.completed", "done")):
        for number in range(400):
            [event] = Story(f"d{number}").tell(kind)
            store.redis.xadd(store.keys.inbox, {"data": encode_event(event)})
            if number % 20 == 0:
                site.read("board")
        until(lambda lane=lane: site.read("board")["fleet"]["counts"] == {lane: 400}, f"all to be {lane}")


def test_a_session_knows_its_children_and_a_chords_body_all_its_members(tell, site, client):
    host = Story("host", session_id="s").start().tool("Task")
    members = [Story(f"m{number}").start(chord_body="body").ledger("completed") for number in range(3)]
    tell(host, Story("child").start(parent=Parent(session_id="s")), *members, Story("body").start())

    assert client.session("s").children == ["child"]
    assert all(f"m{number}" in str(site.read("dispatch", id="body")) for number in range(3))


def test_an_attempt_that_a_recovery_ended_is_not_called_cancelled(tell, client):
    tell(Story("hung").start().judge("inactivity", "requeue", "it was silent").requeue().start())

    assert "superseded" in [each.heading for each in wording.timeline(client.dispatch("hung"))]
