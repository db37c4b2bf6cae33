"""The Claude Agent SDK, which drives the Claude Code program.

Its public `Transport` shows all that the program says, and its hooks can tell the agent of a loop. Neither can be set
for every client, so the object that every client makes of them is patched. The program compacts a full context itself.
"""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from claude_agent_sdk._internal.query import Query

from roundsman.core.events.records import Kind, Metrics
from roundsman.frameworks import steering
from roundsman.frameworks.adapters import CLAUDE_SDK, Adapter
from roundsman.frameworks.model_requests import in_thread
from roundsman.frameworks.runs import AgentRun, Agents, current_scope, in_scope, reporting_agents
from roundsman.frameworks.streams import Reading, aprefixed
from roundsman.node.task.model_calls import ModelCall
from roundsman.node.task.spans import Host, label
from roundsman.node.task.usage import read_usage

_SUBAGENT_TOOLS = ("Agent", "Task")
_AFTER_TOOL = ("PostToolUse", "PostToolUseFailure")


def attach(adapter: Adapter) -> None:
    adapter.wrap(Query, "__init__", _make_query)


def _make_query(original: Any, _: Any, /, *args: Any, **options: Any) -> Any:
    with CLAUDE_SDK.guard():
        if agents := reporting_agents():
            client, hooks = _Client(agents), dict(options.get("hooks") or {})
            for name in _AFTER_TOOL:
                hooks[name] = [*hooks.get(name, ()), {"matcher": None, "hooks": [client.after_tool]}]
            transport, options["hooks"] = options["transport"], hooks
            transport.write = partial(_write, client, type(transport).write.__get__(transport))
            transport.read_messages = partial(_read_messages, client, type(transport).read_messages.__get__(transport))
    return original(*args, **options)


async def _write(client: "_Client", write: Any, data: str) -> None:
    with CLAUDE_SDK.guard():
        if '"user"' in data and json.loads(data).get("type") == "user":
            client.begin_turn()
    await write(data)


async def _read_messages(client: "_Client", read_messages: Any) -> AsyncIterator[Any]:
    try:
        async with aclosing(aprefixed([], read_messages())) as frames:
            async for frame in frames:
                with CLAUDE_SDK.guard():
                    client.take(frame)
                if not CLAUDE_SDK.is_on:
                    client.end_turn()
                if client.is_limited(frame):
                    await in_thread(client.park)
                # While the task reads nothing the SDK stops reading too, and no silence is then the program's.
                client.reading.leave_to_task()
                yield frame
                client.reading.take_back()
    finally:
        client.reading.close()
        client.end_turn()


class _Client:
    """One process of the program. Each of its turns is a run."""

    def __init__(self, agents: Agents) -> None:
        self._agents, self._outer = agents, current_scope()
        self._runs: dict[str | None, AgentRun] = {}
        """The main agent's under None, and each subagent's under the id of the call that started it."""
        self._tools: dict[str, tuple[AgentRun, str, str, object]] = {}
        self._model_call: ModelCall | None = None
        self._model = "claude"
        self._resets_at: float | None = None
        self._cost = 0.0
        after = min(1.0, agents.reporter.policy.model_timeout / 10)
        self.reading = Reading(in_scope, self._outer, after, self._pause, self._resume)

    def begin_turn(self) -> None:
        if None not in self._runs and CLAUDE_SDK.is_on:
            self._runs[None] = AgentRun(self._agents, "claude", self._outer.run if self._outer else None)
            self._runs[None].begin()
            self._await_model()

    def end_turn(self) -> None:
        self._end_model_call()
        runs, self._runs, self._tools = self._runs, {}, {}
        for run in reversed(runs.values()):
            run.end()

    def take(self, frame: dict[str, Any]) -> None:
        kind, main = frame.get("type"), self._runs.get(None)
        if kind == "rate_limit_event":
            limit = frame.get("rate_limit_info") or {}
            self._resets_at = limit.get("resetsAt") if limit.get("status") == "rejected" else None
        elif kind == "result":
            self._take_result(frame)
        elif main and kind in ("assistant", "user"):
            self._take_message(frame, self._runs.get(frame.get("parent_tool_use_id"), main))
        elif main and kind == "system":
            self._take_notice(frame, main)
        elif self._model_call and kind == "stream_event":
            self._model_call.activity()

    def is_limited(self, frame: dict[str, Any]) -> bool:
        return bool(self._resets_at and frame.get("type") == "result" and frame.get("is_error"))

    def park(self) -> None:
        self._agents.park(self._resets_at or 0.0)

    async def after_tool(self, said: dict[str, Any], call_id: str | None, _context: object) -> dict[str, Any]:
        """The program waits for this hook, so a note that it returns comes before the next model call."""
        note = None
        with CLAUDE_SDK.guard():
            failed = said["hook_event_name"] == "PostToolUseFailure"
            if run := self._end_tool(call_id or "", said.get("error" if failed else "tool_response"), failed=failed):
                if steering.is_verdict_due(run):
                    await in_thread(lambda: steering.await_verdict(run))
                note, asked = steering.take_order(run)
                if note:
                    run.compacted()
                if asked:
                    steering.confirm_order(run)
        if note is None:
            return {}
        return {"hookSpecificOutput": {"hookEventName": said["hook_event_name"], "additionalContext": note}}

    def _pause(self) -> None:
        self._end_model_call()
        for run in list(self._runs.values()):
            run.emit(Kind.AGENT_STOPPED)

    def _resume(self) -> None:
        for run in self._runs.values():
            run.resume()
        self._await_model()

    def _take_message(self, frame: dict[str, Any], run: AgentRun) -> None:
        message = frame.get("message") or {}
        self._model = message.get("model") or self._model
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            if block.get("type") == "tool_use":
                self._begin_tool(run, block)
            elif block.get("type") == "tool_result":
                self._end_tool(block["tool_use_id"], block.get("content"), failed=bool(block.get("is_error")))
                if subagent := self._runs.pop(block["tool_use_id"], None):
                    subagent.end()
        self._await_model()

    def _take_notice(self, frame: dict[str, Any], main: AgentRun) -> None:
        if frame.get("subtype") == "compact_boundary":
            main.emit(Kind.COMPACTED)
        if self._model_call:
            self._model_call.activity()

    def _take_result(self, frame: dict[str, Any]) -> None:
        total, usage = float(frame.get("total_cost_usd") or 0.0), read_usage(frame)
        cost, self._cost = total - self._cost, total
        tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens} if usage else {}
        self._agents.emit(Kind.COST, metrics=Metrics(cost_usd=cost) if cost > 0 else None, **tokens)
        self.end_turn()

    def _begin_tool(self, run: AgentRun, block: dict[str, Any]) -> None:
        name, given = label(block["name"]), block.get("input") or {}
        self._tools[block["id"]] = (run, run.begin_tool(name), name, given)
        if name in _SUBAGENT_TOOLS:
            subagent = self._runs[block["id"]] = AgentRun(self._agents, given.get("subagent_type"), run)
            subagent.begin()

    def _end_tool(self, call_id: str, result: object, *, failed: bool) -> AgentRun | None:
        if (opened := self._tools.pop(call_id, None)) is None:
            return None
        run, report_id, name, given = opened
        run.end_tool(report_id, name, given, "" if result is None else result, "", failed=failed)
        return run

    def _await_model(self) -> None:
        """The program tells of no request. While no tool runs, it can only be waiting for the model."""
        self._end_model_call()
        if (main := self._runs.get(None)) and all(call_id in self._runs for call_id in self._tools):
            timeout = self._agents.reporter.policy.model_timeout
            self._model_call = ModelCall(Host(main.emit, self._agents.orders), self._model, None, timeout)
            self._model_call.activity()

    def _end_model_call(self) -> None:
        if self._model_call:
            self._model_call.finish(None)
            self._model_call = None
