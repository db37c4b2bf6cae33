"""How looks at a terminal become probe results, alone and in a series."""

import pytest

from roundsman.agents import find_agent
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.screens import DEFAULT
from roundsman.core.rules.stuck import judge
from roundsman.core.state.attempts import Attempt
from roundsman.core.state.clocks import Clocks
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.times import format_time
from roundsman.runtimes.terminals.captures import Capture, read_capture
from roundsman.runtimes.terminals.compaction import find_compacted_lines as find_proofs
from roundsman.runtimes.terminals.screen_history import ScreenHistory, update_probe

NOW = 1_800_000_000.0
BOX = f"{'─' * 40}\n❯ \n{'─' * 40}\n  ? for shortcuts"
WELCOME = f"Some Agent v2.1.0\n{BOX}"
IDLE = f"Some Agent v2.1.0\n❯ Fix it.\n● Done.\n{BOX}"
WORKING = f"● Looking.\n✻ Thinking… (3s · esc to interrupt)\n{BOX}"
APPROVAL = "Do you want to proceed?\n❯ 1. Yes\n  2. No"
LIMIT = f"❯ Go.\n  ⎿  Usage limit reached. Try again in 2 hours.\n{BOX}"
SHELL = "ana@box:~/repo$ "


class Series:
    def __init__(self, **policy):
        self.seen, self.now, self.policy, self.released_at = ScreenHistory(), NOW, Policy(**policy), 0.0

    def __call__(self, text, after=5, **look):
        self.now += after
        found = update_probe(Capture("%1", text, **look), self.seen, self.now, self.policy, DEFAULT, self.released_at)
        self.seen, self.active = found.history, found.active
        return found.probe


@pytest.mark.parametrize(
    ("look", "status", "reason"),
    [
        ({"text": APPROVAL, "gone": "closed", "heartbeat": NOW}, "gone", None),
        ({"text": APPROVAL, "heartbeat": NOW}, "stall", "approval"),
        ({"text": APPROVAL, "heartbeat": "soon"}, "stall", "approval"),
        ({"text": SHELL, "heartbeat": NOW - 899}, "progress", None),
        ({"text": WORKING, "heartbeat": format_time(NOW + 59)}, "progress", None),
        ({"text": WORKING, "heartbeat": "2027-01-15 07:59:00"}, "progress", None),
        ({"text": WORKING}, "running", None),
        ({"text": IDLE}, "running", None),
        ({"text": "\n\n"}, "not_started", None),
        ({"text": WELCOME}, "not_started", None),
        ({"text": SHELL}, "not_started", None),
        ({"text": WORKING, "heartbeat": NOW - 901}, "unknown", "stale_heartbeat"),
        ({"text": WORKING, "heartbeat": NOW + 61}, "unknown", "future_heartbeat"),
        ({"text": WORKING, "heartbeat": "nan"}, "unknown", "malformed_heartbeat"),
        ({"text": WORKING, "heartbeat": {"at": 1}}, "unknown", "malformed_heartbeat"),
        ({"failure": "it timed out", "heartbeat": NOW}, "unknown", "it timed out"),
    ],
)
def test_one_look_gives_the_status_that_outranks(look, status, reason):
    probe = read_capture(Capture("%1", **look), NOW, DEFAULT)

    assert (probe.status, probe.stall_reason) == (status, reason)


def test_a_stall_needs_two_agreeing_looks_some_time_apart():
    look = Series()

    assert [look(text).status for text in (APPROVAL, WORKING, APPROVAL)] == ["running"] * 3
    assert look(APPROVAL, after=0.1).status == "running"
    assert look(APPROVAL, after=2).status == "stall"


def test_output_is_activity_and_ticking_is_not():
    look = Series()
    look(WORKING)

    look(WORKING.replace("✻", "✶").replace("3s", "8s"), scrolled="40")
    assert not look.active
    look(WORKING.replace("Looking", "Found it"))
    assert look.active


def test_one_line_that_scrolls_by_for_ever_is_activity():
    look = Series()
    look("copied a file\n" * 30, scrolled="10")

    look("copied a file\n" * 30, scrolled="11")

    assert look.active


def test_a_limit_keeps_its_first_reset_and_does_not_park_twice():
    look = Series()
    look(LIMIT)
    look("", failure="no answer")
    resets_at = NOW + 5 + 7200

    assert look(LIMIT, after=600).resets_at == resets_at
    look.now = look.released_at = resets_at
    assert look(LIMIT).screen == "idle"
    assert look(LIMIT, after=60).stall_reason == "limit_has_reset"


@pytest.mark.parametrize(
    ("before", "foreground", "status"),
    [
        (WORKING, "shell", "gone"),
        (WORKING, None, "gone"),
        (WORKING, "program", "running"),
        (SHELL, "shell", "not_started"),
    ],
)
def test_a_shell_is_a_loss_only_after_an_agent_and_on_a_second_look(before, foreground, status):
    look = Series()
    look(before)

    assert look(SHELL, foreground=foreground).status != "gone"
    assert look(SHELL, foreground=foreground).status == status


def test_a_cleared_screen_after_work_has_started():
    look = Series()
    look(WORKING)

    assert look(WELCOME).status == "running"


def test_a_silent_program_is_held_only_to_a_start_timeout_that_was_chosen():
    assert Series()("", foreground="program").screen is None
    assert Series(start_timeout=60)("", foreground="program").screen == "unknown"


@pytest.mark.parametrize(("hooks", "minutes", "stuck"), [(False, 600, False), (True, 59, False), (True, 61, True)])
def test_quiet_thinking_under_the_defaults(hooks, minutes, stuck):
    attempt = Attempt(1, "running", running_since=NOW, reported=hooks, clocks=Clocks(active_at=NOW))
    attempt.probe = Series()(WORKING)

    assert bool(judge(Dispatch("w", attempts=[attempt]), Policy(), NOW + 60 * minutes).verdict) is stuck


PROOF = "❯ /compact\n  ⎿  Compacted (ctrl+o to see full summary)\n"
WORK = "● Ran a command\n" * 10


@pytest.mark.parametrize(
    ("after", "fresh"),
    [
        (PROOF + WORK + PROOF, True),
        (PROOF, True),
        (PROOF + WORK, False),
        (PROOF + WORK + "❯ /compact\n", False),
        (PROOF + WORK + PROOF + WORK + "❯ /compact\n", False),
        (WORK, False),
    ],
    ids=["added", "old one cleared", "unchanged", "only echoed", "old one repainted", "scrolled away"],
)
def test_only_new_proof_of_a_compaction_counts(after, fresh):
    terminal = find_agent("claude").terminal

    assert find_proofs(after + BOX, terminal).are_newer_than(find_proofs(PROOF + WORK + BOX, terminal)) is fresh


def test_prompts_that_follow_each_other_are_a_stall_only_if_that_goes_on():
    look = Series()

    statuses = [look(f"Overwrite {number}.txt? [y/N]").status for number in range(8)]

    assert statuses == ["running"] * 6 + ["stall"] * 2


@pytest.mark.parametrize(
    ("text", "mid_line", "stalls"),
    [
        ("Project name: ", True, True),
        ("How many workers? ", True, True),
        ("Results:", False, False),
        ("Linking the binary: ", True, False),
        ("[=====>", True, False),
    ],
)
def test_a_line_at_which_the_cursor_rests_for_long_is_a_question(text, mid_line, stalls):
    look = Series()

    reasons = [look(f"setup\n{text}", mid_line=mid_line).stall_reason for _ in range(7)]

    assert reasons == [None] * 5 + ["question" if stalls else None] * 2


def test_a_line_that_could_be_a_question_is_none_while_the_screen_moves():
    look = Series()

    assert {look(f"step {number}\nStatus: ", mid_line=True).status for number in range(10)} == {"running"}
