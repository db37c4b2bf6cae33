"""The real CLIs in a real tmux: what their screens show, and that their recipes for a terminal hold."""

import pytest

from roundsman.agents import find_agent
from tests.agents.mock_model import SUMMARY, Say, Shell
from tests.agents.pane import BEFORE_THE_PROMPT, Pane
from tests.support.waiting import until


@pytest.fixture
def pane(agent, model, place, tmp_path_factory):
    """An agent that has finished one turn, and will ask for an approval in the next."""
    model.follow(Shell("cat notes.txt"), Say("I have read them."), Shell("echo hi > out.txt", escalate=True))
    pane = Pane(tmp_path_factory.mktemp("tmux") / "s", place.env)
    size = ["-x", "120", "-y", "40"]
    pane.tmux("new-session", "-d", *size, "-c", str(place.cwd), agent, *BEFORE_THE_PROMPT[agent], "Read the notes.")
    try:
        pane.wait("idle", "I have read them.")
        yield pane
    finally:
        print(pane.screen())
        pane.tmux("kill-server")


def test_an_approval_gets_one_notice_and_no_keystroke_and_afterwards_it_can_be_compacted(
    agent, fleet, model, place, pane
):
    watched = f"pane-{agent}"
    pane.submit("Now make a file.", model)
    pane.wait("approval")

    done = fleet.site.command("watch", watched, "--tmux", "%0", "--socket", str(pane.socket), "--agent", agent)

    assert done.returncode == 0, done.stderr
    view = fleet.seen(watched, lambda view: view.verdicts)
    assert (view.state, view.probe.stall_reason) == ("awaiting_input", "approval")
    assert not fleet.client.compact_and_resume(watched)["done"]
    assert pane.wait("approval")
    assert (fleet.reasons(watched), model.summaries) == (["needs_input"], 0)

    model.follow(Say("Going on."))
    pane.tmux("send-keys", find_agent(agent).terminal.interrupt_key)
    pane.wait("idle")
    fleet.client.compact_and_resume(watched)

    fleet.seen(watched, lambda view: any(each.done for each in view.recoveries if each.action == "compact_and_resume"))
    until(lambda: SUMMARY in model.requests[-1], "it to go on from the summary")
    assert not (place.cwd / "out.txt").exists()
    fleet.client.unwatch(watched)
