"""An interactive agent for a pane: `terminal_agent.py FOLDER`. It shows what FOLDER/mode says, and notes every key."""

import itertools
import json
import os
import select
import subprocess
import sys
import tty
from pathlib import Path

RULE = "─" * 60
APPROVAL = [RULE, " Bash command", "   rm -rf build", " Do you want to proceed?", " ❯ 1. Yes", "   2. No"]
PROOF = "  ⎿  Compacted (ctrl+o to see full summary)"
NOTICES = {"limit": "  ⎿  Usage limit reached. Try again in 4 seconds.", "full": "  ⎿  Context limit reached"}

folder = Path(sys.argv[1])


def note(name, value):
    with (folder / name).open("a") as file:
        print(json.dumps(value), file=file)


def switch(mode):
    (folder / "next").write_text(mode)
    (folder / "next").replace(folder / "mode")


def screen(mode, tick, transcript, typed):
    if mode == "approval":
        return transcript + APPROVAL
    above = {"thinking": f"{'✻✶✳'[tick % 3]} Thinking… ({tick}s · esc to interrupt)", **NOTICES}
    above["writing"] = f"● Wrote part {tick}\r\n{above['thinking']}"
    return [*transcript, above.get(mode, ""), RULE, f"❯ {typed[:50]}", RULE, "  ? for shortcuts"]


def answer(message, transcript):
    note("messages", message)
    transcript.append(f"❯ {message[:50]}")
    if message != "/compact":
        switch("thinking")
    elif not (folder / "cannot-compact").exists():
        transcript.append(PROOF)
        switch("idle")


def main():
    # A child in a session of its own, whose parent has gone: only its environment ties it to the pane.
    stray = subprocess.check_output(
        ["sh", "-c", "sleep 600 >/dev/null 2>&1 </dev/null & echo $!"], start_new_session=True
    )
    switch("writing" if (folder / "starts").exists() else "thinking")
    tty.setraw(0)
    note("starts", {"pid": os.getpid(), "stray": int(stray), "args": sys.argv[2:], "cwd": str(Path.cwd())})
    transcript, typed, shown = ["❯ /compact", PROOF, "❯ Fix the build.", "● Looking at it."], "", None
    for tick in itertools.count():
        if (mode := (folder / "mode").read_text()) == "exit":
            os.system("stty sane")
            return
        if (lines := screen(mode, tick, transcript, typed)) != shown:
            shown = lines
            os.write(1, ("\x1b[H" + "\r\n".join(lines).replace("\r", "\x1b[K\r") + "\x1b[J").encode())
        if select.select([0], [], [], 0.2)[0]:
            keys = os.read(0, 65536).decode()
            note("keys", keys)
            for key in keys:
                if key == "\x1b":
                    switch("idle")
                elif key == "\r":
                    answer(typed, transcript)
                typed = "" if key in "\x1b\r\x15" else typed + key


main()
