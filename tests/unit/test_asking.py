import pytest

from roundsman.agents.asking import Denials, what_it_asks
from roundsman.agents.reports import tool_ended


@pytest.mark.parametrize(
    ("answer", "asked"),
    [
        ("Done.\n\nShall I push it?", "Shall I push it?"),
        ("Should I drop it? It has three users.", "Should I drop it? It has three users."),
        ("Two ways.\n\n**Which do you want?**\n\n- fast\n- safe", "**Which do you want?** - fast - safe"),
        ("I need to know:\n1. Which region?\n2. Which key?", "I need to know: 1. Which region? 2. Which key?"),
        ("Run this?\n```\nrm -r build\n```", "Run this?"),
        ("続けますか\uff1f", "続けますか\uff1f"),
        ("Why did it fail?\n\nThe port was taken. That is mended.", None),
        ("## What changed?\nThe parser.", None),
        ("It now uses `a ? b : c` and `.*?`, at https://example.com/?q=1", None),
        ('The dialog now says "Are you sure?" first.', None),
        ("Done:\n```\nok? yes\n```", None),
        ("", None),
    ],
)
def test_only_a_question_at_the_end_asks_for_a_person(answer, asked):
    assert what_it_asks(answer, Denials()) == (asked and ("question", asked))


@pytest.mark.parametrize(
    ("then", "stands"),
    [
        (("Read", {"file_path": "a"}), True),
        (("Write", {"file_path": "a"}), False),
        (("Bash", {"command": "make"}), False),
    ],
)
def test_a_denial_stands_until_the_agent_has_found_its_way(then, stands):
    denials = Denials()
    for name, given, outcome in (("Bash", {"command": "make"}, "permission_denied"), (*then, "ok")):
        for report in tool_ended(name, given, "id", "", outcome):
            denials.note(report)

    assert bool(what_it_asks("That is all.", denials)) == stands


@pytest.mark.parametrize("after", ["", " I can wait." * 40])
def test_the_question_is_shown_however_long_its_paragraph(after):
    asked = what_it_asks("I have looked at both tables. " * 20 + "Shall I drop `old`?" + after, Denials())

    assert "Shall I drop `old`?" in asked.detail
    assert len(asked.detail) <= 300
