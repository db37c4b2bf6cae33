"""The demo from start to end: start the processes, send the example tasks, and check how they ended."""

import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.util import find_spec

import msgspec
from celery import Celery, states
from rich.text import Text

from roundsman.cli.options import print_json
from roundsman.client import Client
from roundsman.demo.examples import EXAMPLES, HUNG, KILLED, ExampleDispatch
from roundsman.demo.printer import Printer
from roundsman.demo.processes import TIMEOUT, DemoProcesses, Interrupted, Process, demo_processes
from roundsman.demo.web_servers import APP, WebServers
from roundsman.errors import RoundsmanError, UnknownDispatch
from roundsman.settings import load_settings
from roundsman.store.connection import Store
from roundsman.store.log.listening import listening
from roundsman.store.supervisor import presence

_SETTINGS = """\
redis_url = "{url}"

[defaults]
heartbeat_timeout = "10s"
"""
_GET_THE_EXTRA = "install Roundsman with its `demo` extra"
_LAST_EVENTS = 5.0
"""How long fleet state gets to catch up with an ending that differs from the expected one."""


def run_demo(*, keep: bool, as_json: bool) -> int:
    """The exit status."""
    if keep and not all(map(find_spec, ("flower", "starlette", "uvicorn"))):
        raise RoundsmanError(f"--keep needs Flower and the dashboard; {_GET_THE_EXTRA}")
    dispatches = [ExampleDispatch(example) for example in EXAMPLES]
    printer = Printer(dispatches, to_stderr=as_json)
    printer.say("Roundsman demo: a private Redis, the supervisor, and a Celery fleet of two nodes.", "bold")
    program = _find_server(printer)
    try:
        with demo_processes() as processes:
            url = processes.start_redis(program)
            printer.say(f"{program or 'fakeredis'} is at {url}. Starting the rest.")
            nodes = _set_up(processes, url)
            servers = WebServers(processes, url) if keep else None
            if servers:
                servers.wait_until_up(printer)
            printer.print_examples()
            with printer.live(), closing(_Caller(processes, url, dispatches, printer)) as caller:
                caller.run_examples(nodes)
            passed = not any(dispatch.differences() for dispatch in dispatches)
            printer.print_conclusions()
            if as_json:
                print_json(
                    {"passed": passed, "server": program or "fakeredis", "scenes": list(map(_record, dispatches))}
                )
            if servers:
                _keep_running(processes, nodes, servers, dispatches, printer)
    except Interrupted as interruption:
        return interruption.status
    if not passed:
        raise RoundsmanError("the demo did not go as it should; with --keep, its logs stay to be read")
    if not keep:
        printer.say("\nAll six went as they should. Add --keep to play with it, in Flower and the dashboard.")
    return 0


def _find_server(printer: Printer) -> str | None:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    missing = "no redis-server or valkey-server is on PATH"
    if not all(map(find_spec, ("fakeredis", "lupa"))):
        raise RoundsmanError(f"{missing}; install one, or {_GET_THE_EXTRA}")
    printer.say(f"N{missing[1:]}, so this runs on fakeredis, an imitation in Python.", "yellow")
    return None


def _set_up(processes: DemoProcesses, url: str) -> list[Process]:
    config = processes.folder / "roundsman.toml"
    config.write_text(_SETTINGS.format(url=url))
    processes.start_module("supervisor", "roundsman", "up")
    nodes = [_start_node(processes, name) for name in ("node1", "node2")]
    with closing(Store(load_settings(config))) as store, store.explained():
        processes.until(lambda: _supervises(store), "the supervisor to start")
    processes.until(lambda: all(" ready." in node.output() for node in nodes), "the nodes to start")
    return nodes


def _supervises(store: Store) -> bool:
    present = all(presence.hosts_of(store, part) for part in ("beat", "jobs", "rounds"))
    return present and listening(store).gap_since is None


def _start_node(processes: DemoProcesses, name: str) -> Process:
    """It serves the common queue, and one of its own name."""
    worker = ("-A", APP, "worker", "-n", f"{name}@demo", "-Q", f"celery,{name}", "-c", "6", "-l", "INFO")
    return processes.start_module(name, "celery", *worker, "-E", "--without-mingle", "--without-gossip")


class _Caller:
    """Sends the tasks as any caller would, and reads what becomes of them."""

    def __init__(self, processes: DemoProcesses, url: str, dispatches: list[ExampleDispatch], printer: Printer) -> None:
        self._processes, self._dispatches, self._printer = processes, dispatches, printer
        self._client = Client(processes.folder / "roundsman.toml")
        # A sender with a backend subscribes to its results, and would unsubscribe only after Redis has gone.
        self._sender = Celery(broker=url, set_as_current=False)
        self._results = Celery(backend=url, set_as_current=False).backend

    def close(self) -> None:
        self._client.close()
        self._sender.close()

    def run_examples(self, nodes: list[Process]) -> None:
        """The chain goes first, to either node, so that the others can be kept from the one that is to die."""
        chain = next(dispatch for dispatch in self._dispatches if dispatch.example is KILLED)
        self._send(chain, "celery")
        name = self._processes.until(lambda: self._node_of(chain), "the chain to start")
        to_kill, to_keep = nodes if name.startswith(nodes[0].name) else nodes[::-1]
        for dispatch in self._dispatches:
            if dispatch is not chain:
                self._send(dispatch, to_keep.name)

        self._refresh_until(TIMEOUT, lambda: chain.view is not None and chain.view.progress_count >= 2)
        to_kill.kill()
        self._printer.print_row(chain, Text(f"kill -9 {name}, two batches of four in", "bold red"))

        self._refresh_until(TIMEOUT, lambda: all(dispatch.finished for dispatch in self._dispatches))
        self._refresh_until(_LAST_EVENTS, lambda: not any(dispatch.differences() for dispatch in self._dispatches))

    def _node_of(self, dispatch: ExampleDispatch) -> str | None:
        self._refresh()
        return dispatch.view.node if dispatch.view else None

    def _send(self, dispatch: ExampleDispatch, queue: str) -> None:
        work = self._sender.signature(dispatch.example.task).set(task_id=dispatch.dispatch_id, queue=queue)
        if dispatch.example.next_task:
            work |= self._sender.signature(dispatch.example.next_task).set(task_id=dispatch.next_id)
        work.apply_async()

    def _refresh_until(self, timeout: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + timeout
        while not done() and time.monotonic() < deadline:
            self._processes.pause()
            self._refresh()

    def _refresh(self) -> None:
        for dispatch in self._dispatches:
            if dispatch.finished and not dispatch.differences():
                continue
            with suppress(UnknownDispatch):
                dispatch.view = self._client.dispatch(dispatch.dispatch_id)
            if dispatch.view and dispatch.view.ended_at and not dispatch.answered:
                stored = self._results.get_task_meta(dispatch.awaited_id)
                if stored["status"] in states.READY_STATES:
                    dispatch.take_answer(stored["result"])
        self._printer.print_new_moments()


def _record(dispatch: ExampleDispatch) -> dict[str, object]:
    about = {"name": dispatch.example.name, "dispatch_id": dispatch.dispatch_id, "passed": not dispatch.differences()}
    return about | msgspec.structs.asdict(dispatch.outcome)


def _keep_running(
    processes: DemoProcesses,
    nodes: list[Process],
    servers: WebServers,
    dispatches: list[ExampleDispatch],
    printer: Printer,
) -> None:
    """Until Ctrl-C. The nodes are now the user's to kill."""
    nodes = [*(node for node in nodes if not node.ended), _start_node(processes, "node3")]
    for node in nodes:
        node.needed = False
    servers.print_things_to_try(
        printer, nodes, next(dispatch.dispatch_id for dispatch in dispatches if dispatch.example is HUNG)
    )
    with suppress(Interrupted):
        while True:
            processes.pause()
            for node in nodes:
                node.note_descendants()
