import re
import textwrap
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roundsman.core.rules.screens import STALLS, activity_digest, read_screen
from roundsman.core.rules.screens.terminal import WIDE
from roundsman.core.times import parse_time
from tests.support.screens import SCREENS

NOW = parse_time("2026-07-08T10:00:00Z")
INPUT_BOX = f"{'─' * 48}\n❯\n{'─' * 48}\n"


def read(text, zone=UTC):
    return read_screen(text, NOW, zone)


def coloured(text):
    return re.sub(r"\w+", lambda word: f"\x1b[1;38;5;{len(word[0])}m{word[0]}\x1b[m", text)


def painted_over(text):
    rows = reversed(list(enumerate(text.splitlines(), 1)))
    return SCREENS["approval: a Chinese menu"] + "\x1b[2J" + "".join(f"\x1b[{n};1H{row}\x1b[K" for n, row in rows)


def padded(text):
    return "".join(f"{line:<130}\r\n" for line in text.splitlines()) + "\r\n" * 300


def after_scrollback(text):
    return "".join(SCREENS.values()) + "".join(f"compiled module {n}\n" for n in range(45)) + text


def cut_at(width):
    def cut(text):
        columns = WIDE.sub(lambda wide: f"{wide[0]}\0", text).splitlines()
        return "\n".join(line[at : at + width] for line in columns for at in range(0, len(line), width))

    return cut


def wrapped_at(width):
    return lambda text: "\n".join(textwrap.fill(line, width) for line in text.splitlines())


@pytest.mark.parametrize("heading", SCREENS)
def test_a_screen_reads_the_same_however_it_was_captured(heading):
    captures = (str, coloured, painted_over, padded, after_scrollback)
    states = {capture.__name__: read(capture(SCREENS[heading])).state for capture in captures}
    assert states == dict.fromkeys(states, heading.partition(":")[0])


@pytest.mark.parametrize("heading", SCREENS)
def test_a_narrow_pane_neither_makes_nor_hides_a_stall(heading):
    panes = {"cut 37": cut_at(37), "cut 60": cut_at(60), "wrapped 44": wrapped_at(44)}
    stalled = {name: read(pane(SCREENS[heading])).state in STALLS for name, pane in panes.items()}
    assert stalled == dict.fromkeys(panes, heading.partition(":")[0] in STALLS)


@pytest.mark.parametrize("heading", [heading for heading in SCREENS if heading.partition(":")[0] in STALLS])
def test_no_stall_survives_being_quoted_in_a_reply(heading):
    quoted = "● It looks like this\n" + textwrap.indent(SCREENS[heading], "  ")
    assert read(quoted + INPUT_BOX).state not in STALLS
    assert read(f"{quoted}✻ Pondering… (3s · ↓ 20 tokens)\n{INPUT_BOX}").state == "working"


@pytest.mark.parametrize("text", ["", " \n\n", "\x1b[2J\x1b[H"])
def test_an_empty_screen_is_unknown_and_has_no_evidence(text):
    assert read(text) == ("unknown", "", None)


def test_a_limit_comes_with_its_reset_in_the_hosts_zone():
    reading = read(f"  ⎿  You've hit your limit · resets 9pm\n{INPUT_BOX}", ZoneInfo("Asia/Tokyo"))
    assert reading == ("usage_limit", "⎿ You've hit your limit · resets 9pm", parse_time("2026-07-08T12:00:00Z"))


@pytest.mark.parametrize("width", range(24, 75, 5))
def test_a_reset_is_read_wherever_its_line_was_cut(width):
    text = cut_at(width)(f"  ⎿  You've hit your session limit · resets 12:50am (America/Los_Angeles)\n{'─' * width}\n❯")
    assert read(text).resets_at == parse_time("2026-07-09T07:50:00Z")


def test_a_limits_menu_takes_the_reset_from_the_message_above_it():
    menu = "What do you want to do?\n❯ 1. Stop and wait for limit to reset\n  2. Upgrade your plan"
    reading = read(f"  ⎿  You've hit your limit · resets 3pm\n{'─' * 48}\n{menu}")
    assert (reading.state, reading.resets_at) == ("usage_limit", parse_time("2026-07-08T15:00:00Z"))


def test_evidence_is_short_redacted_and_ends_with_the_choices():
    command = " echo step\n" * 9 + f" echo {'x' * 900}\n psql postgres://app:hunter2secret@db/app\n"
    evidence = read(f"{command} Do you want to proceed?\n ❯ 1. Yes\n   2. No").evidence
    assert len(evidence) <= 500
    assert "hunter2secret" not in evidence
    assert evidence.endswith("Do you want to proceed?\n❯ 1. Yes\n2. No")


LINES = sorted({line for screen in SCREENS.values() for line in screen.splitlines(keepends=True)})
CODES = [f"\x1b[{number}{letter}" for number in ("", "2", "9999", "3;5", "?1049") for letter in "ABCDGHJKLMPSTX@hlrsu"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(LINES) | st.sampled_from([*CODES, "\x1bM", "\r", "\b", "\ud800"]) | st.text(max_size=4))
)
def test_any_text_can_be_read(pieces):
    text = "".join(pieces)
    assert len(read(text).evidence.encode().decode()) <= 500
    assert len(activity_digest(text)) == 16


@pytest.mark.parametrize(
    ("heading", "resets_at"),
    [
        ("usage_limit: a countdown in the footer, beside the key that cancels it", "2026-07-08T15:00:00Z"),
        ("usage_limit: a countdown on a row of its own", "2026-07-08T15:00:00Z"),
        ("usage_limit: a retry that is a day away", "2026-07-09T06:30:01Z"),
    ],
)
def test_a_countdown_gives_its_reset(heading, resets_at):
    assert read(SCREENS[heading]).resets_at == parse_time(resets_at)
