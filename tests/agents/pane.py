"""A pane on a tmux server of its own, for a real CLI to run in."""

import os
import subprocess
import time
from datetime import UTC

from roundsman.core.rules.screens import read_screen
from tests.support.waiting import until

# Codex would open with a dialog that offers this model.
BEFORE_THE_PROMPT = {
    "claude": [],
    "codex": ["--no-daemon", "--model", "gpt-6-sol"],
    "gemini": ["--prompt-interactive"],
    "opencode": ["--prompt"],
}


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
