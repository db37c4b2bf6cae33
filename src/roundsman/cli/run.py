"""`roundsman run` and `roundsman reply`, which send work to a ready node."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import click

from roundsman.cli.node import WAITING, agents_app, is_waiting
from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.cli.textfiles import read_text
from roundsman.errors import BadInput, RoundsmanError, UnknownDispatch, Unreachable
from roundsman.store.fleet import fleet_state, lookup
from roundsman.store.ledger.rows import read_row

if TYPE_CHECKING:
    from roundsman.store.connection import Store

WAIT_FOR_A_NODE = 10.0

detach_option = click.option("--detach", is_flag=True, help="Print the dispatch's id, and do not wait.")


@click.command()
@click.argument("agent", required=False)
@click.argument("prompt", required=False)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--name", help="A name that stands for its id in every command.")
@click.option("--host", help="Run on this machine, not on any node.")
@click.option("--cwd", metavar="FOLDER", help="The workspace, on the node [the path of this folder].")
@click.option("--worktree", is_flag=True, help="Work in a git worktree and branch of its own.")
@detach_option
@click.option("--attach", metavar="ID", help="Wait for the answer of an earlier run instead.")
@json_option
@config_option
def run(
    agent: str | None,
    prompt: str | None,
    args: tuple[str, ...],
    name: str | None,
    host: str | None,
    cwd: str | None,
    worktree: bool,
    detach: bool,
    attach: str | None,
    as_json: bool,
) -> None:
    """Have a node run AGENT (claude, codex or gemini) on PROMPT, and print its answer.

    A PROMPT of - is read from standard input. ARGS, after --, go to the agent's CLI.
    """
    if (agent or detach or name or worktree) if attach else prompt is None:
        raise click.UsageError("Give either AGENT and PROMPT, or --attach ID.")
    request = None if attach else _request(agent or "", prompt or "", args, cwd)
    if request and name is not None:
        request["name"] = lookup.check_name(name)
    if request and worktree:
        request["worktree"] = True
    with open_store() as store, agents_app(store.settings) as app:
        if name and (holder := _live_holder(app, store, name)):
            raise BadInput(f"{name} stands for {holder}, which has not ended; choose another name")
        dispatch_id = _send(app, store, request, host, detach) if request else lookup.resolve(store, attach or "")
        _print(dispatch_id, {} if detach else _await_answer(app, store, dispatch_id), as_json)


@click.command()
@click.argument("dispatch_id", metavar="ID")
@click.argument("text")
@detach_option
@json_option
@config_option
def reply(dispatch_id: str, text: str, detach: bool, as_json: bool) -> None:
    """Go on with the conversation of an agent run that has ended, on its host and in its workspace.

    A TEXT of - is read from standard input. The reply is a new run, which takes over the name.
    """
    from roundsman.programs.agent import checked_prompt
    from roundsman.supervisor.jobs.recovery import dismissal

    words = checked_prompt(_read(text))
    with open_store() as store, agents_app(store.settings) as app:
        asker = lookup.resolve(store, dispatch_id)
        row, dispatch = read_row(store, asker), fleet_state.read_dispatches(store, [asker]).get(asker)
        if (row and not row.ended) or is_waiting(app, asker):
            raise BadInput(f"{dispatch_id} has not ended; wait for it with `roundsman run --attach`, or stop it")
        request = {"agent": "", "prompt": words, "reply_to": asker}
        name = dispatch_id if lookup.id_of_name(store, dispatch_id) == asker else dispatch and dispatch.name
        if name and lookup.id_of_name(store, name) == asker:
            request["name"] = name
        reply_id = _send(app, store, request, _host_of(store, asker), detach)
        if dispatch:
            dismissal(store, dispatch, f"an operator has replied, in {reply_id}")
        _print(reply_id, {} if detach else _await_answer(app, store, reply_id), as_json)


def _host_of(store: "Store", dispatch_id: str) -> str:
    from roundsman.cli.transcript import nothing_found
    from roundsman.programs.reading import TranscriptReader

    reader = TranscriptReader(store, dispatch_id)
    if not (hosts := list(reader.look())):
        raise nothing_found(store, reader, dispatch_id)
    return hosts[-1]


def _live_holder(app: Any, store: "Store", name: str) -> str | None:
    holder = lookup.resolve(store, name) if lookup.id_of_name(store, name) else name
    waits, row = is_waiting(app, holder), read_row(store, holder)
    return holder if (not row.ended if row else waits) else None


def _print(dispatch_id: str, answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json({"dispatch_id": dispatch_id, **answer})
        return
    click.echo(plain(answer["text"].replace("\r\n", "\n")) if answer else dispatch_id)
    for work in answer.get("unfinished", ()):
        click.echo(plain(f"roundsman: ended before it had finished: {work}"), err=True)
    if folder := answer.get("worktree"):
        click.echo(plain(f"roundsman: its changes are in {folder}, on the branch {answer['branch']}"), err=True)


def _read(prompt: str) -> str:
    from roundsman.programs.agent import LONGEST_PROMPT

    return read_text(Path("-"), LONGEST_PROMPT) if prompt == "-" else prompt


def _request(agent: str, prompt: str, args: tuple[str, ...], cwd: str | None) -> dict[str, Any]:
    from roundsman.programs.agent import checked_request

    prompt = _read(prompt)
    _, words = checked_request(agent, prompt, args)
    folder = cwd if cwd and cwd.startswith("~") else str(Path(cwd or ".").absolute())
    return {"agent": agent, "prompt": prompt, "cwd": folder, "args": words, "watch": cwd is not None}


def _send(app: Any, store: "Store", request: dict[str, Any], host: str | None, detach: bool) -> str:
    from roundsman.programs.app import TASK, agents_queue

    queue = agents_queue(store.settings.namespace, host)
    if not _is_served(store, queue, 0 if detach else WAIT_FOR_A_NODE):
        advice = f"no node is running{f' on {host}' if host else ''}; start `roundsman node`{' there' if host else ''}"
        if not detach:
            raise Unreachable(f"{advice}, or queue the work with --detach")
        click.echo(plain(f"roundsman: {advice}; the work waits until then"), err=True)
    dispatch_id = str(uuid4())
    # Without a state of its own, an id that waits cannot be told from one that was mistyped.
    app.backend.store_result(dispatch_id, None, WAITING)
    # Celery would show the prompt in its logs and events.
    shown = repr({key: request[key] for key in ("agent", "name", "reply_to") if request.get(key)})
    app.send_task(
        TASK, kwargs=request, task_id=dispatch_id, queue=queue, kwargsrepr=shown, parent_id=request.get("reply_to")
    )
    if "name" in request:
        lookup.give_name(store, request["name"], dispatch_id)
    return dispatch_id


def _is_served(store: "Store", queue: str, patience: float) -> bool:
    from roundsman.store.nodes.heartbeats import read_nodes

    deadline = time.monotonic() + patience
    while not any(each.serves(queue, store.now()) for each in read_nodes(store).values()):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    return True


def _await_answer(app: Any, store: "Store", dispatch_id: str) -> dict[str, Any]:
    from roundsman.programs.app import TASK

    # When a run that had ended is requeued, its old result stays until a node receives it, and is then wiped.
    while (row := read_row(store, dispatch_id)) and row.revived and not row.ended:
        if app.backend.get_state(dispatch_id) != "FAILURE":
            break
        time.sleep(0.2)
    result = app.AsyncResult(dispatch_id)
    if result.state == "PENDING" and not (row and row.task == TASK and row.phase != "settled"):
        raise UnknownDispatch(f"no run of the last week has the id {dispatch_id!r:.80}; see `roundsman status`")
    if sys.stderr.isatty():
        click.echo(f"Waiting for {plain(dispatch_id)}. Ctrl-C leaves it running.", err=True)
    answer = result.get(propagate=False)
    if isinstance(answer, BaseException):
        raise RoundsmanError(str(answer) or f"the run ended with {type(answer).__name__}")
    if not isinstance(answer, dict) or not isinstance(answer.get("text"), str):
        raise BadInput(f"{dispatch_id!r:.80} is not a run of an agent; see `roundsman show`")
    return answer
