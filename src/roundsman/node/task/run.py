"""`roundsman.current()`: the handle through which a task reports on its attempt."""

import json
import math
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any, ParamSpec, TypeVar

import msgspec

from roundsman.core.events.records import Kind, Metrics, Verdict
from roundsman.core.times import NEVER, format_time, parse_duration, parse_time
from roundsman.errors import BadInput
from roundsman.node.task.compaction import Compaction
from roundsman.node.task.model_calls import ModelCall, in_model_call
from roundsman.node.task.reporter import Reporter, find_reporter, in_step
from roundsman.node.task.saved_calls import Once
from roundsman.node.task.spans import Host, Joining, Step, ToolCall, Wait, label
from roundsman.node.task.values import encode_checkpoint

_NO_CEILING = 1e10
_MOST_TOOL_NAMES = 256
_JUST_PASSED = 5.0
"""A reset that was named a moment ago may have passed on its way here."""
_UNCHANGED: Any = object()

_P = ParamSpec("_P")
_T = TypeVar("_T")

Duration = float | str | timedelta


class VerdictInfo(dict[str, Any]):
    """A verdict as plain JSON, whose keys can be read as attributes too: `reason`, `summary`, `evidence`, `at`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Run:
    """Safe from any thread and from asyncio. Outside a supervised task, every call is harmless.

    Any call that reports may also carry out an order: it blocks while the attempt is suspended, calls the
    `on_compact` callback when one is due, and unwinds the task once another attempt has taken its place.
    """

    def __init__(self, reporter: Reporter, step: str | None = None) -> None:
        self._reporter = reporter
        self._step = step
        self._orders = reporter.part(Compaction)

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
        if call := in_model_call.get():
            call.activity()
        if self._reporter.touch(self._step or in_step.get()):
            self._orders.obey()

    def progress(self, name: str = "", checkpoint: object = _UNCHANGED) -> None:
        """Say that a step is done. Saving a checkpoint, which must be JSON, is consent to be run again from it."""
        saved = None if checkpoint is _UNCHANGED or checkpoint is None else self._encode(checkpoint)
        self._reporter.progress(str(name), saved)
        self._report("dispatch.progressed", name=label(name))

    def save(self, checkpoint: object) -> None:
        """Save a checkpoint, and so consent to a rerun, but claim no progress: a loop is still found."""
        if checkpoint is None:
            raise BadInput("run.save takes the checkpoint to save, and None is no checkpoint")
        self._reporter.save_checkpoint(self._encode(checkpoint))
        self._reporter.touch(self._step or in_step.get())
        self._orders.obey()

    def once(self, name: str, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Call `function`, unless an earlier attempt has had it return under this name: then give that result.

        The result must be JSON or pydantic models. For a coroutine function, await what this gives.
        """
        self._orders.obey()
        result: _T = self._reporter.part(Once).call(name, function, args, kwargs)
        return result

    def tool(self, name: str, input: object = None, *, timeout: Duration | None = None) -> ToolCall:
        """A call that may be silent for `timeout`, or `tool_timeout`. Set `.output` to what it gave."""
        if len(self._reporter.declared_tools) < _MOST_TOOL_NAMES:
            self._reporter.declared_tools.add(label(name))
        return ToolCall(self._host(), name, input, _ceiling(timeout))

    def model(self, name: str, *, timeout: Duration | None = None) -> ModelCall:
        """A call to a model, which may be silent for `timeout`, or `model_timeout`. Set `.output` to its reply."""
        ceiling = _ceiling(timeout)
        return ModelCall(self._host(), name, ceiling, ceiling or self._reporter.policy.model_timeout)

    def waiting(self, name: str, timeout: Duration | None = None) -> Wait:
        """A wait that is no stall, for up to `timeout`, or `tool_timeout`."""
        return Wait(self._host(), name, _ceiling(timeout))

    def step(self, name: str) -> "Step[Run]":
        """One of several parallel steps, with clocks of its own. It gives a `Run` for use from any thread."""
        step = label(name)
        return Step(self._host(), self._reporter, step, self._step, Run(self._reporter, step))

    def joining(self, child: Any) -> Joining:
        """A wait for a child task, given as its `AsyncResult` or id."""
        return Joining(self._host(), self._reporter, child)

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

    def usage_limit(
        self,
        *,
        resets_at: datetime | float | str | None = None,
        retry_after: Duration | None = None,
        account: str | None = None,
    ) -> None:
        """Say that a usage limit stops the work, until a moment or for a time.

        A task that may be rerun is parked, and starts again at the reset; any other waits in this call until then.
        With no reset, or one in the past, an alarm is raised, and the call returns at once.
        """
        if resets_at is not None and retry_after is not None:
            raise BadInput("usage_limit takes resets_at or retry_after, but not both")
        now, moment, detail = time.time(), None if resets_at is None else parse_time(resets_at), None
        if retry_after is not None and (wait := parse_duration(retry_after)) < NEVER:
            moment = parse_time(now + wait)
        elif moment is not None and moment < now - _JUST_PASSED:
            detail = f"resets_at is {format_time(moment)}, in the past; give a wait as retry_after"
            moment = None
        self._report(Kind.USAGE_LIMIT, resets_at=moment, account=account and label(account), detail=detail)
        if moment is not None:
            self._reporter.await_reset(moment)
            self._emit(Kind.ACTIVITY)

    def context_full(self) -> Awaitable[None]:
        """Say that the context has no room left. `on_compact` is called before this returns; await an async one."""
        self._emit(Kind.CONTEXT_FULL)
        if self._reporter.offers_compaction:
            self._orders.insist()
        self._orders.obey()
        return self._orders

    def on_compact(self, callback: Callable[[VerdictInfo], object]) -> None:
        """Have `callback` called, inside a later call to this run, when a compaction is due. It may be async."""
        self._orders.callback = lambda verdict: callback(verdict_info(verdict))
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
        self._orders.obey()

    def _host(self) -> Host:
        return Host(self._emit, self._orders)

    def _encode(self, checkpoint: object) -> bytes:
        saved = encode_checkpoint(checkpoint)
        if self._reporter.before_checkpoint:
            self._reporter.before_checkpoint()
        return saved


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
