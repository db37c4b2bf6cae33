"""The hook payloads that Claude Code defined and Codex adopted. Each CLI fires some of them."""

from collections.abc import Iterator

from roundsman.agents.reports import (
    Json,
    Report,
    between_turns,
    blocked,
    in_session,
    report,
    short,
    subagent,
    text,
    tool_ended,
    tool_started,
)


def read_common_hook(payload: Json, *, unstated_outcome: str) -> list[Report]:
    """`unstated_outcome` is that of a `PostToolUse`, which in Codex follows a failed command too."""
    who = subagent(payload.get("agent_type"), payload["agent_id"]) if text(payload.get("agent_id")) else {}
    reports = [*_of_a_tool(payload, unstated_outcome), *_of_a_turn(payload), *_of_the_session(payload)]
    return in_session(payload.get("session_id"), (each | who for each in reports))


def _of_a_tool(payload: Json, unstated_outcome: str) -> Iterator[Report]:
    call = text(payload.get("tool_name")), payload.get("tool_input"), short(payload.get("tool_use_id"))
    match payload.get("hook_event_name"):
        case "PreToolUse":
            yield tool_started(*call)
        case "PostToolUse":
            yield from tool_ended(*call, payload.get("tool_response"), unstated_outcome)
        case "PostToolUseFailure":
            outcome = "interrupted" if payload.get("is_interrupt") else "failed"
            yield from tool_ended(*call, payload.get("error"), outcome)
        case "PermissionRequest":
            yield blocked(f"asks for approval of {text(payload.get('tool_name'))}")


def _of_a_turn(payload: Json) -> Iterator[Report]:
    match payload.get("hook_event_name"):
        case "UserPromptSubmit":
            yield between_turns("working")
        case "Stop" | "Interrupt":
            yield between_turns("waiting")
        case "StopFailure":
            yield between_turns("error", payload.get("error"))
        case "Notification" if payload.get("notification_type") in ("permission_prompt", "elicitation_dialog"):
            yield blocked(payload["notification_type"])
        case "SubagentStart":
            yield report("subagent.started")
        case "SubagentStop" if payload.get("agent_id"):
            yield report("subagent.stopped", outcome="ok")


def _of_the_session(payload: Json) -> Iterator[Report]:
    match payload.get("hook_event_name"):
        case "SessionStart" if payload.get("source") != "compact":
            yield report("session.started")
        case "SessionEnd":
            yield report("session.stopped", outcome="ok")
        case "PreCompact":
            yield report("context.compacting")
        case "PostCompact":
            yield report("context.compacted")
