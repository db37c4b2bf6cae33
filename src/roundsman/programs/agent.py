"""`run_agent`: an agent CLI as one call that survives loops, limits and requeues."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from roundsman.agents import find_agent
from roundsman.agents.base import HeadlessAgent
from roundsman.core.times import parse_duration
from roundsman.errors import BadInput
from roundsman.programs.conversation import Conversation
from roundsman.programs.reporting import ProgramReporter, Word, as_words
from roundsman.programs.saved_state import SavedCall

LONGEST_PROMPT = 4 * 1024 * 1024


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
    background_timeout: float | str | timedelta = "10m",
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
    state = saved.state
    if state.answer is None:
        with program_reporter:
            Conversation(cli, prompt, words, program_reporter, saved, patience).finish()
        if program_reporter.compaction:
            program_reporter.reporter.withdraw_compaction("the agent answered before it could be interrupted")
    return AgentResult(
        state.answer or "", state.session_id, state.usage or None, state.cost_usd, tuple(state.unfinished)
    )


def checked_request(agent: str, prompt: str, args: Iterable[Word]) -> tuple[HeadlessAgent, list[str]]:
    cli, words = find_agent(agent), as_words(args, "args")
    if not isinstance(cli, HeadlessAgent):
        raise BadInput(f"{agent} can be watched but not run; use `roundsman hooks install {agent}`")
    if not isinstance(prompt, str) or not prompt.strip() or len(prompt) > LONGEST_PROMPT:
        raise BadInput("the prompt must be text of 1 character to 4 MiB; put more in a file, and name that")
    for word in words:
        if (option := word.partition("=")[0]) in cli.reserved_args:
            raise BadInput(
                f"Roundsman manages {agent}'s stream and session itself; leave {option} out of the arguments"
            )
    return cli, words
