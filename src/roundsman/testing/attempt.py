"""What stands behind a `Run` under a `Harness`: it hands each report to the harness, and follows its orders."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from roundsman.core.events.records import Kind, Verdict
from roundsman.node.task.reporter import Reporter, Superseded, in_context, in_process
from roundsman.node.task.run import VerdictInfo, verdict_info
from roundsman.node.task.saved_calls import once_named

if TYPE_CHECKING:
    from roundsman.testing import Harness

DISPATCH_ID = "under-test"


class Stopped(Exception):
    """The attempt did not reach its end. `verdict` is None only for a hang that no rule would ever end."""

    __module__ = "roundsman.testing"

    def __init__(self, verdict: VerdictInfo | None) -> None:
        super().__init__(f"{verdict.reason}: {verdict.summary}" if verdict else "it hangs, and no rule would end that")
        self.verdict = verdict


class SimulatedAttempt(Reporter):
    dispatch_id = DISPATCH_ID

    def __init__(self, harness: "Harness", attempt: int, checkpoint: bytes | None, verdict: Verdict | None) -> None:
        super().__init__()
        self.attempt, self.checkpoint, self.last_verdict = attempt, checkpoint, verdict
        self.policy = harness._policy
        self.steered = harness._policy.mode == "recover"
        self.started = self.running = self.stopped = False
        self._offers: set[object] = set()
        self.fatal: Verdict | None = None
        self.incidents: set[str] = set()
        self._harness = harness

    @contextmanager
    def current(self) -> Iterator[None]:
        token, self.running = in_context.set(self), True
        in_process.append(self)
        try:
            try:
                yield
            except Exception as error:
                self.end_body(error)
                raise
        except (Superseded, Exception, BaseExceptionGroup):
            # Whatever a stopped attempt raises or returns is fenced.
            if not self.stopped:
                raise
        finally:
            self.running = False
            in_process.remove(self)
            in_context.reset(token)
        if self.stopped:
            raise Stopped(verdict_info(self.fatal) if self.fatal else None)

    def end_body(self, error: Exception | None) -> None:
        if self.after_body and not self.stopped:
            self.after_body(error)

    def touch(self, step: str | None) -> bool:
        self.emit(Kind.ACTIVITY, step=step)
        return True

    def touch_passively(self) -> None:
        if self.running and not self.stopped:
            with self._harness._lock:
                self._harness._hear(Kind.ACTIVITY, passive=True)

    def emit(self, kind: str, **fields: Any) -> None:
        if self.running and not self.stopped:
            self._harness._take_report(kind, fields)
            self.obey()

    def obey(self, hold: Callable[[], None] | None = None) -> None:
        if self.running and self.stopped:
            raise Superseded

    def open_step(self, step: str, within: str | None) -> None:
        self.emit(Kind.STEP_STARTED, step=step, name=within)

    def close_step(self, step: str) -> None:
        self.emit(Kind.STEP_ENDED, step=step)

    def progress(self, name: str, checkpoint: bytes | None) -> None:
        if self.running and not self.stopped:
            super().progress(name, checkpoint)
            self.compactions = 0
            self._harness._take_progress(name, checkpoint)

    def save_checkpoint(self, checkpoint: bytes | None) -> None:
        if self.running and not self.stopped:
            super().save_checkpoint(checkpoint)
            self._harness._consented = True
            self._harness.checkpoints += [json.loads(checkpoint)] if checkpoint else []

    def read_calls(self) -> dict[str, bytes]:
        return {name: value for name, value in self._harness._calls.items() if value}

    def change_calls(self, changes: Mapping[str, bytes]) -> None:
        if self.running and not self.stopped:
            self._harness._calls.update(changes)
            for name in filter(None, map(once_named, changes)):
                self._harness._take_once(name)
            self.obey()

    def offer_compaction(self, who: object = "task") -> None:
        self._offers.add(who)

    def end_offer(self, who: object) -> None:
        self._offers.discard(who)

    @property
    def offers_compaction(self) -> bool:
        return bool(self._offers)

    def compacted(self, failure: str | None = None, session_id: str | None = None) -> None:
        self.compactions += self.compaction is not None
        self.compaction = None
        self.emit(Kind.COMPACTION_FAILED if failure else Kind.COMPACTED, detail=failure, passive=True)

    def await_reset(self, resets_at: float) -> None:
        self._harness.sleep(max(1.0, resets_at - time.time()))

    def load(self, slot: str) -> bytes | None:
        return self._harness._slots.get(slot)

    def save(self, slot: str, value: bytes) -> None:
        self._harness._slots[slot] = value
