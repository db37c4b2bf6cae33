"""One run of an agent, from the library's start to its end: what it reports, what it has saved, whether it loops."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any
from weakref import WeakSet

from roundsman.core.events.calls import describe_call
from roundsman.core.events.fingerprints import fingerprint
from roundsman.core.events.records import Event, Kind
from roundsman.core.rules import loops, requeue_or_fail
from roundsman.core.state import lanes
from roundsman.core.state.clocks import Clocks
from roundsman.frameworks import adapters
from roundsman.frameworks.conversations import Digests
from roundsman.frameworks.cuts import Cut, loop_note
from roundsman.frameworks.record import Record, Saved
from roundsman.frameworks.refusals import with_causes
from roundsman.node.task.compaction import Compaction
from roundsman.node.task.reporter import Reporter, find_reporter, in_step
from roundsman.node.task.spans import label, new_id, tool_ending

MOST_CONVERSATIONS = 16
_MOST_IDS = 256
_PARKING_WAIT = 30.0


class Agents:
    """The agents of one attempt."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter, self.orders = reporter, reporter.part(Compaction)
        self.session_id = f"agents-{reporter.dispatch_id}"
        self.open: dict[str, AgentRun] = {}
        self.conversations: dict[str, AgentRun] = {}
        """Loops that are the task's own code, known only from their requests. The latest used is last."""
        self.numbers = count(1)
        self.record: Record | None = None
        self.finished: list[str] = []
        """The saved calls of runs that have ended."""
        self.model_failed = False
        self.limit: tuple[BaseException, float] | None = None
        """The last refusal that was left to the task, and its reset."""
        self.lock = threading.RLock()
        reporter.before_checkpoint, reporter.before_retry = self._before_checkpoint, self._before_retry
        reporter.after_body = self._after_body

    def emit(self, kind: str, **fields: Any) -> None:
        """The task has not asked for these reports, so they promise nothing about its silences."""
        self.reporter.emit(kind, **{"session_id": self.session_id, "step": in_step.get(), **fields}, passive=True)

    def make_durable(self) -> None:
        with self.lock:
            if self.record is None:
                self.record = Record(self.reporter)
                self.reporter.save_checkpoint(None)

    def park(self, resets_at: float) -> None:
        """For work that cannot go on in this attempt. It returns only if the task is not parked."""
        reporter = self.reporter
        saved = self.record is not None or reporter.checkpoint is not None
        facts = requeue_or_fail.RecoveryFacts(started=True, checkpointed=saved)
        if requeue_or_fail.consents(reporter.policy, facts, "usage_limit"):
            self.emit(Kind.USAGE_LIMIT, resets_at=resets_at)
            reporter.await_reset(min(resets_at, time.time() + _PARKING_WAIT))

    def _before_checkpoint(self) -> None:
        """The next attempt begins at the checkpoint. A like request after it must not get the answer from before it."""
        finished, self.finished = self.finished, []
        if self.record:
            self.record.forget(finished)

    def _before_retry(self) -> None:
        """A task that retries though the model answered wants another answer."""
        if self.record and not self.model_failed:
            self.record.forget()

    def _after_body(self, error: Exception | None) -> None:
        if error is None and self.record:
            self.record.say_what_did_not_fit()
        if error and self.limit and any(each is self.limit[0] for each in with_causes(error)):
            self.park(self.limit[1])
        self.emit(lanes.SESSION_STOPPED, outcome="failed" if error else "ok")


@dataclass(frozen=True)
class Scope:
    """Where in a run the calling code is."""

    run: "AgentRun"
    within: tuple[list[str], ...] = ()
    """For each run, tool call and graph node that it is in, the calls that have been saved there."""
    branch: str = ""
    """Tells apart the parallel branches of a graph, which repeat nothing by making the same call."""

    def inner(self, saved: list[str], branch: str | None = None) -> "Scope":
        return replace(self, within=(*self.within, saved), branch=self.branch if branch is None else branch)

    def take(self, digest: str) -> Saved | None:
        if self.run.record is None or (saved := self.run.record.take(digest)) is None:
            return None
        self._note(saved.name)
        self.run.new_until, self.run.owed_note = len(self.run.saved), saved.note or self.run.owed_note
        return saved

    def save(self, digest: str, what: str, value: object, instead_of: list[str] | None = None) -> None:
        if self.run.record and (name := self.run.record.add(digest, what, value, instead_of or ())):
            self._note(name)

    def _note(self, name: str) -> None:
        for saved in self.within:
            saved.append(name)


in_scope: ContextVar[Scope | None] = ContextVar("roundsman_agent_scope", default=None)


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = in_scope.set(scope)
    try:
        yield
    finally:
        in_scope.reset(token)


def current_scope() -> Scope | None:
    """A task that an agent left behind on a lasting event loop still has its scope, after the run has ended."""
    scope = in_scope.get()
    return scope if scope and scope.run.is_open else None


def reporting_agents(*, durable: bool = False) -> Agents | None:
    """Of the attempt that is calling, if its agents are to be reported."""
    if scope := current_scope():
        return scope.run.agents
    reporter = find_reporter()
    wanted = reporter and reporter.dispatch_id and (durable or reporter.policy.frameworks)
    return reporter.part(Agents) if reporter and wanted else None


def begin_run(name: object, *, durable: bool = False) -> Scope | None:
    """None where nothing is to be reported. A run that begins inside another is its subagent."""
    if (agents := reporting_agents(durable=durable)) is None:
        return None
    outer = current_scope()
    if durable := (durable and agents.reporter.steered) or bool(outer and outer.run.record):
        agents.make_durable()
    run = AgentRun(agents, name, outer.run if outer else None, agents.record if durable else None)
    run.begin()
    return Scope(run, (*(outer.within if outer else ()), run.saved))


@dataclass(eq=False)
class AgentRun:
    agents: Agents
    role: object
    parent: "AgentRun | None" = None
    record: Record | None = None

    is_open: bool = True
    is_timed: bool = False
    """Its library tells of its start and its end, so a silence between them is the agent's."""
    subject: str = ""
    """Of its latest request. A graph may hold one conversation after another, which repeat nothing."""
    loop: loops.Loop | None = None
    waited_in_vain: bool = False
    """The supervisor did not act on the present loop."""
    owed_note: str | None = None
    cuts: list[Cut] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)
    new_until: int = 0
    """Of `saved`, those before this were made before the present run of repeats."""
    failures: list[tuple[Scope, str, str, object]] = field(default_factory=list)
    """Failed tool calls. Only a next model call shows that the run has outlived them, and has them saved."""
    digests: Digests = field(default_factory=Digests)
    reported: dict[object, None] = field(default_factory=dict)
    """The ids of its latest tool calls."""
    _clocks: Clocks = field(default_factory=Clocks)
    _following: threading.RLock = field(default_factory=threading.RLock)
    _loop_name: str | None = None

    def __post_init__(self) -> None:
        self.name = f"{label(self.role or 'agent')} #{next(self.agents.numbers)}"
        self._fields: dict[str, Any] = {"agent_run": self.name, "step": in_step.get()}
        if self.parent:
            self._fields |= {"agent_role": label(self.role or "subagent"), "agent_instance_id": self.name}
        self.agents.open[self.name] = self

    def emit(self, kind: str, **fields: Any) -> None:
        if self.is_open:
            self.agents.emit(kind, **self._fields, **fields)

    def begin(self) -> None:
        self.is_timed = True
        _timed_runs.add(self)
        self.emit(lanes.SUBAGENT_STARTED if self.parent else lanes.SESSION_STARTED)
        self.resume()
        self.agents.reporter.offer_compaction(self)

    def resume(self) -> None:
        if self.is_timed:
            self.emit(Kind.AGENT_STARTED)

    def pause(self) -> None:
        self.emit(Kind.AGENT_PAUSED)

    def end(self, error: BaseException | None = None) -> None:
        if not self.is_open:
            return
        agents, asked = self.agents, self.agents.reporter.compaction
        try:
            if self.parent:
                failed = isinstance(error, Exception)
                self.emit(lanes.SUBAGENT_STOPPED, outcome="failed" if failed else "interrupted" if error else "ok")
            self.emit(Kind.AGENT_STOPPED)
        finally:
            self.is_open = False
            agents.open.pop(self.name, None)
        if asked and asked.step == self.name:
            agents.reporter.withdraw_compaction("the agent had finished, so there was nothing to compact")
        agents.reporter.end_offer(self)
        if error is None:
            self._forget_loop()
        if self.record and not (self.parent and self.parent.record) and isinstance(error, Exception | None):
            agents.finished += self.saved

    @contextmanager
    def ending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
        self.end()

    def hand_off(self, role: object) -> None:
        self.role = role
        self.emit(lanes.HANDOFF_CREATED, name=label(role))

    def is_new(self, call_id: object) -> bool:
        """Whether the call has yet to be reported. From now on it has been."""
        with self.agents.lock:
            if call_id in self.reported:
                return False
            self.reported[call_id] = None
            if len(self.reported) > _MOST_IDS:
                del self.reported[next(iter(self.reported))]
            return True

    def begin_tool(self, name: str) -> str:
        """Gives the id for `end_tool`. Its input is read only then, which spares the step a second reading."""
        report_id = new_id("call")
        # The rules tell calls that were made at once by their starts, and heed only a start with some input.
        call = describe_call(name, None)
        call["input"] = fingerprint(report_id)
        self._report_tool(kind=Kind.TOOL_STARTED, tool_name=name, tool_use_id=report_id, call=call)
        return report_id

    def end_tool(self, report_id: str, name: str, given: object, result: object, branch: str, *, failed: bool) -> None:
        fields: dict[str, Any] = tool_ending(name, given, result, failed=failed) | {"tool_use_id": report_id}
        for part in fields["call"].keys() & {"input", "literal", "gist", "output", "error"}:
            fields["call"][part] = fingerprint(fields["call"][part] + self.subject + branch)
        self._report_tool(**fields)

    @property
    def repeats(self) -> int:
        """How many of its latest tool calls brought nothing new."""
        track = self._clocks.trail.calls
        return track.streak.length if track and track.streak else 0

    def interrupt_tool(self, report_id: str, name: str) -> None:
        self._report_tool(kind=Kind.TOOL_FAILED, tool_name=name, tool_use_id=report_id, outcome="interrupted")

    def compacted(self) -> None:
        with self._following:
            loops.compacted(self._clocks.trail)
            self.loop, self.waited_in_vain = None, False

    def _report_tool(self, **fields: Any) -> None:
        """It follows its calls by the supervisor's own rule, so that it knows when to wait for a verdict."""
        with self._following:
            now = time.time()
            self._clocks.count(Event(event_id="", ts=now, **fields), now, 1)
            if fields["kind"] != Kind.TOOL_STARTED:
                self._look_for_loop()
            self.emit(**fields)

    def _look_for_loop(self) -> None:
        self.loop = loops.find_loop(self._clocks.trail, self.agents.reporter.policy.poll_allowance)
        if self.loop:
            self.agents.reporter.offer_compaction(self)
            if self.record and self.new_until:
                note = loop_note(self.loop.summary, self.loop.evidence)
                after, repeats = self.saved[self.new_until - 1], self.saved[self.new_until :]
                self._loop_name = self.record.note_loop(after, repeats, note)
        elif not self.repeats:
            self.new_until, self.waited_in_vain = len(self.saved), False
            self._forget_loop()

    def _forget_loop(self) -> None:
        if self.record and self._loop_name:
            self.record.forget([self._loop_name])
            self._loop_name = None


_timed_runs: WeakSet[AgentRun] = WeakSet()


def _stop_timing() -> None:
    """Their calls may no longer be reported, and that must not pass for silence."""
    for run in list(_timed_runs):
        run.is_timed = False
        run.pause()


adapters.when_turned_off.append(_stop_timing)
