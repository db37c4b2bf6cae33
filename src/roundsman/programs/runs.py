"""What a ready node does for `roundsman run` and `roundsman reply`."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from roundsman.core.events.records import Kind
from roundsman.errors import CommandError
from roundsman.node.task.reporter import Reporter, find_reporter
from roundsman.programs.agent import AgentResult, reply_to_agent, run_agent
from roundsman.programs.locks import alone_with
from roundsman.programs.transcript import LastCall, Transcript, has_last_call, read_last_call
from roundsman.programs.worktrees import Worktree
from roundsman.settings import Settings
from roundsman.store.fleet.lookup import check_name

log = logging.getLogger("roundsman")


def start(
    settings: Settings,
    run_id: str,
    agent: str,
    prompt: str,
    *,
    name: str | None = None,
    worktree: bool = False,
    **options: Any,
) -> dict[str, Any]:
    reporter = _named(name)
    tree = None
    if worktree:
        reporter.pin()
        label = "-".join(filter(None, (name, check_name(run_id[:8]))))
        tree = Worktree.plan(settings, options.get("cwd") or ".", label)
        options |= {"cwd": tree.workspace, "watch": True}
    with ExitStack() as turns:
        # A run that is requeued may have been replied to meanwhile.
        if reporter.attempt > 1 and has_last_call(settings, run_id):
            turns.enter_context(_turn_in(settings, read_last_call(settings, run_id)))
        return _work_in(settings, tree, reporter, partial(run_agent, agent, prompt, **options))


def reply(settings: Settings, to: str, words: str, name: str | None = None) -> dict[str, Any]:
    """Two replies to one conversation are taken in turn."""
    reporter, call = _named(name), read_last_call(settings, to)
    reporter.part(Transcript).note(f"A reply to {to}")
    # It has taken over the name, so it must lead to the conversation even if it never gets to start the agent.
    reporter.part(Transcript).keep(call, unless_kept=True)
    with _turn_in(settings, call):
        return _work_in(settings, Worktree.around(settings, call.cwd), reporter, partial(reply_to_agent, call, words))


def _turn_in(settings: Settings, call: LastCall) -> AbstractContextManager[None]:
    return alone_with(settings, f"session {call.session_id}")


def _named(name: str | None) -> Reporter:
    reporter = find_reporter() or Reporter()
    # Only once, since by a later attempt another run may have taken the name over.
    if name and not reporter.load("named"):
        reporter.emit(Kind.NAMED, name=check_name(name), passive=True)
        reporter.save("named", b"1")
    return reporter


def _work_in(
    settings: Settings, tree: Worktree | None, reporter: Reporter, work: Callable[[], AgentResult]
) -> dict[str, Any]:
    if tree is None:
        return work().__json__()
    tree.make(settings)
    answer = work().__json__()
    try:
        if tree.remove_if_untouched(settings):
            reporter.part(Transcript).note("It changed nothing, so its worktree and branch have been removed.")
            return answer
    except (CommandError, OSError) as error:
        log.warning("The worktree %s is left as it is: %s", tree.folder, error)
    reporter.part(Transcript).note(f"Its changes are in {tree.folder}, on the branch {tree.branch}.")
    return answer | {"worktree": tree.folder, "branch": tree.branch}
