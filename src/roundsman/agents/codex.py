"""Codex: `codex exec --json` for turns, and a short-lived `codex app-server` to compact."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from roundsman.agents.base import Compaction, Ending, HeadlessAgent, Terminal, Turn
from roundsman.agents.common_hooks import read_common_hook
from roundsman.agents.reports import (
    Json,
    Plan,
    Report,
    amount,
    command_label,
    files_changed,
    report,
    sign_of_life,
    subagent,
    table,
    tables,
    text,
)

_OUTCOMES = {"failed": "failed", "declined": "permission_denied"}
_AT_WORK = ("pending_init", "running")
_SETTING_OPTIONS = ("-c", "--config", "--enable", "--disable")


class CodexTurn(Turn):
    def __init__(self, command: Sequence[str], said: str) -> None:
        super().__init__(command, said)
        self.usage_is_cumulative = True
        self._plan = Plan()
        self._subagents: set[str] = set()
        """Those that are not known to have ended."""

    def read(self, record: Json) -> Iterator[Report]:
        match record.get("type"):
            case "thread.started":
                self.session_id = text(record.get("thread_id")) or self.session_id
            case "item.completed" if table(record.get("item")).get("type") == "error":
                yield from self._trouble(table(record["item"]))
            case "item.started" | "item.updated" | "item.completed":
                self.model_answered()
                yield from self._item(table(record.get("item")), record["type"] == "item.completed")
                if record["type"] == "item.completed":
                    # A slow command is handed back to the model, and a server may then run for the rest of the turn.
                    yield from self.renew_open_tools()
            case "error":
                yield from self._trouble(record)
            case "turn.failed":
                self.over = True
                self.ending = Ending("failed", text(table(record.get("error")).get("message")))
            case "turn.completed":
                self.over = True
                names = ("input_tokens", "cached_input_tokens", "output_tokens")
                self.usage = {name: int(amount(table(record.get("usage")).get(name))) for name in names}

    def close(self) -> Iterator[Report]:
        yield from super().close()
        for thread in sorted(self._subagents):
            yield report("subagent.stopped", outcome="interrupted") | subagent(None, thread)
        self._subagents.clear()

    def _trouble(self, error: Json) -> Iterator[Report]:
        """Codex goes on retrying, and `turn.failed` says when it has given up. With no network it never does."""
        counted = re.search(r"\b(\d{1,4})/\d", text(error.get("message")))
        yield from self.retry(int(counted[1]) if counted else 0)

    def _with_subagents(self, item: Json, completed: bool) -> Iterator[Report]:
        """A subagent's own calls are not in the stream, and its state shows only when its parent asks."""
        call_id = text(item.get("id"))
        yield from self.end_wait(call_id) if completed else [self.begin_wait(call_id, "for subagents")]
        for thread, state in table(item.get("agents_states")).items():
            status = "shutdown" if item.get("tool") == "close_agent" else table(state).get("status")
            if status in _AT_WORK and thread not in self._subagents:
                self._subagents.add(thread)
                self.background[thread] = "subagent"
                yield report("subagent.started") | subagent(None, thread)
            elif status not in _AT_WORK and thread in self._subagents:
                self._subagents.remove(thread)
                self.background.pop(thread, None)
                outcome = "failed" if status == "errored" else "ok" if status == "completed" else "interrupted"
                yield report("subagent.stopped", outcome=outcome) | subagent(None, thread)

    def _item(self, item: Json, completed: bool) -> Iterator[Report]:
        call_id = text(item.get("id"))
        if call := _call_in(item):
            name, given, result = call
            yield from self.begin_tool(call_id, name, given)
            if item.get("type") == "command_execution":
                self.background[call_id] = command_label(item.get("command"))
            if completed:
                self.background.pop(call_id, None)
                outcome = _OUTCOMES.get(text(item.get("status")), "ok")
                yield from self.end_tool(call_id, result, outcome)
                if outcome == "ok":
                    yield from files_changed(change.get("path") for change in tables(item.get("changes")))
        elif item.get("type") == "agent_message" and completed:
            yield self.say(text(item.get("text")))
        elif item.get("type") == "collab_tool_call":
            yield from self._with_subagents(item, completed)
        elif item.get("type") == "todo_list":
            steps = tables(item.get("items"))
            yield from self._plan.update((step.get("text"), step.get("completed") is True) for step in steps)
        else:
            yield sign_of_life()


def _call_in(item: Json) -> tuple[str, object, object] | None:
    """The tool, input and result of an item that is a call."""
    match item.get("type"):
        case "command_execution":
            return "Bash", {"command": item.get("command")}, item.get("aggregated_output")
        case "file_change":
            # The stream names the files and leaves out the patch. Without the id, all edits of a file would look alike.
            return "apply_patch", {"changes": item.get("changes"), "patch": _unique(item)}, _unique(item)
        case "mcp_tool_call":
            name = f"{text(item.get('server'))}.{text(item.get('tool'))}"
            return name, item.get("arguments"), item.get("result") or item.get("error")
        case "web_search":
            return "WebSearch", {"query": item.get("query")}, item.get("action")
    return None


def _unique(item: Json) -> str:
    """The item's number as a word, since fingerprints look past numbers that change."""
    return text(item.get("id")).translate(str.maketrans("0123456789", "ghijklmnop"))


class CodexCompaction(Compaction):
    """`codex exec` sends `/compact` to the model as text. The app server has a method for it."""

    holds_input = True

    def __init__(self, session_id: str, args: Sequence[str]) -> None:
        super().__init__(["codex", "app-server", *_settings_among(args)], "")
        self._thread = {"threadId": session_id}
        self._compacted = False
        self._send(id=1, method="initialize", params={"clientInfo": {"name": "roundsman", "version": "1"}})

    def read(self, record: Json) -> Iterator[Report]:
        match record:
            case {"id": _, "error": _} | {"method": "turn/completed"}:
                self.over = True
            case {"id": 1, "result": _}:
                self._send(method="initialized")
                self._send(id=2, method="thread/resume", params=self._thread | {"excludeTurns": True})
            case {"id": 2, "result": _}:
                self._send(id=3, method="thread/compact/start", params=self._thread)
            case {"method": "item/completed", "params": {"item": {"type": "contextCompaction"}}}:
                self._compacted = True
        return iter(())

    def proven(self) -> bool:
        return self._compacted

    def _send(self, **message: object) -> None:
        self.unsent += json.dumps(message) + "\n"


def _settings_among(args: Sequence[str]) -> Iterator[str]:
    """Those of `codex exec`'s arguments that the app server takes too. They may name the model's provider."""
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        if arg in _SETTING_OPTIONS:
            yield from (arg, following)
        elif arg.partition("=")[0] in _SETTING_OPTIONS:
            yield arg


class Codex(HeadlessAgent):
    name = "codex"
    package = "@openai/codex"
    login = "run `codex login` there, or set the provider's API key"
    reserved_args = ("--json", "--last", "--cloud")
    terminal = Terminal(compact_command="/compact", compacted_text="Context compacted")

    hook_folder = ".codex"
    hook_file = "hooks.json"
    hook_timeout = 3
    hook_names = (
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PermissionRequest",
        "PostToolUse",
        "SubagentStart",
        "SubagentStop",
        "PreCompact",
        "PostCompact",
        "Stop",
        "Interrupt",
        "SessionEnd",
    )
    hook_advice = "Codex skips hooks, silently, until you trust them: start `codex`, open /hooks and trust these."

    def read_hook(self, payload: Json) -> list[Report]:
        return read_common_hook(payload, unstated_outcome="unknown")

    def user_folder(self, env: Mapping[str, str]) -> str:
        return env.get("CODEX_HOME") or super().user_folder(env)

    def turn(self, prompt: str, args: Sequence[str], session_id: str | None) -> Turn:
        # `resume` takes few options of its own, and `--json` ends a list of values that `args` may have left open.
        return CodexTurn(
            ["codex", "exec", *args, "--json", *(["resume", session_id] if session_id else []), "-"], prompt
        )

    def compaction(self, session_id: str, args: Sequence[str], env: Mapping[str, str], scratch: str) -> Compaction:
        return CodexCompaction(session_id, args)


AGENT = Codex()
