"""`roundsman up`."""

import logging
import signal
import sys
import threading
import warnings

import click
from celery import signals
from celery.exceptions import SecurityWarning

from roundsman import tasks
from roundsman.cli import children
from roundsman.cli.options import config_option, open_store
from roundsman.store import nodes
from roundsman.store.connection import without_password
from roundsman.supervisor.parts import PARTS, run_part
from roundsman.supervisor.triggers import require_broker
from roundsman.supervisor.veto import load_hook

_PROCESSES = {"beat": ["beat"], "jobs": ["jobs", "rounds"], "reducer": ["reducer"], "host": ["host"]}
_RESTART_AFTER = 1.0

log = logging.getLogger("roundsman")


@click.command()
@click.option("--only", multiple=True, metavar="PARTS", help="Some of beat, jobs, reducer and host, with commas.")
@click.option("--process", type=click.Choice(list(PARTS)), hidden=True)
@config_option
def up(only: tuple[str, ...], process: str | None) -> None:
    """Run the supervisor: beat, jobs and reducer.

    The part `host` serves the tmux panes of a machine that runs none of the others.
    """
    chosen = [name.strip() for names in only for name in names.split(",")] or ["beat", "jobs", "reducer"]
    if unknown := set(chosen) - _PROCESSES.keys():
        raise click.BadParameter(f"{min(unknown)!r} is none of {', '.join(_PROCESSES)}.", param_hint="--only")
    names = list(dict.fromkeys(name for part in chosen for name in _PROCESSES[part]))
    sys.path.insert(0, "")
    _set_up_logging()
    if process is None:
        _check_surroundings(chosen)
    if process or len(names) == 1:
        run_part(tasks.app, process or names[0])
    else:
        _keep_running(names)


def _set_up_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # Celery fears for a root worker because of pickle, which ours never accepts.
    warnings.simplefilter("ignore", SecurityWarning)
    signals.setup_logging.connect(lambda **_: None, weak=False)


def _check_surroundings(chosen: list[str]) -> None:
    with open_store() as store:
        settings = store.settings
        if chosen != ["reducer"]:
            require_broker(tasks.app)
        if settings.before_requeue and "jobs" in chosen:
            load_hook(settings.before_requeue)
        if "beat" in chosen:
            nodes.publish_rulebook(store, settings.rulebook)
    where = without_password(settings.redis_url)
    log.info("Roundsman is up (%s) in namespace %s at %s", ", ".join(chosen), settings.namespace, where)


def _keep_running(names: list[str]) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    running = {name: _start(name) for name in names}
    try:
        while not stop.wait(_RESTART_AFTER):
            for name, child in running.items():
                if child.poll() is not None:
                    log.warning("%s ended with status %s, and is started again", name, child.returncode)
                    running[name] = _start(name)
    finally:
        children.end(running.values(), grace=5.0)


def _start(name: str) -> children.Child:
    return children.start([*children.ROUNDSMAN, "up", "--process", name])
