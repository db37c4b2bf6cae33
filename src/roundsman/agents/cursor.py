"""Cursor, through its hooks alone."""

from collections.abc import Iterator

from roundsman.agents.base import Agent, HookReply
from roundsman.agents.reports import (
    Json,
    Report,
    amount,
    between_turns,
    files_changed,
    in_session,
    report,
    short,
    sign_of_life,
    subagent,
    text,
    tool_ended,
    tool_started,
)

_OUTCOMES = {
    "error": "failed",
    "aborted": "interrupted",
    "timeout": "timeout",
    "permission_denied": "permission_denied",
}
_CONTEXT_FIGURES = {"context_usage_percent": float, "context_tokens": int, "context_window_size": int}
_PERMISSION_HOOKS = (
    "preToolUse",
    "subagentStart",
    "beforeShellExecution",
    "beforeMCPExecution",
    "beforeReadFile",
    "beforeTabFileRead",
)


class Cursor(Agent):
    name = "cursor"

    hook_folder = ".cursor"
    hook_file = "hooks.json"
    hook_file_header = {"version": 1}
    # The shell hooks are left out: they repeat a call that the tool hooks have reported.
    hook_names = (
        "sessionStart",
        "beforeSubmitPrompt",
        "preToolUse",
        "postToolUse",
        "postToolUseFailure",
        "afterFileEdit",
        "subagentStart",
        "subagentStop",
        "preCompact",
        "stop",
        "sessionEnd",
    )

    def hook_entry(self, command: str) -> Json:
        return {"command": command, "timeout": self.hook_timeout}

    def hook_reply(self, payload: Json) -> HookReply:
        name = _hook_name(payload)
        if not name or name in _PERMISSION_HOOKS:
            # With status 0 these must allow or deny, and anything else blocks. With 1, Cursor decides as if unasked.
            return HookReply(status=1)
        return HookReply('{"continue": true}' if name == "beforeSubmitPrompt" else "{}")

    def read_hook(self, payload: Json) -> list[Report]:
        name = _hook_name(payload)
        return in_session(payload.get("conversation_id"), [*_of_a_tool(name, payload), *_of_the_session(name, payload)])


def _hook_name(payload: Json) -> str:
    name = text(payload.get("hook_event_name"))
    return name[:1].lower() + name[1:]


def _of_a_tool(name: str, payload: Json) -> Iterator[Report]:
    call = text(payload.get("tool_name")), payload.get("tool_input"), short(payload.get("tool_use_id"))
    match name:
        case "preToolUse":
            yield tool_started(*call)
        case "postToolUse":
            yield from tool_ended(*call, payload.get("tool_output"), "ok")
        case "postToolUseFailure":
            outcome = _OUTCOMES.get(text(payload.get("failure_type")), "failed")
            error = payload.get("error_message")
            yield from tool_ended(*call, error, "interrupted" if payload.get("is_interrupt") else outcome)
        case "afterFileEdit":
            yield from files_changed([payload.get("file_path")])
        case "beforeShellExecution" | "afterShellExecution":
            yield sign_of_life()


def _of_the_session(name: str, payload: Json) -> Iterator[Report]:
    outcome = _OUTCOMES.get(text(payload.get("status") or payload.get("reason")), "ok")
    who = subagent(payload.get("subagent_type"), payload.get("subagent_id"))
    match name:
        case "sessionStart":
            yield report("session.started")
        case "sessionEnd":
            yield report("session.stopped", outcome=outcome)
        case "beforeSubmitPrompt":
            yield between_turns("working")
        case "stop":
            yield between_turns("error" if outcome == "failed" else "waiting")
        case "subagentStart":
            yield report("subagent.started", **who)
        case "subagentStop":
            took = amount(payload.get("duration_ms"))
            yield report("subagent.stopped", outcome=outcome, metrics=took and {"duration_ms": took}, **who)
        case "preCompact":
            # No hook follows a compaction, so its start has to stand for it.
            known = {key: kind(amount(payload[key])) for key, kind in _CONTEXT_FIGURES.items() if key in payload}
            yield report("context.compacted", metrics=known)


AGENT = Cursor()
