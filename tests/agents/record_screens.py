"""Brings each CLI into each state that the mock model can, and records its screen at several widths.

    ops/test agents -o python_files=record_screens.py

A screen's label is the state that its scene brings about. Look over what has changed before you commit it.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.agents.homes import make_home, make_workspace
from tests.agents.mock_model import Refuse, Say, Shell, Stall, Use
from tests.agents.pane import BEFORE_THE_PROMPT, Pane
from tests.support.screens import RECORDINGS
from tests.support.waiting import until

WIDTHS = (80, 50, 140)
REDRAW = 1.5
"""Seconds. No CLI says when it has drawn itself anew."""
ALL = tuple(BEFORE_THE_PROMPT)
READ = Shell("cat notes.txt")
LIST = Say("There are two ways:\n\n1. Keep the old API\n2. Drop it\n\nWhich do you prefer?")
QUOTE = Say("The log ends with:\n\nYou've hit your usage limit. Try again at 3pm.\n\nDo you want to proceed? [y/N]")
CODE = Say("To sign in, open https://example.com/device and enter the code WXYZ-1234.")
QUESTION = {
    "question": "Which database should it use?",
    "header": "Database",
    "options": [{"label": "PostgreSQL", "description": "A server"}, {"label": "SQLite", "description": "A file"}],
}
PATCH = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: out.txt\n+hi\n*** End Patch\nEOF"
SUBAGENT = {"description": "look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": False}


class Scene(NamedTuple):
    name: str
    state: str
    agents: tuple
    replies: tuple = ()
    """With none, the CLI is given no prompt."""
    keys: tuple = ()
    args: tuple | None = None
    """In place of the usual ones."""
    settles: float = 4


SCENES = [
    Scene("a welcome", "idle", ALL),
    Scene("a list and a question in a reply", "idle", ALL, (READ, LIST)),
    Scene("a limit and a prompt in a reply", "idle", ALL, (QUOTE,)),
    Scene("a device code in a reply", "idle", ALL, (CODE,)),
    Scene("a draft", "idle", ALL, (LIST,), ("make it ask [y/N]",)),
    Scene("completions", "idle", ALL, (LIST,), ("/",)),
    Scene("the shortcuts", "idle", ALL[:3], (LIST,), ("?",)),
    Scene("an interrupted command", "idle", ("claude", "codex", "gemini"), (Shell("sleep 100"),), ("Escape",)),
    Scene(
        "a command in the background",
        "idle",
        ("claude",),
        (Use("Bash", {"command": "sleep 100", "run_in_background": True}), Say("Started.")),
    ),
    Scene("thinking", "working", ALL, (READ, Stall())),
    Scene("a queued message", "working", ALL, (READ, Stall()), ("And add a test.", "Enter")),
    Scene("a command", "working", ALL, (Shell("sleep 100"),)),
    Scene("a subagent", "working", ("claude",), (Use("Agent", SUBAGENT), Shell("sleep 100"))),
    Scene("retries", "working", ("claude", "gemini", "opencode"), (Refuse("capacity"),), settles=1),
    Scene("a command to allow", "approval", ("claude", "codex", "opencode"), (Shell("touch out.txt", escalate=True),)),
    Scene("a command to allow", "approval", ("gemini",), (Shell("echo hi > out.txt"),)),
    Scene("an edit", "approval", ("claude",), (Use("Write", {"file_path": "out.txt", "content": "hi\n"}),)),
    Scene("an edit", "approval", ("codex",), (Shell(PATCH),)),
    Scene("an edit", "approval", ("gemini",), (Use("write_file", {"file_path": "out.txt", "content": "hi\n"}),)),
    Scene("an edit", "approval", ("opencode",), (Use("write", {"filePath": "out.txt", "content": "hi\n"}),)),
    Scene("a plan", "approval", ("claude",), (Use("ExitPlanMode", {}),), args=("--permission-mode", "plan")),
    Scene("a folder to trust", "approval", ALL[:3]),
    Scene("a choice", "question", ("claude",), (Use("AskUserQuestion", {"questions": [QUESTION]}),)),
    Scene("a choice", "question", ("gemini",), (Use("ask_user", {"questions": [QUESTION | {"type": "choice"}]}),)),
    Scene("a choice", "question", ("opencode",), (Use("question", {"questions": [QUESTION]}),)),
    Scene("the list of models", "question", ALL, (LIST,), ("/model", "Enter")),
    Scene("a newer model", "model_switch", ("codex",), args=("--no-daemon",)),
    Scene("a usage limit", "usage_limit", ALL, (READ, Refuse("limit", 73801))),
    Scene("free usage", "usage_limit", ("opencode",), (Refuse("free", 73801),)),
    Scene("free usage, with its window closed", "usage_limit", ("opencode",), (Refuse("free", 73801),), ("Escape",)),
    Scene("a key that is refused", "login", ("claude", "gemini", "opencode"), (Refuse("login"),)),
    Scene("no key", "login", ("codex", "gemini")),
    Scene("no key, and a browser to open", "login", ("codex",), keys=("Enter",)),
    Scene("a device code", "login", ("codex",), args=("login", "--device-auth", "--experimental_issuer", "{url}")),
    Scene("a refused request", "error", ALL, (Refuse("invalid"),)),
    Scene("an overflow", "context_full", ALL[:3], (Refuse("overflow"),)),
    Scene("a shell, after it has ended", "shell", ALL, (LIST,), ("/exit", "Enter")),
]
CASES = {f"{agent}: {scene.name}": (agent, scene) for scene in SCENES for agent in scene.agents}


def start(agent, scene, model, folder):
    workspace = make_workspace(folder / "app")
    env = make_home(folder / "home", workspace, model.url) | {"PS1": "dev@box:~/app$ ", "COLORTERM": "truecolor"}
    args = scene.args or (BEFORE_THE_PROMPT[agent] if scene.replies or agent == "codex" else ())
    args = [word.format(url=model.url) for word in (*args, *(["Read the notes."] if scene.replies else []))]
    if scene.name.startswith("no key"):
        env = {name: value for name, value in env.items() if not name.endswith("_KEY")}
        args += ["-c", "model_providers.mock.requires_openai_auth=true"] if agent == "codex" else []
    if scene.name == "a folder to trust":
        workspace = make_workspace(folder / "other")
    pane = Pane(folder / "s", env)
    then_a_shell = ["sh", "-c", '"$@"; exec sh', "sh"]
    pane.tmux("new-session", "-d", "-x", str(WIDTHS[0]), "-y", "32", "-c", str(workspace), *then_a_shell, agent, *args)
    return pane


@pytest.mark.parametrize("case", CASES)
def test_record(case, model):
    agent, scene = CASES[case]
    model.follow(*scene.replies or [Stall()])
    model.summary = Refuse("overflow")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        pane = start(agent, scene, model, Path(folder))
        try:
            until(lambda: len(model.requests) >= len(scene.replies) and pane.screen().split()[9:], "the scene", 150)
            time.sleep(scene.settles)
            for key in scene.keys:
                pane.tmux("send-keys", key)
                time.sleep(REDRAW)
            screens = []
            for width in WIDTHS:
                pane.tmux("resize-window", "-x", str(width))
                time.sleep(REDRAW)
                screens.append({"agent": agent, "scene": scene.name, "width": width, "text": pane.screen().rstrip()})
        finally:
            pane.tmux("kill-server")

    file = RECORDINGS / f"{agent}.jsonl"
    kept = [each for each in map(json.loads, file.read_text().splitlines()) if each["scene"] != scene.name]
    rows = sorted([*kept, *(each | {"label": scene.state} for each in screens)], key=lambda each: each["scene"])
    file.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows))
