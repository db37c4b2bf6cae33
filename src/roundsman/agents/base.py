"""What an agent's module provides. `Agent` is enough for hooks and panes; `run_agent` needs a `HeadlessAgent`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from roundsman.agents.reports import Json, Report, report, said, short, sign_of_life, tool_ended, tool_started

UNDER_RUN_AGENT = "ROUNDSMAN_UNDER_RUN_AGENT"
"""Set for a CLI whose stream we read, so that its hooks do not report the same calls again."""

Problem = Literal[
    "missing",
    "usage_limit",
    "context_full",
    "loop",
    "no_session",
    "logged_out",
    "unavailable",
    "crashed",
    "hook",
    "rejected",
    "unanswered",
    "failed",
]

MOST_RETRIES = 10
"""Retries in a row that are signs of life. The CLIs give up by themselves after no more than this."""


class Ending(NamedTuple):
    """Why a turn is not a success. `failed` says no more than that, and leaves the rest to `words`."""

    trouble: Problem
    words: str
    resets_at: float | None = None


class Happening(NamedTuple):
    """Something that the agent said or did, as the CLI gave it. Only a transcript may hold this."""

    kind: Literal["said", "call", "result"]
    content: object
    tool: str | None = None
    outcome: str | None = None
    subagent: str | None = None


class HookReply(NamedTuple):
    """What a hook prints, and its exit status."""

    text: str = ""
    status: int = 0


class Terminal(NamedTuple):
    """How to steer the interactive CLI. Keys are named as tmux names them."""

    compact_command: str
    compacted_text: str
    """Appears on the screen once a compaction has happened."""
    interrupt_key: str = "Escape"
    clear_key: str = "C-u"
    """Empties the input box, into which an interrupt can put the old prompt."""


class Exchange(ABC):
    """One process of a CLI: how to start it, and what its lines of JSON mean."""

    holds_input = False
    """Whether its input stays open, for what `unsent` gains later, until it is `over`."""

    def __init__(self, command: Sequence[str], said: str) -> None:
        self.command = list(command)
        self.env: dict[str, str] = {}
        self.unsent = said
        self.over = False
        """It has said its last word, whether or not it exits."""
        self.lingers = False
        """It has answered, and stays only for commands that it left running. If they end, it may say more."""

    @abstractmethod
    def read(self, record: Json) -> Iterator[Report]:
        """Take in one line. Types and fields that are not known are passed over."""


class Turn(Exchange):
    """An exchange in which the agent works on a prompt."""

    trouble_by_status: Mapping[int, Problem] = {}
    """What an exit status says of a failure whose words do not explain it."""

    def __init__(self, command: Sequence[str], said: str) -> None:
        super().__init__(command, said)
        self.session_id: str | None = None
        self.text = ""
        self.ending: Ending | None = None
        self.answered = False
        """Its latest word was an answer, though it may not be `over` while its background work goes on."""
        self.usage: dict[str, int] = {}
        """`input_tokens`, `cached_input_tokens` (a part of the first) and `output_tokens`."""
        self.usage_is_cumulative = False
        """Whether `usage` covers the session's earlier turns too."""
        self.background: dict[str, str] = {}
        """What the agent has left running, by the CLI's id for it: a few words on each, redacted."""
        self.background_pids: set[int] = set()
        """Those of the ids that are processes, whose end the stream does not tell."""
        self.happenings: list[Happening] = []
        """Since its reader last took them."""
        self._retries = 0
        self._waits: dict[str, str] = {}
        self._open: dict[str, tuple[str, object, Report]] = {}
        # Some CLIs number their calls from zero in each process.
        self._id_prefix = os.urandom(3).hex()

    def say(self, words: str, **who: Any) -> Report:
        """A whole message. The agent's own last one is its answer."""
        self.text = self.text if who else words
        self.happenings.append(Happening("said", words, subagent=who.get("agent_role")))
        return said(words) | who

    def begin_tool(self, call_id: str, name: str, given: object, **who: Any) -> Iterator[Report]:
        if call_id not in self._open:
            self._open[call_id] = (name, given, who)
            self.happenings.append(Happening("call", given, name, subagent=who.get("agent_role")))
            yield tool_started(name, given, f"{self._id_prefix}:{call_id}") | who

    def end_tool(self, call_id: str, result: object, outcome: str) -> Iterator[Report]:
        if call_id in self._open:
            name, given, who = self._open.pop(call_id)
            self.happenings.append(Happening("result", result, name, outcome, who.get("agent_role")))
            for each in tool_ended(name, given, f"{self._id_prefix}:{call_id}", result, outcome):
                yield each | who

    def renew_open_tools(self) -> Iterator[Report]:
        """Count the time allowed to each open call from now, for a CLI that works on while a call runs."""
        for call_id, (name, _, _) in self._open.items():
            renewal = report("tool.started", tool_name=short(name), tool_use_id=f"{self._id_prefix}:{call_id}")
            # Told to the attempt alone, since the session would count another call.
            yield renewal | {"session_id": None}

    def begin_wait(self, wait_id: str, name: str, timeout: float | None = None) -> Report:
        """Work that goes on out of sight. Like an open call it may be silent, but it is never taken for a repeat."""
        self._waits[wait_id] = name
        return report("wait.started", name=name, tool_use_id=f"{self._id_prefix}:wait:{wait_id}", timeout=timeout)

    def end_wait(self, wait_id: str) -> Iterator[Report]:
        if wait_id in self._waits:
            yield report("wait.ended", name=self._waits.pop(wait_id), tool_use_id=f"{self._id_prefix}:wait:{wait_id}")

    def retry(self, number: float) -> Iterator[Report]:
        """Retries that count up to an end are signs of life. Those that have no number, or begin again, are not."""
        if self._retries < number <= MOST_RETRIES:
            self._retries = int(number)
            yield sign_of_life()

    def model_answered(self) -> None:
        self._retries = 0

    def unfinished(self) -> list[str]:
        """The background work that ends with the process, before it is done."""
        return list(self.background.values())

    def close(self) -> Iterator[Report]:
        """End what the process left open, which would otherwise keep the clocks stopped."""
        for call_id in list(self._open):
            yield from self.end_tool(call_id, None, "interrupted")
        for wait_id in list(self._waits):
            yield from self.end_wait(wait_id)


class Compaction(Exchange):
    """An exchange that shortens a session's history."""

    def again(self) -> bool:
        """Asked each time the process has ended. True means that it is ready to be started once more."""
        return False

    @abstractmethod
    def proven(self) -> bool:
        """Asked at the very end. An exit status or a claim of success is no proof."""


class Agent(ABC):
    name: str
    terminal: Terminal | None = None

    hook_names: tuple[str, ...]
    hook_folder: str
    """Where the user's settings are, under the home folder, and a project's, under its root."""
    hook_file = "settings.json"
    hook_file_header: Json = {}
    hook_timeout = 5
    hook_advice = "Sessions started from now on appear in the fleet."

    @abstractmethod
    def read_hook(self, payload: Json) -> list[Report]:
        """What one firing of a hook says. Each report has the `session_id`."""

    def hook_reply(self, payload: Json) -> HookReply:
        """Raises no objection, and grants nothing. The payload is empty if it could not be read."""
        return HookReply()

    def hook_entry(self, command: str) -> Json:
        return {"hooks": [{"type": "command", "command": command, "timeout": self.hook_timeout}]}

    def user_folder(self, env: Mapping[str, str]) -> str:
        return f"{home_folder(env)}/{self.hook_folder}"


class HeadlessAgent(Agent):
    package: str
    """Its name on npm."""
    login: str
    """How to log in, as the end of a sentence."""
    interrupt_signal = "SIGINT"
    """Ends a turn and keeps it in the session."""
    reserved_args: tuple[str, ...]
    """Options that would take the stream or the session out of our hands."""
    default_env: Mapping[str, str] = {}
    """Variables for a turn, unless the user has set them."""

    @abstractmethod
    def turn(self, prompt: str, args: Sequence[str], session_id: str | None) -> Turn:
        """Start a session, or resume one. The prompt goes to standard input, where `ps` does not show it."""

    @abstractmethod
    def compaction(self, session_id: str, args: Sequence[str], env: Mapping[str, str], scratch: str) -> Compaction:
        """Compact a session that no process has open. `scratch` is a private folder that lasts as long as this."""


def home_folder(env: Mapping[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (pathlib would slow the hook)
