import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roundsman.core.events.calls import describe_call, describe_text
from roundsman.core.events.fields import LONGEST_DETAIL, PUBLIC
from roundsman.core.events.intake import SUPERVISOR_KINDS, export_event, read_event
from roundsman.core.events.records import Event, Gap, Join, Probe, Verdict
from roundsman.core.json_text import DEEPEST_NESTING, LARGEST_EVENT
from roundsman.core.rules.policy import Declared
from roundsman.errors import BadInput
from tests.support.logs import START, at

CLEAN = {"v": 1, "event_id": "e1", "ts": "2026-03-01T10:00:00Z", "kind": "tool.completed", "dispatch_id": "d1"}
SECRET = "hunter2-swordfish"
WITH_SECRET = f"psql postgres://app:{SECRET}@db/shop"


def read(trusted=False, **fields):
    return read_event(json.dumps(CLEAN | fields), trusted=trusted)


def refusal(raw, trusted=False):
    with pytest.raises(BadInput) as caught:
        read_event(raw if isinstance(raw, str | bytes) else json.dumps(CLEAN | raw), trusted=trusted)
    return str(caught.value)


@pytest.mark.parametrize(
    "ts",
    [
        "2026-03-01T10:00:00.000Z",
        "2026-03-01T12:00:00+02:00",
        "2026-03-01 10:00:00",
        "2026-03-01 10:00:00 UTC",
        "2026-03-01 10:00:00 Z",
        "2026-03-01t10:00:00z",
        START,
        int(START * 1000),
        str(int(START)),
    ],
)
def test_every_spelling_of_a_time_is_read(ts):
    assert read(ts=ts).ts == START


def test_nulls_unknown_fields_and_numbers_for_text_read_like_a_clean_event():
    nulls = {name: None for name in Event.__struct_fields__ if name not in CLEAN}
    loose = nulls | {"event_id": 1, "dispatch_id": 7.0, "attempt": "2", "paths": "a.py", "mood": {"very": ["good"]}}
    assert read(**loose) == read(event_id="1", dispatch_id="7", attempt=2, paths=["a.py"])


def test_words_are_normalised():
    event = read(kind="Dispatch.Timed_Out", source="Self-Reported", attribution="guessed", status="Waiting")
    assert (event.kind, event.outcome) == ("dispatch.failed", "timeout")
    assert (event.source, event.attribution, event.status) == ("self_reported", "unknown", "waiting")
    assert [read(outcome=word).outcome for word in ("OK", "error", "ValueError")] == ["ok", "failed", "ValueError"]


def test_an_unknown_kind_is_kept_whatever_it_puts_in_our_fields():
    assert read(kind="deploy.started", status={"code": 3}).kind == "deploy.started"


def test_a_figure_that_makes_no_sense_is_not_measured():
    metrics = read(metrics={"cost_usd": -1, "duration_ms": float("nan"), "context_tokens": "12"}).metrics
    assert msgspec.to_builtins(metrics) == {"context_tokens": 12}


def test_what_encoders_write_though_json_forbids_it_is_read():
    assert read(detail="cut \ud83d").detail == "cut ?"
    assert read_event(b"\xef\xbb\xbf" + json.dumps(CLEAN).encode()) == read()


def test_input_output_and_text_become_a_call_and_are_dropped():
    event = read(tool_name="bash", input="pytest -q", output="1 failed")
    assert event.call == describe_call("bash", "pytest -q", "1 failed", finished=True)
    assert b"1 failed" not in msgspec.json.encode(event)
    assert read(kind="activity", text="Let me try again").call == describe_text("Let me try again")


def test_a_ready_made_call_is_kept():
    call = describe_call("bash", "sleep 5; gh run view 12:00:01", "error at 2026-03-01", finished=True)
    assert read(call=call).call == call


@pytest.mark.parametrize("kind", ["tool.completed", "activity", "deploy.started"])
@pytest.mark.parametrize("name", sorted({*Event.__struct_fields__, "input", "output", "text", "prompt"}))
def test_a_secret_gets_no_further_whatever_field_it_is_in(kind, name):
    inner = ("excerpt", "input", "manner", "tool_class", "other", "name", "state", "dispatch_id", "command")
    for value in (WITH_SECRET, [WITH_SECRET], dict.fromkeys(inner, WITH_SECRET), "x" * 480 + " " + WITH_SECRET):
        try:
            told = msgspec.json.encode(read(**{"kind": kind, "tool_name": "bash", name: value})).decode()
        except BadInput as error:
            told = str(error)
        assert "hunter" not in told


def test_text_is_cut_but_names_that_differ_stay_apart():
    assert len(read(detail="word " * 10_000).detail) <= LONGEST_DETAIL
    paths = ["deep/" * 100 + "a.py", "deep/" * 100 + "b.py", "cache/" + "a1" * 20, "cache/" + "b2" * 20]
    assert len(set(read(paths=paths).paths)) == 4


def test_ids_and_commits_are_not_taken_for_secrets():
    event = read(dispatch_id="a1" * 16, tool_use_id="toolu_01A09q90qw90lq917835lq9", commit="b2" * 20)
    assert (event.dispatch_id, event.tool_use_id, event.commit) == (
        "a1" * 16,
        "toolu_01A09q90qw90lq917835lq9",
        "b2" * 20,
    )


def test_only_a_trusted_source_speaks_for_the_ledger():
    ours = {"ledger": True, "received_at": at(5), "held": 2, "runtime": "celery", "policy": {"task": {"rerun": True}}}
    assert read(**ours) == read()
    event = read(trusted=True, **ours)
    assert (event.ledger, event.heard_at, event.runtime, event.policy.task) == (
        True,
        START + 3,
        "celery",
        {"rerun": True},
    )


@pytest.mark.parametrize("kind", sorted(SUPERVISOR_KINDS))
def test_only_a_trusted_source_speaks_for_the_supervisor(kind):
    assert "only the supervisor" in refusal({"kind": kind.upper()})
    assert read(trusted=True, kind=kind, dispatch_id=None).kind == kind


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("", "not valid JSON"),
        ('{"event_id": "e', "not valid JSON"),
        ("[]", "not an object"),
        (b'{"detail": "caf\xe9"}', "not UTF-8"),
        ('{"attempt": ' + "9" * 5000 + "}", "too many digits"),
        ({"event_id": ""}, "event_id is missing"),
        ({"ts": None}, "ts is missing"),
        ({"kind": None}, "kind is missing"),
        ({"dispatch_id": None}, "both missing"),
        ({"dispatch_id": "d" * 600}, "dispatch_id: is over 512"),
        ({"ts": "01/02/2026"}, "ts: '01/02/2026' is not a time"),
        ({"attempt": 0}, "attempt: must be a whole number"),
        ({"attempt": True}, "attempt: must be a whole number"),
        ({"v": 2}, "version 1"),
        ({"gate": {"state": "open"}}, "gate: needs a name"),
        ({"join": {"wait_started_at": "soon"}}, "join: wait_started_at:"),
        ({"probe": {"status": "fine"}}, "probe"),
        ({"policy": {"task": {"tool_timeout": "long"}}}, "not a duration"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_its_cause(raw, cause):
    assert cause in refusal(raw, trusted=True)


def test_size_and_nesting_have_limits():
    def nested(depth):
        return json.dumps(CLEAN)[:-1] + ', "input": ' + "[" * depth + "]" * depth + "}"

    assert "MiB" in refusal({"output": "x" * LARGEST_EVENT})
    assert "nests deeper" in refusal(nested(DEEPEST_NESTING))
    assert "nests deeper" in refusal(nested(500_000))
    assert read_event(nested(DEEPEST_NESTING - 1)).event_id == read(output="[" * 1000).event_id == "e1"


def test_an_exported_event_reads_back_the_same():
    event = Event(
        event_id="e1",
        ts=START + 0.123456,
        kind="check.verdict",
        received_at=START + 1,
        dispatch_id="d1",
        detail="a long explanation " * 50,
        not_before=START + 60,
        policy=Declared(task={"tool_timeout": "off"}),
        join=Join(wait_started_at=START),
        probe=Probe(probed_at=START, status="gone"),
        verdict=Verdict(reason="lost", action="requeue", at=START + 0.5, summary="gone"),
        gap=Gap(start=START, end=START + 9, cause="paused"),
    )
    public = export_event(event)
    assert (public["v"], public["ts"], public["gap"]["end"]) == (1, "2026-03-01T10:00:00.123456Z", at(9))
    assert read_event(json.dumps(public), trusted=True) == event


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(WITH_SECRET),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(sorted(PUBLIC)), inner, max_size=3),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from([*Event.__struct_fields__, "input", "output"]), ANY_JSON, max_size=2))
def test_any_event_is_refused_in_words_or_survives_export(fields):
    try:
        read(trusted=True, **fields)
        event = read(**fields)
    except BadInput:
        return
    event.received_at = START
    assert read_event(json.dumps(export_event(event)), trusted=True) == event
