"""`run_agent`: an agent CLI as one call that survives loops, limits and requeues."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from roundsman.agents import find_agent
from roundsman.agents.base import HeadlessAgent
from roundsman.core.events.records import Kind
from roundsman.core.times import parse_duration
from roundsman.errors import BadInput
from roundsman.node.context import host_name
from roundsman.programs.conversation import Conversation
from roundsman.programs.reporting import ProgramReporter, Word, as_words
from roundsman.programs.resume_prompts import task_with_reply
from roundsman.programs.saved_state import CallState, SavedCall
from roundsman.programs.transcript import LastCall

LONGEST_PROMPT = 4 * 1024 * 1024
BACKGROUND_TIMEOUT = "10m"


@dataclass(frozen=True)
class AgentResult:
    """Usage and cost cover every attempt, and are None where the CLI does not tell them."""

    text: str
    session_id: str | None
    usage: dict[str, int] | None
    """`input_tokens`, `cached_input_tokens` (a part of the first) and `output_tokens`."""
    cost_usd: float | None
    unfinished: tuple[str, ...] = ()
    """Work that the agent left running in the background, and that was ended before it was done."""

    def __json__(self) -> dict[str, Any]:
        """Lets a task return this."""
        return asdict(self)


def run_agent(
    agent: str,
    prompt: str,
    *,
    cwd: Word | None = None,
    args: Iterable[Word] | None = None,
    env: Mapping[str, str] | None = None,
    key: str | None = None,
    watch: bool | None = None,
    background_timeout: float | str | timedelta = BACKGROUND_TIMEOUT,
) -> AgentResult:
    """Run "claude", "codex" or "gemini" on a prompt until it answers, or raise `AgentError`.

    `args` go to the CLI, and `env` adds to its environment. `key` names this call to later attempts, which reuse its
    answer or resume its session. With `watch`, which is the default when `cwd` is given, changes to files there count
    as activity. Commands that Claude leaves running when it answers get `background_timeout` to finish.
    """
    cli, words = checked_request(agent, prompt, args or ())
    patience = parse_duration(background_timeout)
    program_reporter = ProgramReporter(cwd, env, watch)
    saved = SavedCall(program_reporter.reporter, key, f"{agent} {program_reporter.cwd}", prompt)
    return _finish(Conversation(cli, prompt, words, program_reporter, saved, patience), program_reporter, saved.state)


def reply_to_agent(call: LastCall, reply: str) -> AgentResult:
    """Go on with a conversation that an earlier dispatch had on this host."""
    cli, words = checked_request(call.agent, reply, call.args)
    program_reporter = ProgramReporter(call.cwd, None, call.watch)
    saved = SavedCall(program_reporter.reporter, "reply", f"{call.agent} {call.cwd}", reply)
    if not (state := saved.state).attempt:
        state.session_id, state.host, state.session_usage = call.session_id, host_name(), call.session_usage
    task, patience = task_with_reply(call.task, call.answer, reply), parse_duration(BACKGROUND_TIMEOUT)
    return _finish(Conversation(cli, task, words, program_reporter, saved, patience, reply), program_reporter, state)


def _finish(conversation: Conversation, program_reporter: ProgramReporter, state: CallState) -> AgentResult:
    reporter = program_reporter.reporter
    if state.answer is None:
        with program_reporter:
            conversation.finish()
        if program_reporter.compaction:
            reporter.withdraw_compaction("the agent answered before it could be interrupted")
    # Without a question, this withdraws that of an earlier call, which the task has dealt with by itself.
    reporter.emit(Kind.ASKED, **(state.asked._asdict() if state.asked else {}))
    return AgentResult(
        state.answer or "", state.session_id, state.usage or None, state.cost_usd, tuple(state.unfinished)
    )


def checked_prompt(prompt: str) -> str:
    if not isinstance(prompt, str) or not prompt.strip() or len(prompt) > LONGEST_PROMPT:
        raise BadInput("the prompt must be text of 1 character to 4 MiB; put more in a file, and name that")
    return prompt


def checked_request(agent: str, prompt: str, args: Iterable[Word]) -> tuple[HeadlessAgent, list[str]]:
    cli, words = find_agent(agent), as_words(args, "args")
    if not isinstance(cli, HeadlessAgent):
        raise BadInput(f"{agent} can be watched but not run; use `roundsman hooks install {agent}`")
    checked_prompt(prompt)
    for word in words:
        if (option := word.partition("=")[0]) in cli.reserved_args:
            raise BadInput(
                f"Roundsman manages {agent}'s stream and session itself; leave {option} out of the arguments"
            )
    return cli, words
