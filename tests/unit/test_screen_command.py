import json
import os
import subprocess
import sys
from datetime import UTC

import pytest
from click.testing import CliRunner

from roundsman.cli.screen import screen
from roundsman.core.rules.screens import read_screen
from roundsman.errors import BadInput
from roundsman.runtimes.screen_rules import load_rules
from tests.support.screens import SCREENS

MENU = SCREENS["approval: a Chinese menu"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROUNDSMAN_CONFIG", raising=False)
    return tmp_path


def states(*arguments, stdin=None):
    result = CliRunner().invoke(screen, ["--json", *arguments], input=stdin, catch_exceptions=False)
    return [json.loads(line)["state"] for line in result.output.splitlines()]


def run(*arguments, stdin="", **environment):
    command = [sys.executable, "-m", "roundsman", "screen", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", env=os.environ | environment)


def test_a_reset_without_a_zone_is_in_the_hosts():
    text = "■ You've hit your usage limit. Try again at 9:00 PM."
    result = run("-", "--json", "--now", "2026-07-08T10:00:00Z", stdin=text, TZ="Asia/Tokyo")
    expected = {"file": "-", "state": "usage_limit", "resets_at": "2026-07-08T12:00:00Z", "evidence": text}
    assert json.loads(result.stdout) == expected


def test_a_missing_file_is_one_line_and_the_others_are_still_read(folder):
    (folder / "a.txt").write_text("Continue? [y/N]")
    result = run("gone.txt", "a.txt")
    assert (result.returncode, result.stdout) == (1, "a.txt: approval\n    Continue? [y/N]\n")
    assert result.stderr.startswith("roundsman: cannot read gone.txt: No such file")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_screen_reads_the_same_however_it_was_saved(encoding, line_end):
    assert states("-", stdin=MENU.replace("\n", line_end).encode(encoding)) == ["approval"]


def test_invalid_bytes_do_not_hide_the_rest():
    assert states("-", stdin=b"caf\xe9 \x80\xff\n" + MENU.encode()) == ["approval"]


def test_rules_come_from_the_settings_and_then_the_command_line(folder):
    (folder / "mine.toml").write_text("[prompt]\napproval = ['^weiter\\?$']\nlogin = '^kennwort:$'", encoding="utf-16")
    (folder / "more.toml").write_text("[prompt]\nquestion = ['^weiter']")
    assert states("-", stdin="Weiter?") == ["unknown"]
    (folder / "roundsman.toml").write_text('screen_rules = ["mine.toml"]')
    assert states("-", stdin="Weiter?") == ["approval"]
    assert states("-", "--rules", "more.toml", stdin="Weiter?") == ["question"]
    assert states("-", stdin="Kennwort:") == ["login"]
    assert states("-", stdin="Continue? [y/N]") == ["approval"]


@pytest.mark.parametrize(
    ("source", "text", "state"),
    [
        ("[override]\nworking = ['auto-answering']", "auto-answering\nContinue? [y/N]", "working"),
        ("[options]\napproval = ['^erlauben']", "Befehl?\n❯ 1. Erlauben\n  2. Ablehnen", "approval"),
        ("[notice]\nusage_limit = ['^tank empty']", "⚠ Tank empty, back soon\n>", "usage_limit"),
        ("[words]\nask = ['{go}[?]']\ngo = ['weiter', 'los']\n[prompt]\nlogin = '^{ask}$'", "Los?", "login"),
        ("[prompt]\nlogin = ['^{secret} x{2}$']", "{secret} xx", "login"),
        ("[parts]\nbusy = ['^~~ ']", "~~ brewing\n>", "working"),
        ("[parts]\ninput = ['^bot::$']", "Hello.\nbot::", "idle"),
    ],
)
def test_a_rule_file_teaches_a_new_agent(folder, source, text, state):
    (folder / "mine.toml").write_text(source)
    assert read_screen(text, 0, UTC).state != state
    assert read_screen(text, 0, UTC, load_rules(["mine.toml"])).state == state


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("[prompt", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("[prompts]", "'prompts' is not a table of rules; use"),
        ("[prompt]\nstuck = ['x']", "has no key 'stuck'; use"),
        ("[prompt]\nlogin = [3]", "give a list of regular expressions"),
        ("[prompt]\nlogin = ['(']", "is not a regular expression"),
        ("[prompt]\nlogin = ['x?']", "matches empty text"),
        ("words = 3", "words must be a table"),
        ("[words]\na = [1]", "words.a holds 1"),
        ("[words]\na = 'x'\n[prompt]\nlogin = '{b}'", "names {b}, which .words. does not have"),
        ("[words]\na = 'x{a}'", "words.a leads back to itself"),
        ("[words]\na = '" + "{a}" * 99 + "'", "comes to over 65,536 characters"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_rule_file_is_refused_by_name(folder, source, message):
    (folder / "mine.toml").write_text(source)
    with pytest.raises(BadInput, match=f"mine.toml: .*{message}"):
        load_rules(["mine.toml"])


def test_a_missing_rule_file_is_refused_by_name():
    with pytest.raises(BadInput, match=r"gone\.toml: No such file"):
        load_rules(["gone.toml"])
