from datetime import timedelta

import pytest

from roundsman.core.rules.policy import Declared, Policy, Rulebook
from roundsman.core.rules.screens import Rules
from roundsman.core.times import NEVER, format_duration, parse_duration
from roundsman.errors import BadInput, SettingsError
from roundsman.settings import load_settings
from roundsman.store.connection import broker_address, without_password

FILE = '# Réglages\nnamespace = "equipe"\n[defaults]\nmax_requeues = 3\n[tasks."app.*"]\nrerun = true\n'


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "roundsman.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_file_reads_the_same_however_it_was_saved(config, encoding, newline):
    config.write_bytes(FILE.replace("\n", newline).encode(encoding))
    settings = load_settings()

    assert (settings.namespace, settings.rulebook.policy("app.x")) == ("equipe", Policy(max_requeues=3, rerun=True))


def test_keywords_beat_variables_which_beat_the_file_and_strange_variables_are_ignored(config, monkeypatch):
    config.write_text("[defaults]\nmax_requeues = 1\nbackoff = 1\nmax_runtime = 1\n[retention]\nended = '1h'\n")
    monkeypatch.setenv("ROUNDSMAN_DEFAULTS__MAX_REQUEUES", "2")
    monkeypatch.setenv("ROUNDSMAN_BACKOFF", "2s")
    monkeypatch.setenv("ROUNDSMAN_RETENTION__EVENTS", "2h")
    monkeypatch.setenv("ROUNDSMAN_REDIS_PORT", "tcp://redis:6379")
    settings = load_settings(backoff=timedelta(seconds=3))

    assert settings.rulebook.policy("any") == Policy(max_requeues=2, backoff=3, max_runtime=1)
    assert (settings.retention.ended, settings.retention.events) == (3600, 7200)


def test_a_tasks_own_option_beats_the_most_specific_table_which_beats_the_defaults():
    tables = {"app.mail.*": {"backoff": 3}, "app.*": {"backoff": 2, "max_requeues": 2, "max_runtime": 2}}
    rulebook = Rulebook({"backoff": 1, "max_compactions": 9, "tool_timeout": 1}, tables)
    declared = Declared(
        site={"max_compactions": 0, "start_timeout": 5}, app={"tool_timeout": 4}, task={"max_runtime": 4}
    )

    assert rulebook.policy("app.mail.send", declared) == Policy(
        backoff=3, max_requeues=2, max_runtime=4, max_compactions=9, start_timeout=5, tool_timeout=4
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[defaults]\ninactivity_timout = 5", "did you mean inactivity_timeout"),
        ("inactivity_timeout = 5", r"put it under \[defaults\]"),
        ("[defaults]\ntool_timeout = 'an hour'", "tool_timeout in .* is not a duration"),
        ("[defaults]\ntool_timeout = -1", "is not a duration"),
        ("[defaults]\ntool_timeout = 0", 'use "off"'),
        ("[defaults]\nheartbeat_timeout = 0.01", "0.5 seconds or more"),
        ("[tasks.x]\nmax_requeues = 1.5", r'max_requeues in \[tasks."x"\]'),
        ("[tasks]\nx = 1", "must be a table"),
        ("[brake]\nfraction = 2", r"fraction in \[brake\]"),
        ("redis_url = 'localhost'", "must start with redis://"),
        ("namespace = 'a b'", "namespace must be"),
        ("redis_url = ", "not valid TOML.*line 1"),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("#" * 2_000_000, "over 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_setting_is_named_with_its_fix(config, text, said):
    config.write_text(f"{text}\n")

    with pytest.raises(SettingsError, match=said):
        load_settings()


def test_a_file_that_was_asked_for_must_exist(config):
    with pytest.raises(SettingsError, match="cannot read"):
        load_settings(config)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2d 1h", 176400), ("1.5", 1.5), ("off", NEVER)]
)
def test_durations_are_read_and_written(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


def test_addresses_show_no_password_and_compare_equal_across_spellings():
    assert without_password("rediss://me:p@ss/w@host:1/0?password=x") == "rediss://host:1/0"
    assert broker_address("redis://:secret@127.0.0.1") == broker_address("redis://localhost:6379/0")
    assert broker_address("pyamqp://me:secret@mq//") == broker_address("amqp://mq:5672/")


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", '"#" ', "'\"'"])
def test_a_key_of_very_many_parts_is_refused_before_it_is_parsed(tmp_path, line, part):
    (file := tmp_path / "roundsman.toml").write_text("# it's long\n" + line.format(".".join([part] * 2000)))

    with pytest.raises(SettingsError, match="line 2 has a key of over 16 parts"):
        load_settings(file)


def test_dots_in_text_comments_and_numbers_are_no_key(tmp_path):
    dots = "a." * 99
    text = f'# {dots}\n[celery]\n"{dots}" = """\n"{dots}\\""""\nb = \'{dots}\'\nc = [{"1.5, " * 99}]\n'
    (file := tmp_path / "roundsman.toml").write_text(text)

    assert len(load_settings(file).celery) == 3


def test_a_number_of_very_many_digits_is_refused(tmp_path):
    (file := tmp_path / "roundsman.toml").write_text(f"lateness = {'9' * 60_000}")

    with pytest.raises(SettingsError, match="not valid TOML"):
        load_settings(file)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[celery]\na = " + "[{b = " * 9 + "1" + "}]" * 9, "line 2 nests too deeply"),
        ('a = "' + '\\"' * 400_000, "not valid TOML"),
        ("lateness = 0x" + "f" * 60_000, "over 1000 characters"),
    ],
    ids=["nesting", "quotes", "digits"],
)
def test_other_outsize_values_are_refused_in_one_line(tmp_path, text, said):
    (file := tmp_path / "roundsman.toml").write_text(text)

    with pytest.raises(SettingsError, match=said) as refusal:
        load_settings(file)
    assert len(str(refusal.value)) < 500


def test_screen_rules_have_the_same_limits():
    with pytest.raises(BadInput, match="over 16 parts"):
        Rules().extended("a." * 2000 + "a = 1")


def test_variables_may_be_empty_unknown_or_one_string_for_a_list(config, monkeypatch):
    config.write_text("namespace = 'filed'\nredis_url = 'set by a variable'\n")
    variables = {
        "NAMESPACE": "",
        "REDIS_URL": "redis://elsewhere",
        "BRAKE__PEDAL": "{",
        "NOTICES__WEBHOOKS": "https://example.org",
        "RETENTION__MAX_EVENTS": "1e3",
    }
    for name, text in variables.items():
        monkeypatch.setenv(f"ROUNDSMAN_{name}", text)
    settings = load_settings()

    assert (settings.namespace, settings.redis_url) == ("filed", "redis://elsewhere")
    assert (settings.notices.webhooks, settings.retention.max_events) == (["https://example.org"], 1000)


def test_an_error_names_its_source_even_when_a_higher_one_overrides_it(config, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_BRAKE__TRIALS", "true")

    with pytest.raises(SettingsError, match=r"^trials in \[brake\] of ROUNDSMAN_BRAKE__TRIALS: .*\Z"):
        load_settings(brake={"trials": 1})


@pytest.mark.parametrize("keywords", [{"redis_url": "me:hunter2@host"}, {"broker_url": ["amqp://me:hunter2@host"]}])
def test_an_error_shows_no_password(config, keywords):
    with pytest.raises(SettingsError) as refusal:
        load_settings(**keywords)
    assert "hunter2" not in str(refusal.value)
