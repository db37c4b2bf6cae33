"""`run.model`: a call to a model, which may be silent only for so long, and what it used."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar, Token

from roundsman.core.events.records import Kind, Metrics
from roundsman.errors import BadInput
from roundsman.node.error_log import log_error
from roundsman.node.faults import is_from_signal
from roundsman.node.task.prices import price
from roundsman.node.task.spans import Host, Span, label, new_id
from roundsman.node.task.usage import Usage, read_usage

_MOST_TOKENS = 2**40

in_model_call: "ContextVar[ModelCall | None]" = ContextVar("roundsman_model_call", default=None)
"""So that a call which passes through two layers is reported by the outer one alone."""


class ModelCall(Span["ModelCall"]):
    """Set `output` to the reply, or else `input_tokens` and `output_tokens`. Set `cost_usd` if you know better."""

    def __init__(self, host: Host, name: str, timeout: float | None, allowance: float) -> None:
        """`allowance` is `timeout`, or else the policy's."""
        super().__init__(host)
        self.output: object = None
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cost_usd: float | None = None
        self.usage: Usage | None = None
        """What an inner layer saw."""
        self.pace = min(1.0, allowance / 10)
        """Seconds between two reports that it is alive."""
        self._name, self._id, self._timeout = label(name), new_id("model"), timeout
        self._emit: Callable[..., None] = host.emit
        self._reported_at = -math.inf
        self.is_open = True
        self._token: Token[ModelCall | None] | None = None

    def activity(self) -> None:
        """Say that a piece of the reply has come, so that the timeout starts again. It is cheap enough for each."""
        if (now := time.monotonic()) >= self._reported_at + self.pace and self.is_open:
            self._reported_at = now
            self._emit(Kind.MODEL_STARTED, name=self._name, tool_use_id=self._id, timeout=self._timeout)

    def pause(self) -> None:
        """The task is not waiting for the reply. The next `activity` has the call timed again."""
        self._reported_at = -math.inf
        self._emit(Kind.MODEL_ENDED, name=self._name, tool_use_id=self._id)

    def finish(self, error: BaseException | None) -> None:
        if not self.is_open:
            return
        self.is_open = False
        usage, cost = self._usage(), self.cost_usd
        if usage and cost is None:
            try:
                cost = price(self._name, usage)
            except Exception as fault:
                if is_from_signal(fault):
                    raise
                log_error("price a model call", fault)
        self._emit(
            Kind.MODEL_ENDED,
            name=self._name,
            tool_use_id=self._id,
            outcome="failed" if error else "ok",
            input_tokens=usage and usage.input_tokens,
            output_tokens=usage and usage.output_tokens,
            metrics=Metrics(cost_usd=cost, context_tokens=usage and usage.input_tokens) if usage or cost else None,
        )

    def _usage(self) -> Usage | None:
        if self.input_tokens is not None or self.output_tokens is not None:
            return Usage(self.input_tokens or 0, self.output_tokens or 0)
        told = read_usage(self.output)
        return told.joined(self.usage) if told else self.usage

    def _begin(self) -> "ModelCall":
        self.activity()
        self._token = in_model_call.set(self)
        return self

    def _end(self, error: BaseException | None) -> None:
        if self._token:
            in_model_call.reset(self._token)
        wrong = self._take_out_wrong_figures()
        self.finish(error)
        if wrong and not error:
            raise BadInput(f"a model call's {wrong}")

    def _take_out_wrong_figures(self) -> str | None:
        wrong = None
        for name, kinds in (("input_tokens", int), ("output_tokens", int), ("cost_usd", (int, float))):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kinds) and 0 <= value < _MOST_TOKENS):
                wrong = f"{name} must be a number, 0 or more, not {value!r:.40}"
                setattr(self, name, None)
        return wrong
