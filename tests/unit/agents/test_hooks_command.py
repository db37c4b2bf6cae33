"""`roundsman hooks` changes our entries in a CLI's settings, and no other byte."""

import json
import shlex

import pytest
from click.testing import CliRunner

from roundsman.cli.hooks import hooks
from roundsman.errors import BadInput

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "audit"}]}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def file(home):
    (home / ".claude").mkdir()
    return home / ".claude/settings.json"


def roundsman_hooks(*args):
    return json.loads(CliRunner().invoke(hooks, [*args, "--json"], catch_exceptions=False).output)


@pytest.mark.parametrize(
    ("agent", "path", "event"),
    [
        ("claude", ".claude/settings.json", "PreToolUse"),
        ("codex", ".codex/hooks.json", "PreToolUse"),
        ("gemini", ".gemini/settings.json", "BeforeTool"),
        ("cursor", ".cursor/hooks.json", "preToolUse"),
    ],
)
def test_installing_twice_is_installing_once(home, agent, path, event):
    assert not roundsman_hooks("uninstall", agent)["changed"]
    assert not (home / path).parent.exists()
    assert [roundsman_hooks("install", agent)["changed"] for _ in range(2)] == [True, False]

    settings = json.loads((home / path).read_text())
    (entry,) = settings["hooks"][event]
    assert (entry if agent == "cursor" else entry["hooks"][0])["command"].endswith(f"/roundsman-hook {agent}")
    assert settings.get("version") == (1 if agent == "cursor" else None)
    assert roundsman_hooks("uninstall", agent)["changed"]
    assert "roundsman" not in (home / path).read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "{}\n",
        '{"theme":"café","n":1.50}',
        '{\r\n\t"url": "http://x//y", /* hooks */\r\n\t"theme": "dark" // mine\r\n}\r\n',
        json.dumps({"hooks": {"PreToolUse": [THEIRS], "enabled": True}, "theme": "dark"}, indent=4),
    ],
)
def test_uninstalling_gives_back_the_very_same_file(file, text, encoding):
    file.write_bytes(text.encode(encoding))

    roundsman_hooks("install", "claude")
    assert "roundsman-hook" in file.read_bytes().decode(encoding)
    roundsman_hooks("uninstall", "claude")

    assert file.read_bytes() == text.encode(encoding)


def test_an_older_entry_of_ours_is_replaced_and_its_neighbour_stays(file):
    shared = {"matcher": "Bash", "hooks": [*THEIRS["hooks"], {"command": "'/old env/roundsman-hook' claude"}]}
    file.write_text(json.dumps({"hooks": {"PreToolUse": [shared]}}))

    roundsman_hooks("install", "claude")

    theirs, ours = json.loads(file.read_text())["hooks"]["PreToolUse"]
    assert theirs == THEIRS
    assert "old env" not in json.dumps(ours)


def test_hooks_that_come_first_in_the_file_can_be_taken_out(file):
    file.write_text('{\n  "hooks": {"Stop": [{"command": "roundsman-hook claude"}]},\n  "theme": "dark"\n}')

    roundsman_hooks("uninstall", "claude")

    assert file.read_text() == '{\n  "theme": "dark"\n}'


def test_a_link_stays_a_link_and_a_private_file_private(home, file):
    real = home / "dotfiles.json"
    real.write_text("")
    real.chmod(0o600)
    file.symlink_to(real)

    roundsman_hooks("install", "claude")

    assert file.is_symlink()
    assert (real.stat().st_mode & 0o777, "roundsman-hook" in real.read_text()) == (0o600, True)


def test_the_hook_is_told_where_the_settings_are(home):
    (home / "my fleet.toml").write_text('namespace = "mine"')

    command = roundsman_hooks("install", "gemini", "--config", "my fleet.toml")["command"]

    assert shlex.split(command)[1:] == ["gemini", "--config", str(home / "my fleet.toml")]


def test_codex_users_are_told_to_trust_the_hooks(home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))

    told = roundsman_hooks("install", "codex")

    assert told["file"] == str(home / "elsewhere/hooks.json")
    assert "trust" in told["advice"][0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"a": 1,,}', "line 2"),
        (b"[]", "no object"),
        (b'{"hooks": [1]}', "not an object"),
        (b'{"hooks": {"Stop": 1}}', "not a list"),
        (b'{"hooks": {/* mine */}}', "comments"),
        (b'{"a": "caf\xe9"}', "utf-8"),
        pytest.param(b"[" * 100_000, "nests too deeply", id="deep"),
        pytest.param(b" " * 5_000_000, "over 4 MiB", id="huge"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_left_alone(file, content, cause):
    file.write_bytes(content)

    with pytest.raises(BadInput, match=f"settings.json.*{cause}.*unchanged"):
        roundsman_hooks("install", "claude")

    assert file.read_bytes() == content
