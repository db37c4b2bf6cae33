import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from roundsman.core.events.intake import export_event, read_event
from roundsman.core.rules.policy import Rulebook
from roundsman.core.rules.replay import replay
from roundsman.core.state import dispatches, sessions
from roundsman.core.state.fleet import digest, fold
from tests.support.logs import START, Log, at

ROWS = st.fixed_dictionaries(
    {
        # Few ids and times, so that repeats and ties are common.
        "event_id": st.integers(0, 40),
        "ts": st.sampled_from([at(seconds) for seconds in (0, 1, 2, 3, 700, 701, 5000)]),
        "kind": st.sampled_from(sorted(dispatches.KINDS | sessions.KINDS)) | st.just("tool.started"),
        "dispatch_id": st.sampled_from(["d1", "d1", "d2"]),
        "session_id": st.sampled_from(["s1", "s1", "s2", None]),
    },
    optional={
        "attempt": st.integers(1, 2),
        "step": st.just("a"),
        "source": st.sampled_from(["observed", "self_reported"]),
        "agent_role": st.just("explore"),
        "agent_instance_id": st.sampled_from("ab"),
        "tool_name": st.sampled_from(["Read", "Edit", "TodoWrite"]),
        "status": st.sampled_from(["waiting", "done"]),
        "outcome": st.sampled_from(["ok", "failed"]),
        "issue_ref": st.just("#7"),
        "parent": st.just({"dispatch_id": "d1"}),
        "metrics": st.just({"cost_usd": 0.1, "duration_ms": 1000}),
    },
)
EVENTS = st.lists(ROWS.map(lambda row: read_event(json.dumps(row), trusted=True)), min_size=5, max_size=30)


def digest_of(events):
    state = fold(events)
    return digest(state.dispatches.values(), state.sessions.values())


def replayed(events):
    return msgspec.json.encode(replay(events, Rulebook(), 900))


@given(EVENTS, st.data())
def test_any_shuffle_and_duplication_gives_the_same_fleet_verdicts_and_digest(events, data):
    repeats = data.draw(st.lists(st.sampled_from(events)))
    assert replayed(data.draw(st.permutations(events + repeats))) == replayed(events)


@given(EVENTS, st.randoms(use_true_random=False))
def test_the_digest_does_not_depend_on_when_events_arrived(events, random):
    heard = [replace(event, received_at=START + random.randrange(9000)) for event in events * 2]
    assert digest_of(heard) == digest_of(events)


@given(EVENTS, st.randoms(use_true_random=False))
def test_the_digest_survives_export_though_times_lose_their_last_digits(events, random):
    live = [replace(event, ts=event.ts + random.random(), received_at=event.ts + 1) for event in events]
    assert digest_of(read_event(json.dumps(export_event(event)), trusted=True) for event in live) == digest_of(live)


def test_the_digest_does_not_depend_on_now_but_does_on_the_events():
    log = Log()("dispatch.spawned")("tool.started")
    before = log.replay().digest
    assert log.replay(now=10**6).digest == before
    assert log("tool.started").replay().digest != before


def test_events_fold_by_time_then_id_and_each_id_once():
    log = Log()("plan.created", 5, event_id="b")("blocker.raised", 5, event_id="a")("handoff.created", 1, event_id="z")
    assert log.agent().lane == "blocked"
    assert log("file.changed", 9, event_id="a").agent().lane == "blocked"
    assert log("file.changed", 5, event_id="c").agent().lane == "patching"


def test_two_subjects_may_use_the_same_event_id():
    log = Log(event_id="e1")("tool.started", session_id="s1")("tool.started", session_id="s2")
    assert [session.tool_call_count for session in log.fleet().sessions] == [1, 1]


def test_an_unknown_kind_changes_nothing():
    log = Log()("dispatch.spawned")("tool.started")
    before = replayed(log.events())
    log("deploy.started", 0.5, metrics={"cost_usd": 5})("dispatch.dreamed", 0.5, dispatch_id="d9", session_id="s9")
    assert replayed(log.events()) == before
