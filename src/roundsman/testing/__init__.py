"""Unit-test a supervised task with no Redis and no worker, under the real stuck and recovery rules."""

import asyncio
import inspect
import json
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, get_args

from roundsman.core.events.records import Event, Kind, Probe, Reason, Verdict
from roundsman.core.rules import requeue_or_fail, stuck
from roundsman.core.rules.policy import Declared, Policy
from roundsman.core.state import dispatches
from roundsman.core.times import NEVER, parse_duration
from roundsman.errors import BadInput, DispatchFailed
from roundsman.node import adapters
from roundsman.node.install import installed
from roundsman.node.task.reporter import Reporter
from roundsman.node.task.run import Duration, Run, VerdictInfo, verdict_info
from roundsman.settings import load_settings
from roundsman.settings.validation import check_options
from roundsman.testing.attempt import DISPATCH_ID, SimulatedAttempt, Stopped

__all__ = ["Harness", "Stopped"]


class Harness:
    """One dispatch of a Celery task or a plain function. Other keywords are options of its policy.

    Its clock stands still except in `sleep`. The lists hold what all its attempts have reported, the oldest first.
    """

    def __init__(
        self,
        task: Callable[..., Any],
        *,
        attempt: int = 1,
        checkpoint: object = None,
        last_verdict: str | None = None,
        config: str | Path | None = None,
        **policy: object,
    ) -> None:
        if not callable(task):
            raise BadInput(f"a Harness takes a task or a function, not {task!r:.40}; give its arguments to run()")
        if not isinstance(attempt, int) or attempt < 1:
            raise BadInput(f"attempt is {attempt!r:.40}; attempts are numbered from 1")
        self.progress: list[str] = []
        self.checkpoints: list[Any] = []
        self.tools: list[str] = []
        self.models: list[str] = []
        self.once: list[str] = []
        self.waits: list[str] = []
        self.verdicts: list[VerdictInfo] = []
        self.compactions = 0

        self._task = task
        self._name = str(getattr(task, "name", None) or getattr(task, "__name__", "the task"))
        self._policy = _policy_of(task, self._name, config, policy)
        self._dispatch = dispatches.Dispatch(dispatch_id=DISPATCH_ID)
        self._now = time.time()
        self._lock = threading.RLock()
        self._planned: list[tuple[str | None, Callable[[], None]]] = []
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
        self._slots: dict[str, bytes] = {}
        self._calls: dict[str, bytes] = {}
        self._consented = False
        self._steps_made: set[tuple[str, bytes | None]] = set()
        self._model_calls: set[str] = set()
        self._requeues = self._parkings = 0

        before = Reporter()
        Run(before).progress(checkpoint=checkpoint)
        verdict = None if last_verdict is None else self._made_up(last_verdict, "requeue")
        self._reporter = SimulatedAttempt(self, attempt, before.checkpoint, verdict)

    @property
    def attempt(self) -> int:
        return self._reporter.attempt

    @property
    def checkpoint(self) -> Any:
        """The one that a next attempt would get."""
        return Run(self._reporter).checkpoint

    @property
    def cost_usd(self) -> float:
        return self._dispatch.cost_usd or 0.0

    @property
    def tokens(self) -> tuple[int, int]:
        """Input and output."""
        return self._dispatch.input_tokens or 0, self._dispatch.output_tokens or 0

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """The task's result, or `Stopped`. Inside an event loop, await what an async task gives."""
        reporter = self._reporter
        if reporter.started:
            raise BadInput(f"attempt {reporter.attempt} has run already; call requeue(), or make another Harness")
        self._arguments, reporter.started = (args, kwargs), True
        if self._policy.frameworks:
            adapters.attach()
        with reporter.current():
            self._hear("dispatch.running", ledger=True, task=self._name)
            result = self._task(*args, **kwargs)
            if not inspect.isawaitable(result):
                reporter.end_body(None)
        if not inspect.isawaitable(result):
            return result

        async def finish(pending: Awaitable[Any]) -> Any:
            with reporter.current():
                result = await pending
                reporter.end_body(None)
            return result

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return finish(result)
        return asyncio.run(finish(result))

    def requeue(self) -> Any:
        """Run the next attempt, from the checkpoint. Raises `DispatchFailed` where the supervisor would fail it."""
        reporter, verdict = self._reporter, self._reporter.fatal
        if not reporter.started:
            raise BadInput("there is no attempt to requeue; call run() first")
        if verdict and verdict.action == "fail":
            plan = self._plan(verdict)
            if verdict.reason == "overrun" or not isinstance(plan, requeue_or_fail.Fail):
                plan = requeue_or_fail.plan_failure(self._name, verdict.reason, verdict.summary)
            raise DispatchFailed(plan.recovery.detail, verdict.reason, DISPATCH_ID)
        self._requeues += verdict is not None and verdict.action == "requeue"
        self._parkings += verdict is not None and verdict.action == "park"
        self._reporter = SimulatedAttempt(self, reporter.attempt + 1, reporter.checkpoint, verdict)
        return self.run(*self._arguments[0], **self._arguments[1])

    def crash(self, at: str | None = None) -> None:
        """Have its process die just after the progress or `once`, or inside the call or wait, of that name.

        With no name, at its next report. This and the next two each happen once.
        """
        self._planned.append((at, self._die))

    def hang(self, at: str | None = None) -> None:
        """Have it fall silent for good."""
        self._planned.append((at, self._fall_silent))

    def request_compaction(self, at: str | None = None, *, reason: str = "context_full") -> None:
        """Ask it to compact."""
        verdict = self._made_up(reason, "compact_and_resume")
        self._planned.append((at, lambda: self._ask_to_compact(verdict)))

    def sleep(self, duration: Duration) -> None:
        """Let time pass at once. Put it in the place of `time.sleep`, or call it from a stand-in for a slow call."""
        with self._lock:
            self._pass_time(self._now + parse_duration(duration))
        self._reporter.obey()

    def verdict(self, silent_for: Duration = 0) -> VerdictInfo | None:
        """What the rules would say, had it been silent for so long after its last report. It changes nothing."""
        if not self._reporter.started:
            raise BadInput("there is nothing to judge yet; call run() first")
        found = stuck.judge(self._dispatch, self._policy, self._now + parse_duration(silent_for)).verdict
        return verdict_info(self._decided(found)) if found else None

    # What follows stands in for the supervisor.

    def _hear(self, kind: str, **fields: Any) -> None:
        fields = {"dispatch_id": DISPATCH_ID, "attempt": self.attempt, **fields}
        if fields["dispatch_id"] == DISPATCH_ID:
            dispatches.apply(self._dispatch, Event(event_id="", ts=self._now, kind=kind, **fields))

    def _take_report(self, kind: str, fields: dict[str, Any]) -> None:
        named = {"dispatch.progressed": self.progress, Kind.TOOL_STARTED: self.tools, Kind.WAIT_STARTED: self.waits}
        if kind == Kind.MODEL_STARTED and fields["tool_use_id"] not in self._model_calls:
            self._model_calls.add(fields["tool_use_id"])
            named[kind] = self.models
        name = fields.get("tool_name") or fields.get("name") or "" if kind in named else None
        with self._lock:
            self._hear(kind, **fields)
            if name is not None:
                named[kind].append(name)
            self.compactions += kind == Kind.COMPACTED
            self._follow_plans(name)

    def _take_once(self, name: str) -> None:
        with self._lock:
            self.once.append(name)
            self._follow_plans(name)

    def _follow_plans(self, name: str | None) -> None:
        if due := next((plan for plan in self._planned if plan[0] in (None, name)), None):
            self._planned.remove(due)
            due[1]()
        self._check()

    def _take_progress(self, name: str, checkpoint: bytes | None) -> None:
        if checkpoint is not None:
            self.checkpoints.append(json.loads(checkpoint))
        if (name, checkpoint) not in self._steps_made:
            self._steps_made.add((name, checkpoint))
            self._requeues = self._parkings = 0

    def _check(self) -> float:
        """Judge and act. When the judgement could next change."""
        reporter = self._reporter
        if reporter.stopped or not reporter.running:
            return NEVER
        judgement = stuck.judge(self._dispatch, self._policy, self._now)
        if judgement.verdict is None or judgement.incident in reporter.incidents:
            return judgement.next_at
        reporter.incidents.add(judgement.incident)
        verdict = self._decided(judgement.verdict)
        self.verdicts.append(verdict_info(verdict))
        suspended_in_place = verdict.action == "park" and not requeue_or_fail.may_park(self._policy, self._facts())
        if verdict.observed or verdict.action == "notify" or suspended_in_place:
            return judgement.next_at
        if verdict.action == "compact_and_resume":
            self._ask_to_compact(verdict)
            return self._check()
        reporter.stopped, reporter.fatal = True, verdict
        return NEVER

    def _decided(self, verdict: Verdict) -> Verdict:
        """The next action, where the rules name one that cannot be taken."""
        if verdict.action == "compact_and_resume" and not self._reporter.offers_compaction:
            verdict.action = "requeue"
        if verdict.action == "requeue" and isinstance(self._plan(verdict), requeue_or_fail.Fail):
            verdict.action = "fail"
        return verdict

    def _facts(self) -> requeue_or_fail.RecoveryFacts:
        checkpointed = self._consented or self._reporter.checkpoint is not None
        late = bool(getattr(self._task, "acks_late", False))
        return requeue_or_fail.RecoveryFacts(
            started=True, requeues=self._requeues, free_requeues=self._parkings, checkpointed=checkpointed, late=late
        )

    def _plan(self, verdict: Verdict) -> requeue_or_fail.Requeue | requeue_or_fail.Fail:
        return requeue_or_fail.decide(self._policy, self._facts(), self._name, verdict.reason, verdict.summary)

    def _ask_to_compact(self, verdict: Verdict) -> None:
        self._reporter.compaction = self._reporter.last_verdict = verdict
        self._hear(Kind.COMPACTION_STARTED, ledger=True, name=verdict.reason)

    def _pass_time(self, until: float) -> None:
        while self._now < until and not self._reporter.stopped:
            moment = min(self._check(), until)
            if moment == NEVER or self._reporter.stopped:
                return
            self._now = moment
        self._check()

    def _die(self) -> None:
        self._hear(Kind.PROBE, probe=Probe(probed_at=self._now, status="gone"))
        self._fall_silent()

    def _fall_silent(self) -> None:
        self._pass_time(NEVER)
        self._reporter.stopped = True

    def _made_up(self, reason: Any, action: Any) -> Verdict:
        if reason not in get_args(Reason):
            raise BadInput(f"{reason!r:.40} is no verdict's reason; use one of {', '.join(get_args(Reason))}")
        return Verdict(reason=reason, action=action, at=self._now, summary="the test asked for it")


def _policy_of(task: object, name: str, config: str | Path | None, overrides: dict[str, object]) -> Policy:
    settings = installed[0] if installed and not config else load_settings(config)
    own = check_options(getattr(task, "roundsman", None) or {}, f"the roundsman option of task {name}")
    return settings.rulebook.policy(name, Declared(task=own | check_options(overrides, "the keywords of Harness")))
