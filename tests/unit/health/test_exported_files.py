import json
import sys
from datetime import datetime, timedelta, timezone

import pytest
from click.testing import CliRunner

from roundsman.cli.health import health
from roundsman.cli.main import main
from roundsman.core.health.columns import percent

NOW = "2026-03-18T12:00:00Z"
RUNS = [
    {
        "run_id": hour,
        "skill_name": "café",
        "status": "failed" if hour == 7 else "completed",
        "started_at": f"2026-03-18T{hour:02}:00:00Z",
        "completed_at": f"2026-03-18T{hour:02}:14:00Z",
        "emitted_report_ids": ["r"] if hour == 8 else [],
        "edited_report_ids": ["r"] if hour == 9 else [],
        "emitted_count": 2 if hour == 10 else 0,
    }
    for hour in (3, 7, 8, 9, 10, 11)
]
SCHEDULES = [
    {"skill_name": "café", "run_interval_minutes": 60, "last_run_at": "2026-03-18T11:00:00Z", "enabled": True},
    {"name": "digest", "run_interval_minutes": 5, "run_cron_schedule": "@daily"},
]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arguments(tmp_path):
    def save(*options, **files):
        words = ["--now", NOW, *options]
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
            words += [f"--{name}", name]
        return words

    return save


@pytest.fixture
def printed(arguments):
    def invoke(*options, **files):
        result = CliRunner().invoke(health, arguments(*options, **files), catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    return invoke


@pytest.fixture
def report(printed):
    return lambda *options, **files: json.loads(printed("--json", *options, **files))


@pytest.fixture
def refusal(arguments, monkeypatch, capsys):
    def invoke(*options, **files):
        monkeypatch.setattr(sys, "argv", ["roundsman", "health", *arguments(*options, **files)])
        with pytest.raises(SystemExit, match=r"[12]"):
            main()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return invoke


def lines(rows):
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)


def changed(change, *names):
    return [row | {name: change(row.get(name)) for name in names} for row in RUNS]


def dated(spell):
    return changed(lambda text: spell(datetime.fromisoformat(text)), "started_at", "completed_at")


def test_the_json_report(report):
    cafe, digest = report(runs=RUNS, schedules=SCHEDULES, memory=[{"created_by_run_id": "elsewhere"}])["tasks"]
    assert (cafe["name"], cafe["runs"], cafe["settled"]) == ("café", 6, 6)
    assert (cafe["success_rate"], cafe["report_rate"], cafe["adherence"]) == (5 / 6, 0.5, 6 / 9)
    assert [flag["code"] for flag in cafe["flags"]] == ["cadence_stall", "timeouts", "not_learning"]
    assert (digest["expected_interval_seconds"], digest["flags"][0]["code"]) == (86400, "never_ran")


def test_a_table_then_what_is_worth_a_look_then_a_key(printed):
    _, table, worth, key = printed(runs=RUNS, schedules=SCHEDULES).split("\n\n")
    assert [row.split() for row in table.splitlines()[:2]] == [
        ["task", "runs", "settled", "success", "report", "median", "timeouts", "gap", "every", "adherence", "stalls"],
        ["café", "6", "6", "83%", "50%", "14m", "1", "1h", "1h", "67%", "1"],
    ]
    assert worth.startswith("Worth a look\n  - café: It is due every 1h, but had 1 stall")
    assert key.startswith("Key\n")


@pytest.mark.parametrize(
    ("rate", "shown"), [(199 / 200, "99%"), (1, "100%"), (0.001, "<1%"), (0, "0%"), (2 / 3, "67%"), (None, "-")]
)
def test_only_all_is_a_hundred_percent_and_only_none_is_zero(rate, shown):
    assert percent(rate) == shown


SAVED_OTHERWISE = {
    "json lines": lines(RUNS),
    "one page": {"count": 6, "meta": {"results": 6}, "results": RUNS, "next": None},
    "joined pages": json.dumps({"results": RUNS[:4]}, indent=1) + "\ufeff" + json.dumps({"results": RUNS[2:]}),
    "list of pages": [{"results": RUNS[:3]}, {"results": RUNS[3:]}, {"results": []}, {"results": None}],
    "joined lists": json.dumps(RUNS[:2]) + json.dumps(RUNS[2:]),
    "rows with results of their own": [{"results": [{"n": 1}]} | row for row in RUNS],
    "bom": lines(RUNS).encode("utf-8-sig"),
    "utf-16": lines(RUNS).encode("utf-16"),
    "utf-16 unmarked": lines(RUNS).encode("utf-16-be"),
    "accents as two characters": lines(RUNS).replace("é", "e\u0301"),
    "crlf": lines(RUNS).replace("\n", "\r\n\r\n"),
    "repeated and reversed": [*RUNS[::-1], None, *RUNS, RUNS[0] | {"status": "running", "completed_at": None}],
    "no ids": changed(lambda _: None, "run_id") * 2,
    "numbers as text": RUNS + changed(str, "run_id", "emitted_count"),
    "nulls": changed(lambda value: value or None, "emitted_report_ids", "emitted_count", "error", "failure_reason"),
    "lists as text": changed(json.dumps, "emitted_report_ids", "edited_report_ids"),
    "camel case": json.dumps(RUNS).replace("_at", "At").replace("skill_name", "task"),
    "statuses": changed({"completed": " SUCCESS", "failed": "Timed-Out"}.get, "status"),
    "epoch seconds": dated(datetime.timestamp),
    "epoch milliseconds as text": dated(lambda at: f"{at.timestamp() * 1000:.0f}"),
    "no zone": dated(lambda at: f"{at:%Y-%m-%d %H:%M:%S}"),
    "another offset": dated(lambda at: at.astimezone(timezone(timedelta(hours=-5))).isoformat()),
    "slashes": dated(lambda at: f"{at:%Y/%m/%d %H:%M}"),
    "day first": dated(lambda at: f"{at:%d.%m.%Y %H:%M}"),
    "month first": dated(lambda at: f"{at:%m/%d/%Y %I:%M %p}"),
    "mail": dated(lambda at: f"{at:%a, %d %b %Y %H:%M:%S} GMT"),
    "javascript": dated(lambda at: f"{at + timedelta(hours=1):%a %b %d %Y %H:%M:%S} GMT+0100 (Central European Time)"),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_runs_saved_another_way_give_the_same_report(report, way):
    assert report(runs=SAVED_OTHERWISE[way], schedules=SCHEDULES) == report(runs=RUNS, schedules=SCHEDULES)


def test_schedules_saved_another_way_give_the_same_report(report):
    older = SCHEDULES[0] | {"run_interval_minutes": "60.0", "enabled": "TRUE", "last_run_at": "2026-03-17"}
    off = {"task": "café", "run_interval_minutes": 1, "run_cron_schedule": "", "enabled": "false"}
    assert report(runs=RUNS, schedules=lines([*SCHEDULES, older, off])) == report(runs=RUNS, schedules=SCHEDULES)


def test_memory_entries_count_once_for_the_run_that_wrote_them(report):
    entries = [{"key": "a", "created_by_run_id": 3}, {"key": "b", "created_by_run_id": "3"}, {"key": "by hand"}]
    counts = [report(runs=RUNS, memory=memory)["tasks"][0]["memories"] for memory in (entries * 2, [])]
    assert counts == [2, 0]


def test_without_output_fields_the_report_rate_is_not_measured(report):
    assert report(runs=[{"task": "a", "status": "ok"}])["tasks"][0]["report_rate"] is None


def test_an_error_object_is_read_as_its_type_and_message(report):
    row = RUNS[1] | {"error": {"type": "CancelledError", "message": "shutting down"}}
    assert report(runs=[row])["tasks"][0]["cancelled"] == 1


def test_an_unknown_status_is_named_and_does_not_settle(report):
    result = report(runs=lines([RUNS[0], RUNS[1] | {"status": "exploded"}]))
    assert result["tasks"][0]["settled"] == 1
    assert result["notes"][0].startswith("runs, line 2: the status 'exploded' is not known")


def test_an_empty_file_and_a_schedule_with_no_timing_are_noted(report):
    untimed, empty = report(runs="\n", schedules=[SCHEDULES[0] | {"run_interval_minutes": None}])["notes"]
    assert untimed.startswith("schedules: café has a row with neither an interval nor a cron schedule")
    assert empty.startswith("runs is empty")


def test_without_now_an_old_export_is_judged_from_the_clock_and_says_so(tmp_path):
    (tmp_path / "runs").write_text(lines(RUNS).replace("2026-", "2020-"))
    result = json.loads(CliRunner().invoke(health, ["--runs", "runs", "--json"]).stdout)
    assert result["tasks"][0]["runs"] == 6
    assert result["notes"][0].endswith("give its time as --now.")


def test_window_task_and_timeout_narrow_the_report(report):
    (cafe,) = report("--window", "6h", "--task", "café", "--timeout", "1h", runs=RUNS, schedules=SCHEDULES)["tasks"]
    assert (cafe["runs"], cafe["timeouts"]) == (5, 0)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"started_at": "03/04/2026 10:00"}, "started_at: '03/04/2026 10:00' could be 04 March or 03 April"),
        ({"started_at": "18 March 2026 10:00 CST"}, "the zone CST could stand for several offsets"),
        ({"started_at": "March 2026"}, "is not a time"),
        ({"started_at": "18/03/26"}, "is not a time"),
        ({"completed_at": 46099.5}, "completed_at: 46099.5 is not a time"),
        ({"emitted_count": "1,234"}, "emitted_count: '1,234' is not a number"),
        ({"skill_name": None}, "names no task"),
        ({"status": ["ok"]}, "status: ['ok'] is not text"),
    ],
)
def test_a_value_that_cannot_be_read_is_refused_with_its_place(refusal, fields, cause):
    message = refusal(runs=lines([RUNS[0], RUNS[1] | fields]))
    assert message.startswith("roundsman: runs, line 2: ")
    assert cause in message


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"runs": json.dumps(RUNS)[:-1]}, "cut off"),
        ({"runs": json.dumps({"results": RUNS})[:200]}, "cut off"),
        ({"runs": "run_id,task\n1,a\n"}, "runs, line 1: not valid JSON"),
        ({"runs": [1]}, "1 is not a row"),
        ({"runs": "[" * 100_000}, "nest more than 8 deep"),
        ({"runs": '{"a":' * 100_000}, "nests too deeply"),
        ({"runs": lines(RUNS).encode("cp1252")}, "runs, line 1: this is not UTF-8"),
        ({"runs": b"\x1f\x8b\x08"}, "compressed"),
        ({"runs": SCHEDULES}, "no row has a status"),
        ({"runs": RUNS, "memory": RUNS}, "no row has a created_by_run_id"),
        ({"runs": RUNS, "schedules": RUNS}, "it is not a schedule"),
        ({"runs": RUNS, "schedules": [{"task": "a", "run_cron_schedule": "61 * * * *"}]}, "(bad minute)"),
        ({"runs": RUNS, "schedules": [SCHEDULES[1] | {"timezone": "Mars"}]}, "'Mars' is not a time zone"),
        ({"memory": []}, "--memory needs --runs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_one_line(refusal, files, cause):
    assert cause in refusal(**files)


def test_a_missing_or_oversized_file_gets_one_line(refusal, monkeypatch):
    assert "cannot read nowhere: No such file" in refusal("--runs", "nowhere")
    monkeypatch.setattr("roundsman.cli.health.files.LARGEST_EXPORT", 1 << 20)
    assert "runs is over 1 MiB" in refusal(runs=" " * (2 << 20))


def test_out_writes_the_report_but_never_over_an_input(printed, refusal, tmp_path):
    assert printed("--out", "report.txt", runs=RUNS) == ""
    assert (tmp_path / "report.txt").read_text() == printed(runs=RUNS)
    assert "choose another file" in refusal("--out", "runs", runs=RUNS)
    assert json.loads((tmp_path / "runs").read_text()) == RUNS


def test_names_and_errors_cannot_steer_the_terminal(printed):
    text = printed(runs=[{"task": "[red]a\x1b[2J\nb\ud800", "status": "failed", "error": "\x1b]0;x\x07"}])
    assert "\x1b" not in text
    assert "[red]a\ufffd[2J b?" in text
