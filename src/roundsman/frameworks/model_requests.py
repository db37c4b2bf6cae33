"""A model call that a library makes: answered from the record, or else steered, timed, sent again and saved."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import Any

from roundsman.core.events.records import Kind
from roundsman.frameworks import cuts, steering
from roundsman.frameworks.conversations import Called, Dialect, Returned, digest, first_prompt, last_exchange
from roundsman.frameworks.refusals import ContextFull, Limited, read_refusal
from roundsman.frameworks.runs import AgentRun, Agents, current_scope, reporting_agents
from roundsman.frameworks.streams import Reading, arelay, relay
from roundsman.node.task.model_calls import ModelCall, in_model_call
from roundsman.node.task.spans import Host

_MOST_HALVINGS = 8

_Send = Callable[[list[Any]], Any]


_has_fallback: ContextVar[bool] = ContextVar("roundsman_has_fallback", default=False)


@contextmanager
def leaving_errors_to_library(has_fallback: bool = True) -> Iterator[None]:
    """Within it the app has its own answer to a refusal, such as another model. That comes before ours."""
    token = _has_fallback.set(has_fallback)
    try:
        yield
    finally:
        _has_fallback.reset(token)


def agents_to_report_to() -> Agents | None:
    """None also where an outer layer reports the call."""
    outer = in_model_call.get()
    return None if outer and outer.is_open else reporting_agents()


class ModelRequest:
    """A library's module overrides the methods that know its types."""

    is_saved = True
    has_tools = False
    """It offers the model tools, so it is a step of an agent even where no library runs that agent."""
    call: ModelCall
    reading: Reading[ModelCall | None]
    """These two are of the latest time that it was sent."""

    def __init__(self, agents: Agents, dialect: Dialect, model: str, messages: list[Any]) -> None:
        self.agents, self.dialect, self.model, self.messages = agents, dialect, model, messages
        self.scope = current_scope()
        self.run: AgentRun | None = self.scope.run if self.scope else None
        self._guard = dialect.adapter.guard()
        self._digest = ""
        self._sent = messages
        self._has_cut = self._finished = False
        self._refusal: ContextFull | Limited | None = None
        self._times_full = 0

    def settings(self) -> object:
        """All that the reply depends on, besides the model and the messages."""
        return None

    def with_usage(self, reply: Any) -> object:
        return reply

    def exchange(self) -> list[tuple[Called | None, Returned]]:
        return last_exchange(self.messages, self.dialect)

    def conversation_key(self) -> str:
        return steering.conversation_key(self.messages, self.dialect)

    def recall(self) -> tuple[Any] | None:
        """The reply that an earlier attempt got. Without one, the request is made ready to be sent."""
        self.agents.reporter.obey()
        with self._guard:
            scope = self.scope
            if scope and scope.run.record and self.is_saved:
                messages = scope.run.digests.of(self.messages, self.dialect)
                self._digest = digest("model", self.model, self.settings(), messages)
                if saved := scope.take(self._digest):
                    scope.run.cuts = [cuts.Cut(*cut) for cut in saved.value.get("cuts", scope.run.cuts)]
                    return (saved.value["reply"],)
            self._catch_up()
        return None

    def ask(self, send: _Send) -> Any:
        return saved[0] if (saved := self.recall()) else self.finish(self.open(send))

    async def aask(self, send: Callable[[list[Any]], Awaitable[Any]]) -> Any:
        return saved[0] if (saved := self.recall()) else self.finish(await self.aopen(send))

    def open(self, send: _Send) -> Any:
        """Sends it until it is not refused. The call stays open, for `finish` or `read`."""
        while True:
            if self._must_wait():
                self._wait()
            self._steer()
            with self._sending():
                return send(self._sent)

    async def aopen(self, send: Callable[[list[Any]], Awaitable[Any]]) -> Any:
        while True:
            if self._must_wait():
                await in_thread(self._wait)
            self._steer()
            if self.agents.orders.callback:
                await self.agents.orders
            with self._sending():
                return await send(self._sent)

    def read(self, pieces: Generator[Any, None, None], take: Callable[[Any], None]) -> Generator[Any, None, None]:
        """Passes a stream on. `take` sees each piece, and may call `finish`."""
        with self._streaming(), closing(relay(pieces, self.reading)) as relayed:
            for piece in relayed:
                with self._guard:
                    take(piece)
                yield piece

    async def aread(self, pieces: AsyncIterator[Any], take: Callable[[Any], None]) -> AsyncGenerator[Any, None]:
        with self._streaming():
            async with aclosing(arelay(pieces, self.reading)) as relayed:
                async for piece in relayed:
                    with self._guard:
                        take(piece)
                    yield piece

    def whole_reply(self) -> Any:
        """Of a stream that has been read to its end."""
        return None

    def finish(self, reply: Any) -> Any:
        """With no reply, there is nothing to save."""
        if not self._finished:
            self._finished, self.agents.model_failed = True, False
            with self._guard:
                self.call.output = reply and self.with_usage(reply)
                if self._digest and self.scope and reply is not None:
                    made = {"cuts": [list(cut) for cut in self.scope.run.cuts]} if self._has_cut else {}
                    self.scope.save(self._digest, f"a reply of {self.model}", {"reply": reply, **made})
            self._end(None)
        return reply

    def _catch_up(self) -> None:
        exchange = self.exchange()
        if self.run is None and exchange:
            self.run = steering.conversation(self.agents, self.conversation_key())
        if run := self.run:
            steering.report_results(run, exchange, len(self.messages))
            run.subject = digest(first_prompt(self.messages, self.dialect)) if run.is_timed else ""
            failures, run.failures = run.failures, []
            for scope, *failure in failures:
                scope.save(*failure)  # type: ignore[arg-type]

    def _must_wait(self) -> bool:
        return self._refusal is not None or bool(self.run and steering.is_verdict_due(self.run))

    def _wait(self) -> None:
        if isinstance(self._refusal, Limited):
            self.agents.emit(Kind.USAGE_LIMIT, resets_at=self._refusal.resets_at)
            self.agents.reporter.await_reset(self._refusal.resets_at or 0.0)
        elif self.run and self._refusal is not None:
            steering.report_full_context(self.run)
        elif self.run:
            steering.await_verdict(self.run)

    def _steer(self) -> None:
        full, self._refusal = isinstance(self._refusal, ContextFull), None
        if self.run and self.dialect.adapter.is_on:
            with self._guard:
                self._has_cut |= steering.steer(self.run, self.messages, self.dialect, full=full)
                self._sent = cuts.apply(self.run.cuts, self.messages, self.dialect)

    @contextmanager
    def _sending(self) -> Iterator[None]:
        """Ends its block at a refusal that can be waited out or made room for."""
        host = Host(self.run.emit if self.run and self.run.is_open else self.agents.emit, self.agents.orders)
        call = self.call = ModelCall(host, self.model, None, self.agents.reporter.policy.model_timeout)
        self.reading = Reading(in_model_call, call, call.pace, call.pause, call.activity)
        call.activity()
        try:
            with self.reading:
                yield
        except BaseException as error:
            self._fail(error, may_send_again=True)
            if self._refusal is None:
                raise

    @contextmanager
    def _streaming(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            self.finish(None)
            raise
        except BaseException as error:
            self._fail(error, may_send_again=False)
            raise
        reply = None
        with self._guard:
            reply = None if self._finished else self.whole_reply()
        self.finish(reply)

    def _fail(self, error: BaseException, *, may_send_again: bool) -> None:
        self._end(error)
        if not isinstance(error, Exception):
            return
        self.agents.model_failed = True
        is_ours = may_send_again and self.dialect.adapter.is_on and not _has_fallback.get()
        with self._guard:
            refusal = read_refusal(error, time.time())
            if isinstance(refusal, Limited):
                self._limited(error, refusal, is_ours=is_ours and (self.run is not None or self.has_tools))
            elif refusal is not None and self.run and is_ours:
                self._overflowed(self.run, refusal)

    def _limited(self, error: Exception, limit: Limited, *, is_ours: bool) -> None:
        """Outside an agent's run, and for a short wait, the task's own handling comes first."""
        if is_ours and limit.lasting and limit.resets_at and self.agents.reporter.steered:
            self._refusal = limit
        elif is_ours and limit.lasting:
            self.agents.emit(Kind.USAGE_LIMIT, resets_at=limit.resets_at)
        elif limit.resets_at:
            self.agents.limit = (error, limit.resets_at)

    def _overflowed(self, run: AgentRun, full: ContextFull) -> None:
        self._times_full += 1
        if self._times_full <= _MOST_HALVINGS and steering.can_make_room(run, self._sent, self.dialect):
            self._refusal = full
        elif not self.agents.reporter.steered:
            run.emit(Kind.CONTEXT_FULL)

    def _end(self, error: BaseException | None) -> None:
        self.reading.close()
        self.call.finish(error)


async def in_thread(wait: Callable[[], None]) -> None:
    """So that the other coroutines go on. Under trio there is no such loop, and they wait too."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        wait()
    else:
        await asyncio.to_thread(wait)
