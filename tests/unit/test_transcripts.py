import os

import pytest

from roundsman.agents.base import Happening
from roundsman.node.task.reporter import Reporter
from roundsman.node.transcripts import path_of, read_page
from roundsman.programs import transcript
from roundsman.programs.transcript import Transcript
from roundsman.settings import Settings
from roundsman.store.nodes.transcripts import digest_of


@pytest.fixture
def settings(tmp_path):
    return Settings(state_folder=str(tmp_path / "state"))


def writer(settings, dispatch_id="../run"):
    reporter = Reporter()
    reporter.dispatch_id, reporter.settings = dispatch_id, settings
    return Transcript(reporter)


def texts(settings):
    found, offset = [], 0
    while (page := read_page(settings, digest_of("../run"), offset)).offset > offset:
        found, offset = found + [each.text for each in page.entries], page.offset
    return found


def test_it_is_read_whole_over_many_pages_and_past_a_line_that_was_cut_off(settings):
    writer(settings).prompt("first \ud83d")
    with path_of(settings, digest_of("../run")).open("ab") as file:
        file.write(b'{"at":1,"kind":"said","text":"\xe2\x82')
    writer(settings).take([Happening("said", f"{number} {'é ' * 10_000}") for number in range(60)])

    first, damaged, *rest = texts(settings)

    assert (first, damaged) == ("first ?", "An entry here cannot be read.")
    assert [int(each.split()[0]) for each in rest] == list(range(60))


def test_a_long_result_keeps_its_ends_and_a_full_transcript_says_so(settings, monkeypatch):
    monkeypatch.setattr(transcript, "LARGEST", 10_000)
    writer(settings).take([Happening("result", f"start {'word ' * 10**6} end", "Bash", "ok")] * 5)

    *results, last = texts(settings)

    assert [(each[:5], each[-3:], "characters left out" in each) for each in results] == [("start", "end", True)] * 3
    assert "ends here" in last


def test_old_ones_are_removed_and_none_is_kept_when_that_is_off(settings):
    writer(settings).note("old")
    os.utime(path_of(settings, digest_of("../run")), (0, 0))
    writer(settings, "another")
    settings.transcripts = False
    writer(settings).note("new")

    assert texts(settings) == []


def test_a_folder_that_cannot_be_written_costs_one_warning(settings, tmp_path, caplog):
    (tmp_path / "state").touch()
    written = writer(settings)
    written.note("one"), written.note("two")

    assert [each.levelname for each in caplog.records] == ["WARNING"]


@pytest.mark.parametrize(
    "given",
    [
        {"new_string": 'password = "first-secret"\n\ttoken: second-secret\nkept'},
        {"edits": [{"new_string": "A=first-secret\nghp_secretsecret\nkept"}]},
        {"argv": ["mysql", "-p", "secret"], "path": "kept"},
        {"password": "first-secret\n\nsecond-secret", "credentials": {"a": "third-secret", "b": 1}, "path": "kept"},
    ],
)
def test_a_calls_input_is_redacted_as_the_text_that_it_holds(settings, given):
    writer(settings).take([Happening("call", given, "Edit")])

    [text] = texts(settings)

    assert ("secret" in text, "kept" in text) == (False, True), text
