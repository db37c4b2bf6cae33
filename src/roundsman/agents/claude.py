"""Claude Code: `claude -p` with its JSON stream."""

from collections.abc import Iterator, Mapping, Sequence

from roundsman.agents import cursor
from roundsman.agents.base import Compaction, Ending, Happening, HeadlessAgent, HookReply, Problem, Terminal, Turn
from roundsman.agents.common_hooks import read_common_hook
from roundsman.agents.reports import (
    Json,
    Plan,
    Report,
    amount,
    command_label,
    report,
    short,
    sign_of_life,
    subagent,
    table,
    tables,
    text,
)
from roundsman.agents.streamed_text import StreamedText

_SUBAGENT_TOOLS = ("Agent", "Task")
_TASKS_THAT_END = ("local_agent", "remote_agent", "local_workflow")
"""Any other background task, such as a shell command or a monitor, may be meant to run for ever."""
_NO_CEILING = 1e10
_TROUBLES: dict[str, Problem] = {
    "resume_target_not_found": "no_session",
    "prompt_too_long": "context_full",
    "usage_limit_reached": "usage_limit",
    "billing_error": "usage_limit",
    "authentication_failed": "logged_out",
}


class ClaudeTurn(Turn):
    def __init__(self, command: Sequence[str], said: str) -> None:
        super().__init__(command, said)
        self._plan = Plan()
        self._subagents: dict[str, Report] = {}
        self._in_background: set[str] = set()
        """The calls that started those of the subagents that outlast their calls."""
        self._commands: set[str] = set()
        """Those of the background tasks that may never end."""
        self._stopped: list[str] = []
        """Background tasks that Claude has ended, and that the model has not heard of since."""
        self._step_titles: dict[str, str] = {}
        self._streams: dict[str, StreamedText] = {}
        self._api_error = ""
        self._resets_at: float | None = None
        self._total_cost = 0.0

    def read(self, record: Json) -> Iterator[Report]:
        who = self._subagents.get(text(record.get("parent_tool_use_id")), {})
        blocks = tables(table(record.get("message")).get("content"))
        match record.get("type"):
            case "system":
                yield from self._system(record)
            case "stream_event":
                yield from self._streamed(table(record.get("event")), text(record.get("parent_tool_use_id")), who)
            case "assistant" if record.get("error"):
                self._api_error = text(record["error"])
            case "assistant":
                self.model_answered()
                if not record.get("parent_tool_use_id"):
                    self._stopped.clear()
                    yield from self._go_on()
                for block in blocks:
                    yield from self._from_model(block, who)
            case "user":
                for block in blocks:
                    yield from self._from_tool(block, record)
            case "rate_limit_event":
                limit = table(record.get("rate_limit_info"))
                self._resets_at = amount(limit.get("resetsAt")) or None if limit.get("status") == "rejected" else None
            case "result":
                yield from self._result(record)

    def unfinished(self) -> list[str]:
        return [*self._stopped, *super().unfinished()]

    def close(self) -> Iterator[Report]:
        yield from super().close()
        for call_id in list(self._subagents):
            yield from self._end_subagent(call_id, "interrupted")

    def _go_on(self) -> Iterator[Report]:
        """Background work that ends starts another turn after the result."""
        if self.lingers:
            yield from (self.begin_wait(task, name) for task, name in self.background.items())
        self.over = self.lingers = self.answered = False

    def _streamed(self, event: Json, speaker: str, who: Report) -> Iterator[Report]:
        delta = table(event.get("delta"))
        if event.get("type") != "content_block_delta":
            self._streams.pop(speaker, None)
        elif words := text(delta.get("text") or delta.get("thinking")):
            yield from (each | who for each in self._streams.setdefault(speaker, StreamedText()).add(words))
        else:
            # A file that is being written may rightly repeat itself.
            yield sign_of_life()

    def _system(self, record: Json) -> Iterator[Report]:
        call_id = text(record.get("tool_use_id"))
        match record.get("subtype"):
            case "init":
                self.session_id = text(record.get("session_id")) or self.session_id
                yield from self._go_on()
            case "api_retry":
                yield from self.retry(amount(record.get("attempt")))
            case "permission_denied":
                yield from self.end_tool(call_id, record.get("message"), "permission_denied")
            case "task_started" if record.get("is_backgrounded"):
                yield from self._begin_task(record)
            case "background_tasks_changed":
                # A command may also be moved to the background half-way.
                for task in tables(record.get("tasks")):
                    yield from self._begin_task(task)
            case "task_progress":
                task_id = _task_id(record)
                yield (
                    self.begin_wait(task_id, self.background[task_id]) if task_id in self.background else sign_of_life()
                )
            case "task_notification":
                yield from self._end_task(record)
            case "status" if record.get("status") == "compacting":
                yield report("context.compacting")
            case "status" if record.get("compact_result") == "failed":
                yield report("context.compaction_failed")
            case "compact_boundary":
                left = int(amount(table(record.get("compact_metadata")).get("post_tokens")))
                yield report("context.compacted", metrics=left and {"context_tokens": left})

    def _begin_task(self, task: Json) -> Iterator[Report]:
        task_id, call_id = _task_id(task), text(task.get("tool_use_id"))
        if call_id in self._subagents:
            self._in_background.add(call_id)
        if task_id not in self.background:
            if task.get("task_type") not in _TASKS_THAT_END and call_id not in self._subagents:
                self._commands.add(task_id)
                self.background[task_id] = command_label(task.get("description"))
            else:
                self.background[task_id] = f"subagent {short(task.get('subagent_type'))}".strip()
            yield self.begin_wait(task_id, self.background[task_id])

    def _end_task(self, task: Json) -> Iterator[Report]:
        task_id, call_id, status = _task_id(task), text(task.get("tool_use_id")), task.get("status")
        name = self.background.pop(task_id, None)
        if name and status not in ("completed", "failed"):
            self._stopped.append(name)
        yield from self.end_wait(task_id)
        if call_id in self._in_background:
            yield from self._end_subagent(call_id, "ok" if status == "completed" else "failed")

    def _from_model(self, block: Json, who: Report) -> Iterator[Report]:
        call_id, name, given = text(block.get("id")), text(block.get("name")), table(block.get("input"))
        if block.get("type") == "text":
            yield self.say(text(block.get("text")), **who)
        elif block.get("type") != "tool_use":
            yield sign_of_life() | who
        elif name in _SUBAGENT_TOOLS:
            # Not an open tool: a subagent reports its own calls, and may rightly outlast `tool_timeout`.
            self._subagents[call_id] = subagent(given.get("subagent_type"), call_id)
            self.happenings.append(Happening("call", given, name))
            yield report("subagent.started") | self._subagents[call_id]
        else:
            yield from self.begin_tool(call_id, name, given, **who)
            if name == "TodoWrite":
                steps = tables(given.get("todos"))
                yield from self._plan.update((step.get("content"), step.get("status") == "completed") for step in steps)
            elif name in ("TaskCreate", "TaskUpdate"):
                number = str(given.get("taskId"))
                title = f"task {number} {self._step_titles.get(number, '')}"
                yield from self._plan.update([(title, given.get("status") == "completed")])

    def _from_tool(self, block: Json, record: Json) -> Iterator[Report]:
        call_id = text(block.get("tool_use_id"))
        outcome = "failed" if block.get("is_error") else "ok"
        if any(meta.get("call_ended") == "stopped_during_run" for meta in tables(record.get("tool_result_meta"))):
            outcome = "interrupted"
        if call_id not in self._subagents:
            yield from self.end_tool(call_id, block.get("content"), outcome)
            if step := table(table(record.get("tool_use_result")).get("task")):
                self._step_titles[str(step.get("id"))] = short(step.get("subject"))
        elif table(record.get("tool_use_result")).get("status") == "async_launched":
            self._in_background.add(call_id)
        elif call_id not in self._in_background:
            yield from self._end_subagent(call_id, outcome)

    def _end_subagent(self, call_id: str, outcome: str) -> Iterator[Report]:
        self._in_background.discard(call_id)
        yield report("subagent.stopped", outcome=outcome) | self._subagents.pop(call_id)

    def _result(self, record: Json) -> Iterator[Report]:
        self.ending = self._ending(record)
        self.answered = not self.ending
        subagents_work = bool(self._in_background or self.background.keys() - self._commands)
        self.lingers = self.answered and bool(self.background) and not subagents_work
        self.over = not (subagents_work or self.lingers)
        if self.lingers:
            # A server never ends, so this wait has a limit of its own, which leads to no verdict.
            yield from (self.begin_wait(task, name, _NO_CEILING) for task, name in self.background.items())
        if not self.ending:
            self.text = text(record.get("result"))
        used = table(record.get("usage"))
        cached = amount(used.get("cache_read_input_tokens"))
        sent = cached + amount(used.get("input_tokens")) + amount(used.get("cache_creation_input_tokens"))
        counts = {"input_tokens": sent, "cached_input_tokens": cached, "output_tokens": used.get("output_tokens")}
        self.usage = {name: self.usage.get(name, 0) + int(amount(count)) for name, count in counts.items()}

        # The total reaches back over earlier processes of the session, unless one of them was killed.
        total = amount(record.get("total_cost_usd"))
        cost = total - self._total_cost
        if isinstance(fresh := record.get("model_usage_since_last_result"), dict):
            cost = sum(amount(table(model).get("costUSD")) for model in fresh.values())
        self._total_cost = total
        if cost > 0:
            yield report("cost.incurred", metrics={"cost_usd": cost})

    def _ending(self, record: Json) -> Ending | None:
        if record.get("terminal_reason") == "hook_stopped" and not record.get("result"):
            return Ending("hook", "a hook ended its turn before it had answered")
        # A failure of the API has the subtype "success" too.
        if not record.get("is_error") and record.get("subtype") == "success":
            return None
        errors = record["errors"] if isinstance(record.get("errors"), list) else []
        words = text(record.get("result")) or " ".join(map(text, errors)) or text(record.get("subtype"))
        if self._resets_at and self._api_error == "rate_limit":
            return Ending("usage_limit", words, self._resets_at)
        signs = [text(record.get(field)) for field in ("startup_failure_reason", "terminal_reason", "api_error")]
        named = [_TROUBLES[sign] for sign in [*signs, self._api_error] if sign in _TROUBLES]
        return Ending(named[0] if named else "failed", words)


def _task_id(task: Json) -> str:
    return text(task.get("task_id") or task.get("tool_use_id"))


class ClaudeCompaction(ClaudeTurn, Compaction):
    """`/compact` is a turn, whose result says success even when nothing was compacted."""

    _boundary_seen = False

    def read(self, record: Json) -> Iterator[Report]:
        for each in super().read(record):
            self._boundary_seen |= each["kind"] == "context.compacted"
            yield each

    def proven(self) -> bool:
        return self._boundary_seen


class Claude(HeadlessAgent):
    name = "claude"
    package = "@anthropic-ai/claude-code"
    login = "run `claude` there and use /login, or set ANTHROPIC_API_KEY"
    reserved_args = (
        "--output-format",
        "--input-format",
        "--resume",
        "-r",
        "--continue",
        "-c",
        "--session-id",
        "--background",
        "--bg",
    )
    # Claude would stop its background subagents some minutes after its answer, and report a success.
    default_env = {"CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": "0"}
    terminal = Terminal(compact_command="/compact", compacted_text="Compacted (ctrl+o")

    hook_folder = ".claude"
    hook_names = (
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PermissionRequest",
        "PostToolUse",
        "PostToolUseFailure",
        "SubagentStart",
        "SubagentStop",
        "PreCompact",
        "PostCompact",
        "Stop",
        "StopFailure",
        "SessionEnd",
    )

    def read_hook(self, payload: Json) -> list[Report]:
        # Cursor runs Claude's hooks as well as its own. Read alike, the two firings get one id.
        if "conversation_id" in payload:
            return cursor.AGENT.read_hook(payload)
        return read_common_hook(payload, unstated_outcome="ok")

    def hook_reply(self, payload: Json) -> HookReply:
        return cursor.AGENT.hook_reply(payload) if "conversation_id" in payload else HookReply()

    def user_folder(self, env: Mapping[str, str]) -> str:
        return env.get("CLAUDE_CONFIG_DIR") or super().user_folder(env)

    def turn(self, prompt: str, args: Sequence[str], session_id: str | None) -> Turn:
        return ClaudeTurn(_command(args, session_id), prompt)

    def compaction(self, session_id: str, args: Sequence[str], env: Mapping[str, str], scratch: str) -> Compaction:
        return ClaudeCompaction(_command(args, session_id), "/compact")


def _command(args: Sequence[str], session_id: str | None) -> list[str]:
    # Without partial messages, a long answer is as silent as a stalled one.
    stream = ["--output-format", "stream-json", "--verbose", "--include-partial-messages"]
    return ["claude", "-p", *stream, *(["--resume", session_id] if session_id else []), *args]


AGENT = Claude()
