import logging
from contextlib import ExitStack

import pytest

from roundsman.errors import SettingsError
from roundsman.settings import Notices
from roundsman.store.supervisor import notices
from roundsman.store.supervisor.alarms import clear_alarm, open_alarms, raise_alarm
from roundsman.supervisor.monitoring.notices import relay as relay_module
from roundsman.supervisor.monitoring.notices.relay import Relay
from roundsman.supervisor.monitoring.notices.targets import check_targets, targets_of
from tests.support.contexts import supervisor_context
from tests.support.listeners import SECRET, Webhook
from tests.support.waiting import until


@pytest.fixture
def hook():
    with Webhook() as made:
        yield made


@pytest.fixture
def make_relay(redis_server, monkeypatch, caplog):
    monkeypatch.setattr(relay_module, "SHORTEST_WAIT", 0.02)
    monkeypatch.setattr(notices, "LONGEST_WAIT", 0.02)
    caplog.set_level(logging.DEBUG)
    with ExitStack() as stack:

        def make(*, standing_by=False, **section):
            context = stack.enter_context(supervisor_context(redis_server.url, notices=section))
            return Relay(context, standing_by=standing_by)

        yield make
    assert SECRET not in "".join(record.getMessage() for record in caplog.get_records("call"))
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.client.keys("*notices*"))


def run(relays, condition):
    until(lambda: [relay() for relay in relays] and condition())


def counted(store, **wanted):
    return lambda: wanted.items() <= notices.outcomes(store).items()


def publish(store, fields):
    store.redis.xadd(store.keys.changes, {"data": f'{{"v":1,"ts":"2999-01-01T00:00:00Z","dispatch_id":"d1",{fields}}}'})


def test_an_incident_is_told_once_by_however_many_relays(store, hook, make_relay):
    relays = [make_relay(webhooks=[hook.url]) for _ in range(3)]
    for _ in range(2):
        raise_alarm(store, "needs_input", "d1", "d1: it asks <!channel> & waits", "d1")
    clear_alarm(store, "needs_input", "d1")
    raise_alarm(store, "brake", "fleet", "the brake is on")
    run(relays, counted(store, sent=2))

    first, second = sorted(hook.received, key=lambda notice: notice["id"])
    assert (first["kind"], first["code"], first["dispatch_id"]) == ("alarm", "needs_input", "d1")
    assert first["message"] == "d1: it asks <!channel> & waits"
    assert first["text"] == "[roundsman] needs_input: d1\nd1: it asks &lt;!channel&gt; &amp; waits"
    assert (second["code"], second["dispatch_id"]) == ("brake", None)


def test_of_recoveries_only_a_failure_for_good_needs_a_person(store, hook, make_relay):
    publish(store, '"kind":"recovery","action":"requeue","done":true,"reason":"lost"')
    publish(store, '"kind":"recovery","action":"fail","done":false,"reason":"lost"')
    publish(store, '"kind":"recovery","action":"fail","done":true,"reason":"failed"')
    publish(store, '"kind":"of a later release"')
    publish(store, '"kind":"recovery","action":"fail","done":true,"reason":"lost","detail":"its budget is spent"')
    run([make_relay(webhooks=[hook.url])], counted(store, sent=1))
    assert [(each["kind"], each["code"], each["message"]) for each in hook.received] == [
        ("failure", "lost", "its budget is spent")
    ]


def test_an_all_clear_is_sent_if_asked_for(store, hook, make_relay):
    raise_alarm(store, "brake", "fleet", "the brake is on")
    clear_alarm(store, "brake", "fleet")
    run([make_relay(webhooks=[hook.url], resolved=True)], counted(store, sent=2))
    assert [notice["kind"] for notice in hook.received] == ["alarm", "resolved"]


def test_a_notice_is_retried_under_one_id_and_outlives_its_relay(store, hook, make_relay):
    hook.statuses, hook.status = [302, 429], 503
    raise_alarm(store, "brake", "fleet", "the brake is on")
    run([make_relay(webhooks=[hook.url])], lambda: notices.outcomes(store)["failed"] >= 3)
    hook.status = 200
    run([make_relay(webhooks=[hook.url])], counted(store, sent=1))
    assert {headers["Idempotency-Key"] for headers in hook.tries} == {hook.received[0]["id"]}
    assert len(hook.received) == 1


def test_a_target_that_hangs_delays_no_other(store, hook, make_relay):
    with Webhook() as hanging:
        hanging.awake.clear()
        relay = make_relay(webhooks=[hanging.url, hook.url])
        for subject in "abc":
            raise_alarm(store, "needs_input", subject, "it waits")
        run([relay], counted(store, sent=3))
        assert (hanging.received, [notice["subject"] for notice in hook.received]) == ([], ["a", "b", "c"])
        hanging.awake.set()
        run([relay], counted(store, sent=6))


@pytest.mark.parametrize(("status", "retry_for"), [(400, "1h"), (500, 1.5)])
def test_a_notice_that_is_given_up_is_an_alarm_for_the_other_targets(store, hook, make_relay, status, retry_for):
    with Webhook() as refusing:
        refusing.status = status
        relay = make_relay(webhooks=[refusing.url, hook.url], retry_for=retry_for)
        raise_alarm(store, "brake", "fleet", "the brake is on")
        run([relay], counted(store, sent=2, dropped=1))
    assert [notice["code"] for notice in hook.received] == ["brake", "notice_failed"]
    assert f"webhook 1 (it answered {status})" in open_alarms(store)[0].message
    assert len(refusing.tries) <= (1 if status == 400 else 10)


def test_waiting_notices_are_bounded(store, hook, make_relay, monkeypatch):
    monkeypatch.setattr(notices, "MOST_WAITING", 3)
    for subject in "abcde":
        raise_alarm(store, "needs_input", subject, "it waits")
    run([make_relay(webhooks=[hook.url])], counted(store, sent=3, dropped=2))
    assert [notice["subject"] for notice in hook.received] == ["a", "b", "c"]


def test_a_relay_stands_in_only_once_the_first_in_line_is_silent(store, hook, make_relay, monkeypatch):
    make_relay(webhooks=[hook.url])()
    raise_alarm(store, "jobs_stopped", "jobs", "no jobs worker is running")
    second = make_relay(webhooks=[hook.url], standing_by=True)
    assert second() == notices.STAND_IN_AFTER
    assert notices.waiting(store, [targets_of(Notices(webhooks=[hook.url]))[0].key]) == [0]
    monkeypatch.setattr(notices, "STAND_IN_AFTER", 0.1)
    run([second], counted(store, sent=1))


def test_a_login_in_the_url_becomes_a_header(store, hook, make_relay):
    raise_alarm(store, "brake", "fleet", "the brake is on")
    run([make_relay(webhooks=[hook.url.replace("//", "//me:p%40ss@")])], counted(store, sent=1))
    assert hook.tries[0]["Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_apprise_is_retried_too(store, hook, make_relay):
    hook.statuses, url = [500], hook.url.replace("http", "json")
    check_targets(Notices(apprise=[url]))
    raise_alarm(store, "brake", "fleet", "the brake is on")
    run([make_relay(apprise=[url])], counted(store, sent=1, failed=1))
    [notice] = hook.received
    assert (notice["title"], notice["message"]) == ("[roundsman] brake: fleet", "the brake is on")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "section",
    [{"webhooks": [f"file:///{SECRET}"]}, {"webhooks": [f"http://a:b/{SECRET}"]}, {"apprise": [f"nope://{SECRET}"]}],
)
def test_an_unusable_url_is_refused_without_being_shown(section):
    with pytest.raises(SettingsError, match=r"1 in \[notices\]") as refusal:
        check_targets(Notices(**section))
    assert SECRET not in str(refusal.value)
