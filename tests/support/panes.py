"""A tmux server of a test's own, and stand-in agents in its panes."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import until

AGENT = [sys.executable, "-IS", str(Path(__file__).with_name("terminal_agent.py"))]


class TmuxServer:
    def __init__(self):
        # A socket's path must be short, which pytest's folders are not.
        self.folder = Path(tempfile.mkdtemp(prefix="tmux"))
        self.socket = str(self.folder / f"tmux-{os.getuid()}" / "default")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TMUX")}
        self.env |= {"TMUX_TMPDIR": str(self.folder), "HOME": str(self.folder), "PS1": "$ "}
        self.agents, self._sessions = [], 0

    def __call__(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, *arguments]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=True).stdout.strip()

    def pane(self, *command, cwd=None):
        self._sessions += 1
        where = [
            "-s",
            f"work{self._sessions}",
            "-x",
            "100",
            "-y",
            "30",
            "-c",
            str(cwd or self.folder).replace("#", "##"),
        ]
        return self("new-session", "-d", "-P", "-F", "#{pane_id}", *where, "env", *command)

    def showing(self, text):
        """A pane whose program has printed that, and waits."""
        pane = self.pane("sh", "-c", 'printf %s "$0"; exec sleep 600', text)
        until(lambda: self.says(pane, "pane_current_command") == "sleep" and self.shows(pane, text.split()[-1:]))
        return pane

    def shell(self):
        pane = self.pane("bash", "--norc", "--noprofile")
        until(lambda: self("capture-pane", "-p", "-t", pane), "a prompt")
        return pane

    def agent(self, *, in_shell=False, cwd=None):
        agent = PaneAgent(self, self.folder / f"agent{len(self.agents)}")
        self.agents.append(agent)
        agent.pane = self.shell() if in_shell else self.pane(*agent.command, cwd=cwd)
        if in_shell:
            self("send-keys", "-t", agent.pane, shlex.join(agent.command), "Enter")
        until(lambda: self.shows(agent.pane, ["Thinking"]), "the agent to start")
        return agent

    def says(self, pane, variable):
        return self("display-message", "-p", "-t", pane, f"#{{{variable}}}")

    def shows(self, pane, words):
        return all(word in self("capture-pane", "-p", "-J", "-t", pane) for word in words)

    def kill(self):
        with suppress(subprocess.CalledProcessError, psutil.NoSuchProcess):
            server = psutil.Process(int(self("display-message", "-p", "#{pid}")))
            self("kill-server")
            until(lambda: server.status() == psutil.STATUS_ZOMBIE, "the server to end")

    def close(self):
        self.kill()
        for start in (start for agent in self.agents for start in agent.noted("starts")):
            with suppress(psutil.Error):
                if psutil.Process(start["stray"]).cmdline() == ["sleep", "600"]:
                    os.kill(start["stray"], signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)


class PaneAgent:
    def __init__(self, tmux, folder):
        self.tmux, self.folder, self.pane = tmux, folder, None
        self.command = [*AGENT, str(folder)]
        folder.mkdir()

    def switch(self, mode):
        (self.folder / "asked").write_text(mode)
        (self.folder / "asked").replace(self.folder / "mode")

    def noted(self, name):
        """Its `starts`, the `keys` that it got, or the `messages` that it was sent."""
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def started(self, times):
        return until(lambda: self.noted("starts")[times - 1 :], f"it to start {times} times")[0]
