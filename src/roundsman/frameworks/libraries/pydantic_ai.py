"""Pydantic AI, through a capability. There is no way to give one to every agent, so `Agent.iter` is patched to."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from pydantic_ai import Agent, exceptions, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import CompletedStreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from roundsman.frameworks.adapters import PYDANTIC_AI, Adapter, is_durable
from roundsman.frameworks.conversations import Called, Dialect, Message, Returned
from roundsman.frameworks.model_requests import ModelRequest, agents_to_report_to, leaving_errors_to_library
from roundsman.frameworks.runs import Agents, begin_run, current_scope, entered, reporting_agents
from roundsman.frameworks.tool_calls import Outcome, ToolRequest

_PUT_OFF = (exceptions.CallDeferred, exceptions.ApprovalRequired)
_WRAPPED = (exceptions.ToolRetryError, exceptions.ToolFailedError)


def read(message: Any) -> Message:
    content: list[object] = []
    calls, results = [], []
    for part in message.parts:
        if isinstance(part, messages.ToolCallPart):
            calls.append(Called(part.tool_call_id, part.tool_name, part.args))
        elif isinstance(part, messages.ToolReturnPart):
            results.append(Returned(part.tool_call_id, part.content, part.outcome != "success"))
        else:
            content.append((part.part_kind, getattr(part, "content", None)))
    return Message(
        "assistant" if message.kind == "response" else "tool" if results else "user", content, calls, results
    )


DIALECT = Dialect(PYDANTIC_AI, read, messages.ModelRequest.user_text_prompt)


def attach(adapter: Adapter) -> None:
    adapter.wrap(Agent, "iter", _iter)


def _iter(original: Any, agent: Any, /, *args: Any, **options: Any) -> Any:
    with PYDANTIC_AI.guard():
        if reporting_agents(durable=is_durable(agent)):
            options["capabilities"] = [*(options.get("capabilities") or ()), Roundsman(agent)]
    return original(*args, **options)


class Roundsman(AbstractCapability):  # type: ignore[misc]
    """Innermost, so that the app's own capabilities see a saved call as they would a live one."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._has_fallback = False
        self._model: Any = None

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost")

    async def wrap_run(self, ctx: Any, *, handler: Any) -> Any:
        scope = None
        with PYDANTIC_AI.guard():
            self._has_fallback = any(map(_answers_errors, ctx.capabilities.values()))
            scope = begin_run(self._agent.name, durable=is_durable(self._agent))
        if scope is None:
            return await handler()
        with scope.run.ending(), entered(scope), leaving_errors_to_library(self._has_fallback):
            return await handler()

    def get_wrapper_model(self, model: Any) -> Any:
        # A model works out its profile once, and so a wrapper is kept for as long as it wraps the same one.
        if self._model is None or self._model.wrapped is not model:
            self._model = _Model(model)
        return self._model if PYDANTIC_AI.is_on else None

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        request = None
        with PYDANTIC_AI.guard():
            if PYDANTIC_AI.is_on and (scope := current_scope()):
                request = _Tool(PYDANTIC_AI, scope, call.tool_name, call.args, call.tool_call_id)
        return await (request.acall(partial(handler, args)) if request else handler(args))


def _answers_errors(capability: Any) -> bool:
    """Whether it falls back on another model, or compacts the history itself."""
    names = {kind.__name__ for kind in type(capability).__mro__}
    return "ModelFallback" in names or any(name.endswith("Compaction") for name in names)


class _Tool(ToolRequest):
    def outcome(self, result: Any) -> Outcome:
        return Outcome([result.return_value, result.content] if isinstance(result, messages.ToolReturn) else result)

    def failure(self, error: Exception) -> Exception | None:
        if isinstance(error, _WRAPPED) and isinstance(error.__cause__, Exception):
            return error.__cause__
        return None if isinstance(error, _PUT_OFF) else error


class _Request(ModelRequest):
    def __init__(self, agents: Agents, model: Any, history: list[Any], parameters: Any) -> None:
        super().__init__(agents, DIALECT, model.model_name, history)
        self._parameters = parameters
        self.stream: Any = None

    def settings(self) -> object:
        given = self._parameters
        tools = [(each.name, each.description, each.parameters_json_schema) for each in given.function_tools]
        outputs = [(each.name, each.parameters_json_schema) for each in given.output_tools]
        return tools, outputs, given.output_object, [each.content for each in given.instruction_parts or ()]

    def whole_reply(self) -> Any:
        # The stream learns that it is complete only once its events have run out.
        reply = self.stream.get()
        if reply.state == "incomplete" and self.stream.state != "incomplete":
            return replace(reply, state="complete")
        return reply if reply.state == "complete" else None


class _Model(WrapperModel):  # type: ignore[misc]
    async def __aenter__(self) -> Self:
        """The run has entered the model. To enter and leave it for each request could close its connections."""
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        def send(history: list[Any]) -> Any:
            return self.wrapped.request(history, model_settings, model_request_parameters)

        request = self._begin(messages, model_request_parameters)
        return await (request.aask(send) if request else send(messages))

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncIterator[Any]:
        parameters = model_request_parameters
        async with AsyncExitStack() as stack:

            def send(history: list[Any]) -> Any:
                return stack.enter_async_context(
                    self.wrapped.request_stream(history, model_settings, parameters, run_context)
                )

            if (request := self._begin(messages, parameters)) is None:
                yield await send(messages)
            elif saved := request.recall():
                yield CompletedStreamedResponse(saved[0], model_request_parameters=parameters, replay_events=True)
            else:
                request.stream = await request.aopen(send)
                stack.callback(request.finish, None)
                with PYDANTIC_AI.guard():
                    events = request.stream._provider_events
                    request.stream._provider_events = lambda: request.aread(events(), lambda _: request.call.activity())
                yield request.stream

    def _begin(self, history: list[Any], parameters: Any) -> _Request | None:
        with PYDANTIC_AI.guard():
            if agents := agents_to_report_to():
                return _Request(agents, self.wrapped, history, parameters)
        return None
