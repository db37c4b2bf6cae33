"""`roundsman.current()`: the handle through which a task reports on its attempt."""

import asyncio
import inspect
import json
import logging
import math
import threading
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from roundsman.core.events.records import Kind, Metrics, Verdict
from roundsman.core.times import format_time, parse_duration, parse_time
from roundsman.errors import BadInput
from roundsman.node.task.reporter import Reporter, find_reporter, in_step
from roundsman.node.task.spans import Joining, Step, ToolCall, Wait, label

LARGEST_CHECKPOINT = 1024 * 1024
_NO_CEILING = 1e10
_UNCHANGED: Any = object()

log = logging.getLogger("roundsman")

Duration = float | str | timedelta


class VerdictInfo(dict[str, Any]):
    """A verdict as plain JSON, whose keys can be read as attributes too: `reason`, `summary`, `evidence`, `at`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class _Compaction:
    """Shared by every `Run` of one attempt."""

    def __init__(self) -> None:
        self.callback: Callable[[VerdictInfo], object] | None = None
        self.under_way = threading.Lock()
        self.task: asyncio.Future[None] | None = None


_compactions: WeakKeyDictionary[Reporter, _Compaction] = WeakKeyDictionary()


class Run:
    """Safe from any thread and from asyncio. Outside a supervised task, every call is harmless.

    Any call that reports may also carry out an order: it blocks while the attempt is suspended, calls the
    `on_compact` callback when one is due, and unwinds the task once another attempt has taken its place.
    """

    def __init__(self, reporter: Reporter, step: str | None = None) -> None:
        self._reporter = reporter
        self._step = step

    @property
    def dispatch_id(self) -> str | None:
        """None outside a supervised task."""
        return self._reporter.dispatch_id

    @property
    def attempt(self) -> int:
        return self._reporter.attempt

    @property
    def checkpoint(self) -> Any:
        """The last one saved, by this attempt or an earlier one."""
        return json.loads(self._reporter.checkpoint) if self._reporter.checkpoint else None

    @property
    def last_verdict(self) -> VerdictInfo | None:
        """Why the previous attempt was ended, or why this one was asked to compact."""
        return verdict_info(self._reporter.last_verdict) if self._reporter.last_verdict else None

    def activity(self) -> None:
        """Say that work is going on. It is cheap enough for a tight loop."""
        if self._reporter.touch(self._step or in_step.get()):
            self._obey()

    def progress(self, name: str = "", checkpoint: object = _UNCHANGED) -> None:
        """Say that a step is done. Saving a checkpoint, which must be JSON, is consent to be run again from it."""
        saved = None if checkpoint is _UNCHANGED or checkpoint is None else _encode_checkpoint(checkpoint)
        self._reporter.progress(str(name), saved)
        self._report("dispatch.progressed", name=label(name))

    def tool(self, name: str, input: object = None, *, timeout: Duration | None = None) -> ToolCall:
        """A call that may be silent for `timeout`, or `tool_timeout`. Set `.output` to what it gave."""
        return ToolCall(self._emit, self._obey, name, input, _ceiling(timeout))

    def waiting(self, name: str, timeout: Duration | None = None) -> Wait:
        """A wait that is no stall, for up to `timeout`, or `tool_timeout`."""
        return Wait(self._emit, self._obey, name, _ceiling(timeout))

    def step(self, name: str) -> "Step[Run]":
        """One of several parallel steps, with clocks of its own. It gives a `Run` for use from any thread."""
        step = label(name)
        return Step(self._reporter, step, self._step, Run(self._reporter, step))

    def joining(self, child: Any) -> Joining:
        """A wait for a child task, given as its `AsyncResult` or id."""
        return Joining(self._emit, self._obey, self._reporter, child)

    def cost(self, usd: float) -> None:
        """Add to what the dispatch has cost, over all its attempts."""
        if isinstance(usd, bool) or not 0 <= (amount := float(usd)) < math.inf:
            raise BadInput(f"cost must be a number of dollars, 0 or more, not {usd!r:.40}")
        self._report(Kind.COST, metrics=Metrics(cost_usd=amount))

    def record(self, *, outputs: int | None = None, memories: int | None = None) -> None:
        """Add to the outputs produced and the memory entries written, for the health report."""
        for count in (outputs, memories):
            if count is not None and not (isinstance(count, int) and 0 <= count < 2**31):
                raise BadInput(f"outputs and memories are counts, not {count!r:.40}")
        self._report(Kind.RECORDED, outputs=outputs and int(outputs), memories=memories and int(memories))

    def usage_limit(self, *, resets_at: datetime | float | str | None = None, account: str | None = None) -> None:
        """Say that a usage limit stops the work.

        A task that may be rerun is parked, and starts again at the reset; any other waits in this call until then.
        With no reset time an alarm is raised, and the call returns at once.
        """
        moment = None if resets_at is None else parse_time(resets_at)
        self._report(Kind.USAGE_LIMIT, resets_at=moment, account=account and label(account))
        if moment is not None:
            self._reporter.await_reset(moment)

    def context_full(self) -> None:
        """Say that the context has no room left."""
        self._report(Kind.CONTEXT_FULL)

    def on_compact(self, callback: Callable[[VerdictInfo], object]) -> None:
        """Have `callback` called, inside a later call to this run, when a compaction is due. It may be async."""
        _compactions.setdefault(self._reporter, _Compaction()).callback = callback
        self._reporter.offer_compaction()

    @property
    def compaction_requested(self) -> bool:
        """For code that cannot take a callback: poll this, compact, and call `compacted`."""
        self._reporter.offer_compaction()
        self._reporter.obey()
        return self._reporter.compaction is not None

    def compacted(self) -> None:
        """Say that the context has been compacted."""
        self._reporter.compacted()

    def _emit(self, kind: str, **fields: Any) -> None:
        self._reporter.emit(kind, step=self._step or in_step.get(), **fields)

    def _report(self, kind: str, **fields: Any) -> None:
        self._emit(kind, **fields)
        self._obey()

    def _obey(self) -> None:
        self._reporter.obey()
        verdict = self._reporter.compaction
        compaction = _compactions.get(self._reporter) if verdict else None
        if verdict and compaction and compaction.callback and compaction.under_way.acquire(blocking=False):
            self._compact(compaction, compaction.callback, verdict_info(verdict))

    def _compact(
        self, compaction: _Compaction, callback: Callable[[VerdictInfo], object], verdict: VerdictInfo
    ) -> None:
        def done(error: Exception | None) -> None:
            if error:
                log.error("The on_compact callback failed, so the task will be requeued", exc_info=error)
            if self._reporter.compaction:
                self._reporter.compacted(f"its callback raised {type(error).__name__}" if error else None)
            compaction.under_way.release()

        async def finish(pending: Awaitable[object]) -> None:
            try:
                await pending
            except Exception as error:
                return done(error)
            return done(None)

        try:
            result = callback(verdict)
        except Exception as error:
            return done(error)
        if not inspect.isawaitable(result):
            return done(None)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(finish(result))
        compaction.task = loop.create_task(finish(result))
        return None


def current() -> Run:
    """The run of the task that is calling, from its own thread or from one that it started."""
    return Run(find_reporter() or Reporter())


def current_step() -> str | None:
    return in_step.get()


def verdict_info(verdict: Verdict) -> VerdictInfo:
    resets_at = None if verdict.resets_at is None else format_time(verdict.resets_at)
    return VerdictInfo(msgspec.structs.asdict(verdict), at=format_time(verdict.at), resets_at=resets_at)


def _ceiling(timeout: Duration | None) -> float | None:
    return None if timeout is None else min(parse_duration(timeout), _NO_CEILING)


def _encode_checkpoint(checkpoint: object) -> bytes:
    try:
        saved = json.dumps(checkpoint, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"a checkpoint must be JSON ({error}); save plain values, or a key to fetch it by") from None
    if len(saved) > LARGEST_CHECKPOINT:
        raise BadInput(f"a checkpoint of {len(saved):,} bytes is over 1 MiB; store it elsewhere and save its key")
    return saved
