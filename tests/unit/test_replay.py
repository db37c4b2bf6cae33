import gzip
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from roundsman.cli.main import roundsman
from roundsman.core.state import dispatches
from roundsman.errors import BadInput
from tests.support.logs import Log, at

DAY = 86_400


def hung():
    """Falls silent for a quarter of an hour, and then finishes after all."""
    log = Log()("dispatch.spawned", 0, task="café.brew").tool("bash", "pytest", "1 failed", 9)
    return log("activity", 910)("dispatch.completed", 920)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *arguments):
        (tmp_path / "log.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(roundsman, ["replay", "log.jsonl", *arguments], catch_exceptions=False)

    return run


def test_a_verdict_is_dated_when_it_fell_due_though_later_events_follow():
    assert hung().verdicts() == [("inactivity", 610)]


def test_each_incident_gets_one_verdict():
    log = Log()("activity", 0)("activity", 5000)("dispatch.spawned", 9000, attempt=2)("activity", 9000, attempt=2)
    assert log.verdicts(now=DAY) == [("inactivity", 600), ("inactivity", 5600), ("inactivity", 9600)]


def test_there_is_no_brake_and_nothing_is_lost_without_heartbeats():
    log = Log()
    for number in range(30):
        log("dispatch.spawned", 0, dispatch_id=f"d{number}", ledger=True, runtime="celery", node="w1")
    assert log.verdicts(now=DAY) == []
    assert log.verdicts(now=DAY, inactivity_timeout=60) == [("inactivity", 60)] * 30


def test_a_verdict_recorded_live_neither_hides_nor_doubles_the_replayed_one():
    verdict = {"reason": "inactivity", "action": "requeue", "at": at(611), "summary": "quiet", "observed": True}
    log = hung()("check.verdict", 611, verdict=verdict)
    assert log.verdicts() == [("inactivity", 610)]
    assert log.verdicts(inactivity_timeout="1h") == []
    assert len(log.dispatch().verdicts) == 1


def test_a_stack_joins_its_verdicts_evidence_once_however_often_it_is_folded():
    verdict = {"reason": "inactivity", "action": "requeue", "at": at(611), "summary": "quiet", "evidence": "no output"}
    log = hung()("check.verdict", 611, verdict=verdict)("stack.taken", detail="in brew")
    assert log.replay().fleet.dispatches[0].verdicts[0].evidence == "no output\n\nin brew"


def test_a_tasks_own_option_beats_the_defaults():
    log = Log()("dispatch.spawned", 0, ledger=True, runtime="celery", policy={"task": {"inactivity_timeout": 90}})
    assert log.verdicts(now=DAY, inactivity_timeout=10) == [("inactivity", 90)]


def test_a_late_done_from_the_first_attempt_does_not_end_the_second():
    log = Log()("dispatch.spawned", 0)("dispatch.spawned", 50, attempt=2)("activity", 60, attempt=2)
    log("dispatch.done", 70, attempt=1)("activity", 500, attempt=1)
    assert (log.dispatch().state, log.dispatch().attempt) == ("running", 2)
    assert log.verdicts(now=DAY) == [("inactivity", 660)]


@pytest.mark.parametrize("skew", [0, -3600, 3600])
@pytest.mark.parametrize(("last_activity", "verdicts"), [(1990, []), (1000, [("inactivity", 1300)])])
def test_a_nodes_clock_an_hour_off_gives_the_same_verdicts(skew, last_activity, verdicts):
    log = Log()("dispatch.spawned", 0, received_at=at(0), ledger=True, runtime="celery")
    for seconds in range(10, last_activity + 1, 10):
        log("activity", seconds + skew, received_at=at(seconds))
    log("dispatch.completed", 2000, received_at=at(2000), ledger=True)
    assert log.verdicts(now=DAY, inactivity_timeout=300) == verdicts


def test_a_call_whose_end_arrived_before_its_start_is_not_left_open():
    log = Log(dispatch_id="d1", tool_use_id="t1")("tool.completed", 2, received_at=at(2))
    assert log("tool.started", 1, received_at=at(3)).verdicts(now=DAY) == [("inactivity", 603)]


def test_a_repeat_is_no_sign_of_life():
    log = Log(dispatch_id="d1", event_id="e1")("activity", 0, received_at=at(500))("activity", 0, received_at=at(0))
    assert log.verdicts(now=DAY) == [("inactivity", 600)]


def test_the_work_is_linear_even_when_every_event_is_late(monkeypatch):
    applied, apply = [], dispatches.apply
    monkeypatch.setattr(dispatches, "apply", lambda dispatch, event: applied.append(apply(dispatch, event)))

    def work(events):
        log = Log()
        for number in range(events):
            log("activity", -number, received_at=at(number))
        applied.clear()
        log.replay()
        return len(applied)

    assert work(1000) < 2.2 * work(500)


def test_json_has_the_fleet_the_verdicts_and_the_digest(run):
    report = json.loads(run(hung().text(), "--json").stdout)
    assert list(report) == ["fleet", "verdicts", "digest"]
    assert report["verdicts"][0].items() >= {"dispatch_id": "d1", "reason": "inactivity", "at": at(610)}.items()
    assert (report["fleet"]["now"], report["fleet"]["dispatches"][0]["state"]) == (at(920), "completed")
    assert report["fleet"]["sessions"][0]["agents"][0]["lane"] == "verifying"
    assert len(bytes.fromhex(report["digest"])) == 32


def test_the_account_says_what_would_have_been_stopped_when_and_why(run):
    account = run(hung().text()).stdout
    assert f"{at(610)}  d1 (café.brew), attempt 1, would be stopped" in account
    assert "inactivity: it showed no activity for 10m" in account
    assert "ended 5m10s later, as completed" in account


def test_another_config_or_an_earlier_now_gives_other_verdicts(run, tmp_path):
    assert "nothing would have been stopped" in run(hung().text(), "--now", at(609)).stdout
    (tmp_path / "patient.toml").write_text('[tasks."caf*"]\ninactivity_timeout = "20m"\n')
    assert "nothing would have been stopped" in run(hung().text(), "--config", "patient.toml").stdout


def test_a_logs_text_cannot_steer_the_terminal(run):
    log = Log(dispatch_id="d\x1b[2J\n1")("context.full", detail="\x1b]0;title\x07")
    account = run(log.text()).stdout
    assert "[2J 1" in account
    assert "\x1b" not in account


SAVED = {
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "utf-16 with no BOM": lambda text: text.encode("utf-16-le"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "no last line end": str.strip,
    "joined files with BOMs": lambda text: f"\ufeff{text}\ufeff{text}",
    "unknown fields": lambda text: text.replace('{"v"', '{"note": "a\u2028b", "v"'),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(run, way):
    text = hung().text().replace("\\u00e9", "é")
    result = run(SAVED[way](text), "--json")
    assert (result.stdout, result.stderr) == (run(text, "--json").stdout, "")


@pytest.mark.parametrize("torn", [b'{"v": 1, "eve', b'{"v": 1, "eve\n\n', b'{"gate": {}', b'{"detail": "caf\xc3'])
def test_a_torn_last_line_is_left_out_and_said(run, torn):
    result = run(hung().text().encode() + torn, "--json")
    assert result.stdout == run(hung().text(), "--json").stdout
    assert "line 6: the last line is cut off" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (hung().text() + '\n{"v": 1, "eve\n' + hung().text(), "line 7: not valid JSON"),
        (hung().text() + '{"v": 1}', "line 6: event_id is missing"),
        (hung()("activity", ts="yesterday").text(), "line 6: ts: 'yesterday' is not a time"),
        (hung().text().replace("\\u00e9", "é").encode("latin-1"), "line 1: byte .* is not UTF-8"),
        (json.dumps(hung().rows), r"line 1: .*jq -c '\.\[\]'"),
        (json.dumps(hung().rows[0], indent=2), r"line 1: .*jq -c \."),
        (gzip.compress(hung().text().encode()), "is compressed"),
        ('{"v": 1, "eve', "line 1: not valid JSON"),
        (hung().text() + '{"output": "' + "x" * 9_000_000, "line 6: the event is over 4 MiB"),
    ],
    ids=range(9),
)
def test_a_bad_log_is_refused_with_its_line_and_cause(run, content, message):
    with pytest.raises(BadInput, match=f"^log.jsonl.*{message}"):
        run(content)


def test_an_empty_log_is_an_empty_fleet_and_said(run):
    result = run("\n", "--json")
    assert json.loads(result.stdout)["fleet"]["dispatches"] == []
    assert "holds no events" in result.stderr


def test_the_command_reads_standard_input_and_names_a_missing_file(tmp_path):
    def command(file, text=""):
        arguments = [sys.executable, "-m", "roundsman", "replay", "--json", file]
        return subprocess.run(arguments, input=text, capture_output=True, text=True, cwd=tmp_path, check=False)

    assert json.loads(command("-", hung().text()).stdout)["digest"] == hung().replay().digest
    missing = command("absent.jsonl")
    assert (missing.returncode, missing.stdout, missing.stderr.count("\n")) == (1, "", 1)
    assert "cannot read absent.jsonl" in missing.stderr
