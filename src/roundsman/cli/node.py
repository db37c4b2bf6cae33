"""`roundsman node`, a ready worker for a machine that hosts agents, and `roundsman run`, which sends it work."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import click

from roundsman.cli import children
from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.cli.textfiles import read_text
from roundsman.errors import BadInput, RoundsmanError, UnknownDispatch, Unreachable
from roundsman.settings import Settings

if TYPE_CHECKING:
    from roundsman.store.connection import Store

WAIT_FOR_A_NODE = 10.0


@click.command()
@click.option("--concurrency", "-c", type=click.IntRange(1, 1000), default=4, help="Agents to run at once [4].")
@config_option
def node(concurrency: int) -> None:
    """Run agents for `roundsman run`, and serve this host's tmux panes.

    Whoever can write to the broker can then run an agent here, with any arguments.
    """
    from roundsman.node.context import host_name
    from roundsman.programs.app import agents_queue, offer_agents

    with open_store() as store:
        settings = store.settings
    app, host = _app(settings), host_name()
    offer_agents(app)
    queues = [agents_queue(settings.namespace), agents_queue(settings.namespace, host)]
    options = [
        f"--concurrency={concurrency}",
        f"--queues={','.join(queues)}",
        f"--hostname=agents-{os.getpid()}@{host}",
    ]
    panes = children.start([*children.ROUNDSMAN, "up", "--only", "host"])
    try:
        app.worker_main(["worker", *options, "--loglevel=INFO", "--without-mingle", "--without-gossip"])
    finally:
        children.end([panes])


@click.command()
@click.argument("agent", required=False)
@click.argument("prompt", required=False)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--host", help="Run on this machine, not on any node.")
@click.option("--cwd", metavar="FOLDER", help="The workspace, on the node [the path of this folder].")
@click.option("--detach", is_flag=True, help="Print the dispatch's id, and do not wait.")
@click.option("--attach", metavar="ID", help="Wait for the answer of an earlier run instead.")
@json_option
@config_option
def run(
    agent: str | None,
    prompt: str | None,
    args: tuple[str, ...],
    host: str | None,
    cwd: str | None,
    detach: bool,
    attach: str | None,
    as_json: bool,
) -> None:
    """Have a node run AGENT (claude, codex or gemini) on PROMPT, and print its answer.

    A PROMPT of - is read from standard input. ARGS, after --, go to the agent's CLI.
    """
    if (agent or detach) if attach else prompt is None:
        raise click.UsageError("Give either AGENT and PROMPT, or --attach ID.")
    request = None if attach else _request(agent or "", prompt or "", args, cwd)
    with open_store() as store, _app(store.settings) as app:
        dispatch_id = _send(app, store, request, host, detach) if request else attach or ""
        answer = {} if detach else _await_answer(app, dispatch_id)
    if as_json:
        print_json({"dispatch_id": dispatch_id, **answer})
    else:
        click.echo(plain(answer["text"].replace("\r\n", "\n")) if answer else dispatch_id)
        for work in answer.get("unfinished", ()) if answer else ():
            click.echo(plain(f"roundsman: ended before it had finished: {work}"), err=True)


def _app(settings: Settings) -> Any:
    from roundsman.programs.app import configure
    from roundsman.supervisor.app import App
    from roundsman.supervisor.jobs.triggers import require_broker

    app = App(lambda: settings)
    configure(app, settings.namespace)
    require_broker(app)
    return app


def _request(agent: str, prompt: str, args: tuple[str, ...], cwd: str | None) -> dict[str, Any]:
    from roundsman.programs.agent import LONGEST_PROMPT, checked_request

    if prompt == "-":
        prompt = read_text(Path("-"), LONGEST_PROMPT)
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
    app.backend.store_result(dispatch_id, None, "SENT")
    # Celery would show the prompt in its logs and events.
    app.send_task(TASK, kwargs=request, task_id=dispatch_id, queue=queue, kwargsrepr=repr({"agent": request["agent"]}))
    return dispatch_id


def _is_served(store: "Store", queue: str, patience: float) -> bool:
    from roundsman.store.nodes.heartbeats import read_nodes

    deadline = time.monotonic() + patience
    while not any(each.serves(queue, store.now()) for each in read_nodes(store).values()):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    return True


def _await_answer(app: Any, dispatch_id: str) -> dict[str, Any]:
    result = app.AsyncResult(dispatch_id)
    if result.state == "PENDING":
        raise UnknownDispatch(f"no run of the last week has the id {dispatch_id!r:.80}; see `roundsman status`")
    if sys.stderr.isatty():
        click.echo(f"Waiting for {plain(dispatch_id)}. Ctrl-C leaves it running.", err=True)
    answer = result.get(propagate=False)
    if isinstance(answer, BaseException):
        raise RoundsmanError(str(answer) or f"the run ended with {type(answer).__name__}")
    if not isinstance(answer, dict) or not isinstance(answer.get("text"), str):
        raise BadInput(f"{dispatch_id!r:.80} is not a run of an agent; see `roundsman show`")
    return answer
