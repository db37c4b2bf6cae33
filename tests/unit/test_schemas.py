import json
import runpy
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft202012Validator

from roundsman.core.events.fields import PUBLIC
from roundsman.core.events.intake import export_event, read_event
from roundsman.core.state.changes import finding, state_change
from roundsman.core.state.fleet import fold
from roundsman.errors import BadInput
from tests.support.logs import Log, at

ROOT = Path(__file__).parents[2]


def validator(name):
    schema = json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def eventful():
    log = Log()("dispatch.spawned", ledger=True, runtime="celery", policy={"task": {"rerun": True}}, received_at=at(0))
    log.tool("bash", {"command": "pytest -q"}, "1 failed", source="observed", attribution="exact")
    log("gate.changed", gate={"name": "ci", "state": "failed"}, metrics={"cost_usd": 0.2}, paths=["a.py"])
    log("probe.changed", probe={"probed_at": at(4), "status": "gone", "heartbeat_at": at(1)})
    log("check.verdict", verdict={"reason": "lost", "action": "requeue", "at": at(5), "summary": "gone"})
    log("recovery", recovery={"action": "fail", "done": True, "detail": "no consent to rerun"})
    log("dispatch.failed", ledger=True, outcome="lost")("dispatch.joined", join={"wait_started_at": at(2)})
    return log("gap", dispatch_id=None, session_id=None, gap={"start": at(1), "end": at(2), "cause": "paused"})


def test_the_published_schemas_are_those_of_the_models():
    for path, text in runpy.run_path(str(ROOT / "ops" / "schemas"))["files"]().items():
        assert path.read_text(encoding="utf-8") == text, "run ops/schemas"


def test_events_are_valid_as_sent_and_as_exported():
    log, check = eventful(), validator("event")
    for event in [*log.rows, *map(export_event, log.events())]:
        assert list(check.iter_errors(event)) == []


@pytest.mark.parametrize("fault", [{"ts": None}, {"event_id": ""}, {"dispatch_id": None}, {"attempt": 0}, {"v": 2}])
def test_what_intake_refuses_is_invalid(fault):
    (row,) = Log(dispatch_id="d1")("activity", **fault).rows
    assert not validator("event").is_valid(row)
    with pytest.raises(BadInput):
        read_event(json.dumps(row))


def test_changes_are_valid():
    events, check = eventful().events(), validator("change")
    dispatch = fold(events).dispatches["d1"]
    changes = [state_change(dispatch, events[0], 1, "failed"), *filter(None, (finding(dispatch, e) for e in events))]
    assert [change.kind for change in changes] == ["state", "probe", "verdict", "recovery"]
    for change in changes:
        assert list(check.iter_errors(msgspec.to_builtins(change))) == []


def test_the_manual_names_every_kind_and_public_field():
    manual = (ROOT / "docs/reference/fleet-state.md").read_text(encoding="utf-8")
    names = {*validator("event").schema["properties"]["kind"]["examples"], *PUBLIC}
    assert [name for name in names if f"`{name}`" not in manual] == []
