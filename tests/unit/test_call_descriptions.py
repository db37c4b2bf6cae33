import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from enum import Enum
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roundsman.core.events.calls import EXCERPT_BYTES, describe_call, describe_text


def output(result):
    return describe_call("tool", "x", result, finished=True).get("output")


def excerpt(tool, arguments):
    return describe_call(tool, arguments).get("excerpt")


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "cd x && uv run python -m pytest -q",
        "uv run --with pytest-cov pytest",
        "timeout 60 npm test",
        "timeout -k 5 60s .venv/bin/pytest 2>&1 | tail -5",
        "./gradlew test",
        "./gradlew :app:testDebugUnitTest",
        "bash -lc 'cd x; go test ./...'",
        "CI=1 FOO='a b' env -u X yarn test:unit",
        "(cd web && pnpm --filter app run lint)",
        "npm run type-check",
        "npx tsc --noEmit",
        "python3.12 -u -m unittest discover",
        "python manage.py test",
        "python tests/runtests.py admin",
        "sh scripts/run_tests.sh",
        "poetry run mypy src",
        "pdm run lint",
        "ruff check .",
        "ruff format --check",
        "cargo +nightly clippy",
        "make -j4 check",
        "mvn -q clean verify",
        "bundle exec rspec",
        "docker compose exec -T web pytest",
        "node --test",
        "cat > t.py <<'EOF'\nx = 1\nEOF\npytest t.py",
        "for i in 1 2; do pytest; done",
    ],
)
def test_verification_is_recognised_as_people_type_it(command):
    assert describe_call("Bash", {"command": command})["tool_class"] == "verify"
    assert describe_call("bash", command)["tool_class"] == "verify"


@pytest.mark.parametrize(
    "command",
    [
        "npm run checkout",
        "cat pytest.ini",
        "echo pytest",
        "echo 'a && pytest'",
        "pip install pytest",
        "python -m pip install mypy",
        "uv add pytest",
        "npm install jest",
        "git commit -m 'fix; npm test'",
        "git checkout test",
        "test -f x",
        "pytest --version",
        "ruff format .",
        "make -C test all",
        "./gradlew build -x test",
        "./check_status.sh",
        "ls # then; pytest",
        "cat > run.sh <<EOF\npytest\nEOF",
        "",
    ],
)
def test_merely_naming_a_checker_is_not_verification(command):
    assert describe_call("Bash", {"command": command})["tool_class"] == "other"


@pytest.mark.parametrize(
    ("tool_class", "names"),
    [
        ("plan", "TodoWrite create_plan SwitchMode update_plan write_todos ExitPlanMode"),
        ("read", "Read Grep Glob WebFetch read_file list_directory google_web_search codebase_search list_dir"),
        ("write", "Write Edit MultiEdit apply_patch file_change replace search_replace mcp__fs__write_file"),
        ("other", "Bash Task spreadsheet credit_check run_shell_command"),
    ],
)
def test_tools_of_every_agent_are_classed_by_name(tool_class, names):
    assert {describe_call(name, {})["tool_class"] for name in names.split()} == {tool_class}


def test_a_command_is_found_however_it_is_passed():
    for arguments in (
        {"command": ["bash", "-lc", "cd x && pytest"]},
        {"cmd": "cd x && pytest"},
        '{"command": "cd x && pytest"}',
    ):
        call = describe_call("exec_command", arguments)
        assert (call["tool_class"], call["excerpt"]) == ("verify", "cd x && pytest")
    assert describe_call("Grep", "pytest")["tool_class"] == "read"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2026-03-01T10:00:07.120Z refused", "2026-03-01T11:42:59.003Z refused"),
        ("[9:59:58] pid 41", "[10:00:01] pid 4113"),
        ("Process Group PGID: 237", "Process Group PGID: 1148"),
        ("1 failed in 3.9s", "1 failed in 1m02s"),
        ("took 37 ms", "took 1.5 seconds"),
        ("/tmp/tmpab_x1q/a.py", "/tmp/tmpzzkqpw/a.py"),
        ("/tmp/npm-0/debug.log", "/tmp/npm-1eef/debug.log"),
        ("/tmp/pytest-of-ci/pytest-3/x", "/tmp/pytest-of-ci/pytest-4/x"),
        ("<Job at 0x7f3a2c001d90>", "<Job at 0x7f99aa0b3e10>"),
        ("\x1b[31mno\x1b[0m", "\x1b[1;32mno\x1b[0m"),
        ({"a": 1, "duration_ms": 12, "request_id": "ab"}, {"request_id": "cd", "duration_ms": 99, "a": 1}),
        ("text", b"text"),
    ],
)
def test_noise_makes_no_difference(one, other):
    assert output(one) == output(other) is not None


@pytest.mark.parametrize("spelling", [str.lower, str.upper])
@pytest.mark.parametrize(
    "label",
    [
        *["pid", "ppid", "pgid", "process", "process id", "goroutine"],
        *["elapsed", "duration", "latency", "uptime", "time", "timestamp", "ts", "sent_ts"],
        *["request_id", "req-id", "trace id", "spanid", "correlation_id", "chunk_id", "tool_use_id"],
    ],
)
def test_a_labelled_number_is_noise_even_as_the_only_noise(label, spelling):
    assert output(f"{spelling(label)} 123") == output(f"{spelling(label)} 456") is not None


@dataclass
class Page:
    number: int


@dataclass(slots=True)
class Row:
    number: int


class Colour(Enum):
    RED = 1
    BLUE = 2


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("page 1", "page 2"),
        ("/tmp/file_1", "/tmp/file_2"),
        ("4% done", "8% done"),
        ("9 failed in 3.9s", "8 failed in 3.9s"),
        ("eta 5m", "eta 4m"),
        ("40.5s left", "30.5s left"),
        ("00:01:10 of 00:09:00", "00:01:20 of 00:09:00"),
        ("1712345678 bytes", "1712345999 bytes"),
        ("copied 120M", "copied 130M"),
        ("job 0b9f6c1e-1111-4222-8333-444455556666", "job 7c2d6c1e-1111-4222-8333-444455556666"),
        ("a\n" * 50_000 + "1" + "a\n" * 50_000, "a\n" * 50_000 + "2" + "a\n" * 50_000),
        (Page(1), Page(2)),
        (Row(1), Row(2)),
        (Colour.RED, Colour.BLUE),
        (Path("a"), Path("b")),
        (date(2026, 3, 1), date(2026, 3, 2)),
        (ValueError("a"), KeyError("a")),
        (b"\xff", b"\xfe"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_meaningful_differences_are_kept(one, other):
    assert None is not output(one) != output(other) is not None


class Broken(dict):
    def items(self):
        raise RuntimeError

    def __repr__(self):
        raise RuntimeError


def test_what_cannot_be_read_whole_has_no_fingerprint():
    deep = []
    for _ in range(5000):
        deep = [deep]
    numbers = iter(range(3))
    for value in (None, Broken(), object(), deep, list(range(100_000)), 10**5000, numbers):
        assert not {"input", "output"} & describe_call("tool", value, value, finished=True).keys()
    assert next(numbers) == 0


def test_cycles_and_huge_texts_have_fingerprints():
    cycle = {"name": "\ud800"}
    cycle["self"] = cycle
    for value in (cycle, "x" * 100_000_000, bytes(20_000_000)):
        assert {"input", "output"} <= describe_call("bash", value, value, finished=True).keys()


def test_a_result_counts_only_once_the_call_has_finished():
    assert "output" not in describe_call("bash", "ls", "partial")


def test_a_models_remark_on_a_command_is_not_part_of_it():
    one, other = (describe_call("Bash", {"command": "ls", "description": words}) for words in ("List", "Look again"))
    assert one == other


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Bash", {"command": "TOKEN=abc  make deploy"}, "TOKEN=*** make deploy"),
        ("Bash", "cat > a.py <<EOF\nprivate words\nEOF", "cat > a.py …"),
        ("Bash", "claude -p 'write me a poem'", "claude -p ***"),
        ("Bash", "git commit -m 'say what the plan is'", "git commit -m '…'"),
        ("Bash", "echo hunter2 | sudo -S ls", "echo … | sudo -S ls"),
        ("Bash", "ls \x1b[2J", "ls  [2J"),
        ("Write", {"file_path": "a/b.py", "content": "private words"}, "a/b.py"),
        ("apply_patch", "*** Begin Patch\n*** Update File: a/b.py\n+private", "a/b.py"),
        (
            "WebFetch",
            {"url": "https://a:b@example.com/x?q=private", "prompt": "private"},
            "https://a:***@example.com/x",
        ),
        ("Task", {"prompt": "private words"}, None),
        ("ask_model", "private words", None),
        ("ask_model", "pytest fails, and here is what I privately think of it", None),
        ("search", {"q": "private words"}, None),
    ],
)
def test_the_excerpt_is_the_command_or_path_and_nothing_it_carries(tool, arguments, expected):
    assert excerpt(tool, arguments) == expected


def test_no_cut_leaves_half_a_secret():
    for padding in [*range(30, 75), *range(8150, 8195)]:
        filler = "x" * padding if padding < 100 else "A=" + "x" * padding
        assert "hunt" not in excerpt("bash", f"{filler} redis://app:hunter2hunter2@cache")


def test_text_is_compared_by_its_words():
    assert describe_text("Let me try again.") == describe_text("let me try again!") != describe_text("Let me stop.")
    assert describe_text("...") == {}


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.binary() | st.text() | st.text("'\"\\;|&<>() \n-=#abcp"),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["command", "path", "url", 1]), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from([None, "Bash", "Edit", "Read", "x"]), VALUES)
def test_any_plain_value_is_described_in_full_and_briefly(tool, value):
    call = describe_call(tool, value, value, finished=True)
    assert ("input" in call) == ("output" in call) == (value is not None)
    assert len(call.get("excerpt", "").encode()) <= EXCERPT_BYTES


def test_another_process_gives_the_same_description_with_the_standard_library_alone():
    script = (
        "import json, sys; from roundsman.core.events.calls import describe_call;"
        "assert 'msgspec' not in sys.modules;"
        "print(json.dumps(describe_call('t', {'a', 'b', 'c'}, {'x': {1.5, 'y'}}, finished=True)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert json.loads(printed) == describe_call("t", {"a", "b", "c"}, {"x": {1.5, "y"}}, finished=True)
