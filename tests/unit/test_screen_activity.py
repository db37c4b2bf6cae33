import pytest

from roundsman.core.rules.screens import activity_digest
from roundsman.core.rules.screens.terminal import render

RULE = "─" * 60


def agent(status, output="● Bash(make test)", footer="? for shortcuts"):
    return f"❯ Fix the build.\n{output}\n{status}\n{RULE}\n❯\n{RULE}\n  {footer}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (agent("✻ Pondering… (59s · ↓ 980 tokens)"), agent("· Mulling… (1m 0s · ↑ 1.1k tokens · thinking)")),
        (agent("⠋ Reticulating splines (esc to cancel, 2s)"), agent("⠙ Asking the oracle (esc to cancel, 9s)")),
        (agent("• Working (2s • esc to interrupt)"), agent("◦ Working (1m 03s • esc to interrupt)")),
        (agent("✻ Mulling…\n  ⎿  Tip: Use plan mode"), agent("✽ Mulling…\n  ⎿  Tip: Try /help\n     for more")),
        (
            agent("✻ Mulling…", "● Bash(make)\n  ⎿  Running… (9s)"),
            agent("✻ Mulling…", "  Bash(make)\n  ⎿  Running… (1m 2s)"),
        ),
        (
            agent("• Reconnecting... 1/5 (1s • esc to interrupt)"),
            agent("• Reconnecting... 2/5 (4s • esc to interrupt)"),
        ),
        (agent("", footer="Session: 3m | 9:58 AM | 12%"), agent("", footer="Session: 4m | 9:59 AM | 13%")),
        ("build\nWaiting.", "build\nWaiting..."),
        ("build\nlinking |", "build\nlinking \\"),
        ("build\n| linking", "build\n/ linking"),
        ("build\nelapsed 00:09", "build\nelapsed 00:10"),
        ("build\n⠋ Thinking", "build\n⠋ Thinking\r⠙ Thinking\r⠹ Thinking"),
        ("build\n", "\x1b[32mbuild\x1b[0m  \r\n\r\n\r\n"),
    ],
)
def test_ticking_is_not_activity(before, after):
    assert activity_digest(before) == activity_digest(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (agent("✻ Mulling…"), agent("✻ Mulling…", "● Bash(make test)\n  ⎿  12 passed")),
        (agent("✻ Mulling…", "● The cause"), agent("✻ Mulling…", "● The cause is")),
        (agent("✻ Mulling…", "● Read 3 files"), agent("✻ Mulling…", "● Read 4 files")),
        (agent("✻ Mulling…", "● Read(a.py)"), agent("✻ Mulling…", "● Read(a.py)\n● Read(a.py)")),
        ("⠋ Downloading 41%", "⠋ Downloading 42%"),
        ("tests/test_a.py ...", "tests/test_a.py ...."),
        ("10:00:01 INFO batch done\n" * 200, "10:00:01 INFO batch done\n" * 199 + "10:00:09 INFO batch done\n"),
        ("> add a test\nI will\n", "> add a test\nI will add one\n"),
        ("> app@1.0.0 build\n> tsc\ncompiled a.ts\n", "> app@1.0.0 build\n> tsc\ncompiled a.ts\ncompiled b.ts\n"),
        (f"{RULE}\n{RULE}\nstep 1\n", f"{RULE}\n{RULE}\nstep 1\nstep 2\n"),
    ],
)
def test_new_output_is_activity(before, after):
    assert activity_digest(before) != activity_digest(after)


@pytest.mark.parametrize(
    ("raw", "lines"),
    [
        ("10%\r100%\rdone", ["done"]),
        ("Continue? [y/N]\r\x1b[Kworking", ["working"]),
        ("one\ntwo\nthree\x1b[2K\x1b[1A\x1b[2K\x1b[Gfour", ["one", "four"]),
        ("old\x1b[2J\x1b[Hnew", ["new"]),
        ("one\ntwo\nthree\x1b[2;2H\x1b[J", ["one", "t"]),
        ("a\x1b[3Cb\b\bc", ["a  cb"]),
        ("是否\x1b[6Gx", ["是否 x"]),
        ("shell\x1b[?1049hdialog\x1b[?1049l\nback", ["shell", "back"]),
        ("\x1b]0;title\x07\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", ["link"]),
        ("a\x1b7\nb\x1b8c", ["ac", "b"]),
        ("1\n2\nfooter\x1b[1;2r\x1b[2;1H\n3", ["2", "3", "footer"]),
        ("1\n2\x1b[H\x1b[L0", ["0", "1", "2"]),
        ("abcd\r\x1b[2P", ["cd"]),
        ("cut off\x1b[38;5", ["cut off"]),
    ],
)
def test_escape_codes_are_played_as_a_terminal_would(raw, lines):
    assert render(raw) == lines
