"""Stands in for an agent CLI. Its n-th start runs the n-th script of a `StandIn`, with these functions in scope."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder = Path(os.environ["STAND_IN"])
args = sys.argv[1:]
session = args[args.index("--resume") + 1] if "--resume" in args else f"session-{os.getpid()}"
call_ids = itertools.count()


def emit(**record):
    # A script may answer from its handler of SIGINT, which must not run in the middle of another line.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print(json.dumps(record), flush=True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def begin():
    emit(type="system", subtype="init", session_id=session)


def say(text):
    emit(type="assistant", message={"content": [{"type": "text", "text": text}]})


def call(given, output, name="Bash", failed=False):
    call_id = f"t{next(call_ids)}"
    emit(type="assistant", message={"content": [{"type": "tool_use", "id": call_id, "name": name, "input": given}]})
    ended = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": failed}
    emit(type="user", message={"content": [ended]})


def tick_off(step):
    call({"todos": [{"content": step, "status": "completed"}]}, "ok", "TodoWrite")


def loop():
    while True:
        call({"command": "cat missing.txt"}, "cat: missing.txt: No such file or directory", failed=True)
        time.sleep(0.05)


def compact():
    emit(type="system", subtype="compact_boundary")
    answer("")


def answer(text, cost=0.25):
    emit(type="result", subtype="success", result=text, total_cost_usd=cost, usage={"output_tokens": 10})


def fail(text):
    emit(type="result", subtype="success", is_error=True, result=text)


def replay(name):
    print((Path(__file__).parents[1] / "recordings/agents" / f"{name}.jsonl").read_text(), flush=True)


def keep_writing(name):
    """Leave a process in a session of its own that appends to a file of the workspace until it is ended."""
    writer = subprocess.Popen(["sh", "-c", f"while :; do echo x >> {name}; sleep 0.02; done"], start_new_session=True)
    (folder / "writer.pid").write_text(str(writer.pid))


def hang():
    time.sleep(600)


if __name__ == "__main__":
    start = {"args": args, "prompt": sys.stdin.read(), "pid": os.getpid(), "session": session, "env": dict(os.environ)}
    with (folder / "starts.jsonl").open("a+") as log:
        log.seek(0)
        number = len(log.readlines())
        print(json.dumps(start), file=log)
    scripts = json.loads((folder / "scripts.json").read_text())
    exec(scripts[min(number, len(scripts) - 1)])
