"""The real CLIs in a real tmux: what their screens show, and that their recipes for a terminal hold."""

import os
import subprocess
import time
from datetime import UTC

import pytest

from roundsman.agents import find_agent
from roundsman.core.rules.screens import read_screen
from tests.agents.mock_model import SUMMARY, Say, Shell
from tests.support.waiting import until


class Pane:
    def __init__(self, socket, env):
        self.socket = socket
        self._tmux = ["tmux", "-u", "-S", str(socket), "-f", os.devnull]
        self._env = os.environ | env

    def tmux(self, *args):
        return subprocess.run([*self._tmux, *args], env=self._env, capture_output=True, text=True, check=True).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def wait(self, state, showing=""):
        def reached():
            screen = self.screen()
            reading = read_screen(screen, time.time(), UTC)
            return reading.state == state and showing in screen and reading

        return until(reached, f"a screen that is {state}", 150)

    def submit(self, text, model):
        """An Enter that closely follows a paste is taken for a part of it, so it is pressed until the model hears."""
        self.tmux("set-buffer", text)
        self.tmux("paste-buffer", "-p")
        until(lambda: text in self.screen(), "the text to show")
        pressed_at = time.monotonic() - 2

        def heard():
            nonlocal pressed_at
            if text in model.requests[-1]:
                return True
            if time.monotonic() > pressed_at + 3:
                pressed_at = time.monotonic()
                self.tmux("send-keys", "Enter")
            return False

        until(heard, "the model to get the text")


@pytest.fixture
def pane(agent, model, place, tmp_path_factory):
    """An agent that has finished one turn, and will ask for an approval in the next."""
    model.follow(Shell("cat notes.txt"), Say("I have read them."), Shell("echo hi > out.txt", escalate=True))
    pane = Pane(tmp_path_factory.mktemp("tmux") / "s", place.env)
    # Codex would open with a dialog that offers this model.
    options = {"claude": [], "codex": ["--no-daemon", "--model", "gpt-6-sol"], "gemini": ["--prompt-interactive"]}
    size = ["-x", "120", "-y", "40"]
    pane.tmux("new-session", "-d", *size, "-c", str(place.cwd), agent, *options[agent], "Read the notes.")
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
