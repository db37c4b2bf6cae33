"""`roundsman watch` and `unwatch`."""

import os
from pathlib import Path

import click

from roundsman.cli.options import config_option, json_option
from roundsman.cli.triggers import trigger
from roundsman.node.context import host_name
from roundsman.settings.validation import check_options


@click.command()
@click.argument("dispatch_id", metavar="ID")
@click.option("--tmux", metavar="PANE", help="The pane, as tmux names it: %3, work, work:1.0.")
@click.option("--socket", metavar="PATH", help="The socket of its tmux server [the one that tmux uses here].")
@click.option("--task-id", metavar="TASK", help="The Orca task.")
@click.option("--terminal", metavar="HANDLE", help="The Orca terminal that works on it.")
@click.option("--host", help="The machine that has it [this one].")
@click.option("--agent", help="The agent CLI in it, such as claude. Needed to compact it, and for Orca to retry it.")
@click.option("--restart", metavar="CMD", help="What a requeue runs in the pane, with no shell. Without it: an alarm.")
@click.option("--set", "options", multiple=True, metavar="NAME=VALUE", help="An option, such as inactivity_timeout=5m.")
@json_option
@config_option
def watch(
    dispatch_id: str,
    host: str | None,
    socket: str | None,
    options: tuple[str, ...],
    as_json: bool,
    **target: str | None,
) -> None:
    """Supervise, as ID, a worker that something else started: a tmux pane or an Orca worker."""
    orca = target["task_id"], target["terminal"]
    if any(orca) if target["tmux"] else not all(orca):
        raise click.UsageError("Give either --tmux PANE, or --task-id TASK and --terminal HANDLE.")
    if bare := [each for each in options if "=" not in each]:
        raise click.BadParameter(f"{bare[0]!r:.60} is not NAME=VALUE.", param_hint="--set")
    policy = check_options(dict(each.split("=", 1) for each in options), "--set")
    host = host or host_name()
    if target["tmux"] and host == host_name():
        socket = str(Path(socket).absolute()) if socket else _own_socket()
    trigger("watch", as_json, dispatch_id, known=False, host=host, socket=socket, policy=policy, **target)


@click.command()
@click.argument("dispatch_id", metavar="ID")
@json_option
@config_option
def unwatch(dispatch_id: str, as_json: bool) -> None:
    """Stop supervising a watched worker, and leave it running."""
    trigger("unwatch", as_json, dispatch_id)


def _own_socket() -> str | None:
    """The server that `tmux` would use in this shell, whose environment the supervisor does not have."""
    if inside := os.environ.get("TMUX"):
        return inside.rsplit(",", 2)[0]
    folder = os.environ.get("TMUX_TMPDIR")
    return str(Path(folder, f"tmux-{os.getuid()}", "default").absolute()) if folder else None
