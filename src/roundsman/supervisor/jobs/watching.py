"""The `watch` and `unwatch` jobs: taking on a worker that something else started, and letting it go."""

import shlex
from typing import Annotated, Any

import msgspec
from pydantic import Field

from roundsman.agents import find_agent
from roundsman.core.events.records import Recovery
from roundsman.core.rules.policy import Declared
from roundsman.core.views import Answer
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.runtimes.orca import OrcaRuntime
from roundsman.runtimes.terminals.restart_commands import not_allowed, with_home
from roundsman.runtimes.terminals.runtime import Target
from roundsman.runtimes.tmux import PaneTarget, TmuxRuntime
from roundsman.settings.validation import check_options
from roundsman.store.keys import shard_of
from roundsman.store.ledger import recoveries, watches
from roundsman.store.ledger.rows import Row, read_row
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs import facts as casework
from roundsman.supervisor.jobs.handlers import Attempt, Elsewhere, Id, Job, answer_of
from roundsman.supervisor.jobs.recovery import declined

LONGEST_COMMAND = 8000
"""Bytes. tmux takes 16 KiB in all."""

Name = Annotated[str, Field(max_length=255, pattern=r"^[^-\s\x00][^\x00\n]*$")]
"""What a program cannot take for an option."""


def watch(
    job: Job,
    dispatch_id: Id,
    tmux: Name | None = None,
    host: Name | None = None,
    agent: Name | None = None,
    restart: str | list[str] | None = None,
    socket: str | None = None,
    task_id: Name | None = None,
    terminal: Name | None = None,
    policy: dict[str, Any] | None = None,
    attempt: Attempt = 1,
) -> Answer:
    """Supervise a worker that something else started: a tmux pane, or an Orca task in its terminal."""
    context = job.context
    if bool(tmux) == bool(task_id or terminal) or bool(task_id) != bool(terminal):
        raise BadInput("name either a pane, with tmux, or an Orca worker, with task_id and terminal")
    if not tmux and (restart is not None or socket):
        raise BadInput("restart and socket are for a tmux pane; Orca retries its workers itself, given an agent")
    declared = Declared(task=check_options(policy or {}, "the watch's policy"))
    command = _read_command(restart)
    if tmux and agent:
        find_agent(agent)
    if (old := read_row(context.store, dispatch_id)) and old.phase != "settled":
        return _already(old)
    if host not in (None, context.host):
        raise Elsewhere(context.queue_of_host(host or ""))
    # Only now, since it is the settings of the pane's own host that count.
    if command and (why := not_allowed(context.settings(), command)):
        raise BadInput(f"{why}; add it to the settings on {context.host}, or watch with no restart command")

    target: Target
    if tmux:
        target = _locate_pane(context, tmux, socket, agent, command)
    else:
        target = OrcaRuntime(context.store, context.app).locate(task_id or "", terminal or "", agent)
    runtime = "tmux" if tmux else "orca"
    row = Row(
        id=dispatch_id,
        attempt=attempt,
        shard=shard_of(dispatch_id),
        runtime=runtime,
        task=agent or runtime,
        keep=context.settings().retention.ended,
        policy=msgspec.json.encode(declared).decode(),
        target=target.encoded(),
        host=context.host,
        node_name=context.host,
    )
    return _enrol(context, row, f"pane {target.pane}" if isinstance(target, PaneTarget) else f"terminal {terminal}")


def unwatch(job: Job, dispatch_id: Id, attempt: Attempt | None = None) -> Answer:
    """Stop supervising a watched worker, and leave it running."""
    context = job.context
    recovery = Recovery(action="unwatch", done=True, detail="it is no longer watched, and was left as it is")
    while row := read_row(context.store, dispatch_id):
        if not row.target:
            return answer_of(row.id, row.attempt, declined("unwatch", "it is a Celery task, and not a watch"))
        if row.phase == "settled":
            return answer_of(row.id, row.attempt, declined("unwatch", "it is no longer watched"))
        if attempt not in (None, row.attempt):
            return answer_of(row.id, attempt, declined("unwatch", f"its attempt is {row.attempt}, not {attempt}"))
        if recoveries.answered(context.store, row) or recoveries.end(
            context.store, row, "stopped", recovery, quietly=True
        ):
            context.runtime(row).let_go(row)
            return answer_of(row.id, row.attempt, recovery)
    raise UnknownDispatch.of(dispatch_id)


def _locate_pane(context: Context, pane: str, socket: str | None, agent: str | None, restart: list[str]) -> Target:
    runtime = TmuxRuntime(context.store, context.app)
    target = runtime.locate(pane, socket, context.host, agent, restart)
    if other := runtime.watcher_of(context.host, target):
        raise BadInput(f"pane {target.pane} is watched as {other} already; unwatch that first")
    return target


def _enrol(context: Context, row: Row, what: str) -> Answer:
    if not recoveries.enrol(context.store, row):
        return _already(read_row(context.store, row.id) or row)
    watches.forget(context.store, row.id)
    # At once, so that its hooks are heard, and so that an agent which exits now has been seen at work.
    casework.probe(context, casework.gather(context, [row.id]), context.store.now())
    limit = context.runtime(row).cannot_restart(row)
    detail = f"watching {what} on {row.host}" + (
        f"; if it is stuck or lost, you get an alarm: {limit}" if limit else ""
    )
    return answer_of(row.id, row.attempt, Recovery(action="watch", done=True, detail=detail))


def _already(row: Row) -> Answer:
    why = "it is watched already; unwatch it first" if row.target else "a Celery task has that id; choose another"
    return answer_of(row.id, row.attempt, declined("watch", why))


def _read_command(restart: str | list[str] | None) -> list[str]:
    """Text is split as a shell would split it, and nothing in it is expanded."""
    if restart is None:
        return []
    whole = restart if isinstance(restart, str) else " ".join(restart)
    if len(whole.encode(errors="replace")) > LONGEST_COMMAND:
        raise BadInput(f"the restart command is over {LONGEST_COMMAND} bytes; put it in a script")
    try:
        words = shlex.split(restart) if isinstance(restart, str) else restart
    except ValueError as error:
        raise BadInput(f"the restart command cannot be split into words ({error}); check its quotes") from None
    if not words or "\0" in whole:
        raise BadInput("the restart command is empty, or holds a NUL; give a program and its arguments")
    return with_home(words)
