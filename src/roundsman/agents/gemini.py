"""Gemini CLI: headless, with its JSON stream."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from roundsman.agents.base import Compaction, Ending, HeadlessAgent, Problem, Terminal, Turn, home_folder
from roundsman.agents.reports import (
    Json,
    Plan,
    Report,
    amount,
    between_turns,
    blocked,
    command_label,
    in_session,
    report,
    subagent,
    table,
    tables,
    text,
    tool_ended,
    tool_started,
)
from roundsman.agents.streamed_text import StreamedText
from roundsman.core.events.calls import describe_call

_HOME = "GEMINI_CLI_HOME"
_PAUSE = "Pause here. Use no tools, and answer only: paused."
_LONGEST_ANSWER = 16 * 1024 * 1024
_FEWEST_TOKENS_TO_FILL = 200_000
"""The smallest window of Gemini's models is larger, so a turn that has sent less has not filled it."""
_CHARACTERS_A_TOKEN = 4
_HTTP_TROUBLES: dict[int, Problem] = {400: "rejected", 429: "unavailable", 500: "unavailable", 503: "unavailable"}
_DENIALS = ("policy_violation", "tool_not_registered")
"""Headless, it leaves out every tool that would need an approval."""


class GeminiTurn(Turn):
    # It exits with the provider's HTTP status, modulo 256, and often leaves that out of its words.
    trouble_by_status = {status % 256: trouble for status, trouble in _HTTP_TROUBLES.items()}

    def __init__(self, command: Sequence[str], said: str) -> None:
        super().__init__(command, said)
        self._plan = Plan()
        self._pieces: list[str] = []
        self._length = 0
        self._stop: Ending | None = None
        self._stream = StreamedText()
        self._calls: dict[str, tuple[str, Json]] = {}
        self._resumes = "--resume" in command
        self._prompt_tokens = len(said) // _CHARACTERS_A_TOKEN

    def read(self, record: Json) -> Iterator[Report]:
        call_id = text(record.get("tool_id"))
        match record.get("type"):
            case "init":
                self.session_id = text(record.get("session_id")) or self.session_id
            case "message" if record.get("role") == "assistant":
                self._stop = None
                self._length += len(piece := text(record.get("content")))
                if self._length <= _LONGEST_ANSWER:
                    self._pieces.append(piece)
                yield from self._stream.add(piece)
            case "tool_use":
                self._stop = None
                yield from self._finish_message()
                name, given = self._calls[call_id] = text(record.get("tool_name")), table(record.get("parameters"))
                yield from self.begin_tool(call_id, name, given)
                if name == "invoke_agent":
                    yield report("subagent.started") | subagent(given.get("agent_name"), call_id)
                elif name == "write_todos":
                    steps = [(step.get("description"), step.get("status")) for step in tables(given.get("todos"))]
                    yield from self._plan.update((title, state == "completed") for title, state in steps)
            case "tool_result":
                yield from self._tool_result(call_id, record)
            case "error":
                self._stop = _stop_in(record) or self._stop
            case "result":
                yield from self._result(record)

    def _tool_result(self, call_id: str, record: Json) -> Iterator[Report]:
        name, given = self._calls.pop(call_id, ("", {}))
        outcome, error = "ok" if record.get("status") == "success" else "failed", table(record.get("error"))
        if error.get("type") in _DENIALS:
            outcome = "permission_denied"
        yield from self.end_tool(call_id, record.get("output") or record.get("error"), outcome)
        if error.get("type") == "stop_execution":
            self._stop = Ending("hook", text(error.get("message")))
        if name == "invoke_agent":
            yield report("subagent.stopped", outcome=outcome) | subagent(given.get("agent_name"), call_id)
        elif moved := re.match(r"Command moved to background \(PID: (\d{1,9})\)", text(record.get("output"))):
            self.background[moved[1]] = command_label(given.get("command"))
            self.background_pids.add(int(moved[1]))

    def _finish_message(self) -> Iterator[Report]:
        self._stream = StreamedText()
        if self._pieces:
            words, self._pieces, self._length = "".join(self._pieces), [], 0
            yield self.say(words)

    def _result(self, record: Json) -> Iterator[Report]:
        self.over = True
        stats = table(record.get("stats"))
        fields = {"input_tokens": "input_tokens", "cached_input_tokens": "cached", "output_tokens": "output_tokens"}
        self.usage = {name: int(amount(stats.get(field))) for name, field in fields.items()}
        if record.get("status") != "success":
            words = text(table(record.get("error")).get("message"))
            self.ending = Ending("failed", words) if words else self._stop or Ending("failed", "an error with no text")
        elif self._stop:
            self.ending = self._stop
        elif not self._pieces:
            self.ending = self._silent_stop(counted="input_tokens" in stats)
        yield from self._finish_message()

    def _silent_stop(self, counted: bool) -> Ending:
        """A full window, a hook that stops it before a request and an empty reply differ only in the tokens sent."""
        sent = self.usage["input_tokens"]
        if not counted or sent + self._prompt_tokens >= _FEWEST_TOKENS_TO_FILL or (self._resumes and not sent):
            return Ending("context_full", "it stopped without an answer, as it does when its context is full")
        if sent:
            return Ending("unanswered", "it stopped without an answer")
        return Ending("hook", "it stopped before it had asked its model anything")


def _stop_in(error: Json) -> Ending | None:
    """Gemini follows each of these with a result that says success."""
    words = text(error.get("message"))
    if "Loop detected" in words:
        return Ending("loop", words)
    if "execution stopped" in words or "execution blocked" in words:
        return Ending("hook", words)
    return Ending("failed", words) if error.get("severity") == "error" else None


class GeminiCompaction(Compaction):
    """Headless Gemini has no command for this, but compacts before a request once past `model.compressionThreshold`.

    That setting has no flag or variable. So that the user's file stays as it is, these processes get a home folder
    of links to the real one, with a copy of the settings. Gemini summarises only up to the start of a turn, so a first
    process closes the turn in hand, and a second compacts. The proof is a new summary in the session's file.
    """

    def __init__(self, session_id: str, args: Sequence[str], home: str, scratch: str) -> None:
        from pathlib import Path

        from roundsman.agents.settings_text import SettingsText
        from roundsman.core.text import decode_text

        super().__init__(_command(args, session_id), _PAUSE)
        real, copy = Path(home, ".gemini"), Path(scratch, ".gemini")
        copy.mkdir()
        for source, target, own in ((Path(home), Path(scratch), ".gemini"), (real, copy, "settings.json")):
            for entry in source.iterdir():
                if entry.name != own:
                    (target / entry.name).symlink_to(entry.absolute())
        file = real / "settings.json"
        self._settings = SettingsText(decode_text(file.read_bytes()) if file.exists() else "").values
        self._copy = copy / "settings.json"
        self._set(maxSessionTurns=1)
        self._turn_closed = False
        self.env = {_HOME: scratch}
        self._files = list(real.glob(f"tmp/*/chats/session-*{session_id[:8]}.json*"))
        self._before = self._summaries()

    def read(self, record: Json) -> Iterator[Report]:
        self.over |= record.get("type") == "result"
        return iter(())

    def again(self) -> bool:
        if self._turn_closed:
            return False
        self._set(compressionThreshold=1e-6)
        self._turn_closed, self.over, self.unsent = True, False, _PAUSE
        return True

    def proven(self) -> bool:
        return self._summaries() > self._before

    def _set(self, **of_the_model: float) -> None:
        self._settings["model"] = table(self._settings.get("model")) | of_the_model
        self._copy.write_text(json.dumps(self._settings))

    def _summaries(self) -> int:
        # Gemini itself puts these words in the model's mouth after each summary.
        return sum(file.read_bytes().count(b'"Got it. Thanks for the additional context!"') for file in self._files)


class Gemini(HeadlessAgent):
    name = "gemini"
    package = "@google/gemini-cli"
    login = "run `gemini` there and sign in, or set GEMINI_API_KEY"
    # A signal that it can catch makes Gemini erase the whole turn from the session.
    interrupt_signal = "SIGKILL"
    reserved_args = ("--output-format", "-o", "--resume", "-r", "--session-id", "--prompt-interactive", "-i", "--acp")
    terminal = Terminal(compact_command="/compress", compacted_text="Chat history compressed from")

    hook_folder = ".gemini"
    hook_timeout = 5000
    # PreCompress is left out: it fires before every request, whether or not anything is compacted.
    hook_names = ("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "Notification", "AfterAgent", "SessionEnd")

    def read_hook(self, payload: Json) -> list[Report]:
        return in_session(payload.get("session_id"), _hook_reports(payload))

    def user_folder(self, env: Mapping[str, str]) -> str:
        return f"{_home(env)}/{self.hook_folder}"

    def turn(self, prompt: str, args: Sequence[str], session_id: str | None) -> Turn:
        return GeminiTurn(_command(args, session_id), prompt)

    def compaction(self, session_id: str, args: Sequence[str], env: Mapping[str, str], scratch: str) -> Compaction:
        return GeminiCompaction(session_id, args, _home(env), scratch)


def _home(env: Mapping[str, str]) -> str:
    return env.get(_HOME) or home_folder(env)


def _command(args: Sequence[str], session_id: str | None) -> list[str]:
    return ["gemini", *args, "--output-format", "stream-json", *(["--resume", session_id] if session_id else [])]


def _hook_reports(payload: Json) -> Iterator[Report]:
    match payload.get("hook_event_name"):
        case "SessionStart":
            yield report("session.started")
        case "SessionEnd":
            yield report("session.stopped", outcome="ok")
        case "BeforeAgent":
            yield between_turns("working")
        case "AfterAgent":
            yield between_turns("waiting")
        case "Notification" if payload.get("notification_type") == "ToolPermission":
            yield blocked("asks for approval")
        case "BeforeTool":
            yield tool_started(*_call_in(payload))
        case "AfterTool":
            response = table(payload.get("tool_response"))
            # The last line differs at every run, and the exit status is only ever told in words.
            result = re.sub(r"\nProcess Group PGID: \d+", "", str(response.get("llmContent")))
            failed = response.get("error") or re.search(r"^Exit Code: [1-9]", result, re.MULTILINE)
            yield from tool_ended(*_call_in(payload), result, "failed" if failed else "ok")


def _call_in(payload: Json) -> tuple[str, object, str]:
    """Gemini's hooks give a call no id, so its fingerprint pairs its start with its end."""
    name, given = text(payload.get("tool_name")), payload.get("tool_input")
    return name, given, describe_call(name, given).get("input", "")


AGENT = Gemini()
