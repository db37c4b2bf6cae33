"""A thread in the worker's main process that keeps the sidecar running, and does what only a Celery process can."""

import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from roundsman.node import celery_internals, telemetry
from roundsman.node.channel import (
    AnyMessage,
    HeartbeatReply,
    Interrupt,
    Log,
    Register,
    Release,
    Status,
    Stopped,
    WorkerEnding,
)
from roundsman.node.consumer import forks
from roundsman.node.consumer.admission import Admission
from roundsman.node.consumer.answers import answer_all
from roundsman.node.context import NodeContext
from roundsman.node.error_log import logged
from roundsman.node.faults import Guard
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.policies import TaskPolicies
from roundsman.node.sidecar.heartbeat import SidecarConfig
from roundsman.node.task import reporter
from roundsman.node.task.attempt import RunningAttempt
from roundsman.node.task.stacks import format_frames, frames_from
from roundsman.store.nodes.heartbeats import Node
from roundsman.store.nodes.pins import pinned_queue

log = logging.getLogger("roundsman")


class SidecarThread:
    def __init__(
        self, worker: Any, context: NodeContext, node: Node, policies: TaskPolicies, admission: Admission, far_end: int
    ) -> None:
        self._worker, self._context, self._node, self._policies, self._admission = (
            worker,
            context,
            node,
            policies,
            admission,
        )
        files = context.slots.descriptor, context.outbox_backup
        self._config = SidecarConfig(
            context.settings, node, str(context.folder), far_end, os.getpid(), *files, context.address
        )
        self._told: Node | None = None
        self._pins: list[str] = []
        self._answering: dict[str, threading.Thread] = {}
        self._stopping = False
        self._sidecar = self._start_sidecar()
        telemetry.watch_forks()

    def start(self) -> None:
        """No task starts before there is a sidecar to beat for it."""
        self._context.channel.wait(10)
        self._keep_up()
        threading.Thread(target=self._serve, name="roundsman-node", daemon=True).start()

    def say_draining(self, *, cold: bool = False) -> None:
        self._node.draining = True
        self._node.terminating |= cold
        self._context.channel.send(Status(self._node))

    def stop(self) -> None:
        """Waits a little for the sidecar, since in a container it ends the moment that we do."""
        if not self._stopping and os.getpid() == self._config.main_pid:
            self._stopping = True
            self.say_draining()
            self._context.channel.send(WorkerEnding())
            with suppress(subprocess.TimeoutExpired):
                self._sidecar.wait(3)

    def _start_sidecar(self) -> "subprocess.Popen[bytes]":
        sidecar = subprocess.Popen(
            [sys.executable, "-P", "-m", "roundsman.node.sidecar"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[self._config.descriptor, self._config.slots, self._config.backup],
            start_new_session=True,
            env=_sidecar_environment(),
        )
        assert sidecar.stdin is not None
        with suppress(BrokenPipeError), sidecar.stdin:
            sidecar.stdin.write(msgspec.msgpack.encode(self._config, enc_hook=str))
        return sidecar

    def _serve(self) -> None:
        while not self._stopping:
            with logged("look after its sidecar"):
                self._context.channel.wait(0.5)
                with forks.postponed():
                    for message in self._context.channel.receive():
                        with logged("do what its sidecar asked"), suppress(LedgerAway):
                            self._handle(message)
                    self._keep_up()
                    with suppress(LedgerAway):
                        self._admission.takeover.look()

    def _keep_up(self) -> None:
        if self._sidecar.poll() is not None and not self._stopping:
            log.warning("Roundsman's sidecar ended with status %s, and is started again", self._sidecar.returncode)
            self._sidecar = self._start_sidecar()
        consumer, node = self._consumer(), self._node
        node.queues = [queue.name for queue in celery_internals.consumed_queues(consumer)]
        node.slots = getattr(self._worker, "max_concurrency", None) or self._worker.concurrency
        node.pace = self._policies.pace
        if unsupervised := self._policies.by_task.keys() - self._policies.supervised:
            node.other_work = celery_internals.has_in_hand(consumer, unsupervised)
        if node != self._told and self._context.channel.send(Status(node)):
            self._told = msgspec.structs.replace(node)
        for queue in set(self._pins) & set(node.queues):
            if (pinned := pinned_queue(self._context.settings.namespace, node.host, queue)) not in node.queues:
                consumer.call_soon(consumer.add_task_queue, pinned)

    def _handle(self, message: AnyMessage) -> None:
        match message:
            case Release(token):
                if (admitted := self._admission.admitted.get(token)) and (request := admitted.request()):
                    request.release()
            case Register(token):
                self._admission.register(token)
            case Interrupt(token, again):
                self._interrupt(token, again=again)
            case Stopped(token, incident):
                incident.log()
                admitted = self._admission.admitted.get(token)
                request = admitted.request() if admitted else None
                telemetry.tell(incident, request.request_dict if request else {})
            case Log(level, text):
                log.log(level, "%s", text)
            case HeartbeatReply(answers, pins, rulebook):
                self._policies.follow(rulebook)
                self._pins = pins
                for name in answers:
                    self._answer(name)

    def _interrupt(self, token: str, *, again: bool) -> None:
        for attempt in reporter.in_process[:]:
            if isinstance(attempt, RunningAttempt) and attempt.delivery.token == token:
                greenlet, frames = attempt.thread.greenlet, frames_from(attempt.thread.frame())
                text = f"Thread {attempt.thread.ident:#x} (fenced)\n{format_frames(frames)}\n\n"
                with suppress(OSError):  # The sidecar warns of a full folder.
                    os.write(self._context.stack_file, text.encode(errors="replace"))
                attempt.fenced = True
                if not greenlet:
                    attempt.report_stacks()
                elif attempt.interrupt(again=again):
                    # gevent's would wait for it to end. eventlet's does not, and takes no options.
                    options = {"block": False} if self._node.pool == "gevent" else {}
                    greenlet.kill(reporter.Superseded, **options)

    def _answer(self, name: str) -> None:
        """In a thread for each task, since an errback is the user's code and may take its time."""
        task = self._worker.app.tasks.get(name) if name in self._policies.supervised else None
        if task is None or task.__trace__ is None or (name in self._answering and self._answering[name].is_alive()):
            return

        def answer() -> None:
            with Guard("answering"), suppress(LedgerAway):
                answer_all(task, self._context, self._node, self._send_event)

        self._answering[name] = threading.Thread(target=answer, name="roundsman-node-answers", daemon=True)
        self._answering[name].start()

    def _send_event(self, kind: str, **fields: object) -> None:
        dispatcher = getattr(self._consumer(), "event_dispatcher", None)
        with Guard("answering"):
            if dispatcher and dispatcher.enabled:
                dispatcher.send(kind, **fields)

    def _consumer(self) -> Any:
        return getattr(self._worker, "consumer", None)


def _sidecar_environment() -> dict[str, str]:
    """It must find this package wherever the worker did, and must not pass for a process that a task started."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ROUNDSMAN_")}
    package_home = str(Path(__file__).parents[3])
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), package_home]))
    return environment
