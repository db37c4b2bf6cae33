import json
import logging

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from roundsman.cli.logs import JsonFormat, TextFormat

FORGED = 'done\n2026-03-01T10:00:00Z ERROR jobs: forged\r\x1b[2J\x9b\u2028\u202e\x85\x0c"}\ud800'


def record(text, name="roundsman.supervisor", **facts):
    return logging.makeLogRecord({"name": name, "levelname": "WARNING", "msg": "%s", "args": (text,), **facts})


@given(st.text())
@example(FORGED)
def test_any_text_stays_on_one_line_that_cannot_steer_a_terminal(text):
    for style in (TextFormat, JsonFormat):
        line = style("jobs").format(record(text, dispatch_id=text))
        assert len(line.encode().decode().splitlines()) == 1
        assert not set(line) & set("\x1b\x9b\x07\x08\u202e")


def test_json_keeps_the_text_and_the_facts():
    said = json.loads(JsonFormat("jobs").format(record(FORGED, dispatch_id="d1", attempt=2, done=False)))
    assert said.pop("ts").endswith("Z")
    assert said == {
        "level": "warning",
        "part": "jobs",
        "logger": "roundsman.supervisor",
        "message": FORGED,
        "dispatch_id": "d1",
        "attempt": 2,
        "done": False,
    }


def test_no_line_of_a_traceback_passes_for_a_record():
    logged = TextFormat("jobs").format(record("it failed", exc_info=(ValueError, ValueError(FORGED), None)))
    _, *rest = logged.splitlines()
    assert len(rest) > 1
    assert all(line.startswith("  | ") for line in rest)


@pytest.mark.parametrize("style", [TextFormat, JsonFormat])
def test_what_other_libraries_log_is_cleared_of_passwords(style):
    text = "cannot connect to amqp://me:hunter2@broker//"
    logged = style("jobs").format(record(text, "kombu", exc_info=(OSError, OSError(text), None)))
    assert "hunter2" not in logged
    assert logged.count("@broker") == 2
