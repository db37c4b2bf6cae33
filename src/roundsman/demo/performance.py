"""The demo from start to end: set the stage, play the scenes, and check how they ended."""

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
from roundsman.demo import playground
from roundsman.demo.narrator import Narrator
from roundsman.demo.scenes import HUNG, KILLED, SCRIPTS, Scene
from roundsman.demo.stage import PATIENCE, Interrupted, Process, Stage, open_stage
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
"""How long fleet state gets to catch up with an ending that differs from the script."""


def perform(*, keep: bool, as_json: bool) -> int:
    """The exit status."""
    if keep and not all(map(find_spec, ("flower", "starlette", "uvicorn"))):
        raise RoundsmanError(f"--keep needs Flower and the dashboard; {_GET_THE_EXTRA}")
    scenes = [Scene(script) for script in SCRIPTS]
    narrator = Narrator(scenes, to_stderr=as_json)
    narrator.say("Roundsman demo: a private Redis, the supervisor, and a Celery fleet of two nodes.", "bold")
    program = _find_server(narrator)
    try:
        with open_stage() as stage:
            url = stage.start_redis(program)
            narrator.say(f"{program or 'fakeredis'} is at {url}. Starting the rest.")
            nodes = _set_up(stage, url)
            pages = playground.Pages(stage, url) if keep else None
            if pages:
                pages.announce(narrator)
            narrator.introduce()
            with narrator.live(), closing(_Fleet(stage, url, scenes, narrator)) as fleet:
                fleet.play(nodes)
            passed = not any(scene.differences() for scene in scenes)
            narrator.conclude()
            if as_json:
                print_json({"passed": passed, "server": program or "fakeredis", "scenes": list(map(_record, scenes))})
            if pages:
                _hand_over(stage, nodes, pages, scenes, narrator)
    except Interrupted as interruption:
        return interruption.status
    if not passed:
        raise RoundsmanError("the demo did not go as it should; with --keep, its logs stay to be read")
    if not keep:
        narrator.say("\nAll five went as they should. Add --keep to play with it, in Flower and the dashboard.")
    return 0


def _find_server(narrator: Narrator) -> str | None:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    missing = "no redis-server or valkey-server is on PATH"
    if not all(map(find_spec, ("fakeredis", "lupa"))):
        raise RoundsmanError(f"{missing}; install one, or {_GET_THE_EXTRA}")
    narrator.say(f"N{missing[1:]}, so this runs on fakeredis, an imitation in Python.", "yellow")
    return None


def _set_up(stage: Stage, url: str) -> list[Process]:
    config = stage.folder / "roundsman.toml"
    config.write_text(_SETTINGS.format(url=url))
    stage.start_module("supervisor", "roundsman", "up")
    nodes = [_start_node(stage, name) for name in ("node1", "node2")]
    with closing(Store(load_settings(config))) as store, store.explained():
        stage.until(lambda: _supervises(store), "the supervisor to start")
    stage.until(lambda: all(" ready." in node.output() for node in nodes), "the nodes to start")
    return nodes


def _supervises(store: Store) -> bool:
    present = all(presence.hosts_of(store, part) for part in ("beat", "jobs", "rounds"))
    return present and listening(store).gap_since is None


def _start_node(stage: Stage, name: str) -> Process:
    """It serves the common queue, and one of its own name."""
    worker = ("-A", playground.APP, "worker", "-n", f"{name}@demo", "-Q", f"celery,{name}", "-c", "5", "-l", "INFO")
    return stage.start_module(name, "celery", *worker, "-E", "--without-mingle", "--without-gossip")


class _Fleet:
    """Sends the tasks as any caller would, and reads what becomes of them."""

    def __init__(self, stage: Stage, url: str, scenes: list[Scene], narrator: Narrator) -> None:
        self._stage, self._scenes, self._narrator = stage, scenes, narrator
        self._client = Client(stage.folder / "roundsman.toml")
        # A sender with a backend subscribes to its results, and would unsubscribe only after Redis has gone.
        self._sender = Celery(broker=url, set_as_current=False)
        self._results = Celery(backend=url, set_as_current=False).backend

    def close(self) -> None:
        self._client.close()
        self._sender.close()

    def play(self, nodes: list[Process]) -> None:
        """The chain goes first, to either node, so that the others can be kept from the one that is to die."""
        chain = next(scene for scene in self._scenes if scene.script is KILLED)
        self._send(chain, "celery")
        name = self._stage.until(lambda: self._node_of(chain), "the chain to start")
        doomed, spared = nodes if name.startswith(nodes[0].name) else nodes[::-1]
        for scene in self._scenes:
            if scene is not chain:
                self._send(scene, spared.name)

        self._watch(PATIENCE, lambda: chain.view is not None and chain.view.progress_count >= 2)
        doomed.kill()
        self._narrator.tell(chain, Text(f"kill -9 {name}, two batches of four in", "bold red"))

        self._watch(PATIENCE, lambda: all(scene.over for scene in self._scenes))
        self._watch(_LAST_EVENTS, lambda: not any(scene.differences() for scene in self._scenes))

    def _node_of(self, scene: Scene) -> str | None:
        self._look()
        return scene.view.node if scene.view else None

    def _send(self, scene: Scene, queue: str) -> None:
        work = self._sender.signature(scene.script.task).set(task_id=scene.dispatch_id, queue=queue)
        if scene.script.then:
            work |= self._sender.signature(scene.script.then).set(task_id=scene.next_id)
        work.apply_async()

    def _watch(self, patience: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + patience
        while not done() and time.monotonic() < deadline:
            self._stage.pause()
            self._look()

    def _look(self) -> None:
        for scene in self._scenes:
            if scene.over and not scene.differences():
                continue
            with suppress(UnknownDispatch):
                scene.view = self._client.dispatch(scene.dispatch_id)
            if scene.view and scene.view.ended_at and not scene.answered:
                stored = self._results.get_task_meta(scene.awaited_id)
                if stored["status"] in states.READY_STATES:
                    scene.take_answer(stored["result"])
        self._narrator.catch_up()


def _record(scene: Scene) -> dict[str, object]:
    about = {"name": scene.script.name, "dispatch_id": scene.dispatch_id, "passed": not scene.differences()}
    return about | msgspec.structs.asdict(scene.ending)


def _hand_over(
    stage: Stage, nodes: list[Process], pages: playground.Pages, scenes: list[Scene], narrator: Narrator
) -> None:
    """Until Ctrl-C. The nodes are now the user's to kill."""
    nodes = [*(node for node in nodes if not node.ended), _start_node(stage, "node3")]
    for node in nodes:
        node.needed = False
    pages.invite(narrator, nodes, next(scene.dispatch_id for scene in scenes if scene.script is HUNG))
    with suppress(Interrupted):
        while True:
            stage.pause()
            for node in nodes:
                node.note_family()
