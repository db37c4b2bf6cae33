"""`roundsman up`."""

import logging
import re
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING

import click

from roundsman import tasks
from roundsman.cli import children
from roundsman.cli.logs import set_up_logging
from roundsman.cli.options import config_option, open_store
from roundsman.settings import Settings
from roundsman.store.connection import NotAnswering, without_password
from roundsman.store.nodes import heartbeats
from roundsman.supervisor.jobs.triggers import require_broker
from roundsman.supervisor.jobs.veto import load_hook
from roundsman.supervisor.monitoring.notices.schedule import schedule_of
from roundsman.supervisor.monitoring.notices.targets import check_targets
from roundsman.supervisor.parts import PARTS, run_part

if TYPE_CHECKING:
    from roundsman.supervisor.monitoring.endpoints import Endpoints

_PROCESSES = {"beat": ["beat"], "jobs": ["jobs", "rounds"], "reducer": ["reducer"], "host": ["host"]}
_RESTART_AFTER = 1.0
_TRY_AGAIN_AFTER = 0.5

log = logging.getLogger("roundsman")


def _read_address(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise click.BadParameter("write it like 9808, 127.0.0.1:9808 or [::1]:9808.")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


@click.command()
@click.option("--only", multiple=True, metavar="PARTS", help="Some of beat, jobs, reducer and host, with commas.")
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    callback=_read_address,
    help="Serve /metrics, /healthz and /readyz there; on 127.0.0.1 unless HOST is given.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="ROUNDSMAN_LOG_FORMAT",
    help="[ROUNDSMAN_LOG_FORMAT, or text]",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="ROUNDSMAN_LOG_LEVEL",
    help="[ROUNDSMAN_LOG_LEVEL, or info]",
)
@click.option("--process", type=click.Choice(list(PARTS)), hidden=True)
@config_option
def up(
    only: tuple[str, ...], listen: tuple[str, int] | None, log_format: str, log_level: str, process: str | None
) -> None:
    """Run the supervisor: beat, jobs and reducer.

    The part `host` serves the tmux panes of a machine that runs none of the others.
    """
    chosen = [name.strip() for names in only for name in names.split(",")] or ["beat", "jobs", "reducer"]
    if unknown := set(chosen) - _PROCESSES.keys():
        raise click.BadParameter(f"{min(unknown)!r} is none of {', '.join(_PROCESSES)}.", param_hint="--only")
    names = [process] if process else list(dict.fromkeys(name for part in chosen for name in _PROCESSES[part]))
    sys.path.insert(0, "")
    set_up_logging(log_format, log_level, names[0] if len(names) == 1 else "up")
    running: dict[str, children.Child] = {}
    if process is None:
        settings = tasks.app.settings
        _check_settings(settings, chosen)
        _wait_for_servers(chosen, _serve(listen, names, running) if listen else None)
        where = without_password(settings.redis_url)
        log.info("Roundsman is up (%s) in namespace %s at %s", ", ".join(chosen), settings.namespace, where)
    if len(names) == 1:
        run_part(tasks.app, names[0])
    else:
        command = [*children.ROUNDSMAN, "up", f"--log-format={log_format}", f"--log-level={log_level}", "--process"]
        _keep_running(command, names, running)


def _check_settings(settings: Settings, chosen: list[str]) -> None:
    if chosen != ["host"]:
        check_targets(settings.notices)
        schedule_of(settings.notices)
    if settings.before_requeue and "jobs" in chosen:
        load_hook(settings.before_requeue)


def _wait_for_servers(chosen: list[str], endpoints: "Endpoints | None") -> None:
    """Each is tried in every round, so that a wrong password for one shows while the other is away."""

    def reach_redis() -> None:
        with open_store() as store:
            if "beat" in chosen:
                heartbeats.publish_settings(store)

    # As a container's first process, it would otherwise ignore SIGTERM.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    servers = [reach_redis] if chosen == ["reducer"] else [reach_redis, lambda: require_broker(tasks.app)]
    told = set()
    while True:
        away = {}
        for connect in servers:
            try:
                connect()
            except NotAnswering as error:
                away[connect] = str(error)
        if not away:
            break
        for connect, why in away.items():
            if connect not in told:
                told.add(connect)
                log.warning("Roundsman waits to start: %s", why)
        time.sleep(_TRY_AGAIN_AFTER)
    if endpoints:
        endpoints.begin()


def _serve(address: tuple[str, int], names: list[str], running: dict[str, children.Child]) -> "Endpoints":
    # Only the process that serves them pays for these imports.
    from roundsman.supervisor.monitoring.endpoints import Endpoints

    def ended() -> list[str]:
        return [name for name, child in list(running.items()) if child.poll() is not None]

    endpoints = Endpoints(address, tasks.app, names, ended)
    endpoints.serve_in_background()
    host = f"[{address[0]}]" if ":" in address[0] else address[0]
    log.info("Metrics are at http://%s:%s/metrics", host, endpoints.server_address[1])
    return endpoints


def _keep_running(command: list[str], names: list[str], running: dict[str, children.Child]) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    running.update({name: children.start([*command, name]) for name in names})
    try:
        while not stop.wait(_RESTART_AFTER):
            for name, child in running.items():
                if child.poll() is not None:
                    log.warning("%s ended with status %s, and is started again", name, child.returncode)
                    running[name] = children.start([*command, name])
    finally:
        children.end(running.values(), grace=5.0)
