"""`roundsman-hook AGENT [--config FILE]`: appends what an agent CLI's hook says to the inbox.

It runs before and after every tool call, so it imports only the standard library, and little of that. An exit status
of 2 would block the agent, and a hang would stall it: whatever happens, this exits within `DEADLINE`, with
the status that lets the agent go on as it would without us.
"""

import _socket
import _thread
import json
import os
import sys
import time
from _blake2 import blake2b
from contextlib import closing, suppress
from typing import Any, NoReturn

from roundsman.agents import find_agent
from roundsman.agents.base import UNDER_RUN_AGENT, HookReply
from roundsman.agents.reports import Report, table
from roundsman.core.text import decode_text
from roundsman.errors import BadInput, RoundsmanError
from roundsman.store.bare_cluster import BareCluster
from roundsman.store.bare_socket import BareConnection, Command, connect
from roundsman.store.keys import Keys, is_cluster

DEADLINE = 1.5
REDIS_TIMEOUT = 0.5
LARGEST_PAYLOAD = 32 * 1024 * 1024
LONGEST_INBOX = 100_000
ECHO_WINDOW = 3
"""Seconds in which the same payload is the same firing, for those that carry no id or time of their own."""
HEARD_FOR = 24 * 3600

_reply = HookReply()


def main() -> NoReturn:
    # A thread, since no signal handler runs while a name is being resolved.
    _thread.start_new_thread(_exit_at_deadline, ())
    try:
        _run(sys.argv[1:])
    except BaseException as error:
        # The CLIs show a successful hook's standard error only when asked to debug.
        with suppress(Exception):
            print(f"roundsman-hook: nothing was reported ({_cause(error)})", file=sys.stderr, flush=True)
    os._exit(_reply.status)


def _exit_at_deadline() -> None:
    time.sleep(DEADLINE)
    os._exit(_reply.status)


def _cause(error: BaseException) -> str:
    """Only messages that cannot hold a password or a piece of the payload."""
    if isinstance(error, OSError | RoundsmanError):
        return str(error)
    return f"{type(error).__name__}; it takes a hook's JSON on standard input, and redis_url from the settings"


def _run(args: list[str]) -> None:
    global _reply
    if sys.stdin.isatty():
        raise BadInput("an agent CLI calls this, not a person; set it up with `roundsman hooks install AGENT`")
    raw = sys.stdin.buffer.read(LARGEST_PAYLOAD)
    while sys.stdin.buffer.read(LARGEST_PAYLOAD):
        raw = b""  # Too large to use, but the agent must not find its pipe broken.
    agent = find_agent(args[0] if args else "")
    _reply = agent.hook_reply({})
    payload = table(json.loads(decode_text(raw, "replace"), strict=False))
    _reply = agent.hook_reply(payload)
    print(_reply.text, end="", flush=True)
    if not os.environ.get(UNDER_RUN_AGENT) and (reports := agent.read_hook(payload)):
        settings = _settings(args[2] if args[1:2] == ["--config"] else None)
        keys = Keys(settings["namespace"], clustered=is_cluster(settings["redis_url"]))
        with closing(_connect(settings, keys)) as redis:
            _append(redis, keys, payload, reports)


def _connect(settings: dict[str, Any], keys: Keys) -> BareConnection | BareCluster:
    if is_cluster(url := settings["redis_url"]):
        return BareCluster(url, REDIS_TIMEOUT, keys.absent)
    return connect(url, REDIS_TIMEOUT, settings.get("celery", {}).get("broker_transport_options"))


def _settings(named: str | None) -> dict[str, Any]:
    """The few settings that a hook needs, from where `load_settings` takes them."""
    settings: dict[str, Any] = {"redis_url": "redis://localhost:6379/0", "namespace": "roundsman"}
    named = named or os.environ.get("ROUNDSMAN_CONFIG")
    if named or os.access("roundsman.toml", os.F_OK):
        from roundsman.core.toml_text import parse_toml

        with open(named or "roundsman.toml", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            settings |= parse_toml(decode_text(file.read(LARGEST_PAYLOAD), "replace"))
    for name in ("redis_url", "namespace"):
        settings[name] = os.environ.get(f"ROUNDSMAN_{name.upper()}") or settings[name]
    return settings


def _append(redis: BareConnection | BareCluster, keys: Keys, payload: dict[str, Any], reports: list[Report]) -> None:
    firing = blake2b(json.dumps(_identity(payload, reports), sort_keys=True).encode(), digest_size=12).hexdigest()
    host = os.environ.get("ROUNDSMAN_HOST") or _socket.gethostname()
    # Each tmux server numbers its panes from %0, so its process id is a part of the name where that is known.
    pane_name = [os.environ.get("TMUX_PANE", ""), *os.environ.get("TMUX", "").split(",")[-2:-1]]
    questions: list[Command] = [("TIME",), ("GET", keys.private("pane", host, *pane_name))]
    if not payload.get("tool_use_id") and not payload.get("timestamp"):
        echo = keys.private("hook-echo", firing)
        questions += [("SET", echo, os.urandom(4).hex(), "NX", "EX", ECHO_WINDOW), ("GET", echo)]
    (seconds, microseconds), pane, *occasion = redis.send(*questions)

    watch = _watch_in(pane)
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(seconds))) + f".{int(microseconds):06}Z"
    commands: list[Command] = []
    for index, report in enumerate(reports):
        event_id = f"hook-{firing}{occasion[-1] if occasion else ''}-{index}"
        event = json.dumps({"v": 1, "event_id": event_id, "ts": moment, **report, **watch})
        commands.append(("XADD", keys.inbox, "MAXLEN", "~", LONGEST_INBOX, "*", "data", event))
    if watch:
        heard = f"{seconds}.{int(microseconds):06}"
        commands.append(("SET", keys.private("pane-heard", watch["dispatch_id"]), heard, "EX", HEARD_FOR))
    redis.send(*commands)


def _identity(payload: dict[str, Any], reports: list[Report]) -> list[object]:
    """What two firings of one hook share, and the firings of two hooks do not."""
    what = [reports[0]["session_id"], reports[0]["kind"]]
    if call_id := payload.get("tool_use_id"):
        return [*what, call_id, payload.get("prompt_id"), payload.get("turn_id"), payload.get("generation_id")]
    return [*what, {name: value for name, value in payload.items() if name != "hook_event_name"}]


def _watch_in(pane: str | None) -> dict[str, Any]:
    """The dispatch and attempt that this tmux pane is watched as, if it is."""
    with suppress(ValueError, TypeError, KeyError):
        watch = json.loads(pane or "")
        return {"dispatch_id": watch["dispatch_id"], "attempt": watch["attempt"]}
    return {}


if __name__ == "__main__":
    main()
