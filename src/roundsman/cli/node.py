"""`roundsman node`, a ready worker for a machine that hosts agents."""

import os
from typing import Any

import click

from roundsman.cli import children
from roundsman.cli.options import config_option, open_store
from roundsman.settings import Settings

WAITING = "SENT"
"""The state of a run's result from its sending to its answer."""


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
    app, host = agents_app(settings), host_name()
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


def agents_app(settings: Settings) -> Any:
    from roundsman.programs.app import configure
    from roundsman.supervisor.app import App
    from roundsman.supervisor.jobs.triggers import require_broker

    app = App(lambda: settings)
    configure(app, settings.namespace)
    require_broker(app)
    return app


def is_waiting(app: Any, dispatch_id: str) -> bool:
    return bool(app.backend.get_state(dispatch_id) == WAITING)
