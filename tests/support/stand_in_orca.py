"""Stands in for Orca 1.4's CLI, for one task: `stand_in_orca.py STATE ARGUMENTS`. STATE is a JSON file."""

import fcntl
import json
import sys
from contextlib import contextmanager
from pathlib import Path

RULE = "─" * 40
BOX = [RULE, "❯ ", RULE, "  ? for shortcuts"]
WORKING = ["❯ Fix the build.", "● Looking at it.", "✻ Thinking… (3s · esc to interrupt)", *BOX]


class Refused(Exception):
    pass


@contextmanager
def opened(path):
    with Path(path).open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = json.load(file)
        yield state
        file.seek(0)
        file.truncate()
        json.dump(state, file)


def assign(state):
    number = len(state["terminals"]) + 1
    state["terminals"][f"term_{number}"] = {"status": "running", "tail": WORKING, "latestCursor": "7"}
    state["dispatch"] = {"id": f"ctx_{number}", "task_id": "task_1", "status": "dispatched", "failure_count": 0}
    state["dispatch"] |= {"assignee_handle": f"term_{number}", "last_heartbeat_at": None, "last_failure": None}


def terminal_of(state, options):
    if options["--terminal"] not in state["terminals"]:
        raise Refused("terminal_handle_stale")
    return state["terminals"][options["--terminal"]]


def read(state, options):
    """`screen` in the state says how this Orca takes `--screen`; a terminal's `output` is what it gives without."""
    terminal, support = terminal_of(state, options), state.get("screen", "screen")
    if "--screen" not in options:
        return {"terminal": terminal | {"tail": terminal.get("output", terminal["tail"])}}
    if not support.startswith("screen"):
        raise Refused(support)
    return {"terminal": terminal | {"source": support, "tail": terminal["tail"] if support == "screen" else []}}


def send(state, options):
    terminal, text = terminal_of(state, options), options.get("--text")
    said = [line for line in terminal["tail"][: -len(BOX)] if "Thinking" not in line]
    if text == "/compact":
        said += ["❯ /compact", "  ⎿  Compacted (ctrl+o to see full summary)"]
    elif text:
        said += [f"❯ {text[:30]}", WORKING[2]]
    terminal["tail"] = said + BOX
    return {"send": {"handle": options["--terminal"], "accepted": True, "bytesWritten": len(text or "")}}


def stop(state, options):
    dispatch = state["dispatch"]
    if dispatch["status"] != "dispatched":
        return {"state": "stopped", "alreadySettled": True, "processAction": "none"}
    dispatch |= {"status": "failed", "last_failure": "stopped"}
    if state.get("stop_is_unsure"):
        return {"state": "stop_unknown", "alreadySettled": False, "processAction": "unknown"}
    state["terminals"][dispatch["assignee_handle"]]["status"] = "exited"
    return {"state": "stopped", "alreadySettled": False, "processAction": "closed_agent_terminal"}


def close(state, options):
    if state.get("stop_is_unsure"):
        return {"close": {"ptyKilled": False, "ptyStopVerdict": "live"}}
    terminal_of(state, options)["status"] = "exited"
    return {"close": {"ptyKilled": True}}


def start(state, options):
    if options.get("--from") != "term_boss":
        raise Refused("consumer_fenced")
    if (state["dispatch"]["id"], state["dispatch"]["status"]) != (options["--retry-of"], "failed"):
        raise Refused("task_not_startable")
    assign(state)
    state["terminals"][state["dispatch"]["assignee_handle"]]["tail"] = ["● Done.", *BOX]
    return {"dispatchId": state["dispatch"]["id"], "state": "ready"}


COMMANDS = {
    "dispatch-show": lambda state, options: {"dispatch": state["dispatch"] if options["--task"] == "task_1" else None},
    "worker-show": lambda state, _: {"worker": {"state": state.get("worker", "ready")}},
    "list": lambda state, _: {"terminals": [{"handle": each, "worktreeId": "r::/w"} for each in state["terminals"]]},
    "read": read,
    "send": send,
    "close": close,
    "worker-stop": stop,
    "worker-start": start,
}


def main(path, group, command, *words):
    options = {word: following for word, following in zip(words, [*words[1:], ""], strict=True) if word[:2] == "--"}
    with opened(path) as state:
        if command not in ("dispatch-show", "read", "worker-show", "list"):
            state["calls"].append([command, *words[:-1]])
        try:
            if state.get("refusal"):
                raise Refused(state["refusal"])
            answer = {"ok": True, "result": COMMANDS[command](state, options)}
        except Refused as refused:
            answer = {"ok": False, "error": {"code": str(refused), "message": "refused"}}
    print(state.get("noise") or json.dumps({"id": "1", **answer, "_meta": {"runtimeId": "r"}}, indent=2))
    return not answer["ok"] or answer["result"].get("state") == "stop_unknown"


class StandInOrca:
    """Writes an executable named `orca` into a folder."""

    def __init__(self, folder):
        self.path, self.executable = folder / "orca.json", folder / "orca"
        state = {"terminals": {}, "calls": []}
        assign(state)
        self.path.write_text(json.dumps(state))
        self.executable.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{self.path}" "$@"\n')
        self.executable.chmod(0o755)

    def change(self, dispatch=(), terminal=(), **rest):
        with opened(self.path) as state:
            state |= rest
            state["terminals"][state["dispatch"]["assignee_handle"]].update(terminal)
            state["dispatch"].update(dispatch)

    def retry_by_hand(self):
        with opened(self.path) as state:
            stop(state, {})
            assign(state)

    @property
    def calls(self):
        """Those that change something."""
        with opened(self.path) as state:
            return state["calls"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
