"""`roundsman probe`."""

import time
from typing import Any

import click
import msgspec

from roundsman.cli.options import config_option, json_option, open_store, print_json
from roundsman.core.events.records import Probe
from roundsman.core.views import probe_view
from roundsman.errors import RoundsmanError
from roundsman.runtimes.orca import capture_worker
from roundsman.runtimes.screen_rules import load_rules
from roundsman.runtimes.terminals.captures import read_capture
from roundsman.runtimes.terminals.orca_client import Orca
from roundsman.runtimes.tmux import capture_pane
from roundsman.settings import load_settings


@click.command()
@click.argument("dispatch_id", metavar="[ID]", required=False)
@click.option("--tmux", metavar="PANE", help="A tmux pane of this machine, watched or not. Needs no Redis.")
@click.option("--socket", metavar="PATH", help="The socket of its tmux server [the one that tmux uses here].")
@click.option("--task-id", metavar="TASK", help="An Orca task, with --terminal. Needs no Redis.")
@click.option("--terminal", metavar="HANDLE", help="The Orca terminal that works on it.")
@json_option
@config_option
def probe(
    dispatch_id: str | None,
    tmux: str | None,
    socket: str | None,
    task_id: str | None,
    terminal: str | None,
    as_json: bool,
) -> None:
    """Look at a dispatch, change nothing, and print one JSON result. What fails is `unknown`, with exit status 0."""
    if [dispatch_id, tmux, task_id].count(None) != 2 or (task_id is None) != (terminal is None):
        raise click.UsageError("Give one of ID, --tmux PANE, or --task-id TASK with --terminal HANDLE.")
    try:
        if dispatch_id is not None:
            answer = _probe_dispatch(dispatch_id)
        else:
            answer = _probe_terminal(tmux, socket, task_id or "", terminal or "")
    except RoundsmanError as error:
        unknown = Probe(probed_at=time.time(), status="unknown", handle=tmux or terminal, stall_reason=str(error))
        answer = _unrecorded(dispatch_id, unknown)
    print_json(answer)


def _probe_dispatch(dispatch_id: str) -> dict[str, Any]:
    # Celery takes long to import, and a look at a terminal never needs it.
    from roundsman.store.fleet import lookup
    from roundsman.store.supervisor import presence
    from roundsman.supervisor.app import App
    from roundsman.supervisor.context import Context
    from roundsman.supervisor.jobs import facts
    from roundsman.supervisor.jobs.handlers import describe_probe
    from roundsman.supervisor.jobs.triggers import send

    with open_store() as store:
        context = Context(App(lambda: store.settings))
        [case] = facts.gather(context, [dispatch_id := lookup.resolve(store, dispatch_id)])
        if case.row and case.row.target and not case.row.ended and presence.hosts_of(store, "jobs"):
            # Only the process that serves its host is sure to see the terminal as the watch does.
            return send(store.settings, "probe", dispatch_id=dispatch_id)
        facts.probe(context, [case], store.now())
        return describe_probe(context, case)


def _probe_terminal(pane: str | None, socket: str | None, task: str, terminal: str) -> dict[str, Any]:
    settings = load_settings()
    if pane is not None:
        newest, capture = None, capture_pane(pane, socket)
    elif not task or not terminal or "-" in (task[0], terminal[0]):
        raise RoundsmanError("that is not the name of an Orca task and terminal; see `orca orchestration worker-list`")
    else:
        newest, capture = capture_worker(Orca(settings.orca.executable), task, terminal)
    return _unrecorded(
        newest.id if newest else None, read_capture(capture, time.time(), load_rules(settings.screen_rules))
    )


def _unrecorded(dispatch_id: str | None, found: Probe) -> dict[str, Any]:
    answer: dict[str, Any] = msgspec.to_builtins(probe_view("", 1, found))
    return answer | {"dispatch_id": dispatch_id, "attempt": None}
